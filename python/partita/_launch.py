"""From a job to running ranks."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from partita import _ranks
from partita._compiler import Request
from partita._errors import Error
from partita._native import compiler
from partita._plan import Plan

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Launch:
    """The keywords that are about running, which the compiler does not take."""

    checkpoint: PathLike | None = None
    resume: PathLike | None = None
    seed: int = 0
    no_decay: str | Sequence[str] = ()
    deterministic: bool = False
    timeout: float | None = None
    share_gpus: bool = False

    @classmethod
    def take_from(cls, options: dict[str, Any]) -> "Launch":
        names = options.keys() & cls.__dataclass_fields__.keys()
        return cls(**{name: options.pop(name) for name in names})

    def __post_init__(self) -> None:
        if self.checkpoint is not None and self.resume is not None:
            raise Error("checkpoint and resume both name the weights to start from; give one")
        for name, path in (("checkpoint", self.checkpoint), ("resume", self.resume)):
            if path is not None and not isinstance(path, str | os.PathLike):
                raise Error(f"{name} is the path of a checkpoint, not {path!r}")
            if path is not None and not os.path.exists(path):
                raise Error(f"{name}={os.fspath(path)!r}: there is no such checkpoint")

    def for_inference(self) -> "Launch":
        return replace(Launch(), timeout=self.timeout, share_gpus=self.share_gpus)

    @contextmanager
    def starting(self, folder: _ranks.Folder | PathLike) -> Iterator[_ranks.Ranks]:
        """The ranks stay up, unless the block fails."""
        ranks = _ranks.Ranks(
            folder,
            checkpoint=self.checkpoint or self.resume,
            resume=self.resume is not None,
            seed=self.seed,
            no_decay=[self.no_decay] if isinstance(self.no_decay, str) else self.no_decay,
            deterministic=self.deterministic,
            timeout=self.timeout,
            share_gpus=self.share_gpus,
        )
        try:
            yield ranks
        except BaseException:
            ranks.close()
            raise


def build(job: compiler.Job, request: Request, folder: PathLike | None = None) -> _ranks.Folder:
    """Under mpirun one process compiles for all."""
    if job.generates:
        raise Error("a program that generates text runs from the command line: `partita generate`")

    def compile_into(path: Path) -> None:
        with _ranks.Scratch() as scratch:
            request.run(lambda: job.compile(path, scratch))

    return _ranks.compile_once(compile_into, folder)[0]


def plan_of(ranks: _ranks.Ranks, title: str) -> Plan:
    return Plan(compiler.Plan.read(ranks.path / "plan.strategy"), title)
