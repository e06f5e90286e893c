#!/usr/bin/env python3
"""Times this bundle's workloads and PyTorch's on one GPU, checks the results, and prints a table.

PEER is a script that takes a workload and a mode, and prints a line of JSON with `median_ms`,
`peak_gib` and `warmup_s`. By default it is the bundle's torch_bench.py.
"""

import argparse
import functools
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

BUNDLE = Path(__file__).resolve().parent
TIMED_STEPS = 45


def last_line(*words: str | Path, cache: str | None = None) -> str:
    environment = os.environ | ({"XDG_CACHE_HOME": cache} if cache else {})
    result = subprocess.run(words, capture_output=True, text=True, check=False, env=environment)
    if result.returncode != 0:
        sys.exit(f"{' '.join(map(str, words))} failed:\n{result.stdout}{result.stderr[-2000:]}")
    return (result.stdout.splitlines() or [""])[-1]


def command_of(workload: dict[str, Any]) -> list[str | Path]:
    folder = BUNDLE / "programs" / f"benchmark-{workload['name']}"
    data = folder / "inputs.safetensors"
    if workload["trains"]:
        return [folder / "program", "train", "--data", data, "--lr=1e-4", "--weight-decay=0.01"]
    return [folder / "program", "run", "--inputs", data]


def seconds_to_first_step(workload: dict[str, Any]) -> float:
    """The whole process, with no products' timings in its cache."""
    with tempfile.TemporaryDirectory() as cache:
        start = time.monotonic()
        last_line(
            *command_of(workload), *(["--steps=1"] if workload["trains"] else []), cache=cache
        )
        return time.monotonic() - start


@functools.cache
def time_peer(peer: Path, workload: str, mode: str) -> dict[str, Any]:
    figures: dict[str, Any] = json.loads(last_line(sys.executable, peer, workload, mode))
    print(figures, file=sys.stderr, flush=True)
    return figures


def measure(workload: dict[str, Any], peer: Path | None) -> list[str]:
    start = seconds_to_first_step(workload)
    ours = json.loads(last_line(*command_of(workload), f"--benchmark={TIMED_STEPS}"))
    print(workload["name"], ours, file=sys.stderr, flush=True)
    times = [f"{ours['median_ms']:.4g}", "-", "-"]
    memory, starts = [f"{ours['peak_bytes'] / 2**30:.2f}", "-"], [f"{start:.1f}", "-"]
    if peer:
        ways = [
            time_peer(peer, *workload[key]) for key in ("peer", "other_peer") if key in workload
        ]
        theirs = min(ways, key=lambda way: way["median_ms"])
        times[1:] = f"{theirs['median_ms']:.4g}", f"{ours['median_ms'] / theirs['median_ms']:.3f}"
        memory[1], starts[1] = f"{theirs['peak_gib']:.2f}", f"{theirs['warmup_s']:.1f}"
    targets = [f"{workload['target']:.2f}", f"{workload['predicted_ms']:.4g}"]
    return [workload["title"], *times, *targets, " / ".join(memory), " / ".join(starts)]


def matches(workload: dict[str, Any]) -> bool:
    words = [sys.executable, str(BUNDLE / "check.py"), str(Path(command_of(workload)[0]).parent)]
    words.append(f"--leeway={workload.get('leeway', 1)}")
    result = subprocess.run(words, capture_output=True, text=True, check=False)
    passes = result.returncode == 0
    report = result.stdout.splitlines()[-1] if passes else result.stdout + result.stderr[-2000:]
    print(
        workload["name"], "matches" if passes else "differs from", f"PyTorch: {report}", flush=True
    )
    return passes


def print_rows(heads: list[str], rows: list[list[str]]) -> None:
    for row in [heads, ["---"] * len(heads), *rows]:
        print("|", " | ".join(row), "|", flush=True)


def print_table(workloads: list[dict[str, Any]], peer: Path | None) -> None:
    heads = ["Workload", "Partita ms", "PyTorch ms", "Ratio", "Target", "Predicted ms"]
    heads += ["Peak GiB, Partita / PyTorch", "Start s, Partita / PyTorch"]
    print_rows(heads, [measure(each, peer) for each in workloads])


def compare_decoding(workloads: list[dict[str, Any]], checks: bool) -> list[str]:
    """Prints their table, and returns the names of those whose tokens are wrong."""
    heads = ["Workload", "Partita ms", "Reading the weights, ms", "Ratio", "Target", "Regret"]
    rows, wrong = [], []
    for workload in workloads:
        words = [f"--context={workload['context']}"] + ([] if checks else ["--no-check"])
        folder = BUNDLE / "programs" / f"benchmark-{workload['name']}"
        ours = json.loads(last_line(sys.executable, BUNDLE / "decoding.py", folder, *words))
        print(workload["name"], ours, file=sys.stderr, flush=True)
        step, limit = ours["median_ms"], ours["limit_ms"]
        figures = [f"{value:.3g}" for value in (step, limit, step / limit, workload["target"])]
        rows.append([workload["title"], *figures, f"{ours['regret']:.2f}" if checks else "-"])
        wrong += [] if ours["passes"] else [workload["name"]]
    print_rows(heads, rows)
    return wrong


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    peer = BUNDLE / "torch_bench.py"
    parser.add_argument("peer", nargs="?", type=Path, default=peer, metavar="PEER")
    parser.add_argument("--no-peer", action="store_true", help="time only Partita")
    parser.add_argument("-k", default="", metavar="REGEX", help="only the workloads that match")
    parser.add_argument("--no-check", action="store_true", help="do not compare the results")
    arguments = parser.parse_args()
    listed = json.loads((BUNDLE / "bundle.json").read_text())
    workloads, decoding = (
        [workload for workload in listed[key] if re.search(arguments.k, workload["name"])]
        for key in ("workloads", "decoding")
    )
    layer = BUNDLE / "expert_layer.py"
    has_layer = layer.exists() and re.search(arguments.k, "expert-layer")
    if not workloads and not decoding and not has_layer:
        parser.error(f"-k {arguments.k} matches none of this bundle's workloads")

    if workloads:
        print_table(workloads, None if arguments.no_peer else arguments.peer)
    wrong = [] if arguments.no_check else [w["name"] for w in workloads if not matches(w)]
    if decoding:
        wrong += compare_decoding(decoding, checks=not arguments.no_check)
    if has_layer:
        options = ["--no-check"] * arguments.no_check + ["--modes"] * arguments.no_peer
        if subprocess.run([sys.executable, layer, *options], check=False).returncode != 0:
            wrong.append("expert-layer")
    if wrong:
        sys.exit(f"Unlike PyTorch's: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
