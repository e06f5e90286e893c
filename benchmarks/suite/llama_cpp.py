"""Runs llama.cpp's programs, from the path, on SmolLM2."""

import json
import re
import shutil
import subprocess
from pathlib import Path

from gguf_file import write_gguf
from programs import CACHE, CORES, call
from race import Wrong
from subjects import smollm


def program(name: str) -> str:
    if path := shutil.which(name):
        return path
    raise Wrong(f"{name} is not on the path; install llama.cpp, which conda-forge has")


def model_file(kind: str) -> Path:
    """`kind` is one of llama.cpp's types, such as F32 or Q4_0."""
    path, unfinished = CACHE / f"smollm-{kind}.gguf", CACHE / f"unfinished-{kind}.gguf"
    if not path.exists():
        if kind == "F32":
            write_gguf(smollm(), unfinished, "smollm")
        else:
            call(program("llama-quantize"), model_file("F32"), unfinished, kind)
        unfinished.rename(path)
    return path


def generate(kind: str, sequences: int, prompt: int, steps: int) -> tuple[float, float]:
    """The seconds to read the prompts, and to take the decoding steps."""
    sizes = ["-npl", sequences, "-npp", prompt, "-ntg", steps, "-c", 4096]
    words = ["-m", model_file(kind), "-t", CORES, *sizes, "--output-format", "jsonl"]
    said = json.loads(call(program("llama-batched-bench"), *words))
    return said["t_pp"], said["t_tg"]


def perplexity(kind: str, text: Path, context: int, chunks: int) -> float:
    words = ["-m", model_file(kind), "-t", CORES, "-f", text, "-c", context, "--chunks", chunks]
    command = [program("llama-perplexity"), *map(str, words)]
    said = subprocess.check_output(command, stderr=subprocess.STDOUT, text=True, errors="replace")
    return float(re.findall(r"PPL = ([0-9.]+)", said)[-1])
