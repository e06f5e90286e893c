"""Keeps each subject's reference on disk, until the code or the packages that made it change."""

import hashlib
import json
import shutil
import sys
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
from subjects import SUBJECTS, Reference, Tensors

BUILD = Path(__file__).resolve().parents[2] / "build"
CACHE = BUILD / "real-models" / "references"


def recipe_digest() -> str:
    here = Path(__file__).parent
    recipe = b"".join((here / name).read_bytes() for name in ("subjects.py", "requirements.txt"))
    return hashlib.sha256(recipe).hexdigest()


def read_tensors(path: Path) -> Tensors:
    with np.load(path) as archive:
        return dict(archive)


def write_tensors(path: Path, tensors: Tensors) -> None:
    np.savez(path, allow_pickle=False, **tensors)


def cached(folder: Path) -> Reference | None:
    try:
        facts = json.loads((folder / "reference.json").read_text())
    except (OSError, ValueError):
        return None
    model = Path(facts["model"])
    if facts["recipe"] != recipe_digest() or not model.exists():
        return None
    inputs, expected = (read_tensors(folder / name) for name in ("inputs.npz", "expected.npz"))
    return Reference(model, facts["dims"], inputs, expected)


def reference_for(name: str, cache: Path) -> Reference:
    folder = cache / name
    if reference := cached(folder):
        return reference
    print(f"Making the reference for {name}", file=sys.stderr)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    with redirect_stdout(sys.stderr):
        reference = SUBJECTS[name](folder)
    write_tensors(folder / "inputs.npz", reference.inputs)
    write_tensors(folder / "expected.npz", reference.expected)
    # Written last, so that an interrupted run leaves nothing that looks complete.
    facts = {"recipe": recipe_digest(), "model": str(reference.model), "dims": reference.dims}
    (folder / "reference.json").write_text(json.dumps(facts))
    return reference
