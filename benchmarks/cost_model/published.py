#!/usr/bin/env python3
"""Predicts other systems' published training runs, with their layouts pinned."""

import argparse
import csv
import json
import statistics
import tempfile
from pathlib import Path

from product import PARTITA, Refused, plan

Run = dict[str, str]

TABLE = Path(__file__).resolve().parent / "measured/published_runs.csv"

# The torchtitan reports' H100s have slower memory. They also run at 500 W, for which no rate is
# published, so their products keep the preset's.
SLOW_MEMORY_H100 = {
    "version": 1,
    "like": "h100",
    "device": {"memory": "94 GiB", "memory_bandwidth": "2.15 TB/s"},
}


def config_of(run: Run) -> dict[str, object]:
    size = {key: int(value) for key, value in run.items() if value.isdigit()}
    if run["family"] == "gpt":
        return {
            "model_type": "gpt2",
            "architectures": ["GPT2LMHeadModel"],
            "n_layer": size["layers"],
            "n_embd": size["hidden"],
            "n_inner": size.get("ffn", 4 * size["hidden"]),
            "n_head": size["heads"],
            "vocab_size": size["vocab"],
            "n_positions": size["seq"],
        }
    return {
        "model_type": "llama",
        "architectures": ["LlamaForCausalLM"],
        "num_hidden_layers": size["layers"],
        "hidden_size": size["hidden"],
        "intermediate_size": size["ffn"],
        "num_attention_heads": size["heads"],
        "num_key_value_heads": size["kv_heads"],
        "vocab_size": size["vocab"],
        "max_position_embeddings": size["seq"],
    }


def measured_seconds(run: Run) -> float:
    """From the rate where no time is published: 6 operations a weight, and causal attention."""
    if run["seconds_per_step"]:
        return float(run["seconds_per_step"])
    layers, hidden, seq = (int(run[key]) for key in ("layers", "hidden", "seq"))
    keys = hidden * int(run["kv_heads"] or run["heads"]) // int(run["heads"])
    mlp = (3 if run["family"] == "llama" else 2) * int(run["ffn"] or 4 * hidden)
    weights = hidden * (layers * (2 * hidden + 2 * keys + mlp) + int(run["vocab"]))
    flops = 6 * (weights + layers * hidden * seq) * seq * int(run["global_batch"])
    return flops / int(run["gpus"]) / float(run["tflops_per_gpu"]) / 1e12


def predicted_seconds(partita: Path, run: Run, folder: Path) -> float:
    (folder / "config.json").write_text(json.dumps(config_of(run)))
    (folder / "cluster.json").write_text(json.dumps(SLOW_MEMORY_H100))
    is_unfused = run["fused_attention"] == "0"
    rows = int(run["global_batch"]) // int(run["dp"])
    # What a source leaves out is searched, within the GPU's memory.
    flags = {
        "--cluster": folder / "cluster.json" if "HBM2e" in run["gpu"] else run["gpu"][:4].lower(),
        "--devices": run["gpus"],
        "--dtype": "f16" if run["dtype"] == "fp16" else "bf16",
        "--products": "fp8" if run["dtype"] == "fp8" else "",
        "--tensor-parallel": run["tp"],
        "--context-parallel": run["cp"],
        "--pipeline": run["pp"],
        "--virtual-stages": run["vpp"],
        "--segment": "layer" if run["vpp"] else "",
        "--zero": run["zero"],
        "--recompute": run["recompute"].removesuffix("_op"),
        "--microbatches": rows // int(run["micro_batch"]) if run["micro_batch"] else "",
        "--memory-limit": "1000GiB" if run["recompute"] else "",
        "--pipeline-schedule": "1f1b",
        "--overlap-chunks": "1" if is_unfused else "",
        "--dropout": "0.1" if is_unfused else "0",
    }
    words = [word for flag, value in flags.items() if value for word in (flag, value)]
    if is_unfused:
        words += ["--disable", "fused-attention", "--disable", "overlap"]
    words += ["--dim", f"batch={run['global_batch']}", "--dim", f"seq={run['seq']}"]
    return float(plan(partita, folder, "--train", "--loss", "causal-lm", *words)["step_seconds"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", nargs="?", type=Path, default=TABLE)
    parser.add_argument("-k", default="", help="only the runs whose ids hold this")
    parser.add_argument("--partita", type=Path, default=PARTITA)
    options = parser.parse_args()
    with options.table.open(newline="") as table:
        runs = [run for run in csv.DictReader(table) if options.k in run["id"]]
    errors: dict[str, list[float]] = {}
    print(f"{'run':32} {'published':>10} {'predicted':>10}  error")
    for run in runs:
        try:
            with tempfile.TemporaryDirectory() as folder:
                predicted = predicted_seconds(options.partita, run, Path(folder))
        except Refused as reason:
            print(f"{run['id']:32} left out: {reason}", flush=True)
            continue
        measured = measured_seconds(run)
        error = predicted / measured - 1
        print(f"{run['id']:32} {measured:8.2f} s {predicted:8.2f} s {error:+6.1%}", flush=True)
        kind = "a step time" if run["seconds_per_step"] else "only a rate"
        errors.setdefault(f"{run['family']} runs with {kind}", []).append(abs(error))
    for group, sizes in errors.items():
        mean = statistics.mean(sizes)
        print(f"{len(sizes)} {group}: mean error {mean:.1%}, worst {max(sizes):.1%}")


if __name__ == "__main__":
    main()
