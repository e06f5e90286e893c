"""Makes build/gpu-bundle: built programs, expected values and a runner, which need no MLIR."""

import argparse
import hashlib
import itertools
import json
import os
import random
import re
import shutil
import string
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tensors import Tensor, write_tensors

HERE = Path(__file__).resolve().parent
BUILD = HERE.parents[1] / "build"
CASES = HERE.parents[1] / "tests/cases"
BENCHMARKS = HERE.parents[1] / "benchmarks/gpu"
# Only the Python of `tools/dev real-models` can export them.
EXPORTS, EXPORTER = BUILD / "benchmark-models", BUILD / "venv/bin/python"
MOST_PACKED_BYTES = 48 << 20
RANKS = [1, 2, 4]
TOLERANCES = {"f32": 2e-4, "bf16": 0.06}
TRAINING_TOLERANCES = {"f32": 1e-4, "bf16": 0.05}
# The optimizer, and a layout where it is not a random one. SGD shows a wrong scale; Adam hides it.
DATA_PARALLEL = ["--mode", "data-parallel"]
TRAINING_LAYOUTS = {
    ("f32", 1): ("adamw", []),
    ("f32", 2): ("sgd", []),
    ("f32", 4): ("sgd", [*DATA_PARALLEL, "--zero", "3", "--recompute", "full"]),
    ("bf16", 1): ("sgd", []),
    ("bf16", 2): ("adamw", [*DATA_PARALLEL, "--zero", "1"]),
    ("bf16", 4): ("adamw", ["--tensor-parallel", "2"]),
}
PIPELINED_CASE = "gpt2"
PIPELINE = ["--pipeline", "2", "--microbatches", "2"]
# The type, the optimizer and the layout.
PIPELINE_LAYOUTS = {
    2: ("f32", "sgd", [*PIPELINE, "--virtual-stages", "2"]),
    4: ("bf16", "adamw", [*PIPELINE, "--tensor-parallel", "2"]),
}
ZERO_BUBBLE = ["--pipeline-schedule=zero-bubble", "--microbatches=4"]
RING, PARTS = "--context-attention=ring", "--overlap-chunks=2"
ALL_SPLITS = ["--pipeline=2", "--tensor-parallel=2", "--context-parallel=2", "--zero=1"]
# The case, the ranks and the layout of steps whose transfers run beside their kernels. A pipeline's
# messages always do. Each trains with SGD, in both types.
OVERLAPPING_LAYOUTS = {
    "zero-bubble": ("gpt2", 2, ["--pipeline=2", *ZERO_BUBBLE]),
    "interleaved-zero-bubble": ("gpt2", 2, ["--pipeline=2", "--virtual-stages=2", *ZERO_BUBBLE]),
    "messages": ("gpt2", 4, ["--pipeline=4", "--microbatches=8", "--pipeline-schedule=1f1b"]),
    "ring": ("llama", 4, ["--context-parallel=4", RING]),
    "uneven-ring": ("llama", 3, ["--context-parallel=3", RING, "--recompute=full"]),
    "parts": ("llama", 4, ["--tensor-parallel=4", PARTS]),
    "loss-chunks": ("gpt2", 4, ["--tensor-parallel=2", "--context-parallel=2", "--loss-chunks=3"]),
    "all-at-once": ("llama", 8, [*ALL_SPLITS, *ZERO_BUBBLE, RING, PARTS]),
}
EXPERT_CASES = HERE / "expert_cases"
# The type, the optimizer if it trains, the ranks and the layout. Only bf16 reaches CUTLASS, and it
# trains with SGD alone: rounding changes a few choices, and under AdamW even transformers' own bf16
# run strays 8% from its f32 one.
EXPERT_LAYOUTS = [
    ("f32", None, 4, ["--expert-parallel=4"]),
    ("f32", "sgd", 3, ["--expert-parallel=3"]),
    ("f32", "adamw", 4, ["--expert-parallel=4", "--zero=1"]),
    ("bf16", "sgd", 2, ["--expert-parallel=2"]),
]
EXPERT_LAYER = "benchmark-expert-layer"
EXPERT_LAYER_SIZES = {
    "cuda": {"tokens": 32768, "width": 4096, "experts": 128, "inner": 1024, "slots": 8},
    "cpu": {"tokens": 256, "width": 128, "experts": 16, "inner": 32, "slots": 4},
}
# cuDNN takes a ring's blocks only if they are longer than those of any case in tests/cases.
LONG_CASE, LONG_DIMS = "llama-long", {"batch": 4, "seq": 128}
LONG_MODEL, LONG_STEPS, LONG_RATE = CASES / "llama/hf", 2, "--lr=0.1"
# The tensor cores take packed and padded rows, and dropout, if the heads are as wide as these.
UNEVEN_MODEL, UNEVEN_DIMS = HERE / "dropping_llama", {"batch": 4, "seq": 320}
UNEVEN_CASES = {"llama-packed": ["--packed"], "llama-padded": []}
UNEVEN_LAYOUTS = {
    "whole": [],
    "ring": ["--devices=4", "--context-parallel=4", RING],
    "gather": ["--devices=2", "--context-parallel=2", "--context-attention=gather"],
}
# The same model's widths suit FP8 products. Each trains on padded rows.
FP8_LAYOUTS = {
    "whole": [],
    "microbatches": ["--microbatches=2", "--recompute=full"],
    "parts": ["--devices=2", "--tensor-parallel=2", PARTS],
    "sharded": ["--devices=2", *DATA_PARALLEL, "--zero=3"],
    "stages": ["--devices=2", "--pipeline=2", *ZERO_BUBBLE],
}
# Their programs fail if attention or a convolution falls back to the slowest kernels.
CUDNN_CASES = (LONG_CASE, *UNEVEN_CASES, "convolutions")
SGD_TRAINING = ["--train", "--loss=causal-lm", "--optimizer=sgd"]
# The searched plans whose first and last ranks are rehearsed, by their devices.
REHEARSED_MODELS, REHEARSED_DIMS = {"llama_8b": 8, "llama_70b": 64}, {"batch": 128, "seq": 8192}
REHEARSAL_TOLERANCE = 0.07
# So tight that prompts are cut and requests wait.
GENERATION_LIMITS = [
    "--max-batch-tokens=16",
    "--max-sequences=3",
    "--max-context=128",
    "--kv-cache-tokens=128",
]
INFERENCE_FILES = ["inputs.safetensors", "expected.safetensors"]
SELFTESTS = {"cuda": "gpu/gpu_selftest", "cpu": "bin/cpu_selftest"}
BENCHMARK_FILES = ["compare.py", "check.py", "torch_bench.py", "torch_adapter.py"]
BENCHMARK_FILES += ["weight_checkpoint.py", "workloads.json", "decoding.py"]
BENCHMARK_TRAINING = ["--train", "--optimizer=adamw", "--dropout=0"]


class Program(NamedTuple):
    name: str
    model: Path
    dtype: str
    dims: dict[str, int]
    options: list[str]
    case: str | None  # None for a benchmark.
    optimizer: str | None = None  # Of a training step.
    workload: dict[str, Any] | None = None  # Of benchmarks/gpu/workloads.json.
    decoding: dict[str, Any] | None = None  # Of benchmarks/gpu/decoding_workloads.json.
    rehearsed: tuple[int, ...] = ()  # Ranks.

    @property
    def generates(self) -> bool:
        return "--generate" in self.options


def training_programs(folder: Path, facts: dict[str, Any]) -> Iterator[Program]:
    models = itertools.cycle(facts["train"]["models"])
    for seed, (dtype, ranks) in enumerate(itertools.product(TOLERANCES, RANKS)):
        optimizer, layout = TRAINING_LAYOUTS[dtype, ranks]
        options = ["--devices", str(ranks), *(layout or ["--random-strategy", str(seed)])]
        options += ["--train", *facts["train"]["flags"], "--optimizer", optimizer]
        if ranks == 2 and "batch" in facts["dims"]:
            options += ["--microbatches", "2"]
        name = f"train-{folder.name}-{dtype}-{ranks}"
        model = folder / next(models)
        yield Program(name, model, dtype, facts["dims"], options, folder.name, optimizer)


def pipelined_programs(folder: Path, facts: dict[str, Any]) -> Iterator[Program]:
    for ranks, (dtype, optimizer, layout) in PIPELINE_LAYOUTS.items():
        options = ["--devices", str(ranks), *layout]
        name, model = f"pipeline-{folder.name}-{dtype}-{ranks}", folder / "hf"
        yield Program(name, model, dtype, facts["dims"], options, folder.name)
        options = [*options, "--train", *facts["train"]["flags"], "--optimizer", optimizer]
        yield Program(f"train-{name}", model, dtype, facts["dims"], options, folder.name, optimizer)


def overlapping_programs(folder: Path, facts: dict[str, Any]) -> Iterator[Program]:
    for (title, (case, ranks, layout)), dtype in itertools.product(
        OVERLAPPING_LAYOUTS.items(), TRAINING_TOLERANCES
    ):
        if case == folder.name:
            options = [f"--devices={ranks}", *layout, "--train", *facts["train"]["flags"]]
            name = f"train-overlap-{title}-{dtype}-{ranks}"
            options.append("--optimizer=sgd")
            yield Program(name, folder / "hf", dtype, facts["dims"], options, case, "sgd")


def expert_programs(folder: Path, facts: dict[str, Any]) -> Iterator[Program]:
    case, model = folder.name, folder / "hf"
    for dtype, optimizer, ranks, layout in EXPERT_LAYOUTS:
        name, options = f"experts-{case}-{dtype}-{ranks}", [f"--devices={ranks}", *layout]
        if optimizer:
            name = f"train-{name}"
            options += ["--train", *facts["train"]["flags"], "--optimizer", optimizer]
        yield Program(name, model, dtype, facts["dims"], options, case, optimizer)
    options = ["--generate", *GENERATION_LIMITS, "--devices=2", "--expert-parallel=2"]
    yield Program(f"generate-experts-{case}-f32-2", model, "f32", {}, options, case)


def expert_layer_program(target: str) -> Program:
    model = EXPORTS / f"expert_layer_{target}.mlir"
    model.parent.mkdir(parents=True, exist_ok=True)
    template = string.Template((BENCHMARKS / "models/expert_layer.mlir.in").read_text())
    model.write_text(template.substitute(EXPERT_LAYER_SIZES[target]))
    options = ["--random-weights=1", "--train", "--loss=mse", "--optimizer=none"]
    options += ["--microbatches=1", "--recompute=none"]
    return Program(EXPERT_LAYER, model, "bf16", {}, options, None)


def cudnn_ring_programs() -> Iterator[Program]:
    name, options = "overlap-cudnn-ring-bf16-4", ["--devices=4", "--context-parallel=4", RING]
    program = Program(name, LONG_MODEL, "bf16", LONG_DIMS, options, LONG_CASE)
    yield program
    yield program._replace(name=f"train-{name}", options=options + SGD_TRAINING, optimizer="sgd")


def uneven_options(case: str) -> list[str]:
    return [*UNEVEN_CASES[case], "--random-weights=1", *SGD_TRAINING]


def uneven_programs() -> Iterator[Program]:
    for case, (title, layout) in itertools.product(UNEVEN_CASES, UNEVEN_LAYOUTS.items()):
        name, options = f"train-{case}-{title}-bf16", uneven_options(case) + layout
        yield Program(name, UNEVEN_MODEL, "bf16", UNEVEN_DIMS, options, case, "sgd")


def fp8_programs() -> Iterator[Program]:
    case = "llama-padded"
    for title, layout in FP8_LAYOUTS.items():
        options = [*uneven_options(case), "--products=fp8", *layout]
        yield Program(f"train-fp8-{title}", UNEVEN_MODEL, "bf16", UNEVEN_DIMS, options, case, "sgd")


def rehearsing_programs() -> Iterator[Program]:
    for model, devices in REHEARSED_MODELS.items():
        options = ["--cluster=h100", f"--devices={devices}", "--random-weights=1"]
        options += ["--train", "--loss=causal-lm", "--optimizer=adamw"]
        name, folder = f"rehearse-{model}-{devices}", BENCHMARKS / "models" / model
        ranks = (0, devices - 1)
        yield Program(name, folder, "bf16", REHEARSED_DIMS, options, None, rehearsed=ranks)


def generating_programs(folder: Path) -> Iterator[Program]:
    """In f32 alone, as rounding may change a greedy token."""
    for ranks in RANKS:
        options = ["--generate", *GENERATION_LIMITS, f"--devices={ranks}"]
        options += [f"--tensor-parallel={ranks}"]
        name = f"generate-{folder.name}-f32-{ranks}"
        yield Program(name, folder / "hf", "f32", {}, options, folder.name)


def workload_programs() -> Iterator[Program]:
    for workload in json.loads((BENCHMARKS / "workloads.json").read_text()):
        model = BENCHMARKS / "models" / workload["model"]
        if workload["onnx"]:
            model = EXPORTS / workload["model"] / "model.onnx"
            if not model.exists() and not EXPORTER.exists():
                print(f"Left out: {workload['name']}; see gpu-benchmark", file=sys.stderr)
                continue
        dims = {"batch": workload["batch"], "seq": workload["seq"]}
        options = ["--random-weights=1"]
        if workload["trains"]:
            options += BENCHMARK_TRAINING + workload["options"]
        name = f"benchmark-{workload['name']}"
        yield Program(name, model, "bf16", dims, options, None, workload=workload)


def decoding_programs() -> Iterator[Program]:
    for workload in json.loads((BENCHMARKS / "decoding_workloads.json").read_text()):
        options = ["--generate", f"--max-sequences={max(workload['sequences'])}"]
        options += [f"--max-context={workload['context']}", "--random-weights=1"]
        name, model = f"benchmark-{workload['name']}", BENCHMARKS / "models" / workload["model"]
        yield Program(
            name, model, "bf16", {}, options + workload["options"], None, decoding=workload
        )


def all_programs(target: str) -> Iterator[Program]:
    for path in sorted(CASES.glob("*/case.json")):
        case, facts = path.parent.name, json.loads(path.read_text())
        models = itertools.cycle(facts["models"])
        for seed, (dtype, ranks) in enumerate(itertools.product(TOLERANCES, RANKS)):
            # A search would only copy so small a model to every device.
            layout = ["--devices", str(ranks), "--random-strategy", str(seed)]
            model = path.parent / next(models)
            yield Program(f"{case}-{dtype}-{ranks}", model, dtype, facts["dims"], layout, case)
        if "train" in facts:
            yield from training_programs(path.parent, facts)
            yield from overlapping_programs(path.parent, facts)
        if "generate" in facts:
            yield from generating_programs(path.parent)
        if case == PIPELINED_CASE:
            yield from pipelined_programs(path.parent, facts)
    for path in sorted(EXPERT_CASES.glob("*/case.json")):
        yield from expert_programs(path.parent, json.loads(path.read_text()))
    yield expert_layer_program(target)
    yield from fp8_programs()
    yield from cudnn_ring_programs()
    yield from uneven_programs()
    if target == "cuda":
        yield from rehearsing_programs()
    yield from decoding_programs()
    yield from workload_programs()


def call(*words: str | Path) -> str:
    result = subprocess.run(words, capture_output=True, text=True, errors="replace", check=False)
    if result.returncode != 0:
        sys.exit(f"{' '.join(map(str, words))}\n{result.stdout}{result.stderr}")
    return result.stdout


def share_weights(compiled: Path, folder: Path, bundle: Path) -> None:
    """Keeps one copy of each file for all the programs that read it."""
    for file in compiled.glob("weights/*"):
        shared = bundle / "weights" / hashlib.sha256(file.read_bytes()).hexdigest()[:16]
        link = folder / "weights" / file.name
        for path in (shared, link):
            path.parent.mkdir(exist_ok=True)
        shutil.copyfile(file, shared)
        link.symlink_to(os.path.relpath(shared, link.parent))


def add_workload(workload: dict[str, Any], model: Path, folder: Path) -> None:
    """Adds what PyTorch needs to compute the same. Inference pads five positions a row."""
    config = BENCHMARKS / "models" / workload["model"] / "config.json"
    shutil.copy(config, folder)
    if workload["onnx"]:
        if not model.exists():
            call(EXPORTER, BENCHMARKS / "export_onnx.py", config.parent, model.parent)
        shutil.copy(model.with_name("names.json"), folder)
    batch, seq = workload["batch"], workload["seq"]
    tokens, draws = range(json.loads(config.read_text())["vocab_size"]), random.Random(0)
    tensors = {"input_ids": draws.choices(tokens, k=batch * seq)}
    if "adapter" in workload:
        (folder / "adapter.json").write_text(json.dumps(workload["adapter"]))
    if "documents" in workload:
        sizes = itertools.chain.from_iterable(workload["documents"])
        tensors["position_ids"] = [place for size in sizes for place in range(size)]
        tensors["labels"] = tensors["input_ids"]
    elif workload["trains"]:
        tensors["labels"] = draws.choices(tokens, k=batch * seq)
    else:
        tensors["attention_mask"] = ([1] * (seq - 5) + [0] * 5) * batch
    typed = {name: Tensor("I32", [batch, seq], values) for name, values in tensors.items()}
    write_tensors(folder / "inputs.safetensors", typed)


def dimension_flags(dims: dict[str, int]) -> list[str]:
    return [f"--dim={name}={size}" for name, size in dims.items()]


def add_reference_run(folder: Path, model: Path, options: list[str]) -> None:
    """Trains on one CPU rank in f32, which the other cases hold to PyTorch."""
    partita, data = BUILD / "bin/partita", folder / "train.safetensors"
    with tempfile.TemporaryDirectory() as scratch:
        out, log = Path(scratch) / "out", Path(scratch) / "log.jsonl"
        call(partita, "compile", model, "--target=cpu", "-o", out, *options)
        call(
            partita, "train", out, "--data", data, f"--steps={LONG_STEPS}", LONG_RATE, "--log", log
        )
        lines = [json.loads(line) for line in log.read_text().splitlines()]
    run = {key: [line[key] for line in lines] for key in ("loss", "grad_norm")}
    facts = {"train": {"steps": LONG_STEPS, "runs": {"sgd": {"flags": [LONG_RATE], **run}}}}
    (folder / "case.json").write_text(json.dumps(facts))


def random_tokens(model: Path, rows: int, length: int) -> Tensor:
    vocabulary = json.loads((model / "config.json").read_text())["vocab_size"]
    tokens = random.Random(rows).choices(range(vocabulary), k=rows * length)
    return Tensor("I64", [rows, length], tokens)


def add_long_case(folder: Path) -> None:
    folder.mkdir(parents=True)
    batch, seq = LONG_DIMS.values()
    inputs, data = folder / "inputs.safetensors", folder / "train.safetensors"
    for path, rows in ((inputs, batch), (data, batch * LONG_STEPS)):
        write_tensors(path, {"input_ids": random_tokens(LONG_MODEL, rows, seq)})
    partita, dims = BUILD / "bin/partita", dimension_flags(LONG_DIMS)
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch) / "out"
        call(partita, "compile", LONG_MODEL, "--target=cpu", *dims, "-o", out)
        call(partita, "run", out, "--inputs", inputs, "--outputs", folder / "expected.safetensors")
    add_reference_run(folder, LONG_MODEL, dims + SGD_TRAINING)


def add_uneven_case(folder: Path) -> None:
    """Each row has documents of random lengths; where it is not packed, only the first is real."""
    folder.mkdir(parents=True)
    rows, seq, draws = UNEVEN_DIMS["batch"] * LONG_STEPS, UNEVEN_DIMS["seq"], random.Random(0)
    positions: list[int] = []
    mask: list[int] = []
    for _ in range(rows):
        lengths = [draws.randint(1, seq * 2 // 3) for _ in range(seq)]
        positions += [position for length in lengths for position in range(length)][:seq]
        mask += [int(position < lengths[0]) for position in range(seq)]
    options = uneven_options(folder.name)
    name, values = (
        ("position_ids", positions) if "--packed" in options else ("attention_mask", mask)
    )
    tensors = {"input_ids": random_tokens(UNEVEN_MODEL, rows, seq)}
    write_tensors(
        folder / "train.safetensors", tensors | {name: Tensor("I64", [rows, seq], values)}
    )
    add_reference_run(folder, UNEVEN_MODEL, dimension_flags(UNEVEN_DIMS) + options)


def add_program(program: Program, hardware: list[str], steps: Path, bundle: Path) -> None:
    """Adds all but the executable, and leaves the source in `steps`."""
    folder = bundle / "programs" / program.name
    folder.mkdir(parents=True)
    options = [
        *hardware,
        *dimension_flags(program.dims),
        *program.options,
        "--dtype",
        program.dtype,
    ]
    if program.workload:
        add_workload(program.workload, program.model, folder)
        plan = json.loads(call(BUILD / "bin/partita", "plan", program.model, *options, "--json"))
        program.workload["predicted_ms"] = 1000 * plan["step_seconds"]
    if program.decoding:
        shutil.copy(program.model / "config.json", folder)
    options.append("--no-build")
    with tempfile.TemporaryDirectory(dir=steps) as scratch:
        compiled = Path(scratch) / "out"
        call(BUILD / "bin/partita", "compile", program.model, "-o", compiled, *options)
        (step,) = compiled.glob("step.*")
        shutil.copy(compiled / "program.json", folder)
        if program.generates:
            shutil.copy(compiled / "decoding.json", folder)
        if program.case is None:
            shutil.copy(compiled / "launches.json", folder)
            shutil.copy(compiled / "prediction.json", folder)
        share_weights(compiled, folder, bundle)
        # An untouched file is not built again.
        kept = steps / (program.name + step.suffix)
        if not kept.exists() or kept.read_bytes() != step.read_bytes():
            shutil.copy(step, kept)
    if program.case is None or program.case in (LONG_CASE, *UNEVEN_CASES):
        return
    (bundle / "cases" / program.case).mkdir(parents=True, exist_ok=True)
    files = ["train.safetensors", "case.json"] if program.optimizer else INFERENCE_FILES
    for name in ["case.json"] if program.generates else files:
        shutil.copyfile(program.model.parent / name, bundle / "cases" / program.case / name)


def add_executables(names: list[str], settings: list[str], steps: Path, bundle: Path) -> None:
    built = steps / "built"
    lists = [f"-DSTEPS={steps}", f"-DPROGRAMS={';'.join(names)}"]
    call("cmake", "-S", HERE / "programs", "-B", built, "-G", "Ninja", *settings, *lists)
    call("cmake", "--build", built, "--parallel", str(len(os.sched_getaffinity(0))))
    shutil.copy(built / "libpartita_runtime.so", bundle)
    for library in (BUILD / "share/partita/folder/runtime/third_party/lib").iterdir():
        shutil.copy(library, bundle, follow_symlinks=False)
    for name in names:
        shutil.copy(built / name, bundle / "programs" / name / "program")


def runs_of(decoding: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The commands that time it, each run in the program's folder."""
    name, context = f"benchmark-{decoding['name']}", decoding["context"]
    for count in decoding["sequences"]:
        words = ["generate", "--sequences", str(count), "--context", str(context)]
        yield {"title": f"{name}-{count}x{context}", "name": name, "words": words}


def add_runner(programs: list[Program], target: str, bundle: Path) -> None:
    call("strip", BUILD / "tests" / SELFTESTS[target], "-o", bundle / "selftest")
    for name in ("run.py", "tensors.py"):
        shutil.copy(HERE / name, bundle)
    for name in BENCHMARK_FILES:
        shutil.copy(BENCHMARKS / name, bundle)
    if (layer := bundle / "programs" / EXPERT_LAYER).exists():
        shutil.copy(BENCHMARKS / "expert_layer.py", bundle)
        (layer / "sizes.json").write_text(json.dumps(EXPERT_LAYER_SIZES[target]))
    decoding = [program.decoding for program in programs if program.decoding]
    contents = {
        "selftest_ranks": RANKS,
        "cases": [
            {"name": program.name, "case": program.case, "tolerance": TOLERANCES[program.dtype]}
            for program in programs
            if program.case and not program.optimizer and not program.generates
        ],
        "training": [
            {
                "name": program.name,
                "case": program.case,
                "optimizer": program.optimizer,
                "tolerance": TRAINING_TOLERANCES[program.dtype],
            }
            for program in programs
            if program.optimizer
        ],
        "generation": [
            {"name": program.name, "case": program.case}
            for program in programs
            if program.case and program.generates
        ],
        "benchmarks": [run for workload in decoding for run in runs_of(workload)],
        "decoding": decoding,
        "needs_cudnn": [program.name for program in programs if program.case in CUDNN_CASES],
        "rehearsals": [
            {"name": program.name, "rank": rank, "tolerance": REHEARSAL_TOLERANCE}
            for program in programs
            for rank in program.rehearsed
        ],
        "workloads": [program.workload for program in programs if program.workload],
    }
    (bundle / "bundle.json").write_text(json.dumps(contents, indent=1))


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/dev gpu-bundle", description=__doc__)
    parser.add_argument("-k", default="", metavar="REGEX", help="only the programs that match")
    parser.add_argument("--cuda-arch", default="90", metavar="ARCH", help="default: 90")
    parser.add_argument("--target", choices=SELFTESTS, default="cuda", help="cpu tries the runner")
    arguments = parser.parse_args()
    target, arch = arguments.target, arguments.cuda_arch
    programs = [program for program in all_programs(target) if re.search(arguments.k, program.name)]
    if not programs:
        parser.error(f"-k {arguments.k} matches nothing; a name is like bert-bf16-4")

    bundle = BUILD / ("gpu-bundle" if target == "cuda" else "cpu-bundle")
    steps = BUILD / "bundle-steps" / target
    shutil.rmtree(bundle, ignore_errors=True)
    steps.mkdir(parents=True, exist_ok=True)
    print(f"Compiling {len(programs)} programs", file=sys.stderr)
    hardware = ["--cuda-arch", arch] if target == "cuda" else ["--target", "cpu"]
    for program in programs:
        add_program(program, hardware, steps, bundle)
    if any(program.case == LONG_CASE for program in programs):
        add_long_case(bundle / "cases" / LONG_CASE)
    for case in UNEVEN_CASES:
        if any(program.case == case for program in programs):
            add_uneven_case(bundle / "cases" / case)
    settings = [f"-DPARTITA_TARGET={target}", f"-DPARTITA_CUDA_ARCH={arch}"]
    add_executables([program.name for program in programs], settings, steps, bundle)
    add_runner(programs, target, bundle)

    packed = bundle.with_suffix(".tar.xz")
    with tarfile.open(packed, "w:xz", preset=2) as archive:
        archive.add(bundle, bundle.name)
    size = packed.stat().st_size
    if size > MOST_PACKED_BYTES:
        sys.exit(f"{packed} is over {MOST_PACKED_BYTES >> 20} MiB; pick programs with -k")
    print(f"{packed}: {size / 2**20:.1f} MiB. Unpack it on the GPU machine, and run its run.py.")


if __name__ == "__main__":
    main()
