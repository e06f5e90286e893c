"""Times a prompt of 512 tokens through Granite 3.1 1B-A400M in f32, beside transformers.

Both have all the cores that this process may use, and give the logits of every token. They take
turns, so that a change in the machine's speed meets all. It needs 11 GiB of memory.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy
import torch
import transformers
from huggingface_hub import snapshot_download

MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"
TEXT = Path("/usr/share/common-licenses/GPL-3")
TOKENS, STEPS, TOLERANCE = 512, 2, 1e-3
PEER_KERNELS = ["grouped_mm", "eager"]


def time_peer(model: Any, ids: torch.Tensor) -> float:
    start = time.perf_counter()
    model(ids, use_cache=False)
    return 1000 * (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    built = Path(__file__).resolve().parents[2] / "build/bin/partita"
    parser.add_argument("--partita", type=Path, default=built, metavar="PATH")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    cores = len(os.sched_getaffinity(0))
    torch.set_num_threads(cores)
    torch.set_grad_enabled(False)

    files = ["*config.json", "model.safetensors", "tokenizer.json"]
    folder = snapshot_download(MODEL, allow_patterns=files)
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder)
    ids = torch.tensor([tokenizer(" ".join(TEXT.read_text().split()))["input_ids"][:TOKENS]])
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    expected = model(ids).logits.numpy()

    layouts = {"One rank": ["--devices=1"]}
    layouts[f"{cores} ranks, experts split"] = [f"--devices={cores}", f"--expert-parallel={cores}"]
    layouts[f"{cores} ranks, tensors split"] = [f"--devices={cores}", f"--tensor-parallel={cores}"]
    times: dict[str, list[float]] = {name: [] for name in [*PEER_KERNELS, *layouts]}
    with tempfile.TemporaryDirectory() as scratch:
        numpy.savez(f"{scratch}/in.npz", input_ids=ids.numpy())
        job = [folder, "--target=cpu", "--dim=batch=1", f"--dim=seq={TOKENS}"]
        run = [f"--inputs={scratch}/in.npz", f"--outputs={scratch}/out.npz", f"--benchmark={STEPS}"]
        for at, layout in enumerate(layouts.values()):
            subprocess.check_output(
                [arguments.partita, "compile", *job, *layout, "-o", f"{scratch}/{at}"]
            )
        for _ in range(arguments.rounds):
            for kernel in PEER_KERNELS:
                model.set_experts_implementation(kernel)
                times[kernel].append(statistics.median(time_peer(model, ids) for _ in range(STEPS)))
            for at, name in enumerate(layouts):
                said = subprocess.check_output([arguments.partita, "run", f"{scratch}/{at}", *run])
                times[name].append(json.loads(said)["median_ms"])
                error = abs(numpy.load(f"{scratch}/out.npz")["logits"] - expected).max()
                if not error <= TOLERANCE * abs(expected).max():
                    raise SystemExit(f"{name}: the logits differ from transformers' by {error}")

    medians = {name: statistics.median(taken) for name, taken in times.items()}
    for kernel in PEER_KERNELS:
        print(f"transformers {transformers.__version__}, {kernel}: {medians[kernel]:.0f} ms")
    peer = min(medians[kernel] for kernel in PEER_KERNELS)
    for name in layouts:
        print(f"{name}: {medians[name]:.0f} ms, {medians[name] / peer:.2f} times the faster one")


if __name__ == "__main__":
    main()
