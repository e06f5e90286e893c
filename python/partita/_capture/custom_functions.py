"""Keeps the gradient of a `torch.autograd.Function`, of which torch.export keeps only `forward`.

A `backward` that is linear in its gradients is the transpose of some linear map L. So the function
is traced as `forward(x).detach() + (L(x) - L(x).detach())`, which has its value and its gradient.
"""

import functools
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch.autograd.function import Function, FunctionCtx, FunctionMeta
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils.checkpoint import CheckpointFunction

from partita._capture.watcher import Watcher, replaced
from partita._errors import Error

# These serve ops that the graph has whole.
_OF_WHOLE_OPS = ("torch._library", "torch._higher_order_ops")
# By name, without underscores around it.
_LINEAR_IN_FIRST = {
    *("neg", "negative", "clone", "contiguous", "to", "float", "type_as", "sum", "mean"),
    *("div", "truediv", "itruediv", "true_divide", "getitem", "flip", "sum_to_size"),
    *("view", "view_as", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze"),
    *("expand", "expand_as", "t", "transpose", "permute"),
}
_LINEAR_IN_EACH = {
    *("mul", "rmul", "imul", "multiply"),
    *("mm", "bmm", "mv", "matmul", "rmatmul", "einsum"),
}
# Linear in all their terms together. The others' terms follow a condition or an index.
_SUMS = {"add", "radd", "iadd", "sub", "rsub", "isub"}
_CHOICES = {"where", "masked_fill", "setitem"}
_PLAIN_QUERIES = {"size", "dim", "numel", "is_contiguous"}


def keeping_custom_gradients(watcher: Watcher) -> AbstractContextManager[None]:
    """It intercepts `forward`, since much code binds `apply` to a name when it is imported."""
    thread = threading.get_ident()

    def find_forward(function: Any) -> Any:
        forward = next(vars(one)["forward"] for one in function.__mro__ if "forward" in vars(one))
        forward = forward.__get__(None, function)
        # `apply` has turned gradients off, which the trace does not show.
        is_applied = watcher.traces_gradients and not torch.is_grad_enabled()
        if threading.get_ident() != thread or function.__module__.startswith(_OF_WHOLE_OPS):
            return forward
        return functools.partial(_forward, function, watcher) if is_applied else forward

    return replaced(FunctionMeta, "forward", property(find_forward))


def _forward(function: Any, watcher: Watcher, /, *args: Any, **kwargs: Any) -> Any:
    if any(map(_needs_gradient, kwargs.values())):
        raise Error(f"give the tensors of {function.__name__}.apply by position")
    if function.setup_context is Function.setup_context:
        args = args[1:]
    with watcher.unseen_gradients():
        if function is not CheckpointFunction:
            return _apply(function, args, kwargs)
        result = args[0](*args[2:])
        return result if any(map(_needs_gradient, args)) else pytree.tree_map(_detached, result)


class _Context(FunctionCtx):
    to_save: tuple[torch.Tensor, ...] = ()
    dirty_tensors: tuple[torch.Tensor, ...] = ()
    non_differentiable: tuple[torch.Tensor, ...] = ()

    def __init__(self, args: Sequence[Any]) -> None:
        self.needs_input_grad = tuple(map(_needs_gradient, args))

    @property
    def saved_tensors(self) -> tuple[torch.Tensor, ...]:
        return tuple(self.to_save)


def _needs_gradient(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.requires_grad


def _detached(value: Any) -> Any:
    return value.detach() if _needs_gradient(value) else value


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def _apply(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    context, values = _Context(args), tuple(map(_detached, args))
    if function.setup_context is Function.setup_context:
        result = function.forward(context, *values, **kwargs)
    else:
        result = function.forward(*values, **kwargs)
        function.setup_context(context, values, result)
    if context.dirty_tensors:
        raise Error(f"{function.__name__} changes its arguments, which cannot be compiled")

    if not any(context.needs_input_grad):
        return pytree.tree_map(_detached, result)

    outputs = _as_tuple(result)
    seeds = [torch.zeros_like(one) if isinstance(one, torch.Tensor) else None for one in outputs]
    active = {
        at: seed.requires_grad_()
        for at, seed in enumerate(seeds)
        if seed is not None
        and seed.is_floating_point()
        and not any(outputs[at] is other for other in context.non_differentiable)
    }
    with _LinearityCheck(function.__name__, list(active.values())) as check:
        gradients = _as_tuple(_backward_of(function)(context, *seeds))
    pairs = [
        (gradient, arg)
        for gradient, arg in zip(gradients, args, strict=False)
        if _needs_gradient(arg) and gradient is not None
    ]
    if not all(check.follows_seeds(gradient) and gradient.requires_grad for gradient, _ in pairs):
        raise check.refusal("a result does not follow from the incoming gradient")

    finals = list(map(_detached, outputs))
    if pairs:
        fitted = [gradient.sum_to_size(arg.shape).to(arg.dtype) for gradient, arg in pairs]
        sources = [arg for _, arg in pairs]
        with torch._C.DisableTorchFunction():
            images = torch.autograd.grad(
                fitted, list(active.values()), sources, create_graph=True, allow_unused=True
            )
        for at, image in zip(active, images, strict=True):
            if image is not None:
                finals[at] = finals[at] + (image - image.detach())
    return tuple(finals) if isinstance(result, tuple) else finals[0]


def _backward_of(function: Any) -> Callable[..., Any]:
    """Without `once_differentiable`, since it is differentiated to find its transpose."""
    backward = function.backward
    is_wrapper = getattr(backward, "__globals__", None) is vars(torch.autograd.function)
    return getattr(backward, "__wrapped__", backward) if is_wrapper else backward


class _LinearityCheck(TorchFunctionMode):
    """Refuses a `backward` unless all that it does to its gradients is known to be linear."""

    def __init__(self, owner: str, seeds: list[torch.Tensor]) -> None:
        super().__init__()
        self._owner = owner
        self._linear = {id(seed): seed for seed in seeds}

    def follows_seeds(self, value: Any) -> bool:
        return id(value) in self._linear

    def refusal(self, reason: str) -> Error:
        return Error(
            f"{self._owner}.backward cannot be compiled: {reason}. A custom gradient must be "
            "linear in the incoming one; write others with ordinary ops and detach()"
        )

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        name = function.__name__.strip("_")
        # Nothing but the gradients may be differentiated.
        args, kwargs = pytree.tree_map(
            lambda leaf: leaf if self.follows_seeds(leaf) else _detached(leaf), (args, kwargs or {})
        )
        count = sum(map(self.follows_seeds, pytree.tree_leaves((args, kwargs))))
        result = function(*args, **kwargs)
        is_query = name in _PLAIN_QUERIES or (name == "get" and not torch.is_tensor(result))
        if count == 0 or is_query:
            return result
        if not self._is_linear(function, name, args, kwargs, count):
            raise self.refusal(f"it applies {name} to the incoming gradient")
        made = args[0] if result is None else result
        self._linear[id(made)] = made
        return result

    def _is_linear(
        self, function: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], count: int
    ) -> bool:
        if name in _SUMS or name in _CHOICES:
            terms = args
            if name in _CHOICES:
                terms = args[1:] if function is torch.where else args[::2]
            is_zero = [isinstance(term, int | float) and term == 0 for term in terms]
            linear = sum(map(self.follows_seeds, terms))
            return len(terms) == 2 and linear == count and linear + sum(is_zero) == 2
        if name in _LINEAR_IN_FIRST or (
            name == "get" and function.__self__.__name__ in ("T", "mT")
        ):
            return count == 1 and self.follows_seeds(args[0]) and not kwargs.get("rounding_mode")
        return name in _LINEAR_IN_EACH and count == 1
