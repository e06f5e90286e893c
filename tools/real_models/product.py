"""Drives the `partita` executable."""

import json
import math
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Layout:
    ranks: int
    # A search may replicate everything, which proves little.
    is_forced: bool = False
    split: str = "tensor-parallel"

    def options(self) -> list[object]:
        forcing: list[object] = [f"--{self.split}", self.ranks] if self.is_forced else []
        return ["--devices", self.ranks, *forcing]

    def __str__(self) -> str:
        return f"{self.ranks}, {self.split if self.is_forced else 'searched'}"


# Searched plans are left out: they may hold the model's 5 GiB on every rank.
EXPERT_LAYOUTS = [Layout(1), Layout(2, is_forced=True)]
EXPERT_LAYOUTS += [Layout(ranks, is_forced=True, split="expert-parallel") for ranks in (2, 3)]


class Failure(Exception):
    pass


@dataclass(frozen=True)
class Result:
    passed: bool
    share: float | None
    finding: str


@dataclass(frozen=True)
class Product:
    path: Path
    target: str
    scratch: Path

    def call(self, *words: object) -> str:
        command = [str(word) for word in (self.path, *words)]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode != 0:
            raise Failure(f"exit {done.returncode}: {shlex.join(command)}\n{done.stderr[-2000:]}")
        return done.stdout

    def compile(
        self, model: Path, dims: dict[str, int], layout: Layout, *more: object
    ) -> tuple[int, int]:
        """Leaves the program in scratch/program. Returns all weights and the fullest rank's."""
        options = [model, "--target", self.target, *layout.options(), *more]
        for name, size in dims.items():
            options += ["--dim", f"{name}={size}"]
        parameters = json.loads(self.call("plan", *options, "--json"))["parameters"]
        self.call("compile", *options, "-o", self.scratch / "program")
        whole = sum(math.prod(entry["shape"]) for entry in parameters)
        held = sum(
            math.prod(math.ceil(n / p) for n, p in zip(e["shape"], e["slices"], strict=True))
            for e in parameters
        )
        return whole, held

    def run(self, *words: object) -> str:
        return self.call("run", self.scratch / "program", *words)
