"""Puts whole documents into rows of one length. It sees only how many there are of each length."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from partita._tune.cutting_stock import fullest_rows

_ACCEPTED_WASTE, _NEGLIGIBLE_WASTE = 0.03, 0.02
_SEQ_MULTIPLE = 64
_USUAL_SEQ = 2048
# Rows that are any longer would leave a small file too few steps.
_FEWEST_ROWS = 8
# A row is full enough when no more than one token in this many is free.
_TOKENS_PER_GAP = 512
_UNITS_IN_ROW = 512


@dataclass(frozen=True)
class Packing:
    seq: int
    patterns: list[tuple[list[int], int]]
    """The lengths in a row, and how many such rows there are."""

    @property
    def rows(self) -> int:
        return sum(repeats for _, repeats in self.patterns)

    @property
    def waste(self) -> float:
        tokens = sum(sum(pattern) * repeats for pattern, repeats in self.patterns)
        return 1 - tokens / (self.rows * self.seq)

    def deal(self, lengths: NDArray[np.int64], seed: int) -> Iterator[list[int]]:
        """Each row's documents. The rows, and documents of equal length, are in a random order."""
        # This generator's stream is the same in every NumPy, so a run resumes after an upgrade.
        random = np.random.RandomState(seed)
        order = random.permutation(len(lengths))
        order = order[np.argsort(lengths[order], kind="stable")]
        distinct, firsts = np.unique(lengths[order], return_index=True)
        following = dict(zip(distinct.tolist(), firsts.tolist(), strict=True))
        patterns, repeats = zip(*self.patterns, strict=True)
        for pattern in random.permutation(np.repeat(np.arange(len(patterns)), repeats)):
            row = []
            for length in patterns[pattern]:
                row.append(int(order[following[length]]))
                following[length] += 1
            yield row


def pack(lengths: NDArray[np.int64], seq: int) -> Packing:
    """If a row holds only a few documents, greed may leave middling ones that fill no row."""
    greedy = _pack_greedily(lengths, seq)
    if greedy.waste < _NEGLIGIBLE_WASTE:
        return greedy
    return min(greedy, _pack_by_program(lengths, seq), key=lambda packing: packing.rows)


def _pack_by_program(lengths: NDArray[np.int64], seq: int) -> Packing:
    """Lengths count in whole units, so that the program is small for any rows and data."""
    unit = -(-seq // _UNITS_IN_ROW)
    room = seq // unit
    ordered = np.sort(lengths)
    sizes = (-(-ordered // unit)).clip(max=room)
    of_size = defaultdict(list)
    for size, length in zip(sizes.tolist(), ordered.tolist(), strict=True):
        of_size[size].append(length)
    start = [pattern for pattern, _ in _pack_greedily(sizes, room).patterns]
    rows = fullest_rows(Counter(sizes.tolist()), room, start)
    patterns = Counter(tuple(of_size[size].pop() for size in row) for row in rows)
    left = np.array([length for some in of_size.values() for length in some], np.int64)
    solved = [(list(pattern), repeats) for pattern, repeats in patterns.items()]
    return Packing(seq, solved + _pack_greedily(left, seq).patterns)


def _pack_greedily(lengths: NDArray[np.int64], seq: int) -> Packing:
    """A row takes the longest document that is left, and those that best fill the rest."""
    distinct, counts = (values.tolist() for values in np.unique(lengths, return_counts=True))
    left = Counter(dict(zip(distinct, counts, strict=True)))
    patterns = []
    while distinct:
        longest = distinct[-1]
        left[longest] -= 1
        pattern = [longest, *_fill(seq - longest, seq // _TOKENS_PER_GAP, distinct, left)]
        left[longest] += 1
        uses = Counter(pattern)
        repeats = min(left[length] // count for length, count in uses.items())
        for length, count in uses.items():
            left[length] -= count * repeats
            if left[length] == 0:
                del distinct[bisect_right(distinct, length) - 1]
        patterns.append((pattern, repeats))
    return Packing(seq, patterns)


def pack_in_shortest_rows(lengths: NDArray[np.int64], least: int, most: int) -> Packing:
    """The shortest rows that waste little, or else those that waste least.

    They hold from `least` to `most` tokens.
    """
    seq = min(_round_up(least), most)
    most = min(most, max(4 * seq, _USUAL_SEQ), int(lengths.sum()) // _FEWEST_ROWS)
    best = _pack_greedily(lengths, seq)
    while best.waste >= _ACCEPTED_WASTE and (seq := _round_up(seq + seq // 32 + 1)) <= most:
        best = min(best, _pack_greedily(lengths, seq), key=lambda packing: packing.waste)
    return pack(lengths, best.seq)


def _round_up(tokens: int) -> int:
    return -(-tokens // _SEQ_MULTIPLE) * _SEQ_MULTIPLE


def _fill(room: int, gap: int, distinct: list[int], left: Counter[int]) -> list[int]:
    """Both ways try the longest first, which keeps the short ones for the gaps that need them."""
    chosen = _fill_greedily(room, distinct, left)
    if sum(chosen) >= room - gap:
        return chosen
    return max(chosen, _fill_by_subset_sum(room, gap, distinct, left), key=sum)


def _fill_greedily(room: int, distinct: list[int], left: Counter[int]) -> list[int]:
    chosen, end = [], len(distinct)
    while (end := bisect_right(distinct, room, hi=end) - 1) >= 0:
        length = distinct[end]
        copies = min(left[length], room // length)
        chosen += [length] * copies
        room -= length * copies
    return chosen


def _fill_by_subset_sum(room: int, gap: int, distinct: list[int], left: Counter[int]) -> list[int]:
    """Bit n of `sums` says that some of the documents add up to n."""
    sums, fitting = 1, (2 << room) - 1
    tried = []
    for length in _candidates(room, gap, distinct, left):
        if sums.bit_length() > room - gap:
            break
        tried.append((length, sums))
        sums |= sums << length & fitting
    chosen, total = [], sums.bit_length() - 1
    for length, earlier in reversed(tried):
        if not earlier >> total & 1:
            chosen.append(length)
            total -= length
    return chosen


def _candidates(room: int, gap: int, distinct: list[int], left: Counter[int]) -> Iterator[int]:
    """Those that leave room for another. Lengths within a gap of the last one would add little."""
    most = room - distinct[0]
    while (at := bisect_right(distinct, most) - 1) >= 0:
        length = distinct[at]
        yield from [length] * min(left[length], room // length)
        most = length - max(gap, 1)
