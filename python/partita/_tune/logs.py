"""Keeps a run's evaluations, and copies its figures to TensorBoard."""

import json
from typing import Any

from partita._tune.run_folder import RunFolder


class Logs:
    def __init__(self, run: RunFolder, done: int, to_tensorboard: bool) -> None:
        self._run, self._writer = run, None
        self._read_bytes = run.log.stat().st_size if run.log.exists() else 0
        if to_tensorboard:
            import tensorboardX

            # After a crash, the steps since the checkpoint are taken again.
            self._writer = tensorboardX.SummaryWriter(
                str(run.tensorboard.absolute()), purge_step=done + 1 if done else None, flush_secs=5
            )

    def take(self, evaluations: list[str]) -> None:
        """Lines that `partita train` has printed. Its log is read first, to keep their order."""
        if self._writer and self._run.log.exists():
            with self._run.log.open("rb") as log:
                log.seek(self._read_bytes)
                for step in log:
                    if step.endswith(b"\n"):
                        self._read_bytes += len(step)
                        self._plot("train", json.loads(step))
        for line in evaluations:
            print(line, flush=True)
            # A library may print here too.
            if line.startswith('{"step"'):
                with self._run.evaluations.open("a") as file:
                    print(line, file=file)
                self._plot("eval", json.loads(line))

    def close(self) -> None:
        if self._writer:
            self._writer.close()

    def _plot(self, group: str, figures: dict[str, Any]) -> None:
        step = figures.pop("step")
        for name, value in figures.items():
            if self._writer and value is not None:
                self._writer.add_scalar(f"{group}/{name.removeprefix('eval_')}", value, step)
