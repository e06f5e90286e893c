"""Plans the mixtures of experts that others measured: by the search, and in their layouts.

The exit status is 1 if a target is missed.
"""

import argparse
import csv
from pathlib import Path
from typing import Any

from against_nemo import TABLE
from plan_times import GIB, MOST_BYTES, PARTITA, Run, decoder, run

MOST_SECONDS, MOST_GAP = 15, 0.01


def qwen3(layers: int, width: int, heads: int, inner: int) -> dict[str, Any]:
    config = decoder("Qwen3Moe", layers, width, 3 * width, heads, 4, 151936, 40960)
    config |= {"model_type": "qwen3_moe", "head_dim": 128, "moe_intermediate_size": inner}
    return config | {"num_experts": 128, "num_experts_per_tok": 8, "norm_topk_prob": True}


def gpt_oss(layers: int, experts: int) -> dict[str, Any]:
    config = decoder("GptOss", layers, 2880, 2880, 64, 8, 201088, 131072)
    config |= {"model_type": "gpt_oss", "head_dim": 64, "sliding_window": 128}
    return config | {"num_local_experts": experts, "num_experts_per_tok": 4}


def deepseek_v3() -> dict[str, Any]:
    config = decoder("DeepseekV3", 61, 7168, 18432, 128, 128, 129280, 163840)
    config |= {"model_type": "deepseek_v3", "first_k_dense_replace": 3, "n_shared_experts": 1}
    config |= {"n_routed_experts": 256, "num_experts_per_tok": 8, "moe_intermediate_size": 2048}
    return config | {"n_group": 8, "topk_group": 4, "q_lora_rank": 1536, "kv_lora_rank": 512}


MODELS = {
    "qwen3-30b-a3b": qwen3(48, 2048, 32, 768),
    "qwen3-235b-a22b": qwen3(94, 4096, 64, 1536),
    "gpt-oss-20b": gpt_oss(24, 32),
    "gpt-oss-120b": gpt_oss(36, 128),
    "deepseek-v3": deepseek_v3(),
}
# The size at which DeepSeek trained it.
LARGEST = {"model": "deepseek-v3", "gpus": "2048", "global_batch": "16384", "seq": "4096"}


def plan(partita: Path, row: dict[str, str], *flags: str) -> Run:
    sizes = [int(row[key]) for key in ("gpus", "global_batch", "seq")]
    return run(partita, MODELS[row["model"]], sizes[0], sizes[1], sizes[2], *flags)


def in_published_layout(partita: Path, row: dict[str, str]) -> float | None:
    """ZeRO, recomputation and the schedule are searched. None if nothing fits."""
    microbatches = int(row["global_batch"]) // int(row["dp"]) // int(row["micro_batch"])
    flags = ["--tensor-parallel", row["tp"], "--context-parallel", row["cp"]]
    flags += ["--pipeline", row["pp"], "--virtual-stages", row["vpp"]]
    flags += ["--microbatches", str(microbatches)]
    flags += ["--expert-parallel", row["ep"]] if row["ep"] else []
    try:
        return float(plan(partita, row, *flags).plan["step_seconds"])
    except SystemExit as refusal:
        if "no plan fits" not in str(refusal):
            raise
        return None


def compare(partita: Path, row: dict[str, str]) -> bool:
    done = plan(partita, row)
    step = done.plan["step_seconds"]
    meets = done.seconds <= MOST_SECONDS and done.peak_bytes <= MOST_BYTES and done.gap <= MOST_GAP
    published = "| | "
    if "seconds_per_step" in row:
        theirs = in_published_layout(partita, row)
        meets &= theirs is None or step <= theirs
        published = f"| {float(row['seconds_per_step']):.2f} s | "
        published += "Does not fit " if theirs is None else f"{theirs:.2f} s "
    layout = ", ".join(f"{way} {count}" for way, count in done.plan["layout"].items() if count > 1)
    print(
        f"| {row['model']} | {int(row['gpus']):,} | {row['global_batch']} x {row['seq']} "
        f"{published}| {step:.2f} s | {layout} | {done.gap:.2%} | {done.seconds:.1f} "
        f"| {done.cpu_seconds:.1f} | {done.peak_bytes / GIB:.2f} GiB |",
        flush=True,
    )
    return bool(meets)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--partita", type=Path, default=PARTITA)
    given = parser.parse_args()
    with TABLE.open(newline="") as table:
        rows = [r for r in csv.DictReader(table) if r["dtype"] == "bf16" and r["model"] in MODELS]
    print("| Model | H100s | Batch x sequence | Published | Its layout | Searched ", end="")
    print("| Searched layout | Gap | Seconds | CPU seconds | Memory |")
    print("|---" * 11 + "|")
    verdicts = [compare(given.partita, row) for row in [*rows, LARGEST]]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    raise SystemExit(main())
