"""Times `partita tune`'s steps in f32 against transformers with PEFT, on the same cores.

PEFT gets the same conversations twice: in random batches, each padded to its longest, and in
Partita's packed rows. The three take turns, so that a change in the machine's speed meets them all.
"""

import argparse
import json
import math
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import partita
import peft
import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM

GENERATOR = Path(__file__).parents[2] / "examples/fine_tuning/make_conversations.py"
RANK, RATE, IGNORED = 16, 2e-4, -100
TOLERANCE, TARGET = 1e-3, 1.5
# Long enough for the other side's idle threads to stop spinning.
SECONDS_BETWEEN_TURNS = 0.1

Batch = dict[str, torch.Tensor]
# Tokens and labels.
Document = tuple[torch.Tensor, torch.Tensor]
Step = Callable[[Batch], float]


def packed_batches(run: Path) -> list[Batch]:
    """The full ones."""
    size = json.loads((run / "run.json").read_text())["identity"]["--batch"]
    files = (run / "rows/training").glob("*.npy")
    rows = {file.stem: torch.from_numpy(np.load(file)).long() for file in files}
    starts = range(0, len(rows["labels"]) - size + 1, size)
    return [{name: column[at : at + size] for name, column in rows.items()} for at in starts]


def documents_of(batch: Batch) -> list[Document]:
    starts = (batch["position_ids"].ravel() == 0).nonzero().ravel()[1:]
    ids, labels = (batch[name].ravel().tensor_split(starts) for name in ("input_ids", "labels"))
    return [one for one in zip(ids, labels, strict=True) if len(one[0]) > 1]


def padded(documents: list[Document]) -> Batch:
    ids, labels = ([one[part] for one in documents] for part in range(2))
    return {
        "input_ids": pad_sequence(ids, batch_first=True),
        "attention_mask": pad_sequence([torch.ones_like(one) for one in ids], batch_first=True),
        "labels": pad_sequence(labels, batch_first=True, padding_value=IGNORED),
    }


def padded_batches(packed: list[Batch]) -> list[Batch]:
    """The first, which is not timed, has the same documents. The others' are dealt anew."""
    first, *others = map(documents_of, packed)
    pool = [document for documents in others for document in documents]
    random.Random(0).shuffle(pool)
    return [padded(first), *(padded([pool.pop() for _ in documents]) for documents in others)]


def peft_step(name: str) -> Step:
    base = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    config = peft.LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules="all-linear")
    model = peft.get_peft_model(base, config).train()
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trained, RATE, weight_decay=0, fused=True)

    def step(batch: Batch) -> float:
        optimizer.zero_grad()
        # With a cache, transformers would not keep packed documents apart.
        loss = model(**batch, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        return loss.item()

    return step


def compare(sides: dict[str, tuple[Step, list[Batch]]], tokens: int) -> dict[str, float]:
    """Prints the table, and returns each side's seconds."""
    # A fresh adapter changes nothing, so the first losses agree whatever was drawn.
    losses = {name: step(batches[0]) for name, (step, batches) in sides.items()}
    if not math.isclose(min(losses.values()), max(losses.values()), abs_tol=TOLERANCE):
        raise SystemExit(f"the first losses differ: {losses}")
    seconds = dict.fromkeys(sides, 0.0)
    for at in range(1, len(sides["Partita"][1])):
        for name, (step, batches) in sides.items():
            time.sleep(SECONDS_BETWEEN_TURNS)
            start = time.perf_counter()
            step(batches[at])
            seconds[name] += time.perf_counter() - start
    print(f"{'':14}{'Real tokens/s':>14}{'Padding':>9}{'Partita over it':>17}")
    for name, (_, batches) in sides.items():
        waste = 1 - tokens / sum(batch["input_ids"].numel() for batch in batches[1:])
        ratio = seconds[name] / seconds["Partita"]
        print(f"{name:14}{tokens / seconds[name]:14.1f}{waste:9.1%}{ratio:17.2f}")
    return seconds


def make_run(run: Path, scratch: Path, args: argparse.Namespace) -> None:
    data = args.data or scratch / "chats.jsonl"
    if not args.data:
        data.write_bytes(subprocess.check_output([sys.executable, GENERATOR]))
    words = ["--data", data, "-o", run, "--devices", args.devices, "--lora-rank", RANK]
    words += ["--batch", args.batch] if args.batch else []
    command = [sys.executable, "-m", "partita", "tune", args.model, "--target", "cpu"]
    subprocess.run([*command, "--steps", "1", *map(str, words)], check=True, stdout=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--data", type=Path, help="default: the tutorial's conversations")
    parser.add_argument("--devices", type=int, default=1, help="ranks, which share the cores")
    parser.add_argument("--batch", type=int, help="packed rows in a step (default: the command's)")
    parser.add_argument("--steps", type=int, default=5, help="timed ones")
    parser.add_argument("--run", type=Path, help="keeps the rows and program here, or reuses them")
    args = parser.parse_args()
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    with tempfile.TemporaryDirectory() as scratch:
        run = args.run or Path(scratch, "run")
        if not run.exists():
            make_run(run, Path(scratch), args)
        packed = packed_batches(run)[: args.steps + 1]
        if len(packed) < 2:
            raise SystemExit("the data does not fill two batches")
        tokens = sum(len(ids) for batch in packed[1:] for ids, _ in documents_of(batch))
        print(f"PyTorch {torch.__version__}, PEFT {peft.__version__}, ", end="")
        print(f"{torch.get_num_threads()} threads, {tokens:,} tokens in {len(packed) - 1} steps")
        trainer: Any = partita.load(run / "program")
        with trainer:
            sides: dict[str, tuple[Step, list[Batch]]] = {
                "Partita": (lambda batch: trainer.step(**batch, lr=RATE, clip_norm=1).loss, packed),
                "PEFT, padded": (peft_step(args.model), padded_batches(packed)),
                "PEFT, packed": (peft_step(args.model), packed),
            }
            seconds = compare(sides, tokens)
    if seconds["PEFT, padded"] < TARGET * seconds["Partita"]:
        raise SystemExit(f"Partita has less than {TARGET} times the rate of padded batches")


if __name__ == "__main__":
    main()
