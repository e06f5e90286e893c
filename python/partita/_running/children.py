"""Ranks that this process starts: a folder's own program, which stays up and answers calls."""

import contextlib
import os
import re
import signal
import subprocess
from pathlib import Path

from partita._errors import Error
from partita._native import ranks as native
from partita._running.folders import Scratch

# The program gives mpirun 5 s to end its ranks.
_PATIENCE_SECONDS = 10


class Children:
    def __init__(self, devices: int) -> None:
        self._scratch = Scratch()
        self._socket = self._scratch.path / "socket"
        self._log = self._scratch.path / "log"
        self._process: subprocess.Popen[bytes] | None = None
        self._have_started = False
        self.channel = native.ChildRanks(self._socket, devices)

    def start(self, folder: Path, timeout: float | None, shares_gpus: bool) -> None:
        words = [str(folder / "program"), "resident", str(self._socket)]
        if timeout is not None:
            words += ["--timeout", str(timeout)]
        if shares_gpus:
            words.append("--share-gpus")
        try:
            with self._log.open("wb") as log:
                # In a session of their own they do not get the terminal's Ctrl-C.
                self._process = subprocess.Popen(
                    words,
                    stdin=subprocess.DEVNULL,
                    stderr=log,
                    env=os.environ | {"TMPDIR": str(self._scratch.path)},
                    start_new_session=True,
                )
        except OSError as error:
            raise Error(f"{words[0]}: cannot be started: {error.strerror}") from None
        while not self.channel.await_ranks():
            if self._process.poll() is not None:
                raise native.RanksLost
        self._socket.unlink()
        self._have_started = True

    def explain_loss(self) -> str:
        """Why the ranks have hung up."""
        self._has_ended()
        with contextlib.suppress(FileNotFoundError):
            if said := self._log.read_text(errors="replace").strip():
                return re.split("^error: ", said, maxsplit=1, flags=re.MULTILINE)[-1]
        status = self._process.returncode if self._process else None
        if status is not None and (status < 0 or status > 128):
            number = -status if status < 0 else status - 128
            return f"the ranks were ended by signal {number} ({signal.strsignal(number)})"
        return "the ranks have ended"

    def end(self) -> None:
        is_idle = self._have_started and not self.channel.is_busy
        self.channel.hang_up()
        try:
            if self._process and not (is_idle and self._has_ended()):
                self._process.terminate()
                if not self._has_ended():
                    self._process.kill()
                    self._process.wait()
        finally:
            self._scratch.remove()

    def _has_ended(self) -> bool:
        with contextlib.suppress(subprocess.TimeoutExpired):
            if self._process:
                self._process.wait(_PATIENCE_SECONDS)
            return True
        return False
