"""Times each feature on the CPU, through each interface that has it, beside its peer or its limit.

All sides get the cores that this process may use. Partita's results are checked. The table comes
with the worst ratio, for its goal, first. The exit status is 1 if a result is wrong or missing.
"""

import argparse
import os
import sys

import building
import checkpoints
import generating
import running
import torch
import training
from programs import CORES
from race import Row, Wrong, rows_of

FEATURES = [running, training, generating, checkpoints, building]


def line_of(row: Row) -> str:
    goal = "" if row.goal is None else f"{row.goal:g}{', missed' * (row.ratio > row.goal)}"
    return (
        f"| {row.workload} | {row.interface} | {1000 * row.seconds:,.1f} | {row.against} "
        f"| {1000 * row.against_seconds:,.1f} | {row.ratio:.2f} | {goal} |"
    )


def main() -> int:
    entries = [entry for feature in FEATURES for entry in feature.ENTRIES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", action="append", metavar="TEXT", help="only workloads with this")
    parser.add_argument("--rounds", type=int, default=3, help="turns that each side takes")
    arguments = parser.parse_args()
    chosen = [entry for entry in entries if any(text in entry[0] for text in arguments.k or [""])]
    if not chosen:
        parser.error("the workloads are: " + "; ".join(name for name, _ in entries))
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    torch.set_num_threads(CORES)
    os.environ["CCACHE_DISABLE"] = "1"

    rows: list[Row] = []
    status = 0
    for name, prepare in chosen:
        try:
            with prepare() as race:
                for row in rows_of(name, race, arguments.rounds):
                    print(line_of(row), file=sys.stderr)
                    rows.append(row)
        except Wrong as wrong:
            print(f"{name} FAILED: {wrong}", file=sys.stderr)
            status = 1
    print("| Workload | Through | ms | Against | ms | Ratio | Goal |\n" + "|---" * 7 + "|")
    for row in sorted(rows, key=lambda row: (row.goal or 1) / row.ratio):
        print(line_of(row))
    return status


if __name__ == "__main__":
    sys.exit(main())
