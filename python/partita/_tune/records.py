"""The records of a data file, one at a time, each with its place.

JSON and CSV are not left to `datasets`, which knows no lines and guesses types: it would read the
answer "007" as 7, and "NA" as nothing.
"""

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
_SURROGATE = re.compile("[\ud800-\udfff]")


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


def require_text(text: str) -> None:
    """A byte that the encoding lacks is read as a surrogate, so that its line can be named."""
    if _SURROGATE.search(text):
        raise Malformed(
            "has bytes that are not UTF-8, or half of a surrogate pair; save the file as UTF-8, "
            "or give its --encoding, such as cp1252 or utf-16"
        )


def read_records(path: Path, encoding: str = "utf-8") -> Iterator[Record]:
    check_file(path)
    if path.suffix.lower() == ".parquet":
        yield from _parquet_records(path)
        return
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding=encoding, errors="surrogateescape") as file:
            yield from _TEXT_FORMATS[_format_of(path)](path, file)
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
        raise Error(f"{path}: cannot be read: {error}") from None


def _format_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _lines(path: Path, file: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE + 1), ""), 1):
        if len(line) > _LONGEST_LINE:
            raise Error(f"{path}:{number}: the line has over {_LONGEST_LINE:,} characters")
        # Files that were joined have a byte order mark at each seam.
        yield line.removeprefix("\ufeff")


def _as_fields(value: Any) -> dict[str, Any] | Malformed:
    return value if isinstance(value, dict) else Malformed("is not a JSON object")


def _json_records(path: Path, file: TextIO) -> Iterator[Record]:
    is_first = True
    for number, line in enumerate(_lines(path, file), 1):
        if not line.strip():
            continue
        if is_first and line.lstrip().startswith("["):
            yield from _array_records(path, "\n" * (number - 1) + line, file)
            return
        is_first = False
        try:
            require_text(line)
            fields = _as_fields(json.loads(line.rstrip("\n")))
        except Malformed as fault:
            fields = fault
        except (ValueError, RecursionError) as error:
            fields = Malformed(_json_fault(error))
        yield Record(f"{path}:{number}", fields)


def _array_records(path: Path, start: str, file: TextIO) -> Iterator[Record]:
    text = start + file.read(_LONGEST_LINE)
    if file.read(1):
        raise Error(f"{path}: is too large for one JSON array; write an object on each line")
    try:
        values = json.loads(text)
    except (ValueError, RecursionError) as error:
        line = f":{error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
        raise Error(f"{path}{line}: {_json_fault(error)}") from None
    for number, value in enumerate(values, 1):
        yield Record(f"{path}: item {number}", _as_fields(value))


def _json_fault(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"is not JSON, at column {error.colno}: {error.msg}"
    return f"cannot be read as JSON: {error}"


def _csv_records(path: Path, file: TextIO) -> Iterator[Record]:
    lines, skipped = _lines(path, file), 0
    while (header := next(lines, "")).isspace():
        skipped += 1
    try:
        require_text(header)
    except Malformed as fault:
        raise Error(f"{path}:{skipped + 1}: {fault}") from None
    if announced := re.fullmatch(r"sep=([^\n\" ])\n", header):  # As Excel reads it.
        delimiter, header, skipped = announced[1], next(lines, ""), skipped + 1
    else:
        # The first wins a tie, as in a file of one column.
        usual = "\t" if _format_of(path) == ".tsv" else ","
        delimiter = max(usual + _DELIMITERS, key=re.sub(r'"[^"]*"', "", header).count)

    csv.field_size_limit(_LONGEST_LINE)
    # A completion may start with a space, so only a header that has them makes them decoration.
    is_spaced = header.count(f"{delimiter} ") == header.count(delimiter) > 0
    reader = csv.reader(
        itertools.chain([header], lines),
        delimiter=delimiter,
        skipinitialspace=is_spaced,
        strict=True,
    )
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
            problem = f"has {len(cells)} cells, but the header {names!s:.80} has {len(names)}"
            advice = (
                f"put the header first, and quote a cell that holds {delimiter!r} or a line end"
            )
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
