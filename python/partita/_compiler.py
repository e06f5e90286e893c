"""Calls into the compiler, which Ctrl-C stops and whose messages name keywords."""

import logging
import signal
import tempfile
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from partita._errors import Error
from partita._hub import resolve_adapter
from partita._native import compiler
from partita._options import with_keywords, words_of
from partita._plan import Plan

_Result = TypeVar("_Result")
_log = logging.getLogger("partita")


class Request:
    """The options of one job, checked before the model is captured."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.options = dict(options)
        strategy = self.options.get("load_strategy")
        self._plan = self.options.pop("load_strategy") if isinstance(strategy, Plan) else None
        self._words = words_of(self.options)
        if "--adapter" in self._words:
            self._words["--adapter"] = [str(resolve_adapter(*self._words["--adapter"]))]

    @property
    def trains(self) -> bool:
        return "--train" in self._words

    def job(self, source: compiler.Source, *, builds: bool) -> compiler.Job:
        """Imports the model."""
        given = self._words

        def note(line: str) -> None:
            _log.info("%s", with_keywords(line, given))

        if self._plan is None:
            return self.run(lambda: compiler.Job(source, given, builds, note))
        with tempfile.TemporaryDirectory(prefix="partita-") as folder:
            path = Path(folder, "plan")
            self._plan.save(path)
            words = given | {"--load-strategy": [str(path)]}
            return self.run(lambda: compiler.Job(source, words, builds, note))

    def run(self, work: Callable[[], _Result]) -> _Result:
        try:
            return run_interruptibly(work)
        except Error as error:
            raise Error(with_keywords(str(error), self._words)) from None


def run_interruptibly(work: Callable[[], _Result]) -> _Result:
    # The compiler stops and cleans up when its own thread has a signal pending. But the system
    # gives Ctrl-C to any thread, so this one passes it on.
    with ThreadPoolExecutor(1, "partita") as pool:
        worker = pool.submit(_hold_interrupts).result()
        outcome = pool.submit(work)
        try:
            return outcome.result()
        finally:
            if not outcome.done():
                signal.pthread_kill(worker, signal.SIGINT)


def _hold_interrupts() -> int:
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    return threading.get_ident()
