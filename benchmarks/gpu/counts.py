#!/usr/bin/env python3
"""Prints each workload's launches, memory traffic and register spills. It needs no GPU.

The least possible is what would be left if every other kernel were part of a product, of attention
or of one update of all parameters. A decoding step has one token, and its least traffic is its
weights. Its figures leave out the cache and the sampler.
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
    words = ["-std=c++20", "-O3", "--expt-relaxed-constexpr", "-arch=sm_90", "-Iruntime"]
    words += ["-Xptxas=-v", "-cubin", "step.cu"]
    said = subprocess.run([nvcc, *words], cwd=folder, capture_output=True, text=True, check=True)
    spills = re.findall(r"(\d+) bytes spill stores", said.stderr)
    if not spills:
        raise RuntimeError(f"ptxas reported no kernel: {said.stderr}")
    return sum(map(int, spills))


def options_of(workload: dict[str, Any]) -> list[str]:
    options: list[str] = workload.get("options", [])
    if "context" in workload:
        limits = [f"--max-sequences={max(workload['sequences'])}"]
        return ["--generate", *limits, f"--max-context={workload['context']}", *options]
    sizes = [f"--dim=batch={workload['batch']}", f"--dim=seq={workload['seq']}"]
    return sizes + (TRAINING if workload["trains"] else []) + options


def count(workload: dict[str, Any], partita: Path, nvcc: str) -> dict[str, Any]:
    words = options_of(workload)
    words += ["--dtype=bf16", "--cuda-arch=90", "--random-weights=1", "--no-build"]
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
    least = sum(launch["bytes"] for launch in calls + updates)
    return {
        "launches": len(launches),
        "least_launches": len(calls) + bool(updates),
        "gb": round(sum(launch["bytes"] for launch in launches) / 1e9, 3),
        "least_gb": round((manifest["weight_bytes"] if "context" in workload else least) / 1e9, 3),
        "arenas_gib": round((manifest["weight_bytes"] + manifest["activation_bytes"]) / 2**30, 3),
        "spilled_bytes": spills,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", metavar="REGEX", help="only the workloads that match")
    parser.add_argument("--partita", type=Path, default=BUILD / "bin/partita")
    parser.add_argument("--nvcc", default="nvcc")
    arguments = parser.parse_args()
    files = [HERE / "workloads.json", HERE / "decoding_workloads.json"]
    for workload in (each for file in files for each in json.loads(file.read_text())):
        # An export's launches are held to its folder's by the tests.
        if not workload.get("onnx") and re.search(arguments.k, workload["name"]):
            figures = count(workload, arguments.partita, arguments.nvcc)
            print(json.dumps({"workload": workload["name"], **figures}), flush=True)


if __name__ == "__main__":
    main()
