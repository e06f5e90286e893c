"""The job that mpirun or srun may have started, in which each process is a rank."""

import functools
import os
import pickle
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from partita._errors import Error
from partita._native import ranks as native
from partita._running.folders import Folder, Scratch

_Value = TypeVar("_Value")
# A folder needs these only to be built again.
_SOURCES = {"runtime", "include"}
_PART_BYTES = 64 << 20

# MPI takes one thread at a time, whichever program it serves.
lock = threading.RLock()


@functools.cache
def current() -> native.World | None:
    """Joins the job, unless there is none or this process is all of it."""
    with lock:
        return None if native.started_ranks() in (None, 1) else native.join_world()


def job_size() -> int | None:
    """How many ranks mpirun or srun started, if they started this process."""
    world = current()
    return world.size if world else native.started_ranks()


def job_rank() -> int:
    world = current()
    return world.rank if world else 0


def on_first_rank(work: Callable[[], _Value]) -> _Value:
    """Calls `work` in one process. All get its value or its exception."""
    return _on_first(current(), work, on_host=False)


def compile_once(
    compile: Callable[[Path], _Value], output: str | os.PathLike[str] | None = None
) -> tuple[Folder, _Value]:
    """Has one process compile into `output`, which all must see, or into a temporary folder."""
    if output is not None:
        return Folder(output), on_first_rank(lambda: compile(Path(output)))
    world = current()
    made: list[Scratch] = []

    def make_scratch() -> Path:
        made.append(Scratch())
        return made[0].path / "program"

    try:
        path = _on_first(world, make_scratch, on_host=True)
        value = on_first_rank(lambda: compile(path))
        if world and world.host_count > 1:
            _copy_to_other_hosts(world, path)
        return Folder(path, *made), value
    except BaseException:
        for scratch in made:
            scratch.remove()
        raise


def _on_first(world: native.World | None, work: Callable[[], _Value], *, on_host: bool) -> _Value:
    if world is None:
        return work()
    with lock:
        if not (world.is_first_on_host if on_host else world.rank == 0):
            value, failure = pickle.loads(world.broadcast(b"", on_host))
            if failure is not None:
                raise failure
            return value
        try:
            value = work()
            message = pickle.dumps((value, None))
        except BaseException as error:
            world.broadcast(_pickled_failure(error, world.rank), on_host)
            raise
        world.broadcast(message, on_host)
        return value


def _pickled_failure(error: BaseException, rank: int) -> bytes:
    try:
        message = pickle.dumps((None, error))
        pickle.loads(message)
    except Exception:
        message = pickle.dumps((None, Error(f"rank {rank}: {type(error).__name__}: {error}")))
    return message


def _copy_to_other_hosts(world: native.World, folder: Path) -> None:
    def list_files() -> list[tuple[Path, int]]:
        files = [path.relative_to(folder) for path in folder.rglob("*") if path.is_file()]
        return [
            (one, (folder / one).stat().st_size) for one in files if one.parts[0] not in _SOURCES
        ]

    def read(name: Path, start: int) -> bytes:
        with (folder / name).open("rb") as file:
            file.seek(start)
            return file.read(_PART_BYTES)

    for name, size in on_first_rank(list_files):
        for start in range(0, max(size, 1), _PART_BYTES):
            part = on_first_rank(functools.partial(read, name, start))
            if world.is_first_on_host and world.rank != 0:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with (folder / name).open("ab") as file:
                    file.write(part)
    # No rank may load the folder before its host has all of it.
    _on_first(world, lambda: None, on_host=True)
