"""Trains full-size models, beside PyTorch. The frameworks are imported where they are needed."""

import json
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from product import Failure, Layout, Product, Result
from references import CACHE, reference_for, write_tensors
from subjects import Tensors, download, make_bert_tiny

TOKENIZE = Path(__file__).resolve().parents[2] / "examples/fine_tuning/tokenize_text.py"
TEXT = Path("/usr/share/common-licenses/GPL-3")
TOLERANCE = 1e-3
LEAST_ACCURACY = 0.9

THINGS = ["film", "food", "hotel", "book", "service", "music", "trip", "game"]
# For each class, the words that training sees, and those that only the test does.
SEEN_WORDS = [
    ["bad", "awful", "boring", "poor", "dull", "disgusting", "weak", "horrible"],
    ["good", "great", "lovely", "superb", "fun", "amazing", "perfect", "nice"],
]
UNSEEN_WORDS = [
    ["terrible", "dreadful", "lousy", "disappointing"],
    ["excellent", "wonderful", "fantastic", "delightful"],
]


def download_with_tokenizer(name: str) -> Path:
    from huggingface_hub import snapshot_download

    files = ["*config.json", "model.safetensors", "tokenizer.json", "vocab.json", "merges.txt"]
    return Path(snapshot_download(name, allow_patterns=files))


def train(product: Product, data: Path, steps: int, *options: object, done: int = 0) -> list[float]:
    """Returns the loss of each step after those that are `done`."""
    log = product.scratch / "log.jsonl"
    log.unlink(missing_ok=True)
    folder = product.scratch / "program"
    product.call("train", folder, "--data", data, "--steps", steps, "--log", log, *options)
    losses = [json.loads(line)["loss"] for line in log.read_text().splitlines()]
    if len(losses) != steps - done:
        raise Failure(f"it took {len(losses)} steps, not {steps - done}")
    return losses


def train_and_export(
    product: Product, data: Path, steps: int, *options: object
) -> tuple[list[float], Path]:
    checkpoint, exported = product.scratch / "checkpoint", product.scratch / "exported"
    shutil.rmtree(exported, ignore_errors=True)
    losses = train(product, data, steps, *options, "--save", checkpoint)
    product.call("checkpoint", "export", checkpoint, "-o", exported)
    shutil.rmtree(checkpoint)
    return losses, exported


def load_export(auto_class: Any, folder: Path) -> Any:
    model, report = auto_class.from_pretrained(folder, output_loading_info=True)
    if faults := {kind: names for kind, names in report.items() if names}:
        raise Failure(f"transformers says of the export: {faults}")
    return model.eval()


def train_in_pytorch(
    model: Any, loss_at: Callable[[int], Any], steps: int, rate: float, kind: str = "Adam"
) -> list[float]:
    import torch

    model.eval()  # Only to turn dropout off.
    optimizer = getattr(torch.optim, kind)(model.parameters(), lr=rate)
    losses = []
    for step in range(steps):
        optimizer.zero_grad()
        loss = loss_at(step)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def compare_losses(have: list[float], want: list[float]) -> tuple[bool, str]:
    error = float(np.abs(np.subtract(have, want)).max())
    return error <= TOLERANCE, f"loss {have[0]:.3f} to {have[-1]:.3f}, error {error:.1e}"


def fine_tune_distilgpt2(product: Product, layout: Layout) -> Result:
    """As examples/fine_tuning does."""
    folder = download_with_tokenizer("distilbert/distilgpt2")
    import torch
    import transformers
    from safetensors.torch import load_file

    steps, batch, seq, rate = 20, 2, 32, 1e-4
    data = product.scratch / "tokens.safetensors"
    command = [sys.executable, TOKENIZE, folder, TEXT, "--seq", seq, "-o", data]
    subprocess.run([str(word) for word in command], check=True, stdout=subprocess.DEVNULL)
    job = ["--train", "--loss", "causal-lm", "--dropout", 0]
    whole, held = product.compile(folder, {"batch": batch, "seq": seq}, layout, *job)
    have, exported = train_and_export(product, data, steps, "--lr", rate)

    batches = load_file(data)["input_ids"].long().split(batch)

    def loss_of(model: Any, step: int) -> Any:
        return model(batches[step], labels=batches[step]).loss

    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    want = train_in_pytorch(model, lambda step: loss_of(model, step), steps, rate)
    tuned = load_export(transformers.AutoModelForCausalLM, exported)
    with torch.no_grad():
        error = abs(loss_of(tuned, steps).item() - loss_of(model, steps).item())
    follows, finding = compare_losses(have, want)
    finding += f"; the export's error {error:.1e}"
    return Result(follows and error <= TOLERANCE, held / whole, finding)


def train_bert_tiny(product: Product, layout: Layout) -> Result:
    import torch

    steps, batch, seq, rate = 8, 32, 64, 1e-3
    folder, data = product.scratch / "bert-tiny", product.scratch / "data.npz"
    model = make_bert_tiny(folder)
    random = np.random.default_rng(0)
    tokens = random.integers(0, 200, (steps * batch, seq))
    lengths = random.integers(seq // 2, seq + 1, (steps * batch, 1))
    mask = (np.arange(seq) < lengths).astype(np.int64)
    # Each token has its target, so that there is something to learn.
    targets = random.standard_normal((200, model.config.hidden_size), dtype=np.float32)
    tokens *= mask
    columns: Tensors = {"input_ids": tokens, "attention_mask": mask, "labels": targets[tokens]}
    write_tensors(data, columns)
    job = ["--train", "--loss", "mse", "--dropout", 0]
    whole, held = product.compile(folder, {"batch": batch, "seq": seq}, layout, *job)
    have = train(product, data, steps, "--lr", rate)

    def loss_at(step: int) -> Any:
        rows = {
            name: torch.from_numpy(values).split(batch)[step] for name, values in columns.items()
        }
        labels = rows.pop("labels")
        return torch.nn.functional.mse_loss(model(**rows).last_hidden_state, labels)

    follows, finding = compare_losses(have, train_in_pytorch(model, loss_at, steps, rate))
    return Result(follows, held / whole, finding)


def train_resnet(product: Product, layout: Layout) -> Result:
    """Plain SGD, which shows a wrong scale. Batch norms keep their statistics on both sides."""
    import torch
    import transformers

    steps, rate, data = 3, 1e-4, product.scratch / "data.npz"
    exported = reference_for("resnet-50", CACHE)
    images, labels = exported.inputs["pixel_values"], np.array([3, 500])
    write_tensors(data, {"pixel_values": images, "labels": labels})
    job = ["--train", "--loss", "cross-entropy", "--optimizer", "sgd"]
    whole, held = product.compile(exported.model, {}, layout, *job)
    have = train(product, data, steps, "--lr", rate, "--epochs", steps)

    folder = download("microsoft/resnet-50")
    model = transformers.AutoModelForImageClassification.from_pretrained(folder)

    def loss_at(_: int) -> Any:
        return model(torch.from_numpy(images), labels=torch.from_numpy(labels)).loss

    follows, finding = compare_losses(have, train_in_pytorch(model, loss_at, steps, rate, "SGD"))
    return Result(follows, held / whole, finding)


def opinions(folder: Path, words: list[list[str]], seq: int) -> Tensors:
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    labels = {
        f"The {thing} was {word}.": label
        for label, alike in enumerate(words)
        for word in alike
        for thing in THINGS
    }
    encoded = tokenizer(list(labels), padding="max_length", max_length=seq, return_tensors="np")
    return {**encoded, "labels": np.array(list(labels.values()))}


def teach_roberta(product: Product, layout: Layout) -> Result:
    """With dropout. transformers judges the export, on words that training never saw."""
    folder = download_with_tokenizer("FacebookAI/roberta-base")
    import torch
    import transformers

    steps, batch, seq = 48, 8, 8
    data = product.scratch / "data.npz"
    write_tensors(data, opinions(folder, SEEN_WORDS, seq))
    job = ["--train", "--loss", "cross-entropy", "--num-labels", 2]
    job += ["--freeze", "roberta.embeddings.*", "--freeze", "roberta.encoder.layer.[0-5].*"]
    whole, held = product.compile(folder, {"batch": batch, "seq": seq}, layout, *job)
    options = ["--epochs", 3, "--shuffle", 1, "--lr", 5e-5, "--clip-norm", 1, "--warmup-steps", 5]
    losses, exported = train_and_export(product, data, steps, *options, "--schedule", "linear")

    test = {
        name: torch.tensor(values) for name, values in opinions(exported, UNSEEN_WORDS, seq).items()
    }
    model = load_export(transformers.AutoModelForSequenceClassification, exported)
    with torch.no_grad():
        accuracy = (model(**test).logits.argmax(-1) == test["labels"]).float().mean().item()
    finding = f"loss {losses[0]:.3f} to {losses[-1]:.3f}, accuracy {accuracy:.0%} on unseen words"
    return Result(accuracy >= LEAST_ACCURACY, held / whole, finding)


def follow_bf16_in_fp8(product: Product, layout: Layout) -> Result:
    """Both runs take the same rows, once each, so their last steps are a held-out test."""
    folder = download_with_tokenizer("HuggingFaceTB/SmolLM2-135M-Instruct")
    steps, last, seq, most_change = 200, 50, 32, 0.01
    data = product.scratch / "tokens.safetensors"
    command = [sys.executable, TOKENIZE, folder, TEXT, "--seq", seq, "-o", data]
    subprocess.run([str(word) for word in command], check=True, stdout=subprocess.DEVNULL)
    ends = {}
    for products in ("same", "fp8"):
        job = ["--train", "--loss", "causal-lm", "--dtype", "bf16", "--products", products]
        product.compile(folder, {"batch": 1, "seq": seq}, layout, *job)
        options = ["--lr", 1e-4, "--warmup-steps", 10, "--schedule", "linear", "--clip-norm", 1]
        ends[products] = np.mean(train(product, data, steps, *options, "--shuffle", 1)[-last:])
    change = float(ends["fp8"] / ends["same"] - 1)
    finding = f"last {last} losses: {ends['fp8']:.4f} in FP8, {ends['same']:.4f} in bf16"
    return Result(abs(change) <= most_change, None, f"{finding}, {change:+.2%}")


TRAINING_CHECKS: list[tuple[str, Layout, Callable[[Product, Layout], Result]]] = [
    ("distilgpt2", Layout(2, is_forced=True), fine_tune_distilgpt2),
    ("bert-tiny", Layout(2), train_bert_tiny),
    ("resnet-50", Layout(2), train_resnet),
    ("roberta-base", Layout(1), teach_roberta),
    ("smollm2 fp8", Layout(1), follow_bf16_in_fp8),
]
