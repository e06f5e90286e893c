"""From the data files of a command line to packed rows."""

import itertools
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from partita._errors import Error
from partita._text.chat_template import ChatTemplate, find_template
from partita._text.model_files import read_config, read_text
from partita._text.tokenizer import Tokenizer
from partita._tune.conversations import Conversations, Passage
from partita._tune.documents import (
    IGNORED,
    Document,
    Documents,
    Reader,
    Rules,
    count_of,
    is_held_out,
)
from partita._tune.packing import Packing, pack, pack_in_shortest_rows
from partita._tune.passages import PassageMaker
from partita._tune.rows import write_rows

TRAINING, EVALUATION = "training", "evaluation"


@dataclass(frozen=True)
class Prepared:
    seq: int
    rows: int
    documents: int
    checksums: dict[str, str]
    """By the folders' names: TRAINING, and EVALUATION if there is such data."""
    example: str
    """The first document, with what is learnt in brackets."""


def prepare(
    model: Path, options: Namespace, today: date, folder: Path, note: Callable[[str], None]
) -> Prepared:
    """`today` is for templates that write the date."""
    config, tokenizer = read_config(model), Tokenizer(model)
    context = config.get("max_position_embeddings") or config.get("n_positions") or sys.maxsize
    rules = Rules(
        longest=options.seq or context,
        vocabulary=config.get("vocab_size") or sys.maxsize,
        too_long=options.too_long,
        skips_malformed=options.skip_malformed,
        encoding=options.encoding,
    )
    reader = Reader(tokenizer, _passage_maker(model, tokenizer, options, today), rules, note)
    folder.mkdir()
    # Not in /tmp, which may be memory.
    with tempfile.TemporaryFile(dir=folder) as first, tempfile.TemporaryFile(dir=folder) as second:
        training, held_out = Documents(first), Documents(second)
        _read(reader, options, training, held_out)

        longest = max(int(one.lengths.max(initial=0)) for one in (training, held_out))
        # Rows that are longer than the first context would change longrope's frequencies.
        usual = config.get("original_max_position_embeddings") or context
        most = usual if longest <= usual <= context else context
        lengths = training.lengths
        packing = (
            pack(lengths, options.seq)
            if options.seq
            else pack_in_shortest_rows(lengths, longest, most)
        )
        parts = {TRAINING: (training, packing)}
        if held_out:
            parts[EVALUATION] = held_out, pack(held_out.lengths, packing.seq)
        checksums = {}
        for name, part in parts.items():
            note(f"{name}: {_describe(*part)}")
            checksums[name] = write_rows(*part, options.seed, folder / name)
        example = _show(training[0], tokenizer)
        return Prepared(packing.seq, packing.rows, len(training), checksums, example)


def _passage_maker(
    model: Path, tokenizer: Tokenizer, options: Namespace, today: date
) -> PassageMaker:
    path = options.chat_template
    conversations = None
    if found := (read_text(path), path) if path else find_template(model):
        template = ChatTemplate(found[0], found[1], tokenizer.special_tokens, today)
        conversations = Conversations(template, tokenizer.stop_tokens.values())
    return PassageMaker(conversations, dict(options.column), options.learn_all, options.chat)


def _read(reader: Reader, options: Namespace, training: Documents, held_out: Documents) -> None:
    fraction = options.eval_fraction

    def home_of(passages: list[Passage]) -> Documents:
        return held_out if fraction and is_held_out(passages, fraction, options.seed) else training

    reader.read(options.data, home_of)
    reader.read(options.eval_data, lambda _: held_out)
    reader.finish()
    if not training:
        raise Error("no record is left to train on")
    if not held_out and (fraction or options.eval_data):
        raise Error("no record is left to evaluate on" + "; raise --eval-fraction" * bool(fraction))


def _describe(documents: Documents, packing: Packing) -> str:
    return (
        f"{count_of(len(documents), 'document')} of {documents.tokens:,} tokens, "
        f"{documents.learnt_tokens:,} of them learnt, in {count_of(packing.rows, 'row')} of "
        f"{packing.seq:,} with {packing.waste:.1%} padding"
    )


def _show(document: Document, tokenizer: Tokenizer) -> str:
    parts = []
    for is_learnt, run in itertools.groupby(document.tolist(), lambda pair: pair[1] != IGNORED):
        text = tokenizer.decode([token for token, _ in run])
        parts.append(f"[[{text}]]" if is_learnt else text)
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in "".join(parts))
