"""Tokenizes data files into documents, which wait on disk until they are packed."""

import hashlib
import os
import time
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from partita._errors import Error
from partita._text.tokenizer import Tokenizer
from partita._tune.conversations import Passage
from partita._tune.passages import PassageMaker
from partita._tune.records import Malformed, read_records

IGNORED = -100
Document = NDArray[np.int32]
"""[tokens, 2]: each token and its label."""

_TOKEN_BYTES = 8
_CHARACTERS_AT_ONCE = 1 << 19
_SHOWN_FAULTS = 10
_SECONDS_BETWEEN_NOTES = 10


class Documents:
    """Only their lengths are in memory."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._starts = array("q", [0])
        self.learnt_tokens = 0

    def __len__(self) -> int:
        return len(self._starts) - 1

    def __getitem__(self, index: int) -> Document:
        self._file.flush()
        begin, end = (_TOKEN_BYTES * self._starts[at] for at in (index, index + 1))
        stored = os.pread(self._file.fileno(), end - begin, begin)
        return np.frombuffer(stored, np.int32).reshape(-1, 2)

    @property
    def lengths(self) -> NDArray[np.int64]:
        return np.diff(self._starts)

    @property
    def tokens(self) -> int:
        return self._starts[-1]

    def append(self, document: Document) -> None:
        self._file.write(document.tobytes())
        self._starts.append(self._starts[-1] + len(document))
        self.learnt_tokens += _count_learnt(document)


@dataclass(frozen=True)
class Rules:
    longest: int
    vocabulary: int
    too_long: str = "refuse"
    skips_malformed: bool = False
    encoding: str = "utf-8"


class Faults:
    """Counts them all, and keeps the first few."""

    def __init__(self) -> None:
        self.count = 0
        self._shown: list[str] = []

    def add(self, place: str, fault: object) -> None:
        self.count += 1
        if len(self._shown) < _SHOWN_FAULTS:
            line = f"{place}: {fault}"
            self._shown.append("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line))

    def __str__(self) -> str:
        more = [f"and {self.count - len(self._shown):,} more"] * (self.count > len(self._shown))
        return "".join(f"\n  {line}" for line in self._shown + more)


class Reader:
    """Reads every record before it refuses any, so that one pass names them all."""

    def __init__(
        self, tokenizer: Tokenizer, maker: PassageMaker, rules: Rules, note: Callable[[str], None]
    ) -> None:
        self._tokenizer, self._maker, self._rules, self._note = tokenizer, maker, rules, note
        self._malformed, self._too_long, self._unlearnt = Faults(), Faults(), Faults()
        self._most_tokens = 0

    def read(self, paths: Sequence[Path], home_of: Callable[[list[Passage]], Documents]) -> None:
        for batch in self._batches(paths):
            texts = [passage.text for _, passages in batch for passage in passages]
            encodings = iter(self._tokenizer.encode(texts))
            for place, passages in batch:
                documents = [self._document_of(passage, next(encodings)) for passage in passages]
                home = home_of(passages)
                for document in self._accepted(place, documents):
                    home.append(document)

    def finish(self) -> None:
        """Refuses, or says what was left out at the user's wish."""
        rules, refusals = self._rules, []
        malformed = count_of(self._malformed.count, "malformed record")
        if self._malformed.count and rules.skips_malformed:
            self._note(f"skipped {malformed}:{self._malformed}")
        elif self._malformed.count:
            refusals.append(f"{malformed}; mend them, or give --skip-malformed:{self._malformed}")
        too_long = f"{count_of(self._too_long.count, 'record')} of over {rules.longest:,} tokens"
        if self._too_long.count and rules.too_long == "refuse":
            advice = f"give --too-long split, cut or drop, or --seq {self._most_tokens}"
            refusals.append(f"{too_long}; {advice} if the model takes it:{self._too_long}")
        elif self._too_long.count:
            verb = "dropped" if rules.too_long == "drop" else rules.too_long
            self._note(f"{verb} {too_long}:{self._too_long}")
        if self._unlearnt.count:
            self._note(
                f"cutting left nothing to learn in {self._unlearnt.count:,}:{self._unlearnt}"
            )
        if refusals:
            raise Error("the data has " + "\nand ".join(refusals))

    def _batches(self, paths: Sequence[Path]) -> Iterator[list[tuple[str, list[Passage]]]]:
        batch, characters, noted = [], 0, time.monotonic()
        for path in paths:
            place = None
            for place, fields in read_records(path, self._rules.encoding):
                try:
                    if isinstance(fields, Malformed):
                        raise fields
                    passages = self._maker.passages_of(fields)
                except Malformed as fault:
                    self._malformed.add(place, fault)
                    continue
                batch.append((place, passages))
                characters += sum(len(passage.text) for passage in passages)
                if characters >= _CHARACTERS_AT_ONCE:
                    yield batch
                    batch, characters = [], 0
                if time.monotonic() - noted > _SECONDS_BETWEEN_NOTES:
                    self._note(f"tokenizing, at {place}")
                    noted = time.monotonic()
            if place is None:
                raise Error(f"{path}: has no records")
        yield batch

    def _document_of(self, passage: Passage, encoding: Any) -> Document:
        ids, offsets, first = encoding.ids, encoding.offsets, 0
        learnt = [_tokens_in(span, offsets) for span in passage.learnt]
        if passage.is_plain:
            start, stops = self._tokenizer.start_ids, self._tokenizer.stop_tokens
            if not stops:
                raise Error("the model names no eos_token, which must end each text")
            if ids[: len(start)] != start:
                ids, first = start + ids, len(start)
            if not ids or ids[-1] not in stops:
                learnt.append((len(offsets), len(offsets) + 1))
                ids.append(next(iter(stops)))
        document = np.full((len(ids), 2), IGNORED, np.int32)
        document[:, 0] = ids
        for begin, end in learnt:
            document[first + begin : first + end, 1] = document[first + begin : first + end, 0]
        return _started(document)

    def _accepted(self, place: str, documents: list[Document]) -> list[Document]:
        rules = self._rules
        if not all(map(_count_learnt, documents)):
            self._malformed.add(place, "has no token to learn from")
            return []
        if (token := max(int(one[:, 0].max()) for one in documents)) >= rules.vocabulary:
            problem = f"has the token {self._tokenizer.decode([token])!r}, number {token}"
            self._malformed.add(place, f"{problem}, but the model has only {rules.vocabulary}")
            return []
        if (tokens := max(map(len, documents))) <= rules.longest:
            return documents
        self._too_long.add(place, f"has {tokens:,} tokens")
        self._most_tokens = max(self._most_tokens, tokens)
        if rules.too_long not in ("cut", "split"):
            return []
        # Pieces overlap by a token, since a document's first is not predicted.
        pieces = [
            _started(one[at : at + rules.longest].copy())
            for one in documents
            for at in (range(0, len(one), rules.longest - 1) if rules.too_long == "split" else [0])
        ]
        if not (pieces := list(filter(_count_learnt, pieces))):
            self._unlearnt.add(place, f"its answer starts after token {rules.longest:,}")
        return pieces


def is_held_out(passages: list[Passage], fraction: float, seed: int) -> bool:
    """By its text, so that no record is evaluated whose copy was trained on."""
    digest = hashlib.sha256(f"{seed} {passages[-1].text}".encode()).digest()
    return int.from_bytes(digest[:8]) < fraction * 2**64


def count_of(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _tokens_in(span: tuple[int, int], offsets: list[tuple[int, int]]) -> tuple[int, int]:
    """Those that have a character in it. Some tokenizers give a space no width, after itself."""
    begin, end = span
    start_of, end_of = itemgetter(0), itemgetter(1)
    last = max(bisect_left(offsets, end, key=start_of), bisect_right(offsets, end, key=end_of))
    return bisect_right(offsets, begin, key=end_of), last


def _started(document: Document) -> Document:
    document[:1, 1] = IGNORED
    return document


def _count_learnt(document: Document) -> int:
    return int(np.count_nonzero(document[:, 1] != IGNORED))
