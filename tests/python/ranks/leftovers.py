"""What a program might leave behind. Each process that it starts inherits a folder as TMPDIR."""

import contextlib
import os
import time
from pathlib import Path


def processes_in(folder):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            seen = (process / "environ").read_bytes() + (process / "cmdline").read_bytes()
            if os.fsencode(folder) in seen:
                found.append(int(process.name))
    return found


def rank_in(folder, number):
    mark = b"\0OMPI_COMM_WORLD_RANK=%d\0" % number
    (rank,) = (
        one for one in processes_in(folder) if mark in Path(f"/proc/{one}/environ").read_bytes()
    )
    return rank


def left_in(folder):
    return processes_in(folder) + list(folder.iterdir())


def await_nothing_left(folder):
    deadline = time.monotonic() + 60
    while left_in(folder) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert left_in(folder) == []
