"""Refuses what eager PyTorch would train in another way than the captured graph."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NoReturn

import torch
from torch import nn
from torch._subclasses.fake_tensor import is_fake

from partita._errors import Error


def refuse_gradient_hooks(model: nn.Module) -> None:
    for path, module in model.named_modules():
        if module._backward_hooks or module._backward_pre_hooks:
            raise Error(f"{path or 'the model'} has a backward hook, which cannot be compiled")
    for name, parameter in model.named_parameters():
        if parameter._backward_hooks or parameter._post_accumulate_grad_hooks:
            raise Error(f"{name} has a hook on its gradient, which cannot be compiled")


def refuse_late_switch() -> NoReturn:
    raise Error(
        "the call leaves a parameter with another requires_grad than it had, and a program "
        "trains the same ones at each step; set it before you compile"
    )


def refuse_untraced_gradients(results: list[torch.Tensor]) -> None:
    """The model's own parameters are fake tensors while it is traced. Any other is real."""
    waiting = [result.grad_fn for result in results if result.grad_fn is not None]
    seen = set(waiting)
    while waiting:
        step = waiting.pop()
        leaf = getattr(step, "variable", None)
        if leaf is not None and not is_fake(leaf):
            raise Error(
                f"the loss depends on a tensor of shape {list(leaf.shape)} that requires a "
                "gradient, but is not read as a parameter of the model, so it would not be "
                "trained. Make it one and reach it through the model, or detach it"
            )
        if isinstance(leaf, nn.Parameter) and not leaf.requires_grad:
            refuse_late_switch()
        for earlier, _ in step.next_functions:
            if earlier is not None and earlier not in seen:
                seen.add(earlier)
                waiting.append(earlier)


def refuse_shared_memory(tensors: Mapping[str, torch.Tensor]) -> None:
    """A tie is one tensor under two names. Two tensors on the same memory are not one."""
    by_storage = defaultdict(list)
    for name, tensor in tensors.items():
        if tensor.numel() > 0 and tensor.layout == torch.strided:
            by_storage[tensor.untyped_storage()._cdata].append((_bytes_of(tensor), name, tensor))
    for group in by_storage.values():
        for own, name, tensor in group:
            if not (isinstance(tensor, nn.Parameter) and tensor.requires_grad):
                continue
            for span, other_name, other in group:
                if other is not tensor and span.start < own.stop and own.start < span.stop:
                    raise Error(
                        f"{other_name} shares memory with the trained parameter {name}, but is "
                        "another tensor; assign the parameter itself to tie them, or clone it"
                    )


def _bytes_of(tensor: torch.Tensor) -> range:
    first = tensor.storage_offset()
    last = first + sum(
        (n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True)
    )
    return range(first * tensor.element_size(), (last + 1) * tensor.element_size())
