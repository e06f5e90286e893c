"""Fine-tunes a chat model on 2 ranks, resumes on 3, exports it, and generates with the export."""

import shutil
import subprocess
import sys
from typing import Any

from generation import LIMITS, SMOL, check_tokens
from product import Layout, Product, Result
from references import BUILD
from training import (
    TEXT,
    TOKENIZE,
    compare_losses,
    download_with_tokenizer,
    load_export,
    train,
    train_in_pytorch,
)

STEPS, BATCH, SEQ, RATE = 8, 6, 32, 1e-4
JOB = ["--train", "--loss", "causal-lm"]
DIMS = {"batch": BATCH, "seq": SEQ}


def tune_and_generate(product: Product, layout: Layout) -> Result:
    folder = download_with_tokenizer(SMOL)
    import torch
    import transformers
    from safetensors.torch import load_file

    data = product.scratch / "tokens.safetensors"
    command = [sys.executable, TOKENIZE, folder, TEXT, "--seq", SEQ, "-o", data]
    subprocess.run([str(word) for word in command], check=True, stdout=subprocess.DEVNULL)
    checkpoint, tuned = product.scratch / "chat-checkpoint", product.scratch / "tuned"
    whole, held = product.compile(folder, DIMS, layout, *JOB)
    have = train(product, data, STEPS // 2, "--lr", RATE, "--save", checkpoint)
    product.compile(folder, DIMS, Layout(3), *JOB)
    have += train(
        product, data, STEPS, "--resume", checkpoint, "--save", checkpoint, done=len(have)
    )
    product.call("checkpoint", "export", checkpoint, "-o", tuned)
    shutil.rmtree(checkpoint)

    batches = load_file(data)["input_ids"].long().split(BATCH)
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    want = train_in_pytorch(
        model, lambda step: model(batches[step], labels=batches[step]).loss, STEPS, RATE
    )
    follows, finding = compare_losses(have, want)
    load_export(transformers.AutoModelForCausalLM, tuned)
    finding += "; " + check_tokens(tuned, product, layout).finding

    if product.target == "cpu" and (BUILD / "share/partita/folder-cuda").is_dir():
        on_gpus = Product(product.path, "cuda", product.scratch)
        on_gpus.compile(folder, DIMS, layout, *JOB)
        on_gpus.compile(folder, DIMS, Layout(3), *JOB)
        on_gpus.compile(tuned, {}, layout, "--generate", *LIMITS)
        finding += "; all three build for CUDA"
    shutil.rmtree(tuned)
    return Result(follows, held / whole, finding)
