"""Writes decoding.json: transformers' greedy tokens for tests/cases/llama under each config."""

import json
from pathlib import Path
from typing import Any

import torch
import transformers

HERE = Path(__file__).parent
PROMPTS = [[143], [206, 32, 114, 74], [5, 40, 152, 5, 40, 152, 5, 40, 77, 3] * 2]
NEW_TOKENS = 24


def tokens_under(model: Any, config: dict[str, Any]) -> list[list[int]]:
    model.generation_config = transformers.GenerationConfig(**config)
    outputs = []
    for prompt in PROMPTS:
        ids = torch.tensor([prompt])
        whole = model.generate(
            ids, attention_mask=torch.ones_like(ids), max_new_tokens=NEW_TOKENS, do_sample=False
        )
        outputs.append(whole[0, len(prompt) :].tolist())
    return outputs


def main() -> None:
    transformers.logging.set_verbosity_error()
    model = transformers.AutoModelForCausalLM.from_pretrained(HERE.parent / "cases/llama/hf")
    free = tokens_under(model, {})
    stop = {"eos_token_id": [free[1][4]]}
    firsts = [output[0] for output in free]
    changes: list[dict[str, Any]] = [
        {"repetition_penalty": 1.5},
        {"repetition_penalty": 0.6},
        {"no_repeat_ngram_size": 1},
        {"no_repeat_ngram_size": 2, "repetition_penalty": 0.3},
        {"min_length": 12},
        {"min_new_tokens": 5, "min_length": 0},
        {"suppress_tokens": [free[0][2], free[2][1], 500]},
        {"begin_suppress_tokens": firsts},
        {"bad_words_ids": [free[0][1:3], [74, firsts[1]], [free[2][3]], stop["eos_token_id"]]},
        {"forced_bos_token_id": 9, "forced_eos_token_id": 200},
        {"forced_bos_token_id": firsts[0], "begin_suppress_tokens": [free[0][1]]},
    ]
    plain = tokens_under(model, stop)
    lines = []
    for change in [{}, *changes]:
        outputs = tokens_under(model, stop | change)
        assert (outputs != plain) == bool(change), change
        lines.append(json.dumps({"config": stop | change, "outputs": outputs}))
    start = json.dumps({"prompts": PROMPTS, "max_new_tokens": NEW_TOKENS})[:-1]
    (HERE / "decoding.json").write_text(start + ', "cases": [\n' + ",\n".join(lines) + "\n]}\n")


if __name__ == "__main__":
    main()
