"""Calls Partita's command and the C++ caller, and compares results."""

import json
import os
import shlex
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy
from race import Wrong

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
PARTITA = BUILD / "bin/partita"
CACHE = BUILD / "benchmark"
CORES = len(os.sched_getaffinity(0))


def call(*words: object, given: str = "") -> str:
    command = [str(word) for word in words]
    done = subprocess.run(command, input=given, capture_output=True, text=True)
    if done.returncode != 0:
        raise Wrong(f"exit {done.returncode}: {shlex.join(command)}\n{done.stderr[-2000:]}")
    return done.stdout


def call_cpp(verb: str, **job: object) -> Any:
    text = json.dumps({"verb": verb, **job}, default=os.fspath)
    return json.loads(call(BUILD / "bin/suite_caller", given=text))


def dim_flags(batch: int, seq: int) -> list[str]:
    return [f"--dim=batch={batch}", f"--dim=seq={seq}"]


def compile_for_cpu(model: Path, folder: Path, *flags: object) -> Path:
    call(PARTITA, "compile", model, "--target=cpu", "--devices=1", *flags, "-o", folder)
    return folder


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """On the build's disk, since the system's temporary folder may be in memory."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        yield Path(folder)


def require_close(what: str, have: Any, want: Any, tolerance: float) -> None:
    """The tolerance is a share of the largest value."""
    want = numpy.ravel(want)
    error = numpy.abs(numpy.ravel(have) - want).max() / numpy.abs(want).max()
    if not error <= tolerance:
        raise Wrong(f"{what}: the error is {error:.1e}, and may be {tolerance:.0e}")
