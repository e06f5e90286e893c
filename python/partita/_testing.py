"""Runs a module's plan in the reference interpreter, which needs no C++ compiler."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from partita._arguments import split_example
from partita._capture.hand_over import held
from partita._capture.trace import LossFunction
from partita._module_job import ModuleCall, ModuleJob, options_for_module
from partita._weight_forms import as_pairs, restored


@dataclass
class Gradients:
    loss: float
    gradients: dict[str, torch.Tensor]  # Zeros for a parameter that the loss does not depend on.
    buffers: dict[str, torch.Tensor]  # Those that the step updates.


def interpret(
    model: nn.Module,
    example: Any,
    *,
    loss: LossFunction | None = None,
    decompose: bool = True,
    **options: Any,
) -> Any:
    """What `model(*example)` returns, or with a loss its `Gradients`."""
    defaults = {"target": "cpu"} if "cluster" not in options else {}
    if loss is not None:
        defaults["optimizer"] = "none"
    request = options_for_module(loss, defaults | options)
    call = ModuleCall.of(model, example, loss, trains=request.trains)
    job = ModuleJob(call, request, builds=False, decomposes=decompose)
    inputs = job.ports.inputs_of(*split_example(example))
    given = [held([name], tensor) for name, tensor in inputs.items()]
    outputs = {
        name: torch.frombuffer(values, dtype=torch.float64 if is_real else torch.int64).view(shape)
        for name, (is_real, shape, values) in request.run(
            lambda: job.native.interpret(given)
        ).items()
    }
    if loss is None:
        return job.ports.result_of(outputs)

    def like(name: str, values: torch.Tensor) -> torch.Tensor:
        tensor = job.graph.tensors[name]
        return restored(values, tensor.dtype, tensor.shape)

    gradients = {
        name: like(name, outputs.get(f"gradient/{name}", torch.zeros(as_pairs(parameter).shape)))
        for name, parameter in model.named_parameters()
        if parameter.requires_grad
    }
    updated = [name for name in job.graph.tensors if f"next/{name}" in outputs]
    buffers = {name: like(name, outputs[f"next/{name}"]) for name in updated}
    return Gradients(outputs["loss"].item(), gradients, buffers)
