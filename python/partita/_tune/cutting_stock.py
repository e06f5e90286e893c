"""Gilmore and Gomory's linear program: the fewest rows that hold so many items of each size."""

from collections import Counter

import highspy
import numpy as np
from numpy.typing import NDArray

_MOST_ROUNDS = 100
# A pattern joins the program if its items are worth so many rows.
_LEAST_WORTH = 1.001


def fullest_rows(counts: Counter[int], room: int, start: list[list[int]]) -> list[list[int]]:
    """The sizes in each row. Rounding leaves a few items out.

    `start` has the patterns of some packing of them all. The time grows with `room` squared.
    """
    patterns, shares = _solve(counts, room, start)
    left, rows = counts.copy(), []
    for at in np.repeat(np.arange(len(patterns)), shares.astype(int)).tolist():
        # The program may make room for more of a size than there are.
        if row := list((Counter(patterns[at]) & left).elements()):
            left.subtract(row)
            rows.append(row)
    for at in np.argsort(-(shares % 1))[: np.count_nonzero(shares % 1)].tolist():
        if Counter(patterns[at]) <= left:
            left.subtract(patterns[at])
            rows.append(patterns[at])
    return rows


def _solve(
    counts: Counter[int], room: int, fresh: list[list[int]]
) -> tuple[list[list[int]], NDArray[np.float64]]:
    """Patterns, and the fractional number of rows of each."""
    sizes = np.array(sorted(counts))
    program = highspy.Highs()
    program.silent()
    for size in sizes.tolist():
        program.addRow(counts[size], highspy.kHighsInf, 0, np.empty(0, np.int32), np.empty(0))
    patterns = []
    for _ in range(_MOST_ROUNDS):
        for pattern in fresh:
            at, uses = np.unique(np.searchsorted(sizes, pattern), return_counts=True)
            column = at.astype(np.int32), uses.astype(np.float64)
            program.addCol(1, 0, highspy.kHighsInf, len(at), *column)
        patterns += fresh
        program.run()
        solution = program.getSolution()
        if not (fresh := _better_patterns(sizes, np.array(solution.row_dual), room)):
            break
    return patterns, np.array(solution.col_value).clip(0)


def _better_patterns(
    sizes: NDArray[np.int64], worths: NDArray[np.float64], room: int
) -> list[list[int]]:
    """For each size, the knapsack of most worth that has it."""
    best, contents = np.zeros(room + 1), [list[int]()] * (room + 1)
    for space in range(sizes[0], room + 1):
        fitting = np.searchsorted(sizes, space, side="right")
        totals = best[space - sizes[:fitting]] + worths[:fitting]
        if totals[at := totals.argmax()] > 0:
            best[space], contents[space] = (
                totals[at],
                [*contents[space - sizes[at]], int(sizes[at])],
            )
    worthy = sizes[worths + best[room - sizes] > _LEAST_WORTH].tolist()
    found = {tuple(sorted([size, *contents[room - size]])) for size in worthy}
    return [list(pattern) for pattern in sorted(found)]
