"""Plans the dense jobs that NeMo was measured on: in its layout, and by the search.

The exit status is 1 if a target is missed.
"""

import argparse
import csv
from pathlib import Path

from plan_times import MODELS, PARTITA, run

TABLE = Path(__file__).resolve().parents[1] / "cost_model/measured/modern_runs.csv"
# Only the H100's kernels have been timed.
MOST_ERROR_ON_H100, MOST_ERROR_ELSEWHERE = 0.10, 0.20
# No product has been timed in FP8.
MORE_IN_FP8 = 0.05


def layout_of(row: dict[str, str]) -> list[str]:
    """The limit on memory is lifted, since the two systems keep different things."""
    microbatches = int(row["global_batch"]) // int(row["dp"]) // int(row["micro_batch"])
    flags = ["--tensor-parallel", row["tp"], "--context-parallel", row["cp"]]
    flags += ["--pipeline", row["pp"], "--virtual-stages", row["vpp"]]
    flags += ["--microbatches", str(microbatches), "--zero", "1", "--recompute", "none"]
    return [*flags, "--memory-limit", "1000GiB"]


def compare(partita: Path, row: dict[str, str]) -> bool:
    measured = float(row["seconds_per_step"])
    job = (MODELS[row["model"]], int(row["gpus"]), int(row["global_batch"]), int(row["seq"]))
    products = ["--products", "fp8"] if row["dtype"] == "fp8" else []
    same = run(partita, *job, *products, *layout_of(row), cluster=row["cluster"]).plan
    best = run(partita, *job, *products, cluster=row["cluster"]).plan
    ratios = [plan["step_seconds"] / measured for plan in (same, best)]
    layout = " x ".join(f"{way} {count}" for way, count in best["layout"].items() if count > 1)
    print(
        f"| {row['model']} | {int(row['gpus']):,} {row['cluster']} | {row['dtype']} "
        f"| {measured:.2f} s "
        f"| {ratios[0]:.2f} | {ratios[1]:.2f} | {layout} |",
        flush=True,
    )
    most = MOST_ERROR_ON_H100 if row["cluster"] == "h100" else MOST_ERROR_ELSEWHERE
    slack = MORE_IN_FP8 if products else 0
    return bool(abs(ratios[0] - 1) <= most + slack and ratios[1] <= 1 + slack)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--partita", type=Path, default=PARTITA)
    given = parser.parse_args()
    with TABLE.open(newline="") as table:
        rows = [r for r in csv.DictReader(table) if r["model"] in MODELS]
    print("| Model | GPUs | Products | NeMo, measured | Its layout | Searched | Searched layout |")
    print("|---" * 7 + "|")
    verdicts = [compare(given.partita, row) for row in rows]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    raise SystemExit(main())
