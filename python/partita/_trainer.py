import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from partita._errors import Error
from partita._export import export
from partita._plan import Plan
from partita._ports import Ports
from partita._program import Running
from partita._ranks import Ranks, StepResult
from partita._weights import Weights

if TYPE_CHECKING:
    from partita._evaluator import Evaluator

_GRADIENT = "gradient/"
_SETTINGS = {
    "none": (),
    "sgd": ("lr", "weight_decay", "clip_norm"),
    "adamw": ("lr", "weight_decay", "betas", "eps", "clip_norm"),
}


class Trainer(Running):
    """A compiled training step, with its weights and its optimizer's state."""

    def __init__(
        self,
        ranks: Ranks,
        ports: Ports,
        weights: Weights,
        plan: Plan,
        evaluator: "Evaluator | None" = None,
    ) -> None:
        super().__init__(ranks, ports, weights, plan)
        self._optimizer = plan.facts["training"]["optimizer"] or "adamw"
        self._evaluator = evaluator
        self._runs = 0

    @property
    def steps(self) -> int:
        """How many were taken, counting those of a resumed checkpoint."""
        return self._ranks.steps if self._ranks.trains else self._runs

    def step(
        self,
        /,
        *args: Any,
        lr: float | None = None,
        weight_decay: float | None = None,
        betas: tuple[float, float] | None = None,
        eps: float | None = None,
        clip_norm: float | None = None,
        **kwargs: Any,
    ) -> StepResult:
        """Trains on one batch. The result is from before the update.

        The settings have PyTorch's meanings, and hold for this step only. Their defaults are
        lr=1e-3, weight_decay=0, betas=(0.9, 0.999), eps=1e-8 and no clipping.
        """
        given = {"lr": lr, "weight_decay": weight_decay, "clip_norm": clip_norm}
        for name, value in (*given.items(), ("betas", betas), ("eps", eps)):
            if value is not None and name not in _SETTINGS[self._optimizer]:
                raise Error(f"{name} means nothing with optimizer={self._optimizer!r}")
        inputs = self._inputs_of(args, kwargs)
        if self._evaluator is not None:
            self._evaluator.is_stale = True
        if self._ranks.trains:
            return self._ranks.step(inputs, betas=betas, epsilon=eps, **given)
        outputs = self._ranks.run(inputs, self._runs + 1)
        self._runs += 1
        gradients = {
            name.removeprefix(_GRADIENT): gradient
            for name, gradient in outputs.items()
            if name.startswith(_GRADIENT) and name.removeprefix(_GRADIENT) not in inputs
        }
        norm = torch.nn.utils.get_total_norm([one.float() for one in gradients.values()]).item()
        return StepResult(self._runs, outputs["loss"].item(), grad_norm=norm, gradients=gradients)

    def evaluate(self, /, *args: Any, **kwargs: Any) -> StepResult:
        """The loss of one batch, as after `model.eval()`. It changes nothing."""
        inputs = self._inputs_of(args, kwargs)
        if self._ranks.closed:
            raise Error("the trainer is closed")
        if self._evaluator is not None and self._evaluator.is_needed():
            return dataclasses.replace(self._evaluator.evaluate(args, kwargs), step=self.steps)
        if not self._ranks.trains:
            raise Error("a model's files can be evaluated only with an optimizer")
        return self._ranks.evaluate(inputs)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Writes the weights, the optimizer's state and the step number, for `resume=`.

        Without `overwrite` it replaces only a checkpoint that this trainer wrote or resumed from.
        """
        if not self._ranks.trains:
            raise Error("optimizer='none' trains nothing, so there is no checkpoint to save")
        self._ranks.save(path, overwrite=overwrite)

    def export(self, folder: str | os.PathLike[str], *, merge: bool = False) -> None:
        """Writes what `partita checkpoint export` would: PEFT's folder for an adapter, and else
        the whole model. With `merge`, an adapter is added into its base."""
        if not self._ranks.trains:
            raise Error("optimizer='none' trains nothing, so there is nothing to export")
        export(self._ranks, Path(folder).absolute(), merge)

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> None:
        if self._evaluator is not None:
            self._evaluator.is_stale = True
        super().load_state_dict(state, strict)

    def close(self) -> None:
        try:
            if self._evaluator is not None:
                self._evaluator.close()
        finally:
            super().close()
