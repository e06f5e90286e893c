from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import nn
from torch._subclasses.fake_tensor import is_fake

from partita._arguments import Arguments
from partita._capture.module_state import Change, ModuleState, map_state
from partita._capture.trace import LossFunction, Trace
from partita._capture.training_checks import refuse_gradient_hooks, refuse_shared_memory
from partita._errors import Error

# If a trace reads it, that trace differs from the one before.
_UNLIKELY_NUMBER = 7919


def capture_module(
    model: nn.Module,
    arguments: Arguments,
    loss: LossFunction | None,
    trains: bool,
) -> Trace:
    for name, tensor in (*model.named_parameters(), *model.named_buffers()):
        if nn.parameter.is_lazy(tensor):
            raise Error(f"{name} is lazy and has no shape yet; call the module once first")
    if trains:
        refuse_gradient_hooks(model)
    examples = _blank_examples(model, arguments)
    trace = Trace(model, arguments, examples, loss, trains)
    if trace.changes:
        with ModuleState(model):
            stand_ins: dict[str, list[torch.Tensor]] = {}
            for change, _ in trace.changes:
                stand_ins.setdefault(change.path, []).extend(_assign_stand_in(change))
            _refuse_hidden_state(trace, Trace(model, arguments, examples, loss, trains), stand_ins)
    if trains:
        refuse_shared_memory(trace.graph.used_tensors())
    return trace


def _blank_examples(model: nn.Module, arguments: Arguments) -> list[torch.Tensor]:
    """Dense and distinct, as a program's inputs are, whatever the example's tensors share."""
    is_meta = any(parameter.is_meta for parameter in model.parameters())
    with torch.inference_mode(False):
        return [
            torch.empty(shape, dtype=dtype, device="meta" if is_meta else device)
            for dtype, shape, device in arguments.examples
        ]


def _assign_stand_in(change: Change) -> list[torch.Tensor]:
    """Leaves an attribute as the traced call did, but with real tensors."""
    made = []

    def stand_in(value: Any) -> Any:
        if isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool):
            return _UNLIKELY_NUMBER
        if not is_fake(value):
            return value
        shape = [size if isinstance(size, int) else 1 for size in value.shape]
        made.append(torch.empty(shape, dtype=value.dtype, device=value.device))
        return made[-1]

    change.assign(map_state(stand_in, change.new))
    return made


def _refuse_hidden_state(
    first: Trace, second: Trace, stand_ins: dict[str, list[torch.Tensor]]
) -> None:
    """A program repeats the module's next call, so the call after that must be the same.

    An attribute that is only written is harmless, and so is a cache that is filled once.
    """
    used = {tensor.untyped_storage()._cdata for tensor in second.graph.used_tensors().values()}
    read = {
        path
        for path, tensors in stand_ins.items()
        if any(tensor.untyped_storage()._cdata in used for tensor in tensors)
    }
    again = {change.path for change, _ in second.changes}
    from_arguments = {change.path for change, depends in first.changes if depends}
    # A count may matter only much later, as at the end of a warm-up.
    counts = {change.path for change, _ in second.changes if change.is_of_numbers}
    if state := counts | read & (again | from_arguments):
        _refuse(sorted(state))
    if first.graph.module.code != second.graph.module.code:
        counters = [path for path in again if not stand_ins.get(path)]
        if counters or not read:
            _refuse(sorted(counters or stand_ins))


def _refuse(paths: Sequence[str]) -> NoReturn:
    raise Error(
        f"each call of the module changes {', '.join(paths)}, on which the next call depends. "
        "A program keeps only parameters and buffers between calls: use a buffer of a fixed "
        "shape, or call the module once first if this only sets it up"
    )
