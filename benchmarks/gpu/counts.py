#!/usr/bin/env python3
"""Prints each workload's launches, memory traffic and register spills. It needs no GPU.

The least possible is what would be left if every other kernel were part of a product, of attention
or of one update of all parameters.
"""

import argparse
import json
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
BUILD = HERE.parents[1] / "build"
TRAINING = ["--train", "--optimizer=adamw", "--dropout=0"]


def spilled_bytes(folder: Path, nvcc: str) -> int:
    words = ["-std=c++20", "-O3", "-arch=sm_90", "-Iruntime", "-Xptxas=-v", "-cubin", "step.cu"]
    said = subprocess.run([nvcc, *words], cwd=folder, capture_output=True, text=True, check=True)
    spills = re.findall(r"(\d+) bytes spill stores", said.stderr)
    if not spills:
        raise RuntimeError(f"ptxas reported no kernel: {said.stderr}")
    return sum(map(int, spills))


def count(workload: dict[str, Any], partita: Path, nvcc: str) -> dict[str, Any]:
    words = [f"--dim=batch={workload['batch']}", f"--dim=seq={workload['seq']}"]
    words += ["--dtype=bf16", "--cuda-arch=90", "--random-weights=1", "--no-build"]
    words += TRAINING + workload["options"] if workload["trains"] else []
    with tempfile.TemporaryDirectory() as scratch:
        model, folder = HERE / "models" / workload["model"], Path(scratch) / "out"
        command = [str(partita), "compile", str(model), "-o", str(folder), *words]
        subprocess.run(command, capture_output=True, check=True)
        (listed,) = json.loads((folder / "launches.json").read_text())["stages"]
        manifest = json.loads((folder / "program.json").read_text())
        spills = spilled_bytes(folder, nvcc)
    launches = [launch for launch in listed if launch["turns"]]
    calls = [launch for launch in launches if launch["kind"] != "kernel"]
    updates = [launch for launch in launches if "/update" in launch["name"]]
    return {
        "launches": len(launches),
        "least_launches": len(calls) + bool(updates),
        "gb": round(sum(launch["bytes"] for launch in launches) / 1e9, 3),
        "least_gb": round(sum(launch["bytes"] for launch in calls + updates) / 1e9, 3),
        "arenas_gib": round((manifest["weight_bytes"] + manifest["activation_bytes"]) / 2**30, 3),
        "spilled_bytes": spills,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", metavar="REGEX", help="only the workloads that match")
    parser.add_argument("--partita", type=Path, default=BUILD / "bin/partita")
    parser.add_argument("--nvcc", default="nvcc")
    arguments = parser.parse_args()
    for workload in json.loads((HERE / "workloads.json").read_text()):
        # An export's launches are held to its folder's by the tests.
        if not workload["onnx"] and re.search(arguments.k, workload["name"]):
            figures = count(workload, arguments.partita, arguments.nvcc)
            print(json.dumps({"workload": workload["name"], **figures}), flush=True)


if __name__ == "__main__":
    main()
