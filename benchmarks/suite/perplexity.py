"""Prints SmolLM2-135M's perplexity on a text in each width, beside llama.cpp's.

As llama.cpp does, it cuts the text into rows, and scores the second half of each. The exit status
is 1 if a width loses more than it may.
"""

import argparse
import itertools
import sys
from pathlib import Path
from typing import Any

import llama_cpp
import partita
import torch
import transformers
from subjects import TEXT, smollm

# The most that the perplexity may rise. For int4 it is what llama.cpp's Q4_0 loses.
MOST_RISE = {"int8": 0.01, "fp8": 0.025}


def perplexity(rows: torch.Tensor, **options: Any) -> float:
    seq = rows.shape[1]
    dims = {"batch": 1, "seq": seq}
    with partita.compile(smollm(), dim=dims, target="cpu", devices=1, **options) as program:
        assert isinstance(program, partita.Program)
        losses = [
            torch.nn.functional.cross_entropy(
                program(row[None])["logits"][0, seq // 2 : -1].float(), row[seq // 2 + 1 :]
            )
            for row in rows
        ]
    return float(torch.stack(losses).mean().exp())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, nargs="?", default=TEXT)
    parser.add_argument("--seq", type=int, default=256)
    parser.add_argument("--rows", type=int, default=24)
    arguments = parser.parse_args()
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(smollm())
    ids = tokenizer(arguments.text.read_text(encoding="utf-8"))["input_ids"]
    if len(ids) < arguments.rows * arguments.seq:
        parser.error(f"the text has only {len(ids)} tokens; give fewer --rows")
    rows = torch.tensor(ids[: arguments.rows * arguments.seq]).view(-1, arguments.seq)

    theirs = {
        kind: llama_cpp.perplexity(kind, arguments.text, arguments.seq, arguments.rows)
        for kind in ("F32", "Q4_0")
    }
    limits = MOST_RISE | {"int4": theirs["Q4_0"] / theirs["F32"] - 1}
    exact = perplexity(rows)
    print(f"llama.cpp: {theirs['F32']:.3f} in F32, {theirs['Q4_0']:.3f} in Q4_0")
    print(f"f32: {exact:.3f}", flush=True)
    status = 0
    for kind, dtype in itertools.product(limits, ("f32", "bf16")):
        got = perplexity(rows, quantize=kind, dtype=dtype)
        rise = got / exact - 1
        print(f"{kind} in {dtype}: {got:.3f}, {rise:+.2%}; at most {limits[kind]:+.2%}", flush=True)
        status |= not rise <= limits[kind]
    return status


if __name__ == "__main__":
    sys.exit(main())
