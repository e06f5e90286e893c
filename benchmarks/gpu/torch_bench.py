#!/usr/bin/env python3
"""Times PyTorch on one reference workload, and prints a line of JSON.

It needs a GPU, torch and transformers. Weights are random, so nothing is downloaded.
"""

import argparse
import functools
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from torch_adapter import add_adapter, documents_mask, next_tokens

Step = Callable[[], None]
Compile = Callable[[Any], Any]

# The `mode` of torch.compile.
MODES = {
    "eager": None,
    "compile": "default",
    "compile-graphs": "reduce-overhead",
    "compile-autotune": "max-autotune",
}
WARMUP_STEPS, TIMINGS, STEPS_OF_TIMING = 4, 9, 5
GPT2_VOCAB, PADDED_GPT2_VOCAB, LLAMA_VOCAB, BERT_VOCAB = 50257, 50304, 128256, 30522


def training(
    model: torch.nn.Module, inputs: dict[str, torch.Tensor], labels: torch.Tensor, compiled: Compile
) -> Step:
    """One AdamW step of next-token loss, with f32 master weights and bf16 arithmetic."""
    model = model.cuda().train()
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=1e-4, fused=True)

    @compiled
    def loss_of(inputs: dict[str, torch.Tensor], labels: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cuda", torch.bfloat16):
            logits = model(**inputs).logits
            return torch.nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten())

    def step() -> None:
        torch.compiler.cudagraph_mark_step_begin()
        loss_of(inputs, labels).backward()
        optimizer.step()
        optimizer.zero_grad(set_to_none=True)

    return step


def on_random_tokens(
    model: torch.nn.Module, batch: int, seq: int, vocab: int, compiled: Compile
) -> Step:
    tokens, labels = (torch.randint(0, vocab, (batch, seq), device="cuda") for _ in range(2))
    return training(model, {"input_ids": tokens}, labels, compiled)


def gpt2_training(table_rows: int, compiled: Compile) -> Step:
    config = transformers.GPT2Config(
        vocab_size=table_rows, resid_pdrop=0, embd_pdrop=0, attn_pdrop=0, use_cache=False
    )
    return on_random_tokens(transformers.GPT2LMHeadModel(config), 16, 1024, GPT2_VOCAB, compiled)


def llama(attention: str = "sdpa") -> torch.nn.Module:
    config = transformers.LlamaConfig(
        hidden_size=2048,
        intermediate_size=8192,
        num_hidden_layers=16,
        vocab_size=LLAMA_VOCAB,
        num_attention_heads=32,
        num_key_value_heads=8,
        tie_word_embeddings=True,
        max_position_embeddings=8192,
        use_cache=False,
    )
    model = transformers.LlamaForCausalLM(config)
    model.set_attn_implementation(attention)
    return model


def llama_training(compiled: Compile) -> Step:
    return on_random_tokens(llama(), 4, 2048, LLAMA_VOCAB, compiled)


def llama_tuning(attention: str, compiled: Compile) -> Step:
    """transformers keeps documents apart by their positions, unless it is given a mask."""
    workloads = json.loads(Path(__file__).with_name("workloads.json").read_text())
    (workload,) = (each for each in workloads if each["name"] == "llama-1b-lora")
    model = llama(attention)
    add_adapter(model, **workload["adapter"])
    # The f32 weights that it was made with are no part of a step.
    torch.cuda.reset_peak_memory_stats()
    rows = [[place for size in row for place in range(size)] for row in workload["documents"]]
    positions = torch.tensor(rows, device="cuda")
    tokens = torch.randint_like(positions, LLAMA_VOCAB)
    inputs: dict[str, Any] = {"input_ids": tokens, "position_ids": positions}
    if attention == "flex_attention":
        # Where transformers makes this one, torch.compile cuts its graph.
        inputs["attention_mask"] = documents_mask(positions)
    return training(model, inputs, next_tokens(tokens, positions), compiled)


def bert_inference(batch: int, seq: int, compiled: Compile) -> Step:
    """One bf16 forward pass of BERT-base, with five positions of padding a row."""
    model = compiled(transformers.BertModel(transformers.BertConfig()).cuda().bfloat16().eval())
    tokens = torch.randint(0, BERT_VOCAB, (batch, seq), device="cuda")
    mask = torch.ones_like(tokens)
    mask[:, -5:] = 0

    @torch.no_grad()
    def step() -> None:
        torch.compiler.cudagraph_mark_step_begin()
        model(input_ids=tokens, attention_mask=mask)

    return step


WORKLOADS: dict[str, Callable[[Compile], Step]] = {
    "gpt2-train": functools.partial(gpt2_training, GPT2_VOCAB),
    "gpt2-train-padded-vocab": functools.partial(gpt2_training, PADDED_GPT2_VOCAB),
    "llama1b-train": llama_training,
    "llama1b-lora-flex": functools.partial(llama_tuning, "flex_attention"),
    "llama1b-lora-sdpa": functools.partial(llama_tuning, "sdpa"),
    "bert-infer-64x128": functools.partial(bert_inference, 64, 128),
    "bert-infer-1x128": functools.partial(bert_inference, 1, 128),
}


def milliseconds_of(step: Step) -> float:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    for _ in range(STEPS_OF_TIMING):
        step()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / STEPS_OF_TIMING


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("mode", choices=MODES)
    arguments = parser.parse_args()
    mode = MODES[arguments.mode]
    with torch.device("cuda"):
        step = WORKLOADS[arguments.workload](lambda f: torch.compile(f, mode=mode) if mode else f)
    began = time.time()
    for _ in range(WARMUP_STEPS):
        step()
    torch.cuda.synchronize()
    warmup_s = time.time() - began
    times = [milliseconds_of(step) for _ in range(TIMINGS)]
    figures = {
        "workload": arguments.workload,
        "mode": arguments.mode,
        "median_ms": round(statistics.median(times), 3),
        "min_ms": round(min(times), 3),
        "max_ms": round(max(times), 3),
        "warmup_s": round(warmup_s, 1),
        "peak_gib": round(torch.cuda.max_memory_allocated() / 2**30, 2),
        "device": torch.cuda.get_device_name(),
        "torch": torch.__version__,
    }
    print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
