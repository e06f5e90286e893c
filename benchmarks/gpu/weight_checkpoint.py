"""Writes PyTorch's tensors as a weight checkpoint, in the format of docs/weight-checkpoints.md."""

import json
import struct
import zlib
from pathlib import Path

import torch

BLOCK_BYTES = 4096
SHARD = "rank-00000.safetensors"


def checksums_of(data: memoryview) -> bytes:
    sums = [zlib.crc32(data[at : at + BLOCK_BYTES]) for at in range(0, len(data), BLOCK_BYTES)]
    return struct.pack(f"<{len(sums)}I", *sums)


def write_checkpoint(folder: Path, parameters: dict[str, torch.Tensor]) -> None:
    """Stores them in bf16."""
    contents = {
        name: tensor.detach().bfloat16().contiguous().cpu().view(-1).view(torch.uint8).numpy().data
        for name, tensor in parameters.items()
    }
    checksums = {name: checksums_of(data) for name, data in contents.items()}
    entries, end = {}, 0
    for name, data in contents.items():
        start, end = end, end + len(data)
        shape = list(parameters[name].shape)
        entries[f"parameter/{name}"] = {
            "dtype": "BF16",
            "shape": shape,
            "data_offsets": [start, end],
        }
    size = sum(map(len, checksums.values()))
    entries["checksums"] = {"dtype": "U32", "shape": [size // 4], "data_offsets": [end, end + size]}
    header = json.dumps(entries).encode()
    head = struct.pack("<Q", len(header)) + header

    (folder / "shards-1").mkdir(parents=True)
    with (folder / "shards-1" / SHARD).open("wb") as shard:
        shard.writelines([head, *contents.values(), *checksums.values()])

    tensors, offset, checksums_offset = [], len(head), len(head) + end
    for name, data in contents.items():
        shape = list(parameters[name].shape)
        whole = {
            "box": [[0, size] for size in shape],
            "file": SHARD,
            "offset": offset,
            "checksums_offset": checksums_offset,
            "checksum": zlib.crc32(checksums[name]),
        }
        types = {"original_type": "f32", "type": "bf16"}
        tensors.append(
            {"name": name, "role": "parameter", "shape": shape, **types, "factors": shape}
            | {"slices": [whole]}
        )
        offset += len(data)
        checksums_offset += len(checksums[name])
    head_facts = {"head_bytes": len(head), "head_checksum": zlib.crc32(head)}
    index = {
        "format": "partita-weights",
        "format_version": 1,
        "generation": 1,
        "devices": 1,
        "state": {"step": 0},
        "shards": [{"file": SHARD, "bytes": checksums_offset, **head_facts}],
        "model_files": [],
        "tensors": tensors,
    }
    text = json.dumps(index, separators=(",", ":"))[:-1] + ","
    checksum = zlib.crc32(text.replace(" ", "").encode())
    (folder / "checkpoint.json").write_text(f'{text}"checksum":{checksum}}}')
