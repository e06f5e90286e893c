"""Safetensors files, with the standard library alone: a GPU machine may have nothing else."""

import json
import math
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

CODES = {"F64": "d", "F32": "f", "F16": "e", "I64": "q", "I32": "i", "BOOL": "?"}


class Tensor(NamedTuple):
    dtype: str
    shape: list[int]
    values: Sequence[float]


def read_tensors(path: Path) -> dict[str, Tensor]:
    data = path.read_bytes()
    (length,) = struct.unpack_from("<Q", data)
    entries = json.loads(data[8 : 8 + length])
    entries.pop("__metadata__", None)
    tensors = {}
    for name, entry in entries.items():
        form = f"<{math.prod(entry['shape'])}{CODES[entry['dtype']]}"
        values = struct.unpack_from(form, data, 8 + length + entry["data_offsets"][0])
        tensors[name] = Tensor(entry["dtype"], entry["shape"], values)
    return tensors


def write_tensors(path: Path, tensors: dict[str, Tensor]) -> None:
    entries = {}
    data = bytearray()
    for name, (dtype, shape, values) in tensors.items():
        start = len(data)
        data += struct.pack(f"<{len(values)}{CODES[dtype]}", *values)
        entries[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, len(data)]}
    header = json.dumps(entries).encode()
    path.write_bytes(struct.pack("<Q", len(header)) + header + data)
