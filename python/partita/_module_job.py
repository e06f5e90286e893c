"""A module, captured and imported."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from torch import nn
from torch.export import ExportedProgram

from partita._arguments import Arguments, positional_names, split_example
from partita._capture.decompose import decompose
from partita._capture.hand_over import source_of
from partita._capture.module import capture_module
from partita._capture.outline import outline_of
from partita._capture.trace import LossFunction, Trace
from partita._compiler import Request
from partita._errors import Error
from partita._ports import ModulePorts


@dataclass
class ModuleCall:
    """A call of a module, or of a loss of it, with arguments of one form."""

    model: nn.Module
    arguments: Arguments
    loss: LossFunction | None

    @classmethod
    def of(cls, model: Any, example: Any, loss: LossFunction | None, *, trains: bool) -> Self:
        if isinstance(model, ExportedProgram):
            if trains and model.dialect != "TRAINING":
                raise Error(
                    "the exported program was decomposed, which loses detach() and no_grad(); "
                    "train it as torch.export.export gives it, or give the module"
                )
            own = model.example_inputs if example is None and loss is None else None
            args, kwargs = own or split_example(example)
            model = model.module(check_guards=False)
        elif isinstance(model, nn.Module):
            args, kwargs = split_example(example)
        else:
            raise Error(
                "the model must be a torch.nn.Module, an exported program, a path or a hub name, "
                f"not {'a class' if isinstance(model, type) else type(model).__name__}"
            )
        names = positional_names(model.forward) if loss is None else positional_names(loss)[1:]
        return cls(model, Arguments(names, args, kwargs), loss)

    def trace(self, *, trains: bool) -> Trace:
        return capture_module(self.model, self.arguments, self.loss, trains)


class ModuleJob:
    def __init__(
        self,
        call: ModuleCall,
        request: Request,
        *,
        builds: bool,
        trace: Trace | None = None,
        decomposes: bool = True,
    ) -> None:
        trace = trace or call.trace(trains=request.trains)
        self.outline = outline_of(trace.graph) if request.trains and builds else None
        if decomposes:
            decompose(trace.graph, request.trains)
        self.call, self.request = call, request
        self.name = type(call.model).__name__
        self.graph = trace.graph
        self.native = request.job(source_of(trace.graph, self.name), builds=builds)
        self.ports = ModulePorts(call.arguments, trace.results, self.native)


def options_for_module(loss: LossFunction | str | None, options: Mapping[str, Any]) -> Request:
    """A module is captured for one job, so a loaded strategy cannot choose another."""
    if loss is not None or options.get("train"):
        return Request({"train": True, "loss": "output" if callable(loss) else loss, **options})
    return Request({"no_train": True, **options})
