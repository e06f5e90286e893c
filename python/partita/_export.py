"""A trainer's weights as a folder for Hugging Face's libraries."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from partita._command import EXECUTABLE
from partita._errors import Error
from partita._ranks import Ranks, on_first_rank


def export(ranks: Ranks, folder: Path, merges: bool) -> None:
    def make_scratch() -> Path:
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            return Path(tempfile.mkdtemp(prefix=f".{folder.name}.", dir=folder.parent))
        except OSError as error:
            raise Error(f"{folder}: cannot be written: {error.strerror}") from None

    def convert() -> None:
        words: list[str | Path] = ["checkpoint", "export", scratch / "checkpoint", "-o", folder]
        words += ["--merge"] if merges else []
        done = subprocess.run(
            [EXECUTABLE, *words], capture_output=True, text=True, errors="replace"
        )
        if done.returncode != 0:
            message = done.stderr.strip().removeprefix("error: ").removeprefix("-o ")
            raise Error(message.replace("--merge", "merge=True") or "the export was stopped")

    # Every rank writes its part of the checkpoint, so it lies where all of them see it.
    scratch = on_first_rank(make_scratch)
    try:
        ranks.save(scratch / "checkpoint")
        on_first_rank(convert)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
