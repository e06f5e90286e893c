"""Runs the samples that PyTorch tests its own ops with, and lists what differs or is refused.

usage: sweep_op_infos.py [--samples N] [--dtype NAME] [REGEX]
It needs the package `expecttest`, and fails if any result is wrong.
"""

import argparse
import collections
import random
import re
import sys
import warnings

import op_harness
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

# Their results are random, unset, complex or sparse, or their shapes depend on the data.
SKIPPED = re.compile(
    r"rand|empty|dropout|^(normal|uniform|bernoulli|multinomial|exponential|geometric|cauchy)"
    r"|log_normal|rrelu|fractional|fft|complex|polar|^c(half|float|double)|sparse|jiterator"
    r"|unique|nonzero$|argwhere|masked_select|^item|^equal|^allclose|^resize|lowrank"
)
LARGEST_OPERAND = 3000


def case_of(info, sample):
    """None if PyTorch fails or gives no tensor, or the sample is too large for the interpreter."""
    leaves, nesting = pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
    places = [at for at, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
    tensors = [leaves[at].detach().contiguous() for at in places]
    if any(one.numel() > LARGEST_OPERAND or one.is_complex() for one in tensors):
        return None
    is_trained = [leaves[at].requires_grad for at in places]

    def function(*operands):
        filled = list(leaves)
        for at, operand, trains in zip(places, operands, is_trained, strict=True):
            filled[at] = operand if trains else operand.detach()
        first, rest, keywords = pytree.tree_unflatten(filled, nesting)
        return info.op(first, *rest, **keywords)

    try:
        results = pytree.tree_leaves(function(*(one.clone() for one in tensors)))
    except RuntimeError:
        return None
    if not any(isinstance(one, torch.Tensor) and one.numel() for one in results):
        return None
    return op_harness.case(
        function, *tensors, gradients=any(is_trained), tolerance=2e-4, decomposed=True
    )


def outcomes_of(check, cases):
    """For each case, "wrong" or "refused" with the details, or None."""
    try:
        return [("wrong", fault) if fault else None for fault in check(cases, devices=3)]
    except Exception as error:
        outcome = "wrong" if isinstance(error, AssertionError) else "refused", str(error)
    # An op that is missing altogether is not worth halving.
    if len(cases) == 1 or ": is not supported" in outcome[1]:
        return [outcome] * len(cases)
    half = len(cases) // 2
    return outcomes_of(check, cases[:half]) + outcomes_of(check, cases[half:])


def sweep(info, dtype, count):
    """Yields each sample with its outcome."""
    trains = info.supports_autograd and dtype.is_floating_point
    samples = list(info.sample_inputs("cpu", dtype, requires_grad=trains))
    random.Random(op_harness.SEED).shuffle(samples)
    chosen = []
    for sample in samples:
        if len(chosen) < count and (case := case_of(info, sample)):
            chosen.append((sample, case))
    for check in op_harness.value_faults, op_harness.gradient_faults:
        outcomes = outcomes_of(check, [case for _, case in chosen]) if chosen else []
        left = []
        for (sample, case), outcome in zip(chosen, outcomes, strict=True):
            if outcome is None and case.gradients and check is op_harness.value_faults:
                left.append((sample, case))
            else:
                yield sample, outcome or ("right", "")
        chosen = left


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--samples", type=int, default=6)
    parser.add_argument("--dtype", default="float32")
    arguments = parser.parse_args()
    dtype = getattr(torch, arguments.dtype)
    warnings.simplefilter("ignore")
    counts = collections.Counter()
    for info in op_db:
        name = info.full_name
        is_wanted = re.search(arguments.pattern, name) and not SKIPPED.search(name)
        if not is_wanted or not info.supports_dtype(dtype, "cpu"):
            continue
        shown = set()
        for sample, (verdict, details) in sweep(info, dtype, arguments.samples):
            counts[verdict] += 1
            if verdict != "right" and verdict not in shown:
                shown.add(verdict)
                print(f"{verdict}: {name}: {sample.summary()}\n  {details[:900]}", flush=True)
    print(", ".join(f"{count} {verdict}" for verdict, count in sorted(counts.items())))
    return counts["wrong"] > 0


if __name__ == "__main__":
    sys.exit(main())
