"""SmolLM2-135M's prompts and decoding steps in each width, against llama.cpp and transformers."""

import json
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import IO, Any

import llama_cpp
import torch
from programs import PARTITA, call_cpp, compile_for_cpu, scratch_folder
from race import COMMAND, CPP, Entry, Race, Rival, Wrong, seconds_of
from subjects import load_decoder, smollm, text_tokens

Rows = list[list[int]]
LIMITS = ["--max-batch-tokens=1024", "--max-sequences=8", "--max-context=1024"]


@dataclass(frozen=True)
class Width:
    flags: list[str]
    # Of a weight in the blocks, with its share of the scales. The head's has at least 8.
    bits: float
    # The fastest of these types of llama.cpp's counts.
    llama_kinds: list[str]
    llama_goal: float
    # How far our tokens' logits may lie below the best, in the mean, by transformers in f32. A
    # token drawn at random lies more than 10 below.
    shortfall: float
    torch_type: torch.dtype | None = None


NARROW_KINDS = ["Q8_0", "Q4_0"]
WIDTHS = {
    "f32": Width([], 32, ["F32"], 1.0, 1e-4, torch.float32),
    "bf16": Width(["--dtype=bf16"], 16, ["BF16", "F16"], 1.0, 0.05, torch.bfloat16),
    "int8": Width(["--dtype=bf16", "--quantize=int8"], 8, NARROW_KINDS, 0.9, 0.05),
    "int4": Width(["--dtype=bf16", "--quantize=int4"], 4.5, NARROW_KINDS, 0.7, 0.8),
}


@dataclass(frozen=True)
class Traffic:
    sequences: int
    prompt: int
    # Prompts are decoded too, since the check of the tokens is a mean.
    steps: int
    times_prompts: bool = False

    def seconds(self, reading: float, decoding: float) -> float:
        return reading if self.times_prompts else decoding / self.steps

    def prompts(self) -> Rows:
        return [text_tokens()[600 * at :][: self.prompt] for at in range(self.sequences)]


@cache
def reference() -> Any:
    return load_decoder(smollm())


@cache
@torch.no_grad()
def shortfall(rows: tuple[tuple[int, ...], ...], new: int) -> float:
    ids = torch.tensor(rows)
    logits = reference()(ids[:, :-1], logits_to_keep=new).logits
    return float((logits.amax(-1) - logits.gather(-1, ids[:, -new:, None])[..., 0]).mean())


def check(width: Width, prompts: Rows, outputs: Rows) -> None:
    rows = tuple((*prompt, *output) for prompt, output in zip(prompts, outputs, strict=True))
    if not (gap := shortfall(rows, len(outputs[0]))) <= width.shortfall:
        raise Wrong(f"the tokens' logits lie {gap:.2g} below transformers' best")


def without_stop_tokens(model: Path, folder: Path) -> Path:
    folder.mkdir()
    for name in ("config.json", "model.safetensors"):
        (folder / name).symlink_to(model / name)
    (folder / "generation_config.json").write_text('{"eos_token_id": []}')
    return folder


def stream(
    requests: IO[str], answers: IO[str], prompts: Rows, steps: int
) -> tuple[float, float, Rows]:
    """The seconds until every request has a token, and those of `steps` steps from then."""
    outputs: Rows = [[] for _ in prompts]
    request = {"max_new_tokens": steps + 1, "stream": True}
    lines = [json.dumps(request | {"id": at, "prompt_ids": ids}) for at, ids in enumerate(prompts)]
    start = read = time.perf_counter()
    print(*lines, sep="\n", file=requests, flush=True)
    unfinished = len(prompts)
    while unfinished:
        answer = json.loads(answers.readline())
        if "error" in answer:
            raise Wrong(answer["error"])
        if "token_id" not in answer:
            unfinished -= 1
            continue
        if not outputs[answer["id"]]:
            read = time.perf_counter()
        outputs[answer["id"]].append(answer["token_id"])
    return read - start, time.perf_counter() - read, outputs


@torch.no_grad()
def time_transformers(model: Any, traffic: Traffic) -> float:
    """Its bare forward pass, which is faster than `generate`."""
    ids, past = torch.tensor(traffic.prompts()), None

    def step() -> None:
        nonlocal ids, past
        result = model(ids, cache=past, logits_to_keep=1)
        ids, past = result.logits.argmax(-1), result.cache

    step()
    return seconds_of(step, traffic.steps)


def time_reading(width: Width) -> float:
    """A sum over as many bytes as the weights take."""
    head = reference().lm_head.weight.numel()
    bits = (reference().num_parameters() - head) * width.bits + head * max(width.bits, 8)
    values = torch.ones(int(bits / 32))
    return min(seconds_of(values.sum) for _ in range(20))


@contextmanager
def race(width: Width, traffic: Traffic) -> Iterator[Race]:
    prompts = traffic.prompts()

    def through_command() -> float:
        words = [str(PARTITA), "generate", str(folder), "--requests", "-"]
        pipe = subprocess.PIPE
        with subprocess.Popen(words, stdin=pipe, stdout=pipe, text=True) as program:
            assert program.stdin and program.stdout
            # Other tokens warm it up, so that nothing of the timed ones is cached.
            stream(program.stdin, program.stdout, [ids[::-1] for ids in prompts], 0)
            reading, decoding, outputs = stream(
                program.stdin, program.stdout, prompts, traffic.steps
            )
        check(width, prompts, outputs)
        return traffic.seconds(reading, decoding)

    def through_cpp() -> float:
        said = call_cpp("generate", folder=folder, prompts=prompts, steps=traffic.steps)
        check(width, prompts, said["outputs"])
        return traffic.seconds(said["reading"], said["decoding"])

    def through_llama() -> float:
        sizes = traffic.sequences, traffic.prompt, 1 if traffic.times_prompts else traffic.steps
        return min(traffic.seconds(*llama_cpp.generate(kind, *sizes)) for kind in width.llama_kinds)

    rivals = {"llama.cpp": Rival(through_llama, width.llama_goal)}
    if traffic is TRAFFIC["decoding"]:
        rivals["reading the weights"] = Rival(partial(time_reading, width), goal=None)
    if width.torch_type and traffic is TRAFFIC["decoding"]:
        model = load_decoder(smollm(), width.torch_type)
        rivals["transformers"] = Rival(partial(time_transformers, model, traffic), 0.5)
    with scratch_folder() as scratch:
        source = without_stop_tokens(smollm(), scratch / "model")
        folder = compile_for_cpu(source, scratch / "program", "--generate", *LIMITS, *width.flags)
        yield Race({COMMAND: through_command, CPP: through_cpp}, rivals)


TRAFFIC = {
    "decoding": Traffic(1, 64, 48),
    "8 sequences": Traffic(8, 16, 24),
    "a prompt of 256": Traffic(1, 256, 24, times_prompts=True),
}
ENTRIES: list[Entry] = [
    (f"generate {name}, {title}", partial(race, width, traffic))
    for name, width in WIDTHS.items()
    for title, traffic in TRAFFIC.items()
]
