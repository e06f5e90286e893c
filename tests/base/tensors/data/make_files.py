"""Writes this folder's files with NumPy and safetensors, so that the readers meet real ones."""

import io
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

HERE = Path(__file__).parent
MATRIX = np.array([[1.5, -2, 3], [4, 5, 6.25]], dtype=np.float32)
IDS = np.array([7, -8, 2**40], dtype=np.int64)
MASK = np.array([True, False])
SCALAR = np.array(0.5, dtype=np.float16)


class Pipe(io.BytesIO):
    """Makes zipfile put each member's checksum and size after its data."""

    def seek(self, offset: int, whence: int = 0) -> int:
        raise OSError


pipe = Pipe()
np.savez(pipe, matrix=MATRIX, ids=IDS, mask=MASK, scalar=SCALAR)
(HERE / "streamed.npz").write_bytes(pipe.getvalue())
np.save(HERE / "matrix.npy", MATRIX)
np.save(HERE / "column_major_big_endian.npy", np.asfortranarray(MATRIX.astype(">f8")))
np.save(HERE / "strings.npy", np.array(["a"]))
np.savez(HERE / "stored.npz", matrix=MATRIX, ids=IDS, mask=MASK, scalar=SCALAR)
np.savez_compressed(HERE / "deflated.npz", matrix=MATRIX, ids=IDS, mask=MASK, scalar=SCALAR)
save_file(
    {"matrix": MATRIX, "ids": IDS, "mask": MASK, "scalar": SCALAR},
    HERE / "tensors.safetensors",
    metadata={"format": "np"},
)
