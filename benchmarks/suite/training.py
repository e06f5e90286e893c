"""AdamW steps of a decoder, in f32, against transformers in eager PyTorch."""

import json
import statistics
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy
import partita
import torch
from programs import (
    PARTITA,
    call,
    call_cpp,
    compile_for_cpu,
    dim_flags,
    require_close,
    scratch_folder,
)
from race import COMMAND, CPP, PYTHON, Entry, Race, Rival, seconds_of
from subjects import DECODERS, load_decoder, random_tokens

RATE, CHECKED_STEPS, TOLERANCE = 1e-4, 2, 1e-3


class Job:
    """One batch, a folder that trains on it, and PyTorch's side."""

    def __init__(self, size: str, scratch: Path) -> None:
        find_model, batch, seq = DECODERS[size]
        self.tokens = random_tokens(batch, seq)
        self.tensors: dict[str, Any] = {"input_ids": self.tokens, "labels": self.tokens}
        self.lists = {name: tensor.tolist() for name, tensor in self.tensors.items()}
        self.data = scratch / "input_ids.npy"
        numpy.save(self.data, self.tokens.numpy())
        flags = ["--train", "--loss=causal-lm", *dim_flags(batch, seq)]
        self.folder = compile_for_cpu(find_model(), scratch / "program", *flags)
        self.model = load_decoder(find_model()).train()
        # The fused optimizer is PyTorch's fastest.
        self.optimizer = torch.optim.AdamW(
            self.model.parameters(), RATE, weight_decay=0, fused=True
        )

    def command(self, *flags: object) -> str:
        return call(PARTITA, "train", self.folder, "--data", self.data, "--lr", RATE, *flags)

    def trainer(self, **options: Any) -> partita.Trainer:
        trainer = partita.load(self.folder, **options)
        assert isinstance(trainer, partita.Trainer)
        return trainer

    def eager_step(self) -> float:
        self.optimizer.zero_grad()
        loss = self.model(**self.tensors, use_cache=False).loss
        loss.backward()
        self.optimizer.step()
        return float(loss.item())


def first_losses(step: Callable[[], float]) -> list[float]:
    return [step() for _ in range(CHECKED_STEPS)]


@contextmanager
def race(size: str, steps: int) -> Iterator[Race]:
    def through_command() -> float:
        return float(json.loads(job.command("--benchmark", steps))["median_ms"]) / 1000

    def through_cpp() -> float:
        said = call_cpp("train", folder=job.folder, inputs=job.lists, lr=RATE, steps=steps + 1)
        require_close(CPP, said["losses"][:CHECKED_STEPS], expected, TOLERANCE)
        return float(statistics.median(said["seconds"][1:]))

    def python_step() -> float:
        return trainer.step(**job.tensors, lr=RATE).loss

    with scratch_folder() as scratch:
        job = Job(size, scratch)
        expected = first_losses(job.eager_step)
        job.command("--steps", CHECKED_STEPS, "--epochs", CHECKED_STEPS, "--log", scratch / "log")
        logged = [json.loads(line)["loss"] for line in (scratch / "log").read_text().splitlines()]
        require_close(COMMAND, logged, expected, TOLERANCE)
        with job.trainer() as trainer:
            require_close(PYTHON, first_losses(python_step), expected, TOLERANCE)
            through_python = partial(seconds_of, python_step, steps)
            yield Race(
                {COMMAND: through_command, CPP: through_cpp, PYTHON: through_python},
                {"transformers": Rival(partial(seconds_of, job.eager_step, steps))},
            )


ENTRIES: list[Entry] = [
    ("train tiny Llama, 2 x 32", partial(race, "small", steps=30)),
    ("train SmolLM2, 2 x 128", partial(race, "large", steps=1)),
]
