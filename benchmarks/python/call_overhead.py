#!/usr/bin/env python3
"""Times calls from Python against the compiled program's own benchmark, on the CPU.

The two take turns for several rounds, and each figure is the median of its rounds' medians.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import partita
import torch
from torch import nn

Case = tuple[nn.Module, torch.Tensor]


def tiny() -> Case:
    return nn.Sequential(nn.Linear(16, 64), nn.ReLU(), nn.Linear(64, 4)), torch.randn(8, 16)


def encoder() -> Case:
    layer = nn.TransformerEncoderLayer(256, 4, 1024, dropout=0.0, batch_first=True)
    return nn.TransformerEncoder(layer, 2, enable_nested_tensor=False), torch.randn(8, 64, 256)


def wide() -> Case:
    model = nn.Sequential(nn.Linear(1024, 4096), nn.GELU(), nn.Linear(4096, 1024))
    return model, torch.randn(2048, 1024)


def streaming() -> Case:
    """The worst case: the step does little more than read its input."""
    return nn.Linear(1024, 8), torch.randn(4096, 1024)


CASES = {case.__name__: case for case in (tiny, encoder, wide, streaming)}


def median_ms(call: Callable[[], object], count: int) -> float:
    times = []
    for _ in range(count + 2):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[2:])


def own_median_ms(folder: Path, trains: bool, count: int) -> float:
    words = [str(folder / "program"), "train" if trains else "run", "--benchmark", str(count)]
    return float(json.loads(subprocess.check_output(words))["median_ms"])


def measure(case: Case, devices: int, trains: bool, rounds: int) -> tuple[float, float]:
    model, x = case
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "out")
        options = {"loss": lambda model, x: model(x).square().mean()} if trains else {}
        program = partita.compile(
            model.train(trains), (x,), target="cpu", devices=devices, folder=folder, **options
        )
        with program:
            call = program.step if isinstance(program, partita.Trainer) else program
            count = max(5, min(1000, int(300 / median_ms(lambda: call(x), 1))))
            pairs = [
                (own_median_ms(folder, trains, count), median_ms(lambda: call(x), count))
                for _ in range(rounds)
            ]
    own, called = zip(*pairs, strict=True)
    return statistics.median(own), statistics.median(called)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--devices", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--train", action="store_true", help="time training steps")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    print("| Case | Input | Ranks | Program, ms | From Python, ms | More, ms | More |")
    print("|---|---|---|---|---|---|---|")
    for name in args.cases:
        for devices in args.devices:
            case = CASES[name]()
            own, called = measure(case, devices, args.train, args.rounds)
            print(
                f"| {name} | {case[1].nbytes / 1024:,.1f} KiB | {devices} | {own:.3f} "
                f"| {called:.3f} | {called - own:.3f} | {called / own - 1:.1%} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
