#!/usr/bin/env python3
"""Calibrates this CPU, then compares predicted and measured steps of many plans on two ranks."""

import argparse
import itertools
import json
import statistics
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from product import PARTITA, Refused, call, plan

RANKS = 2
# One timing of a plan takes about this long, beside starting its ranks.
TIMING_SECONDS = 0.25

RECIPES = ["--mode data-parallel", "--tensor-parallel 2", "--context-parallel 2", "--pipeline 2"]
TRAINING_RECIPES = [
    "--mode data-parallel --zero 0",
    "--mode data-parallel --zero 3",
    "--mode data-parallel --zero 1 --recompute full",
    "--mode data-parallel --zero 2 --microbatches 2",
    "--pipeline 2 --microbatches 4",
]


@dataclass
class Job:
    name: str
    file: str
    text: str
    flags: str


@dataclass
class Candidate:
    flags: str
    predicted: float
    folder: Path
    timings: list[float] = field(default_factory=list)

    @property
    def measured(self) -> float:
        """Other work on the machine only ever adds time."""
        return min(self.timings)


def mlp(rows: int, widths: list[int]) -> str:
    def declare(*sizes: int) -> tuple[str, str]:
        shape = f'{{shape = array<i64: {", ".join(map(str, sizes))}>, file_type = "f32"}}'
        return shape, f"tensor<{'x'.join(map(str, sizes))}xf32>"

    shape, x = declare(rows, widths[0])
    lines = [f'%h0 = partita.input "x" {shape} : {x}']
    for i, (before, after) in enumerate(itertools.pairwise(widths), 1):
        (stored, w), (shape, y) = declare(before, after), declare(rows, after)
        lines += [
            f'%w{i} = partita.parameter "w{i}" {stored} : {w}',
            f'%p{i} = partita.dot "ab,bc->ac" (%h{i - 1}, %w{i}) : ({x}, {w}) -> {y}',
            f'%h{i} = partita.elementwise tanh "ab->ab" (%p{i}) : ({y}) -> {y}',
        ]
        x = y
    lines += [f'partita.output "y" = %h{len(widths) - 1} {shape} : {x}', "return"]
    return "module {\nfunc.func @step() {\n" + "\n".join(lines) + "\n}\n}\n"


def config(kind: str, head: str, layers: int, width: int, mlp_width: int, **more: int) -> str:
    sizes = {"num_hidden_layers": layers, "hidden_size": width, "intermediate_size": mlp_width}
    common = {"num_attention_heads": width // 64, "vocab_size": 4096}
    return json.dumps({"model_type": kind, "architectures": [head], **sizes, **common, **more})


JOBS = [
    Job("mlp", "mlp.mlir", mlp(256, [512, 2048, 512, 1024, 1024, 256]), "--train --loss mse"),
    Job(
        "bert",
        "config.json",
        config("bert", "BertModel", 2, 512, 2048),
        "--dim batch=4 --dim seq=128",
    ),
    Job(
        "llama",
        "config.json",
        config("llama", "LlamaForCausalLM", 2, 256, 768, num_key_value_heads=2),
        "--dim batch=4 --dim seq=128 --train --loss causal-lm",
    ),
]


def plan_flags(job: Job) -> Iterator[str]:
    """The search's plan, the usual recipes, and then random strategies."""
    yield ""
    yield from RECIPES
    if "--train" in job.flags:
        yield from TRAINING_RECIPES
    yield from (f"--random-strategy {seed}" for seed in itertools.count(1))


def build(partita: Path, job: Job, work: Path, count: int) -> list[Candidate]:
    model = work / job.name / job.file
    model.parent.mkdir(exist_ok=True)
    model.write_text(job.text)
    words = [model if model.suffix == ".mlir" else model.parent, *job.flags.split()]
    words += ["--devices", str(RANKS), "--cluster", work / "cluster.json", "--random-weights", "1"]
    candidates: dict[str, Candidate] = {}
    for flags in plan_flags(job):
        try:
            made = plan(partita, *words, *flags.split())
        except Refused:
            # The model may have no sequence to split, say. Any model has the others.
            if flags not in RECIPES + TRAINING_RECIPES:
                raise
            continue
        same = [[op["strategy"] for op in made["ops"]], made["collectives"], made["step_seconds"]]
        folder = work / job.name / ("plan" + flags.replace("--", "").replace(" ", "-"))
        candidates.setdefault(json.dumps(same), Candidate(flags, made["step_seconds"], folder))
        if len(candidates) == count:
            break

    def compile_one(candidate: Candidate) -> None:
        if not candidate.folder.exists():
            call(partita, "compile", *words, *candidate.flags.split(), "-o", candidate.folder)

    with ThreadPoolExecutor(RANKS) as pool:
        list(pool.map(compile_one, candidates.values()))
    return list(candidates.values())


def measure(partita: Path, job: Job, candidates: list[Candidate], rounds: int) -> None:
    """Takes the plans in turn, so that a slow spell of the machine falls on all of them."""
    verb = "train" if "--train" in job.flags else "run"
    for _, candidate in itertools.product(range(rounds), candidates):
        steps = max(3, round(TIMING_SECONDS / candidate.predicted))
        report = json.loads(call(partita, verb, candidate.folder, "--benchmark", steps))
        candidate.timings.append(report["median_ms"] / 1000)


def ranks_of(values: list[float]) -> list[float]:
    """Equal values share the mean of their ranks."""
    return [sum(other < value for other in values) + values.count(value) / 2 for value in values]


def report(job: Job, candidates: list[Candidate]) -> None:
    print(f"{job.name:50} predicted  measured  slowest timing")
    for one in sorted(candidates, key=lambda one: one.measured):
        times = (
            f"{1000 * time:6.1f} ms" for time in (one.predicted, one.measured, max(one.timings))
        )
        print(f"  {one.flags or 'searched':48}", *times)
    measured = [one.measured for one in candidates]
    predicted = [one.predicted for one in candidates]
    correlation = statistics.correlation(ranks_of(predicted), ranks_of(measured))
    error = statistics.mean(abs(one.predicted / one.measured - 1) for one in candidates)
    print(
        f"{job.name}: {len(candidates)} plans, rank correlation {correlation:.2f},",
        f"the searched plan {measured[0] / min(measured) - 1:.1%} above the fastest,",
        f"mean error {error:.0%}\n",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, help="keeps the calibration and the folders for reuse")
    parser.add_argument("--plans", type=int, default=20, help="for each model")
    parser.add_argument("--rounds", type=int, default=3, help="of timings; 0 only builds")
    parser.add_argument("-k", default="", help="only the models whose names hold this")
    parser.add_argument("--partita", type=Path, default=PARTITA)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        work = options.work or Path(scratch)
        work.mkdir(parents=True, exist_ok=True)
        if not (cluster := work / "cluster.json").exists():
            call(options.partita, "calibrate", "--target", "cpu", "--devices", RANKS, "-o", cluster)
        for job in (job for job in JOBS if options.k in job.name):
            candidates = build(options.partita, job, work, options.plans)
            if options.rounds > 0:
                measure(options.partita, job, candidates, options.rounds)
                report(job, candidates)


if __name__ == "__main__":
    main()
