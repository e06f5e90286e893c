"""A race is one workload, timed through each of Partita's interfaces and by what it is held to."""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass

COMMAND, CPP, PYTHON = "command", "C++", "Python"
# Long enough for the idle threads of the last turn to stop spinning.
SECONDS_BETWEEN_TURNS = 0.1

# Does the work, checks its result, and returns the seconds that count.
Timer = Callable[[], float]


class Wrong(Exception):
    """A result is wrong, or there is none, so its time means nothing."""


@dataclass(frozen=True)
class Rival:
    """A peer, or a limit."""

    timer: Timer
    goal: float | None = 1.0


@dataclass(frozen=True)
class Race:
    ours: dict[str, Timer]
    rivals: dict[str, Rival]


# A name, and what prepares that race.
Entry = tuple[str, Callable[[], AbstractContextManager[Race]]]


@dataclass(frozen=True)
class Row:
    workload: str
    interface: str
    seconds: float
    against: str
    against_seconds: float
    goal: float | None

    @property
    def ratio(self) -> float:
        return self.seconds / self.against_seconds


def seconds_of(work: Callable[[], object], repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def rows_of(workload: str, race: Race, rounds: int) -> Iterator[Row]:
    """All take turns, so that a change in the machine's speed meets all."""
    timers = race.ours | {name: rival.timer for name, rival in race.rivals.items()}
    times: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(rounds):
        for name, timer in timers.items():
            time.sleep(SECONDS_BETWEEN_TURNS)
            times[name].append(timer())
    median = {name: statistics.median(taken) for name, taken in times.items()}
    for name, rival in race.rivals.items():
        for interface in race.ours:
            yield Row(workload, interface, median[interface], name, median[name], rival.goal)
