"""Prints the seconds that torch.compile's first call takes. A process of its own has no caches."""

import sys

import torch
from race import seconds_of
from subjects import DECODERS, load_decoder, random_tokens


def main() -> None:
    find_model, batch, seq = DECODERS[sys.argv[1]]
    compiled, tokens = torch.compile(load_decoder(find_model())), random_tokens(batch, seq)
    with torch.no_grad():
        first, second = (seconds_of(lambda: compiled(tokens, use_cache=False)) for _ in range(2))
    print(first - second)


if __name__ == "__main__":
    main()
