"""Between keywords and the words of the compiler's table of options."""

import difflib
import os
import re
from collections.abc import Mapping

from partita._errors import Error
from partita._native import compiler

Words = dict[str, list[str]]

_OPTIONS = {option.name: option for option in compiler.options()}
_TORCH_TYPES = {"torch.float32": "f32", "torch.bfloat16": "bf16", "torch.float16": "f16"}
_OF_A_STEP = ("lr", "learning_rate", "weight_decay", "betas", "eps", "clip_norm")
# A command in backticks stays as it is.
_FLAG = re.compile(r"`[^`\n]*`|(?<![\w-])--([a-z][a-z-]*)(?: (?!--)([^\s`]*[^\s`.,;:]))?")


def words_of(options: Mapping[str, object]) -> Words:
    """An option that is None is left out."""
    words: Words = {}
    for name, value in options.items():
        if name not in _OPTIONS:
            raise Error(f"there is no option {name}{_advice_on(name)}")
        option = _OPTIONS[name]
        values = [] if value is None else _values_of(option, value)
        try:
            if values:
                words[option.flag] = option.spell(values)
        except Error as error:
            raise Error(with_keywords(str(error), {option.flag: values})) from None
    return words


def with_keywords(message: str, given: Words) -> str:
    """Rewrites the flags in one of the compiler's messages: `--dtype f32` as `dtype='f32'`."""

    def rewrite(match: re.Match[str]) -> str:
        option, word = _OPTIONS.get((match[1] or "").replace("-", "_")), match[2]
        if option is None:
            return match[0]
        rest = f" {word}" if word else ""
        if option.is_toggle:
            return f"{option.name}=True{rest}"
        if word and word.isupper():
            return f"{option.name}={word}"
        takes_any_word = option.takes("and")
        if word and (word in given.get(option.flag, ()) or option.takes(word) > takes_any_word):
            return f"{option.name}={word if re.fullmatch(r'-?[0-9.]+', word) else repr(word)}"
        return option.name + rest

    return _FLAG.sub(rewrite, message)


def _advice_on(name: str) -> str:
    if name in _OF_A_STEP:
        return "; give it to step()"
    near = difflib.get_close_matches(name, _OPTIONS, n=1)
    return f"; try {near[0]}" if near else ""


def _values_of(option: compiler.Option, value: object) -> list[str]:
    if option.name == "optimizer" and not isinstance(value, str):
        raise Error(f"optimizer takes a name, {option.placeholder}; its settings go to step()")
    if option.is_toggle:
        if not isinstance(value, bool):
            raise Error(f"{option.name}={value!r}: give True or False")
        return ["true"] if value else []
    if option.is_repeatable and isinstance(value, Mapping):
        return [f"{key}={_word_of(item)}" for key, item in value.items()]
    if option.is_repeatable and isinstance(value, list | tuple | set | frozenset):
        if not value and option.name == "trainable":
            raise Error("trainable is empty, so nothing would be trained")
        if not value and option.name == "lora_targets":
            raise Error("lora_targets is empty, so the adapter would change nothing")
        return [_word_of(item) for item in value]
    return [_word_of(value)]


def _word_of(value: object) -> str:
    if isinstance(value, list | tuple):
        return f"({','.join(map(_word_of, value))})"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    word = os.fsdecode(value) if isinstance(value, os.PathLike) else str(value)
    return _TORCH_TYPES.get(word, word)
