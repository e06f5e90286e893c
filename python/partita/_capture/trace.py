"""One run of torch.export over a call of a module, or of a loss of it."""

import random
import re
import sys
import textwrap
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy
import torch
from torch import nn
from torch._subclasses import fake_tensor
from torch.fx.experimental import symbolic_shapes
from torch.fx.experimental.proxy_tensor import get_proxy_slot
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from partita._arguments import Arguments
from partita._capture.custom_functions import keeping_custom_gradients
from partita._capture.graph import Graph
from partita._capture.module_state import Change, ModuleState
from partita._capture.outline import draws
from partita._capture.recurrent_layers import shapes_from_one_step
from partita._capture.source_lines import place_of
from partita._capture.stock_modules import traceable_stock_modules
from partita._capture.training_checks import refuse_late_switch, refuse_untraced_gradients
from partita._capture.watcher import Watcher, current_tracer, erase_idle_draws, replaced
from partita._errors import Error
from partita._structure import Structure, describe_result

LossFunction = Callable[..., torch.Tensor]
_UNLIKELY_SEED = 0x5EED_7919_5EED


class _Root(nn.Module):
    """Takes and returns plain tensors, so torch.export need not know the module's containers."""

    def __init__(self, model: nn.Module, call: Callable[..., tuple[torch.Tensor, ...]]) -> None:
        super().__init__()
        self.model = model
        self.call = call

    def forward(self, /, **tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return self.call(self.model, list(tensors.values()))


class Trace:
    graph: Graph
    results: Structure
    # What the call did to the module's attributes, and whether each depends on the arguments.
    changes: list[tuple[Change, bool]]

    def __init__(
        self,
        model: nn.Module,
        arguments: Arguments,
        examples: Sequence[torch.Tensor],
        loss: LossFunction | None,
        trains: bool,
    ) -> None:
        self._model, self._arguments, self._loss, self._trains = model, arguments, loss, trains
        inputs = dict(zip(_identifiers(arguments.tensor_names), examples, strict=True))
        is_for_inference = not trains and any(one.is_inference() for one in model.parameters())
        try:
            with (
                ModuleState(model),
                torch.random.fork_rng(devices=[]),
                torch.inference_mode(is_for_inference),
                torch.set_grad_enabled(not is_for_inference),
                # They log whole tracebacks of errors that are then raised.
                replaced(fake_tensor.log, "disabled", True),
                replaced(symbolic_shapes.log, "disabled", True),
                replaced(torch.fx.config, "do_not_emit_stack_traces", True),
            ):
                torch.default_generator.manual_seed(_UNLIKELY_SEED)
                exported = torch.export.export(_Root(model, self._call), (), inputs, strict=False)
        except Error as error:
            # Without the many frames of torch.export.
            raise error.with_traceback(None) from error.__cause__
        except Exception as error:
            raise Error(self._failure(_first_lines(error))) from error
        erase_idle_draws(exported.graph)
        self.graph = Graph.of_wrapped(exported, "model", type(model))
        if self._sets_seed and draws(self.graph):
            reason = "it sets PyTorch's seed, but a program's random numbers follow from seed="
            raise Error(self._failure(reason))

    def _call(self, model: nn.Module, tensors: list[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        outputs: list[torch.Tensor] = []
        with ModuleState(self._model) as state:
            try:
                with (
                    traceable_stock_modules(),
                    shapes_from_one_step(),
                    Watcher(self._trains, sys._getframe()) as watcher,
                    keeping_custom_gradients(watcher) if self._trains else nullcontext(),
                ):
                    result = self._run(model, tensors)
            except Exception as error:
                place = place_of(error, self._model)
                if self._loss is not None and isinstance(error, TypeError | AttributeError):
                    place += "\nThe loss is called as loss(model, *example)."
                cause = None if isinstance(error, Error | GuardOnDataDependentSymNode) else error
                raise Error(self._failure(_explain(error), place)) from cause
            self._sets_seed: bool = torch.initial_seed() != _UNLIKELY_SEED
            self.results = describe_result(result, outputs)
            changes = state.changes()
        if self._trains:
            refuse_untraced_gradients(outputs)
            if watcher.has_unfrozen:
                refuse_late_switch()
        uses = Counter(
            id(one) for module in self._model.modules() for one in module._buffers.values()
        )
        updates = [change for change in changes if _is_update(change) and uses[id(change.old)] == 1]
        self.changes = [
            (change, _depends_on(change.tensors, tensors))
            for change in changes
            if not any(change is update for update in updates)
        ]
        return _with_updates(outputs, updates)

    def _run(self, model: nn.Module, tensors: list[torch.Tensor]) -> Any:
        args, kwargs = self._arguments.build(tensors)
        before = random.getstate(), numpy.random.get_state()
        try:
            if self._loss is None:
                result = model(*args, **kwargs)
            else:
                result = _scalar(self._loss(model, *args, **kwargs))
            after = random.getstate(), numpy.random.get_state()
        finally:
            random.setstate(before[0])
            numpy.random.set_state(before[1])
        if after[0] != before[0] or not all(map(numpy.array_equal, after[1], before[1])):
            raise Error(
                "it draws from Python's or NumPy's random numbers, and a program would repeat "
                "one draw for ever; pass the random values in as tensors"
            )
        return result

    def _failure(self, reason: str, place: str = "") -> str:
        heading = f"{type(self._model).__name__} cannot be captured: {reason}"
        return f"{heading}\n{textwrap.indent(place.strip(), '  ')}".rstrip()


def _identifiers(names: Sequence[str]) -> list[str]:
    taken: list[str] = []
    for name in names:
        name = re.sub(r"\W|^(?=\d)", "_", name, flags=re.ASCII).lower()
        while name in taken:
            name += "_"
        taken.append(name)
    return taken


def _scalar(loss: Any) -> torch.Tensor:
    if not isinstance(loss, torch.Tensor):
        raise Error(f"the loss function must return a tensor, not {type(loss).__name__}")
    if loss.numel() != 1 or not loss.is_floating_point():
        raise Error(
            f"the loss function must return one float, not {loss.dtype} of shape {list(loss.shape)}"
        )
    return loss.reshape(()) if loss.ndim > 0 else loss


def _explain(error: Exception) -> str:
    if isinstance(error, GuardOnDataDependentSymNode):
        return "a branch or a shape depends on the values in a tensor"
    return str(error) if isinstance(error, Error) else _first_lines(error)


def _first_lines(error: Exception) -> str:
    paragraph = str(error).strip().partition("\n\n")[0]
    return f"torch.export met {type(error).__name__}: {paragraph}"


def _is_update(change: Change) -> bool:
    old, new = change.old, change.new
    if not change.is_buffer or old is None or new is None:
        return False
    return (old.shape, old.dtype) == (new.shape, new.dtype)


def _with_updates(outputs: list[torch.Tensor], updates: list[Change]) -> tuple[torch.Tensor, ...]:
    """torch.export forgets `self.buffer = value` in a submodule, but keeps `copy_`."""
    if not updates:
        return tuple(outputs)
    # Any of these may be a view of a buffer's old value.
    outputs = [output.clone() for output in outputs]
    values = [update.new.detach().clone() for update in updates]
    for update, value in zip(updates, values, strict=True):
        update.old.copy_(value)
    return tuple(outputs)


def _depends_on(tensors: list[torch.Tensor], inputs: list[torch.Tensor]) -> bool:
    def nodes_of(values: list[torch.Tensor]) -> set[torch.fx.Node]:
        slots = (get_proxy_slot(value, current_tracer(), None) for value in values)
        return {slot.proxy.node for slot in slots if slot is not None}

    seen = nodes_of(tensors)
    waiting = list(seen)
    while waiting:
        earlier = set(waiting.pop().all_input_nodes) - seen
        seen |= earlier
        waiting += earlier
    return not seen.isdisjoint(nodes_of(inputs))
