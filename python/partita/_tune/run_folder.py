"""The folder of a run, which one process at a time may use."""

import fcntl
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import date
from pathlib import Path
from typing import Any

from partita._errors import Error
from partita._text.model_files import read_object, read_text

_FORMAT = {"format": "partita-tuning", "format_version": 1}
_LOCK, _RECORD, _WORK = ".partita-lock", "run.json", ".work"
# In a compiled folder or an export, the names of all that the command wrote there.
_LIST = "files.txt"


class RunFolder:
    def __init__(self, path: Path, lock: int, overwrites: bool) -> None:
        self.path, self.lock = path, lock
        self.work = path / _WORK
        """For what is not complete, or not yet accepted."""
        self.checkpoint, self.program, self.rows = (
            path / name for name in ("checkpoint", "program", "rows")
        )
        self.adapter, self.model = path / "adapter", path / "model"
        self.log, self.evaluations = path / "log.jsonl", path / "evaluations.jsonl"
        self.tensorboard = path / "tensorboard"

        record = read_object(path / _RECORD)
        self.resumes = not overwrites and (self.checkpoint / "checkpoint.json").exists()
        is_ours = all(record.get(key) == value for key, value in _FORMAT.items())
        if not is_ours and set(os.listdir(path)) - {_LOCK, _WORK}:
            raise Error(f"{path}: holds files, but no run of this `partita tune`; give another -o")
        if not self.resumes and not overwrites and (self.adapter.exists() or self.model.exists()):
            raise Error(f"{path}: holds a tuned model; give another -o, or --overwrite")
        try:
            self.earlier: dict[str, Any] = dict(record["identity"]) if self.resumes else {}
            self.started = date.fromisoformat(record["started"]) if self.resumes else date.today()
        except (KeyError, TypeError, ValueError):
            raise Error(f"{path / _RECORD}: is damaged; --overwrite starts again") from None

    def require_same(self, identity: dict[str, Any]) -> None:
        if not self.resumes:
            return
        for name in identity | self.earlier:
            if (before := self.earlier.get(name)) != (now := identity.get(name)):
                values = f" was {_shown(before)}, and is now {_shown(now)}"
                raise Error(
                    f"{self.path}: holds another run: {name}"
                    f"{' gives other rows' if name.endswith('data') else values}. Repeat its "
                    "options to resume it, or give another -o or --overwrite"
                )

    def require_outside(self, given: Path) -> None:
        if given.resolve().is_relative_to(self.path.resolve()):
            raise Error(f"{given}: lies in the folder that this run writes; give another -o")

    def require_replaceable(self, *folders: Path) -> None:
        """A user may have added a model card or a repository to a result."""
        for folder in folders:
            ours = set(read_text(folder / _LIST).split("\n")) if (folder / _LIST).exists() else ()
            for path in folder.rglob("*"):
                if str(path.relative_to(folder)) not in ours:
                    raise Error(
                        f"{folder}: holds {path.relative_to(folder)}, which `partita tune` did "
                        "not write and would remove; move it, and repeat the command"
                    )

    def begin(self, identity: dict[str, Any]) -> None:
        """Removes an earlier run. The checkpoint's index goes first, so none of it is resumed."""
        (self.checkpoint / "checkpoint.json").unlink(missing_ok=True)
        for folder in (self.checkpoint, self.adapter, self.model, self.tensorboard):
            _remove(folder)
        for log in (self.log, self.evaluations):
            log.unlink(missing_ok=True)
        record = _FORMAT | {"started": self.started.isoformat(), "identity": identity}
        with (self.work / _RECORD).open("w") as file:
            json.dump(record, file, indent=2)
            file.flush()
            os.fsync(file.fileno())
        (self.work / _RECORD).replace(self.path / _RECORD)

    def draft_of(self, folder: Path) -> Path:
        return self.work / folder.name

    def add_to_draft(self, folder: Path, name: str, text: str) -> None:
        (self.draft_of(folder) / name).write_text(text, encoding="utf-8")
        with (self.draft_of(folder) / _LIST).open("a") as names:
            print(name, file=names)

    def accept(self, folder: Path) -> None:
        """Puts its draft in its place."""
        _remove(folder)
        self.draft_of(folder).rename(folder)


@contextmanager
def open_run(path: Path, overwrites: bool) -> Iterator[RunFolder]:
    """If no run begins, no file has changed afterwards."""
    with ExitStack() as endings:
        for folder in reversed([path, *path.parents]):
            if not folder.exists():
                folder.mkdir()
                endings.callback(_remove_if_empty, folder)
        if not path.is_dir():
            raise Error(f"{path}: is not a folder")
        lock = endings.enter_context((path / _LOCK).open("a"))
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Error(f"{path}: another `partita tune` is using it") from None
        endings.callback((path / _LOCK).unlink, missing_ok=True)
        run = RunFolder(path, lock.fileno(), overwrites)
        _remove(run.work)
        run.work.mkdir()
        endings.callback(_remove, run.work)
        yield run


def _remove(folder: Path) -> None:
    with suppress(FileNotFoundError):
        shutil.rmtree(folder)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _shown(value: Any) -> str:
    if value is None or isinstance(value, bool):
        return "given" if value else "not given"
    return " ".join(map(str, value)) if isinstance(value, list) else str(value)
