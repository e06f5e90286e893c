"""Fills in what the user left out, from the machine and the data."""

import math
from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from partita._native import compiler
from partita._tune.options import Words
from partita._tune.preparation import EVALUATION, TRAINING, Prepared

_RANK = "16"
_ADAPTER_RATE, _FULL_RATE = 2e-4, 2e-5
_DOCUMENTS_IN_STEP = 16
_WARMUP_SHARE = 0.03

_OF_THE_MACHINE = ("--target", "--cluster", "--cuda-arch")
_OF_THE_FILES = ("--random-weights", "--ignore-unused-weights")
# Unlike the layout, these change what is learnt.
_OF_THE_MODEL = (
    *("--adapter", "--lora-", "--optimizer", "--freeze", "--trainable", "--dropout"),
    *("--router-loss", "--random-weights", "--quantize", "--products"),
)


def plan_options(model: Path, options: Namespace) -> Words:
    """All but the sizes. It refuses a model that cannot be imported."""
    plan: Words = dict(options.plan)
    probe = {flag: plan[flag] for flag in _OF_THE_MACHINE + _OF_THE_FILES if flag in plan}
    probe["--dim"] = ["batch=1", "seq=2"]
    on_gpus = compiler.Job(compiler.Source(model), probe, True, lambda _: None).target == "cuda"
    plan.setdefault("--devices", [str(max(compiler.count_gpus(), 1) if on_gpus else 1)])
    plan.setdefault("--dtype", ["bf16" if on_gpus else "f32"])
    if not options.full and "--adapter" not in plan:
        (rank,) = plan.setdefault("--lora-rank", [_RANK])
        plan.setdefault("--lora-alpha", [str(2 * int(rank))])
    return plan | {"--train": ["true"], "--loss": ["causal-lm"], "--packed": ["true"]}


@dataclass(frozen=True)
class Job:
    plan: Words
    batch: int
    steps: int
    training: Words
    """Options of `partita train`, without the files."""
    identity: dict[str, Any]
    """What a resumed run must have in common with its start, by the names that refusals give."""

    @classmethod
    def of(cls, options: Namespace, plan: Words, data: Prepared, earlier: dict[str, Any]) -> "Job":
        """`earlier` is the identity of the run that is resumed, or empty."""
        batch = options.batch or earlier.get("--batch") or _usual_batch(plan, data)
        steps_in_epoch = math.ceil(data.rows / batch)
        epochs = options.epochs or math.ceil((options.steps or 1) / steps_in_epoch)
        steps = min(epochs * steps_in_epoch, options.steps or epochs * steps_in_epoch)
        warmup = earlier.get("--warmup-steps", int(_WARMUP_SHARE * steps))
        rate = _FULL_RATE if options.full else _ADAPTER_RATE
        fixed = {
            "--lr": rate if options.lr is None else options.lr,
            "--schedule": options.schedule,
            "--warmup-steps": warmup if options.warmup_steps is None else options.warmup_steps,
            "--weight-decay": options.weight_decay,
            "--no-decay": options.no_decay,
            "--betas": options.betas,
            "--epsilon": options.epsilon,
            "--clip-norm": options.clip_norm or None,
            "--seed": options.seed,
        }
        free = {"--steps": steps, "--epochs": epochs, "--save-every": options.save_every}
        if epochs > 1:  # The rows are written in a random order, which serves for one.
            free["--shuffle"] = options.seed
        if EVALUATION in data.checksums:
            free["--eval-every"] = options.eval_every or options.save_every
        training = {
            flag: [str(one) for one in (value if isinstance(value, list) else [value])]
            for flag, value in (fixed | free).items()
            if value is not None
        }
        identity = {
            "--full": options.full,
            **{flag: words for flag, words in plan.items() if flag.startswith(_OF_THE_MODEL)},
            **fixed,
            "--seq": data.seq,
            "--batch": batch,
            "the training data": data.checksums[TRAINING],
            "the evaluation data": data.checksums.get(EVALUATION),
        }
        sizes = {"--dim": [f"batch={batch}", f"seq={data.seq}"]}
        return cls(plan | sizes, batch, steps, training, identity)


def _usual_batch(plan: Words, data: Prepared) -> int:
    """One that every device, and each microbatch that was asked for, has whole rows of."""
    rows = min(round(_DOCUMENTS_IN_STEP * data.rows / data.documents), data.rows)
    share = math.lcm(int(plan["--devices"][0]), int(plan.get("--microbatches", ["1"])[0]))
    return max(round(rows / share), 1) * share
