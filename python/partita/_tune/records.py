"""The records of a data file, one at a time, each with its place.

JSON and CSV are not left to `datasets`, which knows no lines and guesses types: it would read the
answer "007" as 7, and "NA" as nothing.
"""

import codecs
import csv
import glob
import gzip
import itertools
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from partita._errors import Error

_LONGEST_LINE = 1 << 28
_PARQUET_BATCH = 256
_DELIMITERS = ",;\t"
_SPACE = re.compile(r"[ \t\n]*")


class Malformed(Error):
    """What is wrong with one record. Those after it can still be read."""


class Record(NamedTuple):
    place: str
    fields: dict[str, Any] | Malformed


def check_file(path: Path) -> None:
    if not path.is_file():
        raise Error(f"{path}: {'is not a file' if path.exists() else 'there is no such file'}")
    if _format_of(path) in (".xlsx", ".xls", ".ods", ".numbers"):
        raise Error(f'{path}: is a workbook; save its sheet as "CSV UTF-8"')
    if _format_of(path) not in _TEXT_FORMATS and path.suffix.lower() != ".parquet":
        raise Error(f"{path}: its name must end in one of {', '.join(_TEXT_FORMATS)} or .parquet")


def read_records(path: Path, encoding: str = "utf-8") -> Iterator[Record]:
    check_file(path)
    if path.suffix.lower() == ".parquet":
        yield from _parquet_records(path)
        return
    try:
        with _open_text(path, encoding) as file:
            yield from _TEXT_FORMATS[_format_of(path)](path, file)
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
        raise Error(f"{path}: cannot be read: {error}") from None


def _format_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _open_text(path: Path, encoding: str) -> TextIO:
    """Every kind of line end reads as a newline, also within a cell."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rb") as file:
        start = file.read(3)
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif start == codecs.BOM_UTF8:
        encoding = "utf-8-sig"
    # A bad byte becomes a surrogate, which is refused with its record if it is in a used field.
    return opener(path, "rt", encoding=encoding, errors="surrogateescape")


def _lines(path: Path, file: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE + 1), ""), 1):
        if len(line) > _LONGEST_LINE:
            raise Error(f"{path}:{number}: the line has over {_LONGEST_LINE:,} characters")
        yield line


def _as_fields(value: Any) -> dict[str, Any] | Malformed:
    return value if isinstance(value, dict) else Malformed("is not a JSON object")


def _json_records(path: Path, file: TextIO) -> Iterator[Record]:
    is_first = True
    for number, line in enumerate(_lines(path, file), 1):
        # Files that were joined have a byte order mark at each seam.
        line = line.removeprefix("\ufeff").rstrip("\n")
        if not line.strip():
            continue
        if is_first and _format_of(path) == ".json" and line.lstrip().startswith("["):
            yield from _array_records(path, "\n" * (number - 1) + line + "\n", file)
            return
        is_first = False
        try:
            fields = _as_fields(json.loads(line))
        except json.JSONDecodeError as error:
            fields = Malformed(f"is not JSON, at column {error.colno}: {error.msg}")
        except (ValueError, RecursionError) as error:
            fields = Malformed(f"cannot be read as JSON: {error}")
        yield Record(f"{path}:{number}", fields)


def _array_records(path: Path, start: str, file: TextIO) -> Iterator[Record]:
    text = start + file.read(_LONGEST_LINE)
    if file.read(1):
        raise Error(f"{path}: is too large for one JSON array; write an object on each line")

    def skip_space(at: int) -> int:
        space = _SPACE.match(text, at)
        return space.end() if space else at

    decoder, number, counted = json.JSONDecoder(), 1, 0
    at = skip_space(text.index("[") + 1)
    try:
        while not text.startswith("]", at):
            number, counted = number + text.count("\n", counted, at), at
            value, at = decoder.raw_decode(text, at)
            yield Record(f"{path}:{number}", _as_fields(value))
            at = skip_space(at)
            if not text.startswith((",", "]"), at):
                raise json.JSONDecodeError("Expecting ',' or ']'", text, at)
            at = skip_space(at + (text[at] == ","))
        if (at := skip_space(at + 1)) != len(text):
            raise json.JSONDecodeError("Extra data", text, at)
    except json.JSONDecodeError as error:
        problem = f"is not JSON, at column {error.colno}: {error.msg}"
        raise Error(f"{path}:{error.lineno}: {problem}") from None
    except (ValueError, RecursionError) as error:
        raise Error(f"{path}:{number}: cannot be read as JSON: {error}") from None


def _csv_records(path: Path, file: TextIO) -> Iterator[Record]:
    lines, skipped = _lines(path, file), 0
    while (header := next(lines, "")).isspace():
        skipped += 1
    if announced := re.fullmatch(r"sep=([^\n\" ])\n", header):  # As Excel reads it.
        delimiter, header, skipped = announced[1], next(lines, ""), skipped + 1
    else:
        delimiter = max(_DELIMITERS, key=re.sub(r'"[^"]*"', "", header).count)

    csv.field_size_limit(_LONGEST_LINE)
    reader = csv.reader(itertools.chain([header], lines), delimiter=delimiter, strict=True)
    names: list[str] = []
    while True:
        place = f"{path}:{skipped + reader.line_num + 1}"
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            # Where the next record starts is now unknown, so this one cannot be skipped.
            problem = f"has a quote that is not closed, or not doubled within a cell ({error})"
            raise Error(f"{place}: {problem}") from None
        if not any(cell.strip() for cell in cells):
            continue
        if not names:
            names = _column_names(place, cells)
        elif len(cells) < len(names) or any(cells[len(names) :]):
            problem = f"has {len(cells)} cells, but the header has {len(names)}"
            advice = f"quote a cell that holds {delimiter!r} or a line break"
            yield Record(place, Malformed(f"{problem}; {advice}"))
        else:
            yield Record(place, dict(zip(names, cells, strict=False)))


def _column_names(place: str, cells: list[str]) -> list[str]:
    names = [cell.strip() for cell in cells]
    # A sheet's unused columns have no names, and a cell that spills into one must not be lost.
    while not names[-1]:
        names.pop()
    seen = set()
    for name in filter(None, names):
        if name.casefold() in seen:
            raise Error(f"{place}: two columns are named {name!r}")
        seen.add(name.casefold())
    return names


def _parquet_records(path: Path) -> Iterator[Record]:
    import datasets

    number = 0
    try:
        rows = datasets.IterableDataset.from_parquet(
            glob.escape(str(path.absolute())), batch_size=_PARQUET_BATCH
        )
        for number, row in enumerate(rows.decode(False), 1):
            fields = {name: _without_nulls(value) for name, value in row.items()}
            yield Record(f"{path}: row {number}", fields)
    except Exception as error:  # Of many types, from several libraries.
        after = f" after row {number}" if number else ""
        raise Error(f"{path}: cannot be read as Parquet{after}: {error}") from None


def _without_nulls(value: Any) -> Any:
    """Arrow gives each struct the keys of all others in its column."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value


_TEXT_FORMATS = {
    ".jsonl": _json_records,
    ".ndjson": _json_records,
    ".json": _json_records,
    ".csv": _csv_records,
    ".tsv": _csv_records,
}
