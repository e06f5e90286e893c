"""Writes packed rows as the files that `partita train` reads."""

import hashlib
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from partita._tune.documents import IGNORED, Documents
from partita._tune.packing import Packing

_COLUMNS = ("input_ids", "labels", "position_ids")


def files_in(folder: Path) -> list[Path]:
    return [folder / f"{column}.npy" for column in _COLUMNS]


def write_rows(documents: Documents, packing: Packing, seed: int, folder: Path) -> str:
    """Returns a checksum of them."""
    folder.mkdir(parents=True)
    checksum = hashlib.sha256(str(packing.seq).encode())
    header = {"descr": "<i4", "fortran_order": False, "shape": (packing.rows, packing.seq)}
    with ExitStack() as stack:
        files = [stack.enter_context(path.open("wb")) for path in files_in(folder)]
        for file in files:
            np.lib.format.write_array_header_1_0(file, header)
        for indices in packing.deal(documents.lengths, seed):
            row = _row_of([documents[index] for index in indices], packing.seq)
            checksum.update(row.tobytes())
            for file, column in zip(files, row, strict=True):
                file.write(column.tobytes())
    return checksum.hexdigest()


def _row_of(documents: list[np.ndarray], seq: int) -> np.ndarray:
    """Each token of the padding is a document, which costs attention the least."""
    row = np.zeros((len(_COLUMNS), seq), np.int32)
    row[1], at = IGNORED, 0
    for document in documents:
        end = at + len(document)
        row[:2, at:end] = document.T
        row[2, at:end] = np.arange(len(document))
        at = end
    return row
