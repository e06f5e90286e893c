"""Runs, trains and generates with full-size models on 1, 2 and 4 ranks, beside their frameworks."""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from architectures import architectures_named, check_architectures
from chat_tuning import tune_on_conversations
from exported_modules import check_exports, exports_named
from fine_tuning import TASKS, fine_tune
from generation import GENERATION_CHECKS
from product import EXPERT_LAYOUTS, Failure, Layout, Product, Result
from references import BUILD, CACHE, read_tensors, reference_for, write_tensors
from subjects import SUBJECTS, Reference, Tensors
from training import TRAINING_CHECKS
from whole_job import tune_and_generate

TOLERANCE = 1e-3
MOST_GPT2_SHARE = 0.30
# What a forced layout may keep whole on every rank, as a share of the weights.
MOST_REPLICATED = 0.25
LAYOUTS = [Layout(1), Layout(2, is_forced=True), Layout(4, is_forced=True), Layout(4)]


def largest_error(outputs: Tensors, reference: Reference) -> float:
    """As a share of each output's largest value. Padded positions need only be finite."""
    mask = reference.inputs.get("attention_mask")
    errors = []
    for name, want in reference.expected.items():
        have = outputs.get(name)
        if have is None or have.shape != want.shape:
            raise Failure(f"there is no output {name} of shape {want.shape}")
        if not (np.isfinite(have).all() and np.isfinite(want).all()):
            raise Failure(f"{name} is not finite")
        if mask is not None and want.ndim == 3:
            have, want = have[mask != 0], want[mask != 0]
        errors.append(float(np.abs(have - want).max() / np.abs(want).max()))
    return max(errors)


def check_outputs(product: Product, subject: str, layout: Layout) -> Result:
    reference = reference_for(subject, CACHE)
    whole, held = product.compile(reference.model, reference.dims, layout)
    share = held / whole
    inputs, outputs = product.scratch / "inputs.npz", product.scratch / "outputs.npz"
    write_tensors(inputs, reference.inputs)
    outputs.unlink(missing_ok=True)
    product.run("--inputs", inputs, "--outputs", outputs)
    error = largest_error(read_tensors(outputs), reference)
    if layout.is_forced and share > 1 / layout.ranks + MOST_REPLICATED:
        return Result(False, share, f"error {error:.1e}, but the weights are hardly split")
    return Result(error <= TOLERANCE, share, f"error {error:.1e}")


def check_memory(product: Product, layout: Layout) -> Result:
    # So few tokens that the activations hardly count.
    dims = {"batch": 1, "seq": 8}
    whole, held = product.compile(reference_for("gpt2", CACHE).model, dims, layout)
    report = json.loads(product.run("--benchmark", 1))
    # A GPU's weights are not in its process's resident memory.
    key = "resident_bytes" if product.target == "cpu" else "peak_bytes"
    measured = report[key] / (4 * whole)
    return Result(
        held / whole <= MOST_GPT2_SHARE and 0 < measured <= MOST_GPT2_SHARE,
        held / whole,
        f"{key} {report[key] / 2**20:.0f} MiB, {measured:.1%} of the weights",
    )


def check_fine_tuning(product: Product, task: str, layout: Layout) -> Result:
    passed, finding = fine_tune(task, product.target, layout.ranks)
    return Result(passed, None, finding)


def checks(product: Product) -> Iterator[tuple[str, Layout, Callable[[], Result]]]:
    for subject in SUBJECTS:
        for layout in EXPERT_LAYOUTS if subject == "granite-moe" else LAYOUTS:
            yield subject, layout, partial(check_outputs, product, subject, layout)
    layout = Layout(4, is_forced=True)
    yield "gpt2 memory", layout, partial(check_memory, product, layout)
    for name, layout, check in TRAINING_CHECKS:
        yield f"train {name}", layout, partial(check, product, layout)
    for name, layout, check in GENERATION_CHECKS:
        yield f"generate {name}", layout, partial(check, product, layout)
    for task in TASKS:
        yield f"python {task}", Layout(2), partial(check_fine_tuning, product, task, Layout(2))
    yield "tune chats", Layout(2), partial(tune_on_conversations, product, Layout(2))
    yield "whole job", Layout(2), partial(tune_and_generate, product, Layout(2))


def print_row(model: str, ranks: str, share: str, verdict: str, finding: str) -> None:
    print(f"{model:<22}{ranks:<20}{share:>14}  {verdict:<8}{finding}".rstrip(), flush=True)


def run_check(name: str, layout: Layout, check: Callable[[], Result]) -> bool:
    try:
        result = check()
    except Failure as failure:
        print_row(name, str(layout), "", "FAILED", str(failure))
        return False
    verdict = "ok" if result.passed else "FAILED"
    share = "" if result.share is None else f"{result.share:.1%}"
    print_row(name, str(layout), share, verdict, result.finding)
    return result.passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--partita", type=Path, default=BUILD / "bin" / "partita", metavar="PATH")
    parser.add_argument("-k", default="", metavar="TEXT", help="only rows with this: 'gpt2 4'")
    parser.add_argument("--target", choices=["cpu", "cuda"], default="cpu")
    arguments = parser.parse_args()
    if not arguments.partita.is_file():
        parser.error(f"there is no {arguments.partita}; run tools/dev build")

    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE.parent) as scratch:
        product = Product(arguments.partita.resolve(), arguments.target, Path(scratch))
        chosen = [row for row in checks(product) if arguments.k in f"{row[0]} {row[1]}"]
        if chosen:
            print_row("Model", "Ranks", "Weights a rank", "", "")
        results = [run_check(*row) for row in chosen]
        if exports := exports_named(arguments.k):
            results.append(check_exports(product, exports))
    if names := architectures_named(arguments.k):
        results.append(check_architectures(names, arguments.target))
    if not results:
        kinds = ["modules", "architectures", "python", "tune", *SUBJECTS]
        parser.error(f"no row has {arguments.k!r}; try {', '.join(kinds)}")
    print(f"{sum(results)} of {len(results)} passed")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
