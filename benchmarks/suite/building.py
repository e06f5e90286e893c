"""Planning, against the seconds that it may take, and compiling, against torch.compile."""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import partita
import torch
from programs import (
    PARTITA,
    ROOT,
    call,
    call_cpp,
    compile_for_cpu,
    dim_flags,
    require_close,
    scratch_folder,
)
from race import COMMAND, CPP, PYTHON, Entry, Race, Rival, Timer, seconds_of
from subjects import DECODERS, GPU_MODELS, load_decoder, random_tokens

TOLERANCE = 2e-4


@contextmanager
def planning(model: Path, devices: int, batch: int, seq: int, limit: float) -> Iterator[Race]:
    """Training in bf16 on H100s. Every interface must find a plan of the same predicted time."""
    dims = {"batch": batch, "seq": seq}
    flags = ["--train", "--loss=causal-lm", "--dtype=bf16", "--cluster=h100", "--json"]
    command = partial(
        call, PARTITA, "plan", model, "--devices", devices, *dim_flags(batch, seq), *flags
    )
    expected = json.loads(command())["step_seconds"]

    def through_cpp() -> float:
        said = call_cpp(
            "build", model=model, dims=dims, devices=devices, cluster="h100", trains=True
        )
        require_close(CPP, said["step_seconds"], expected, TOLERANCE)
        return float(said["seconds"])

    def plan_in_python() -> None:
        options: dict[str, Any] = {"loss": "causal-lm", "dtype": "bf16", "cluster": "h100"}
        plan = partita.plan(model, dim=dims, devices=devices, **options)
        require_close(PYTHON, plan.step_seconds, expected, TOLERANCE)

    ours: dict[str, Timer] = {
        COMMAND: partial(seconds_of, command),
        CPP: through_cpp,
        PYTHON: partial(seconds_of, plan_in_python),
    }
    yield Race(ours, {"the goal": Rival(lambda: limit)})


@contextmanager
def compiling(size: str) -> Iterator[Race]:
    """For inference, with empty caches. Python starts from the module, as PyTorch does."""
    find_model, batch, seq = DECODERS[size]
    tokens, module = random_tokens(batch, seq), load_decoder(find_model())
    with torch.no_grad():
        expected = module(tokens).logits.numpy()

    def check_folder(interface: str, folder: Path) -> None:
        with partita.load(folder) as program:
            assert isinstance(program, partita.Program)
            require_close(interface, program(tokens)["logits"].numpy(), expected, TOLERANCE)

    def through_command() -> float:
        with scratch_folder() as folder:
            seconds = seconds_of(
                lambda: compile_for_cpu(find_model(), folder, *dim_flags(batch, seq))
            )
            check_folder(COMMAND, folder)
        return seconds

    def through_cpp() -> float:
        job = {
            "dims": {"batch": batch, "seq": seq},
            "devices": 1,
            "cluster": "cpu",
            "trains": False,
        }
        with scratch_folder() as folder:
            said = call_cpp("build", model=find_model(), folder=folder, **job)
            check_folder(CPP, folder)
        return float(said["seconds"])

    def through_python() -> float:
        example, start = {"input_ids": tokens, "use_cache": False}, time.perf_counter()
        with partita.compile(module, example, target="cpu", devices=1) as program:
            seconds = time.perf_counter() - start
            assert isinstance(program, partita.Program)
            require_close(PYTHON, program(**example).logits.numpy(), expected, TOLERANCE)
        return seconds

    def through_torch() -> float:
        with scratch_folder() as folder:
            cold = ["env", f"TORCHINDUCTOR_CACHE_DIR={folder}", sys.executable]
            return float(call(*cold, Path(__file__).with_name("torch_compile.py"), size))

    ours: dict[str, Timer] = {COMMAND: through_command, CPP: through_cpp, PYTHON: through_python}
    yield Race(ours, {"torch.compile": Rival(through_torch)})


ENTRIES: list[Entry] = [
    ("plan tiny Llama, 4 GPUs", partial(planning, ROOT / "examples/tiny_llama", 4, 8, 64, 1.0)),
    ("plan Llama 70B, 360 GPUs", partial(planning, GPU_MODELS / "llama_70b", 360, 720, 4096, 5.0)),
    ("compile tiny Llama", partial(compiling, "small")),
    ("compile SmolLM2", partial(compiling, "large")),
]
