"""Runs and trains ordinary PyTorch modules through both ONNX exporters, beside PyTorch."""

import contextlib
import io
import itertools
import json
import shutil
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from module_references import OPTIMIZERS, STEPS, Run, Subject
from module_zoo import SPECIMENS, Specimen
from product import Failure, Product
from references import read_tensors, write_tensors
from safetensors.numpy import load_file

TOLERANCE = 2e-4
LEAST_SHARE_TRAINED = 0.9
FLAGS = {"lr": "--lr", "weight_decay": "--weight-decay", "eps": "--epsilon"}
EXPORTERS = ["default", "tracing"]


class Difference(Exception):
    """Partita gave another result than PyTorch, and said nothing."""


def require_close(what: str, have: object, want: object) -> None:
    have, want = np.asarray(have), np.asarray(want)
    if have.shape != want.shape:
        raise Difference(f"{what} has the shape {have.shape}, not {want.shape}")
    finite = np.isfinite(want)
    error = np.abs(have[finite] - want[finite]).max() / max(np.abs(want[finite]).max(), 0.1)
    if not error <= TOLERANCE or not np.array_equal(have[~finite], want[~finite]):
        raise Difference(f"{what} is off by {error:.1e}")


def compare_weights(exported: Path, run: Run) -> list[str]:
    """Returns what did not come back whole under its name, for which the file lacks the facts."""
    weights = load_file(exported / "model.safetensors")
    gaps = sorted(run.moved - weights.keys())
    for name in weights.keys() & run.state.keys():
        have, want = weights[name], run.state[name].numpy()
        if have.ndim == 2 and have.shape[1:] == want.shape[1:] and len(have) < len(want):
            gaps.append(f"the unread rows of {name}")
            want = want[: len(have)]
        require_close(name, have, want)
    return gaps


def compare(product: Product, subject: Subject, model: Path, traces: bool) -> list[str]:
    folder, data = product.scratch / "program", product.scratch / "data.npz"
    target = ["--target", product.target, "--devices", 2, "--random-strategy", 1, "-o", folder]
    outputs = product.scratch / "outputs.npz"
    # The default exporter writes batch norms as they are evaluated.
    want = subject.outputs(subject.module.training and traces).numpy()
    write_tensors(data, {"x": subject.inputs[: len(want)].numpy()})
    product.call("compile", model, *target)
    product.run("--inputs", data, "--outputs", outputs)
    require_close("the output", read_tensors(outputs)["y"], want)

    write_tensors(data, {"x": subject.inputs.numpy(), "labels": subject.labels.numpy()})
    log, checkpoint, exported = (product.scratch / name for name in ("log", "ckpt", "exported"))
    gaps: list[str] = []
    for optimizer, settings in OPTIMIZERS.items():
        product.call(
            "compile", model, "--train", "--loss", "mse", "--optimizer", optimizer, *target
        )
        shutil.rmtree(checkpoint, ignore_errors=True)
        log.unlink(missing_ok=True)
        options: list[object] = [
            word for key, value in settings.items() for word in (FLAGS[key], value)
        ]
        options += ["--data", data, "--steps", STEPS, "--log", log, "--save", checkpoint]
        product.call("train", folder, *options)
        lines = [json.loads(line) for line in log.read_text().splitlines()]
        run = subject.train(optimizer)
        require_close(f"{optimizer}'s loss", [line["loss"] for line in lines], run.losses)
        require_close(f"{optimizer}'s norm", [line["grad_norm"] for line in lines], run.norms)
        shutil.rmtree(exported, ignore_errors=True)
        product.call("checkpoint", "export", checkpoint, "-o", exported)
        gaps = compare_weights(exported, run)
    return gaps


def judge(product: Product, specimen: Specimen, traces: bool, optimizes: bool) -> tuple[str, str]:
    """Returns a verdict and a finding."""
    subject, model = Subject.of(specimen), product.scratch / "model.onnx"
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            subject.export(model, traces, optimizes)
    except RuntimeError as error:
        return "no file", str(error).splitlines()[0][:60]
    try:
        gaps = compare(product, subject, model, traces)
    except Difference as difference:
        if traces and specimen.untraced:
            return "unrecorded", f"the file lacks {specimen.untraced}; {difference}"
        return "DIFFERS", str(difference)
    except Failure as failure:
        if not str(failure).startswith("exit 2:"):
            return "FAILED", str(failure)
        return "refused", " ".join(str(failure).partition("error: ")[2].split())[:200]
    return "trains", f"without {', '.join(gaps)}" if gaps else ""


def exports_named(text: str) -> list[tuple[str, str]]:
    """The modules and exporters whose row has the text."""
    pairs = itertools.product(SPECIMENS, EXPORTERS)
    return [(name, exporter) for name, exporter in pairs if text in f"modules {name} {exporter}"]


def check_exports(product: Product, exports: list[tuple[str, str]]) -> bool:
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def try_export(name: str, exporter: str) -> str:
        traces, optimizes = exporter == "tracing", exporter != "unoptimized"
        verdict, finding = judge(product, SPECIMENS[name], traces, optimizes)
        print(f"{name:<34}{exporter:<13}{verdict:<12}{finding}".rstrip(), flush=True)
        counts[exporter][verdict] += 1
        return verdict

    for name, exporter in exports:
        # The way out that a refusal gives must work.
        if try_export(name, exporter) == "refused" and exporter == "default":
            try_export(name, "unoptimized")
    for exporter, tally in counts.items():
        print(f"{exporter}: " + ", ".join(f"{n} {verdict}" for verdict, n in tally.most_common()))
    default = counts["default"]
    if default.total() == len(SPECIMENS) and default["trains"] < LEAST_SHARE_TRAINED * len(
        SPECIMENS
    ):
        return False
    is_wrong = any(tally["DIFFERS"] or tally["FAILED"] for tally in counts.values())
    return not (is_wrong or counts["unoptimized"]["refused"])
