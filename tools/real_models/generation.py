"""Generates with pretrained models, beside transformers."""

import json
import subprocess
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

from product import EXPERT_LAYOUTS, Failure, Layout, Product, Result
from subjects import GRANITE
from training import TEXT, download_with_tokenizer

CHAT = Path(__file__).resolve().parents[2] / "examples/chat/chat.py"
GPT2, SMOL = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
NEW_TOKENS = 24
PASSAGE_TOKENS = [1, 5, 37, 128, 243]
QUESTIONS = ["Hi!", "What is the capital of France?", "Write a long story about a lighthouse."]
# Prompts are cut across steps, and the cache cannot hold all the sequences at once.
LIMITS = ["--max-batch-tokens", 96, "--max-sequences", 8, "--max-context", 512]
LIMITS += ["--kv-cache-tokens", 384]


def prompts_for(tokenizer: Any) -> list[list[int]]:
    text = tokenizer(" ".join(TEXT.read_text().split()[:1000]))["input_ids"]
    prompts = [text[100 * at :][:length] for at, length in enumerate(PASSAGE_TOKENS)]
    for question in QUESTIONS:
        if tokenizer.chat_template:
            question = tokenizer.apply_chat_template(
                [{"role": "user", "content": question}], add_generation_prompt=True, tokenize=False
            )
        prompts.append(tokenizer(question)["input_ids"])
    return prompts


@cache
def greedy_tokens(folder: Path) -> list[tuple[list[int], list[int]]]:
    """Each prompt, and what transformers makes of it alone."""
    import torch
    import transformers

    model: Any = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    pairs = []
    for prompt in prompts_for(transformers.AutoTokenizer.from_pretrained(folder)):
        ids = torch.tensor([prompt])
        whole = model.generate(
            ids, attention_mask=torch.ones_like(ids), max_new_tokens=NEW_TOKENS, do_sample=False
        )
        pairs.append((prompt, whole[0, len(prompt) :].tolist()))
    return pairs


def check_greedy(name: str, product: Product, layout: Layout) -> Result:
    return check_tokens(download_with_tokenizer(name), product, layout)


def check_tokens(folder: Path, product: Product, layout: Layout) -> Result:
    pairs = greedy_tokens(folder)
    whole, held = product.compile(folder, {}, layout, "--generate", *LIMITS)
    requests = product.scratch / "requests.jsonl"
    with requests.open("w") as file:
        for at, (prompt, _) in enumerate(pairs):
            request = {"id": at, "prompt_ids": prompt, "max_new_tokens": NEW_TOKENS}
            print(json.dumps(request), file=file)
    lines = product.call("generate", product.scratch / "program", "--requests", requests)
    answers = {answer["id"]: answer for answer in map(json.loads, lines.splitlines())}
    for at, (_, expected) in enumerate(pairs):
        if answers.get(at, {}).get("output_ids") != expected:
            raise Failure(f"prompt {at} got {answers.get(at)}, not {expected}")
    tokens = sum(len(expected) for _, expected in pairs)
    stopped = sum(answer["finish_reason"] == "stop" for answer in answers.values())
    return Result(True, held / whole, f"{tokens} tokens equal; {stopped} of {len(pairs)} stopped")


def check_chat(product: Product, layout: Layout) -> Result:
    folder = download_with_tokenizer(SMOL)
    whole, held = product.compile(folder, {}, layout, "--generate", "--max-context", 1024)
    command = [sys.executable, CHAT, folder, product.scratch / "program"]
    turns = "What is the capital of France?\nAnd of Italy?\n"
    done = subprocess.run(list(map(str, command)), input=turns, capture_output=True, text=True)
    if done.returncode != 0:
        raise Failure(f"exit {done.returncode}: {CHAT}\n{done.stderr[-2000:]}")
    passed = "Paris" in done.stdout and "Rome" in done.stdout
    return Result(passed, held / whole, repr(done.stdout[:100]))


GENERATION_CHECKS: list[tuple[str, Layout, Callable[[Product, Layout], Result]]] = [
    *(
        (title, layout, partial(check_greedy, name))
        for title, name in [("gpt2", GPT2), ("smollm2", SMOL)]
        for layout in [Layout(1), Layout(2, is_forced=True)]
    ),
    *(("granite-moe", layout, partial(check_greedy, GRANITE)) for layout in EXPERT_LAYOUTS),
    ("chat", Layout(2, is_forced=True), check_chat),
]
