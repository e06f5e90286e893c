"""Temporary folders that do not outlast this process, however it ends."""

import os
import shutil
import subprocess
import tempfile
import weakref
from collections.abc import Callable
from pathlib import Path

# The read ends when this process does. What it had started may write for a moment longer.
_JANITOR = 'trap "" INT TERM HUP; read -r _; rm -rf -- "$1"; sleep 1; rm -rf -- "$1"'


def finalizer(owner: object, work: Callable[..., None], *args: object) -> Callable[[], None]:
    """Runs `work` once: when it is called, when `owner` is collected, or at exit.

    It never runs in a forked child, whose copy of `owner` is still the parent's.
    """
    process = os.getpid()
    return weakref.finalize(owner, lambda: work(*args) if os.getpid() == process else None)


class Scratch:
    """A folder that only this user can enter."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="partita-"))
        try:
            janitor = subprocess.Popen(
                ["/bin/sh", "-c", _JANITOR, "partita-janitor", self.path],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={"PATH": os.environ.get("PATH", "") + os.pathsep + os.defpath},
                start_new_session=True,
            )
        except BaseException:
            self.path.rmdir()
            raise
        self.remove = finalizer(self, _remove, self.path, janitor)

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, *exception: object) -> None:
        self.remove()


def _remove(path: Path, janitor: "subprocess.Popen[bytes]") -> None:
    shutil.rmtree(path, ignore_errors=True)
    with janitor:
        janitor.kill()


class Folder:
    """Where a compiled folder lies, and the scratch folder that this process keeps it in."""

    def __init__(self, path: str | os.PathLike[str], scratch: Scratch | None = None) -> None:
        self.path = Path(path).absolute()
        self._scratch = scratch

    def release(self) -> None:
        if self._scratch:
            self._scratch.remove()
