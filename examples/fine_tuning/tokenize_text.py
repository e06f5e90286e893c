"""Turns text files into rows of tokens for `partita train --data`."""

import argparse
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file
from transformers import AutoTokenizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="the folder that holds the tokenizer")
    parser.add_argument("texts", type=Path, nargs="+", help="files in UTF-8")
    parser.add_argument("--seq", type=int, required=True, help="tokens a row, as in --dim seq")
    parser.add_argument("-o", "--output", type=Path, required=True, help="a .safetensors file")
    arguments = parser.parse_args()
    if arguments.seq < 2:
        parser.error("--seq must be at least 2")

    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    tokens: list[int] = []
    for path in arguments.texts:
        try:
            text = path.read_text(encoding="utf-8")
        except (OSError, UnicodeDecodeError) as error:
            parser.error(f"{path}: {error}")
        tokens += tokenizer.encode(text, verbose=False)
        if tokenizer.eos_token_id is not None:
            tokens.append(tokenizer.eos_token_id)

    rows = len(tokens) // arguments.seq
    if rows == 0:
        parser.error(f"the text has {len(tokens)} tokens, too few for a row of {arguments.seq}")
    ids = np.array(tokens[: rows * arguments.seq], dtype=np.int32).reshape(rows, arguments.seq)
    save_file({"input_ids": ids}, arguments.output)
    print(f"{arguments.output}: {rows} rows of {arguments.seq} tokens")


if __name__ == "__main__":
    main()
