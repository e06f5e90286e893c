"""Saving, resuming and exporting a training run, against PyTorch's and transformers' own ways.

Every side syncs what it writes. What is read lies in the page cache.
"""

import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import torch
from programs import PARTITA, call, call_cpp, require_close, scratch_folder
from race import COMMAND, CPP, PYTHON, Entry, Race, Rival, seconds_of
from subjects import DECODERS, load_decoder
from training import RATE, Job

TOLERANCE = 1e-3


class Run(Job):
    """The job after one step on each side, with Partita's checkpoint."""

    def __init__(self, size: str, scratch: Path) -> None:
        super().__init__(size, scratch)
        self.size, self.checkpoint, self.written = size, scratch / "first", scratch / "written"
        self.command("--steps", 1, "--save", self.checkpoint)
        self.eager_step()
        self.loss = self.model(**self.tensors).loss.item()

    def fresh_path(self) -> Path:
        shutil.rmtree(self.written, ignore_errors=True)
        os.sync()
        return self.written

    def resume_in_cpp(self, checkpoint: Path, **more: object) -> dict[str, float]:
        said = call_cpp(
            "resume", folder=self.folder, inputs=self.lists, checkpoint=checkpoint, **more
        )
        require_close(f"the loss from {checkpoint.name}", said["loss"], self.loss, TOLERANCE)
        return dict(said)

    def save_in_pytorch(self, folder: Path) -> None:
        folder.mkdir()
        torch.save((self.model.state_dict(), self.optimizer.state_dict()), folder / "state.pt")

    def time_writing(self, write: Callable[[Path], object]) -> float:
        path = self.fresh_path()
        return seconds_of(lambda: write(path)) + seconds_of(os.sync)


def saving(run: Run) -> Race:
    def through_cpp() -> float:
        seconds = run.resume_in_cpp(run.checkpoint, save=run.fresh_path())["save"]
        run.resume_in_cpp(run.written)
        return seconds

    def through_python() -> float:
        with run.trainer(resume=run.checkpoint) as trainer:
            seconds = run.time_writing(trainer.save)
        run.resume_in_cpp(run.written)
        return seconds

    peer = Rival(partial(run.time_writing, run.save_in_pytorch))
    return Race({CPP: through_cpp, PYTHON: through_python}, {"torch.save": peer})


def resuming(run: Run) -> Race:
    """From nothing loaded to a run that can take its next step."""
    run.save_in_pytorch(run.written)

    def through_python() -> float:
        start = time.perf_counter()
        with run.trainer(resume=run.checkpoint) as trainer:
            seconds = time.perf_counter() - start
            require_close(PYTHON, trainer.evaluate(**run.tensors).loss, run.loss, TOLERANCE)
        return seconds

    def resume_in_pytorch() -> None:
        model = load_decoder(DECODERS[run.size][0]())
        weights, state = torch.load(run.written / "state.pt")
        model.load_state_dict(weights)
        torch.optim.AdamW(model.parameters(), RATE, fused=True).load_state_dict(state)

    ours = {
        COMMAND: lambda: seconds_of(lambda: run.command("--steps", 1, "--resume", run.checkpoint)),
        CPP: lambda: run.resume_in_cpp(run.checkpoint)["resume"],
        PYTHON: through_python,
    }
    return Race(ours, {"torch.load": Rival(partial(seconds_of, resume_in_pytorch))})


def exporting(run: Run) -> Race:
    def through_command() -> float:
        export = partial(call, PARTITA, "checkpoint", "export", run.checkpoint, "-o")
        seconds = run.time_writing(export)
        loss = load_decoder(run.written)(**run.tensors).loss.item()
        require_close(COMMAND, loss, run.loss, TOLERANCE)
        return seconds

    peer = Rival(partial(run.time_writing, run.model.save_pretrained))
    return Race({COMMAND: through_command}, {"save_pretrained": peer})


@contextmanager
def race(kind: Callable[[Run], Race], size: str) -> Iterator[Race]:
    with scratch_folder() as scratch:
        yield kind(Run(size, scratch))


ENTRIES: list[Entry] = [
    (f"checkpoint: {verb} {title}", partial(race, kind, size))
    for verb, kind in [("save", saving), ("resume", resuming), ("export", exporting)]
    for size, title in [("small", "tiny Llama"), ("large", "SmolLM2")]
]
