import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tokenizers

from partita._errors import Error
from partita._text.model_files import read_config, read_object


class Tokenizer:
    """A folder's tokenizer.json, with the special tokens that its other files name."""

    def __init__(self, folder: Path) -> None:
        path = folder / "tokenizer.json"
        if not path.is_file():
            raise Error(
                f"{folder}: has no tokenizer.json; transformers writes one with "
                "AutoTokenizer.from_pretrained(NAME).save_pretrained(FOLDER)"
            )
        try:
            self._tokenizer = tokenizers.Tokenizer.from_file(str(path))
        except Exception as error:  # The library raises no narrower type.
            raise Error(f"{path}: is not a tokenizer: {error}") from None
        # Some files turn these on, and texts would be cut in silence.
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()

        named = read_object(folder / "special_tokens_map.json")
        named |= read_object(folder / "tokenizer_config.json")
        self.special_tokens = {
            key: text
            for key, value in named.items()
            if key.endswith("_token") and (text := _text_of(value))
        }
        eos = self.special_tokens.get("eos_token")
        ends = [self._tokenizer.token_to_id(eos)] if eos else []
        for config in (read_object(folder / "generation_config.json"), read_config(folder)):
            ids = config.get("eos_token_id")
            ends += ids if isinstance(ids, list) else [ids]
        self.stop_tokens: dict[int, str] = {
            end: text
            for end in ends
            if isinstance(end, int) and end >= 0 and (text := self._tokenizer.id_to_token(end))
        }
        """Those that end generation. The first ends a text."""

        sample = self._tokenizer.encode("a")
        added = itertools.takewhile(bool, sample.special_tokens_mask)
        self.start_ids: list[int] = sample.ids[: len(list(added))]
        """What the tokenizer puts before a text."""

    def encode(self, texts: Sequence[str]) -> list[tokenizers.Encoding]:
        """On all cores. It adds no token."""
        return self._tokenizer.encode_batch(texts, add_special_tokens=False)

    def decode(self, ids: Sequence[int]) -> str:
        return self._tokenizer.decode(ids, skip_special_tokens=False)


def _text_of(token: Any) -> str | None:
    text = token.get("content") if isinstance(token, dict) else token
    return text if isinstance(text, str) else None
