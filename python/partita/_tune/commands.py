"""Calls the `partita` executable, which shares this process's terminal."""

import os
import select
import signal
import subprocess
from collections.abc import Callable
from types import FrameType

from partita._command import EXECUTABLE

_POLL_SECONDS = 1.0


class Ended(BaseException):
    """By a signal, or by a command that has said why."""

    def __init__(self, status: int) -> None:
        self.status = status


class Commands:
    def __init__(self) -> None:
        self.inherited: list[int] = []
        """Descriptors, so that a lock outlasts this process if a command does."""
        self._child: subprocess.Popen[bytes] | None = None
        self._is_calling = False
        self._signal = 0
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            # An ignored signal, as under nohup, stays so.
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._stop)

    def output_of(self, *words: object) -> str:
        lines: list[str] = []
        self.follow(list(words), lines.extend)
        return "\n".join(lines)

    def follow(self, words: list[object], take: Callable[[list[str]], None]) -> None:
        """`take` gets the new lines of standard output, at least once a second."""
        self._is_calling = True
        try:
            with subprocess.Popen(
                [EXECUTABLE, *map(str, words)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                pass_fds=self.inherited,
            ) as child:
                self._child = child
                try:
                    if self._signal:
                        child.terminate()
                    _read_lines(child, take)
                except BaseException:
                    child.terminate()
                    raise
        finally:
            self._child, self._is_calling = None, False
        if self._signal and child.returncode not in (2, 3):
            raise Ended(128 + self._signal)
        if child.returncode:
            raise Ended(child.returncode if child.returncode > 0 else 128 - child.returncode)

    def _stop(self, number: int, _: FrameType | None) -> None:
        self._signal = self._signal or number
        if not self._is_calling:
            raise Ended(128 + number)
        # The terminal's Ctrl-C has reached the child too, and a second would keep it from saving.
        if self._child:
            self._child.terminate()


def _read_lines(child: "subprocess.Popen[bytes]", take: Callable[[list[str]], None]) -> None:
    assert child.stdout
    rest, is_open = b"", True
    while is_open:
        lines: list[bytes] = []
        if select.select([child.stdout], [], [], _POLL_SECONDS)[0]:
            read = os.read(child.stdout.fileno(), 1 << 16)
            is_open = bool(read)
            *lines, rest = (rest + read).split(b"\n")
        take([line.decode(errors="replace") for line in lines])
