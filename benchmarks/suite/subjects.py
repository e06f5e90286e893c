"""The models and the text that the suite uses."""

import sys
from functools import cache
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import snapshot_download
from programs import CACHE, ROOT, call

TEXT = Path("/usr/share/common-licenses/GPL-3")
GPU_MODELS = ROOT / "benchmarks/gpu/models"


@cache
def smollm() -> Path:
    files = ["*config.json", "model.safetensors", "tokenizer.json"]
    return Path(snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=files))


@cache
def tiny_llama() -> Path:
    torch.manual_seed(0)
    config = transformers.AutoConfig.from_pretrained(ROOT / "examples/tiny_llama")
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(CACHE / "tiny_llama")
    return CACHE / "tiny_llama"


def bert_onnx() -> Path:
    folder = CACHE / "bert"
    if not (folder / "names.json").exists():
        call(
            sys.executable, ROOT / "benchmarks/gpu/export_onnx.py", GPU_MODELS / "bert_base", folder
        )
    return folder / "model.onnx"


# Each with its rows and their length.
DECODERS = {"small": (tiny_llama, 2, 32), "large": (smollm, 2, 128)}


def load_decoder(folder: Path, dtype: torch.dtype = torch.float32) -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)


def random_tokens(batch: int, seq: int) -> torch.Tensor:
    return torch.randint(1000, (batch, seq), generator=torch.Generator().manual_seed(0))


@cache
def text_tokens() -> list[int]:
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(smollm())
    return list(tokenizer(TEXT.read_text())["input_ids"])
