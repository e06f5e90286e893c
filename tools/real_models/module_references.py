"""Exports a module of the zoo, and says what PyTorch does with it."""

import copy
import logging
import warnings
from dataclasses import dataclass
from pathlib import Path

import torch
from module_zoo import TOKENS, Specimen
from torch import Tensor, nn

STEPS, ROWS = 4, 6
# A large epsilon, so that a gradient that is only rounding noise makes no step.
OPTIMIZERS: dict[str, dict[str, float]] = {
    "sgd": {"lr": 0.05},
    "adamw": {"lr": 0.01, "weight_decay": 0.1, "eps": 1e-4},
}


@dataclass(frozen=True)
class Run:
    losses: list[float]
    norms: list[float]
    state: dict[str, Tensor]
    moved: set[str]  # The tensors of the state that training changed.
    evaluation_loss: float  # Afterwards, over all rows.


@dataclass(frozen=True)
class Subject:
    module: nn.Module
    inputs: Tensor
    labels: Tensor

    @staticmethod
    def of(specimen: Specimen) -> "Subject":
        torch.manual_seed(0)
        module = specimen.make().train(specimen.is_training)
        shape = (STEPS * ROWS, *specimen.row)
        inputs = torch.randint(TOKENS, shape) if specimen.takes_tokens else torch.randn(shape)
        with torch.no_grad():
            labels = torch.randn_like(copy.deepcopy(module)(inputs))
        return Subject(module, inputs, labels.contiguous())

    def export(self, path: Path, traces: bool, optimizes: bool = True) -> None:
        """With each exporter's defaults, but for the mode. Tracing updates running statistics."""
        options: dict[str, object] = {"optimize": optimizes}
        if traces:
            options = {"training": torch.onnx.TrainingMode.PRESERVE}
            if self.module.training:
                options["do_constant_folding"] = False
        logging.disable(logging.WARNING)
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                self.module,
                (self.inputs[:ROWS],),
                path,
                dynamo=not traces,
                input_names=["x"],
                output_names=["y"],
                verbose=False,
                **options,
            )

    def outputs(self, is_training: bool) -> Tensor:
        with torch.no_grad():
            return copy.deepcopy(self.module).train(is_training)(self.inputs[:ROWS])

    def train(self, optimizer_name: str) -> Run:
        module = copy.deepcopy(self.module)
        kind = torch.optim.SGD if optimizer_name == "sgd" else torch.optim.AdamW
        optimizer = kind(module.parameters(), **OPTIMIZERS[optimizer_name])
        losses, norms = [], []
        for inputs, labels in zip(self.inputs.split(ROWS), self.labels.split(ROWS), strict=True):
            optimizer.zero_grad()
            loss = nn.functional.mse_loss(module(inputs), labels)
            loss.backward()
            losses.append(loss.item())
            norms.append(nn.utils.clip_grad_norm_(module.parameters(), float("inf")).item())
            optimizer.step()
        before, state = self.module.state_dict(), module.state_dict()
        moved = {
            name
            for name, values in state.items()
            if values.is_floating_point() and not torch.equal(values, before[name])
        }
        evaluation = nn.functional.mse_loss(module.eval()(self.inputs), self.labels)
        return Run(losses, norms, state, moved, evaluation.item())
