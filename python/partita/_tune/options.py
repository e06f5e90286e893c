"""The command line of `partita tune`."""

import argparse
import io
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from partita._errors import Error
from partita._native import compiler
from partita._tune.passages import FIELDS

Words = dict[str, list[str]]

_DESCRIPTION = "Fine-tunes a language model on text, prompts and completions, or conversations."
_EPILOG = """Example:
  partita tune HuggingFaceTB/SmolLM2-135M-Instruct --data chats.jsonl -o tuned

The same command again resumes a run that was stopped."""

# The command sets these itself, or they describe another kind of job.
_WITHHELD = {
    *("--dim", "--train", "--no-train", "--loss", "--loss-output", "--packed", "--num-labels"),
    *("--weights-as-stored", "--load-strategy", "--adapt-strategy", "--generate", "--no-generate"),
    *("--max-batch-tokens", "--max-sequences", "--max-context", "--kv-cache-tokens"),
}
_OWN_DEFAULTS = {
    "--devices": "How many (all GPUs here, or 1 CPU rank)",
    "--dtype": "The type to compute in (bf16 on GPUs, otherwise f32)",
    "--lora-rank": "The rank of the fresh adapter (16)",
    "--lora-alpha": "Its alpha (twice the rank)",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Error(f"{message}; see `partita tune --help`")


def parse(words: Sequence[str]) -> argparse.Namespace:
    """The result's `plan` has the options that go to the compiler."""
    parser = _Parser(
        "partita tune",
        usage="%(prog)s MODEL --data FILE... [-o DIR] [options]",
        description=_DESCRIPTION,
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("model", metavar="MODEL", help="A Hugging Face folder or hub name")
    _add_data_options(parser.add_argument_group("Data").add_argument)
    _add_training_options(parser.add_argument_group("Training").add_argument)
    _add_result_options(parser.add_argument_group("Results").add_argument)
    plan_options = [option for option in compiler.options() if option.flag not in _WITHHELD]
    group = parser.add_argument_group("Plan options")
    for option in plan_options:
        kind: dict[str, Any] = {"action": "append", "metavar": option.placeholder}
        if option.is_toggle:
            kind = {"action": "append_const", "const": "true"}
        text = _OWN_DEFAULTS.get(option.flag, option.help).replace("%", "%%")
        group.add_argument(option.flag, dest=option.flag, help=text, **kind)

    options = parser.parse_args(words)
    options.plan = {
        option.flag: option.spell(values)
        for option in plan_options
        if (values := vars(options).pop(option.flag))
    }
    _check_combination(options)
    return options


def words_for_compiler(plan: Words) -> list[str]:
    toggles = {option.flag for option in compiler.options() if option.is_toggle}
    return [flag if flag in toggles else f"{flag}={one}" for flag in plan for one in plan[flag]]


def _add_data_options(add: Callable[..., object]) -> None:
    files = {"action": "extend", "nargs": "+", "type": Path, "default": [], "metavar": "FILE"}
    add("--data", **files, required=True, help="JSONL, JSON, CSV or Parquet files")
    add("--eval-data", **files, help="The same, to evaluate on")
    add("--eval-fraction", type=_fraction, metavar="X", help="Or holds out this share of --data")
    add(
        "--column",
        action="append",
        type=_column,
        default=[],
        metavar="FIELD=NAME",
        help="Reads a field from another column, as in prompt=question; repeatable",
    )
    add("--chat", action="store_true", help="Makes a conversation of each prompt and completion")
    add("--chat-template", type=Path, metavar="FILE", help="In place of the model's")
    add("--learn-all", action="store_true", help="Also learns from prompts and others' turns")
    add("--seq", type=_count(2), metavar="N", help="Tokens in a row (the fewest that pack well)")
    add(
        "--too-long",
        choices=["refuse", "split", "cut", "drop"],
        default="refuse",
        metavar="refuse|split|cut|drop",
        help="For a record that no row holds (refuse)",
    )
    add("--skip-malformed", action="store_true", help="Leaves such records out, and counts them")
    add("--encoding", type=_encoding, default="utf-8", metavar="NAME", help="Of text files (utf-8)")


def _add_training_options(add: Callable[..., object]) -> None:
    add("--full", action="store_true", help="Trains all weights, and no adapter")
    add("--batch", type=_count(1), metavar="N", help="Rows in a step (about 16 documents)")
    add("--epochs", type=_count(1), metavar="N", help="Passes over the data (1)")
    add("--steps", type=_count(1), metavar="N", help="Ends at this step, in any epoch")
    add("--lr", type=_real, metavar="X", help="The learning rate (2e-4, or 2e-5 with --full)")
    add(
        "--schedule",
        choices=["constant", "linear", "cosine"],
        default="cosine",
        metavar="constant|linear|cosine",
        help="How the rate falls to 0 (cosine)",
    )
    add("--warmup-steps", type=_count(0), metavar="N", help="The rate first rises (3%% of steps)")
    add("--weight-decay", type=_real, metavar="X", help="As in AdamW (0)")
    add("--no-decay", action="extend", nargs="+", metavar="GLOB", help="Parameters without it")
    add("--betas", type=_betas, metavar="X,Y", help="AdamW's (0.9,0.999)")
    add("--epsilon", type=_real, metavar="X", help="AdamW's (1e-8)")
    add("--clip-norm", type=_real, default=1.0, metavar="X", help="Of the gradient; 0 is none (1)")
    add("--seed", type=_count(0), default=0, metavar="N", help="For the order and dropout (0)")
    add("--deterministic", action="store_true", help="On GPUs too, equal runs give equal bits")
    add("--timeout", type=_real, metavar="S", help="Ends the job if a rank is frozen so long (600)")


def _add_result_options(add: Callable[..., object]) -> None:
    add(
        "-o", "--output", type=Path, metavar="DIR", help="The run's folder (tuned)", default="tuned"
    )
    add("--merge", action="store_true", help="Also exports the model with its adapter merged")
    add("--save-every", type=_count(1), default=100, metavar="N", help="Steps between saves (100)")
    add("--eval-every", type=_count(1), metavar="N", help="And between evaluations (the same)")
    add("--tensorboard", action="store_true", help="Also logs to DIR/tensorboard")
    add("--overwrite", action="store_true", help="Starts again, in place of the run in DIR")
    add("--dry-run", action="store_true", help="Only checks the data, shows a document and plans")


def _check_combination(options: argparse.Namespace) -> None:
    if options.eval_data and options.eval_fraction:
        raise Error("--eval-data and --eval-fraction both say what to evaluate on; give one")
    if options.eval_every and not (options.eval_data or options.eval_fraction):
        raise Error("--eval-every needs --eval-data FILE or --eval-fraction X")
    of_adapter = [flag for flag in options.plan if flag.startswith(("--lora-", "--adapter"))]
    if options.full and (of_adapter or options.merge):
        raise Error(f"--full trains no adapter, so it takes no {[*of_adapter, '--merge'][0]}")
    if options.plan.get("--optimizer") == ["none"]:
        raise Error("--optimizer none trains nothing; give adamw or sgd")


def _count(least: int) -> Callable[[str], int]:
    def count(word: str) -> int:
        if not least <= int(word) < 2**31:
            raise argparse.ArgumentTypeError(f"give a whole number from {least} to {2**31 - 1}")
        return int(word)

    return count


def _real(word: str) -> float:
    return _number_below(math.inf, word, "give a number, from 0")


def _fraction(word: str) -> float:
    return _number_below(1, word, "give a number from 0 to below 1")


def _number_below(limit: float, word: str, advice: str) -> float:
    try:
        if 0 <= float(word) < limit:
            return float(word)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(advice)


def _betas(word: str) -> str:
    first, _, second = word.partition(",")
    advice = "give two numbers below 1, as in 0.9,0.999"
    return ",".join(str(_number_below(1, one, advice)) for one in (first, second))


def _column(word: str) -> tuple[str, str]:
    field, _, name = word.partition("=")
    if field not in FIELDS or not name:
        raise argparse.ArgumentTypeError(f"give FIELD=NAME, for a field of {', '.join(FIELDS)}")
    return field, name


def _encoding(word: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), word)
    except LookupError:
        raise argparse.ArgumentTypeError(f"there is no text encoding {word!r}") from None
    return word
