"""Runs the tutorial's `partita tune`, and trains the same rows in transformers with PEFT."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
from product import Failure, Layout, Product, Result
from training import compare_losses

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GENERATOR = Path(__file__).parents[2] / "examples/fine_tuning/make_conversations.py"
TUTORIAL = ["--eval-fraction", "0.1", "--lr", "1e-3"]
IGNORED = -100
MOST_WASTE = 0.03

# Tokens and labels.
Document = tuple[list[int], list[int]]


def tune_on_conversations(product: Product, layout: Layout) -> Result:
    data, run = product.scratch / "chats.jsonl", product.scratch / "chat-tuning"
    data.write_bytes(subprocess.check_output([sys.executable, GENERATOR]))
    options = [*TUTORIAL, *layout.options(), "--target", product.target, "--dtype", "f32"]
    python = Product(Path(sys.executable), product.target, product.scratch)
    python.call("-m", "partita", "tune", MODEL, "--data", data, "-o", run, *options)
    # A fresh adapter is drawn by Partita's own generator, so PEFT starts from that one.
    untrained, start = run / "untrained", run / "start"
    product.call("train", run / "program", "--steps", 0, "--save", untrained)
    product.call("checkpoint", "export", untrained, "-o", start)

    rows, waste = read_rows(run / "rows/training")
    held_out = sum(read_rows(run / "rows/evaluation")[0], [])
    if sorted(sum(rows, held_out)) != sorted(documents_in(data)):
        raise Failure("the rows do not hold the tokens and labels that transformers gives")
    identity = json.loads((run / "run.json").read_text())["identity"]
    have = figures_in(run / "log.jsonl", "loss")
    follows, finding = compare_losses(have, train_in_peft(start, rows, identity))

    evaluations = figures_in(run / "evaluations.jsonl", "eval_loss")
    loaded = [evaluate_in_peft(adapter, held_out) for adapter in (start, run / "adapter")]
    loads, on_held_out = compare_losses(evaluations, loaded)
    shutil.rmtree(run)
    passed = follows and loads and loaded[1] < loaded[0] and waste < MOST_WASTE
    return Result(passed, None, f"{finding}; held out: {on_held_out}; {waste:.1%} padding")


def figures_in(log: Path, name: str) -> list[float]:
    return [json.loads(line)[name] for line in log.read_text().splitlines()]


def read_rows(folder: Path) -> tuple[list[list[Document]], float]:
    """With the share of them that is padding, whose documents have one token each."""
    columns = [np.load(folder / f"{name}.npy") for name in ("input_ids", "labels", "position_ids")]
    rows = []
    for ids, labels, positions in zip(*columns, strict=True):
        spans = np.split(np.arange(len(ids)), np.flatnonzero(positions == 0)[1:])
        rows.append([(ids[at].tolist(), labels[at].tolist()) for at in spans if len(at) > 1])
    return rows, 1 - sum(len(ids) for row in rows for ids, _ in row) / columns[0].size


def documents_in(data: Path) -> list[Document]:
    from transformers import AutoTokenizer

    tokenizer: Any = AutoTokenizer.from_pretrained(MODEL)
    documents = []
    for line in data.read_text().splitlines():
        messages, labels = json.loads(line)["messages"], list[int]()
        for at in range(1, len(messages), 2):
            prompt = tokenizer.apply_chat_template(messages[:at], add_generation_prompt=True)
            # The template's newline comes after the token that ends generation.
            ids = tokenizer.apply_chat_template(messages[: at + 1])["input_ids"][:-1]
            begin = len(prompt["input_ids"])
            labels += [IGNORED] * (begin - len(labels)) + ids[begin:]
        documents.append((ids, labels))
    return documents


def load_in_peft(adapter: Path) -> Any:
    import peft
    import torch
    from transformers import AutoModelForCausalLM

    base = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    return peft.PeftModel.from_pretrained(base, adapter, is_trainable=True)


def shares_of_loss(model: Any, documents: list[Document]) -> Any:
    """Each document runs alone, so nothing here depends on a mask."""
    import torch

    count = sum(label != IGNORED for _, labels in documents for label in labels)
    for ids, labels in documents:
        logits = model(torch.tensor([ids])).logits[0, :-1]
        wanted = torch.tensor(labels[1:])
        yield torch.nn.functional.cross_entropy(logits, wanted, reduction="sum") / count


def train_in_peft(start: Path, rows: list[list[Document]], options: dict[str, Any]) -> list[float]:
    import torch
    from transformers import get_cosine_schedule_with_warmup

    model, batch = load_in_peft(start), options["--batch"]
    batches = [sum(rows[at : at + batch], []) for at in range(0, len(rows), batch)]
    optimizer = torch.optim.AdamW(model.parameters(), options["--lr"], weight_decay=0)
    schedule = get_cosine_schedule_with_warmup(optimizer, options["--warmup-steps"], len(batches))
    losses = []
    for documents in batches:
        losses.append(0.0)
        for share in shares_of_loss(model, documents):
            share.backward()
            losses[-1] += share.item()
        torch.nn.utils.clip_grad_norm_(model.parameters(), options["--clip-norm"])
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    return losses


def evaluate_in_peft(adapter: Path, documents: list[Document]) -> float:
    model = load_in_peft(adapter).requires_grad_(False)
    return sum(share.item() for share in shares_of_loss(model, documents))
