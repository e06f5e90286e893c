"""From data files to packed rows. Nothing is compiled."""

import gzip
import json
import random
import re
from collections import Counter
from datetime import date

import numpy as np
import pytest
from partita import Error
from partita._text.tokenizer import Tokenizer
from partita._tune.options import parse
from partita._tune.packing import pack, pack_in_shortest_rows
from partita._tune.preparation import prepare
from partita._tune.records import read_records
from tiny_chat_model import CHAT_ML, conversations, write_lines, write_tokenizer


def chat(*texts, **more):
    roles = ["user", "assistant"] * len(texts)
    return {
        "messages": [{"role": roles[at], "content": one} for at, one in enumerate(texts)]
    } | more


class Preparer:
    def __init__(self, folder):
        self.folder, self.model = folder, write_tokenizer(folder / "model")
        self.notes, self.calls = [], 0

    def documents(self, data, *words, part="training"):
        """Each is a list of tokens and a list of labels."""
        if isinstance(data, list):
            data = write_lines(self.folder / "data.jsonl", data)
        self.calls += 1
        rows = self.folder / f"rows{self.calls}"
        options = parse(["model", "--data", str(data), *map(str, words)])
        prepare(self.model, options, date(2024, 7, 26), rows, self.notes.append)
        ids, labels, positions = (
            np.load(rows / part / f"{name}.npy").ravel()
            for name in ("input_ids", "labels", "position_ids")
        )
        found = []
        for at in np.split(np.arange(len(ids)), np.flatnonzero(positions == 0)[1:]):
            assert positions[at].tolist() == list(range(len(at))) and labels[at[0]] == -100
            found += [(ids[at].tolist(), labels[at].tolist())] * (len(at) > 1)
        return found

    def shown(self, data, *words, **keywords):
        """With what is learnt in braces."""
        tokenizer, texts = Tokenizer(self.model), []
        for ids, labels in self.documents(data, *words, **keywords):
            assert all(label in (token, -100) for token, label in zip(ids, labels, strict=True))
            is_learnt = np.array(labels) != -100
            runs = np.split(np.array(ids), np.flatnonzero(np.diff(is_learnt)) + 1)
            parts = [tokenizer.decode(run.tolist()) for run in runs]
            texts.append("".join(f"{{{one}}}" if at % 2 else one for at, one in enumerate(parts)))
        return sorted(texts)

    def file(self, name, content):
        (self.folder / name).write_bytes(content)
        return self.folder / name


@pytest.fixture
def data(tmp_path):
    return Preparer(tmp_path)


def test_tokens_and_labels_are_those_of_transformers(data):
    from transformers import AutoTokenizer

    marked = CHAT_ML.replace(
        "+ message.content + '<|end|>\n' }}",
        "}}{% if message.role == 'assistant' %}{% generation %}{{ message.content }}<|end|>"
        "{% endgeneration %}{% else %}{{ message.content }}<|end|>{% endif %}{{ '\n' }}",
    )
    chats = [*conversations(30), chat("thé 🍋?", "oui 🍋 ")["messages"]]
    tokenizer, expected = AutoTokenizer.from_pretrained(data.model), []
    for messages in chats:
        theirs = tokenizer.apply_chat_template(
            messages, chat_template=marked, return_assistant_tokens_mask=True
        )
        # The last newline is neither learnt nor read by anything that is.
        ids, mask = theirs["input_ids"][:-1], theirs["assistant_masks"][:-1]
        expected.append((ids, np.where(mask, ids, -100).tolist()))
    for template in (CHAT_ML, marked):
        write_tokenizer(data.model, template)
        assert sorted(data.documents([{"messages": one} for one in chats])) == sorted(expected)


def each(body, ending=""):
    return "{% for m in messages %}" + body + "{% endfor %}" + ending


HEADER = "{% if add_generation_prompt %}assistant:{% endif %}"


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        pytest.param(
            each(
                "{{ m.role }}:{{ m.content }}<|end|>",
                HEADER.replace("{% endif", "{% else %}</s>{% endif"),
            ),
            ["user:a<|end|>assistant:{b<|end|>}user:c<|end|>assistant:{d<|end|>}"],
            id="ends the whole text",
        ),
        pytest.param(
            each("{{ m.role }}:{{ m.content }}<|end|>", HEADER.replace(":", ":(think)")),
            ["user:a<|end|>assistant:{b<|end|>}user:c<|end|>assistant:{d<|end|>}"],
            id="prompts otherwise than it writes",
        ),
        pytest.param(
            each(
                "{{ m.role }}:{{ '()' * (loop.last and m.role != 'user') }}{{ m.content }}</s>",
                HEADER,
            ),
            [
                "user:a</s>assistant:b</s>user:c</s>assistant:{()d</s>}",
                "user:a</s>assistant:{()b</s>}",
            ],
            id="rewrites past turns",
        ),
        pytest.param(
            each("{{ '[%s]' % m.content if m.role == 'user' else ' %s</s>' % m.content }}"),
            ["[a]{ b</s>}[c]{ d</s>}"],
            id="has no header",
        ),
        pytest.param(
            "{{ strftime_now('%d %b') }}" + each("{{ m.role }}:{{ m.content }};", HEADER),
            ["26 Juluser:a;assistant:{b;}user:c;assistant:{d;}"],
            id="has a date, and no stop token",
        ),
    ],
)
def test_answers_are_found_in_a_template_that(data, template, expected):
    write_tokenizer(data.model, template)
    assert data.shown([chat("a", "b", "c", "d")]) == expected


def test_only_the_turns_that_are_asked_for_are_learnt(data):
    write_tokenizer(data.model, "<s>" + each("{{ m.role }}:{{ m.content }}</s>", HEADER))
    record = chat("a", "b", "c", "d")
    turns = record["messages"]
    last = ["<s>user:a</s>assistant:b</s>user:c</s>assistant:{d</s>}"]
    assert data.shown([{"prompt": turns[:3], "completion": turns[3:]}]) == last
    assert data.shown([{"messages": [turns[0], turns[1] | {"weight": 0}, *turns[2:]]}]) == last
    assert data.shown([{"messages": turns[1:]}]) == [
        "<s>assistant:{b</s>}user:c</s>assistant:{d</s>}"
    ]
    assert data.shown([chat("a", "b")], "--learn-all") == ["<s>{user:a</s>assistant:b</s>}"]
    pair = {"prompt": "a", "completion": "b"}
    assert data.shown([pair], "--chat") == ["<s>user:a</s>assistant:{b</s>}"]


def test_learning_all_does_not_override_a_weight(data):
    turns = chat("a", "b", "c", "d")["messages"]
    pair = {"prompt": turns[:3], "completion": turns[3:]}
    assert data.shown([pair], "--learn-all") == data.shown([{"messages": turns}], "--learn-all")
    turns[1]["weight"] = 0
    with pytest.raises(Error, match="data.jsonl:1: has an answer of weight 0"):
        data.shown([{"messages": turns}], "--learn-all")


def test_an_answers_reasoning_is_learnt_or_refused(data):
    record = chat("a", "<think>b</think>c")
    write_tokenizer(data.model, each("{{ m.role }}:{{ m.content }}</s>", HEADER))
    assert data.shown([record]) == ["user:a</s>assistant:{<think>b</think>c</s>}"]
    # As DeepSeek-R1's does.
    cutting = each("{{ m.role }}:{{ m.content.split('</think>')[-1] }}</s>", HEADER)
    write_tokenizer(data.model, cutting)
    for words in ([], ["--learn-all"]):
        with pytest.raises(Error, match="data.jsonl:1: has reasoning before </think>"):
            data.shown([record], *words)
    assert data.shown([chat("a", "<think>\n</think>c")]) == ["user:a</s>assistant:{c</s>}"]


def test_a_role_must_be_written_in_the_text_that_is_trained_on(data):
    # As Mistral's does, it puts the system's message into a last turn of the user.
    system = "{{ messages[0].content if loop.last and m.role == 'user' }}"
    write_tokenizer(data.model, each(system + "{{ m.content if m.role != 'system' }}</s>"))
    messages = [{"role": "system", "content": "s"}, *chat("a", "b", "c")["messages"]]
    with pytest.raises(Error, match="has a system message, which the chat template leaves out"):
        data.shown([{"messages": messages}])


def test_tool_calls_are_learnt_and_their_results_are_not(data):
    calls = "{% for c in m.tool_calls %}{{ c.function.arguments | tojson }}{% endfor %}"
    template = each("{{ m.role }}:{{ m.content }}" + calls + "</s>", HEADER)
    write_tokenizer(data.model, "{{ tools | tojson }}" + template)
    call = {"function": {"name": "f", "arguments": '{"x": "<é>"}'}}
    messages = chat("a", "b")["messages"]
    messages[1:1] = [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "content": "7"},
    ]
    assert data.shown([{"messages": messages, "tools": ["f"]}]) == [
        '["f"]user:a</s>assistant:{{"x": "<é>"}</s>}tool:7</s>assistant:{b</s>}'
    ]


def test_plain_texts_start_and_end_once(data):
    records = [{"text": "tea"}, {"text": "<s>red</s>"}, {"prompt": "who ", "completion": "asks "}]
    assert data.shown(records) == ["<s>who{ asks </s>}", "<s>{red</s>}", "<s>{tea</s>}"]


PAIRS = [("a,b;", "007"), ('say "é"\nnow', "NA")]
LINES = "".join(json.dumps({"prompt": p, "completion": c}) + "\r\n\r\n" for p, c in PAIRS)
SHEET = 'Prompt| Completion ||\r\n"a,b;"|007||\r\n|||\r\n"say ""é""\r\nnow"|NA||'


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.jsonl", LINES.encode("utf-8-sig"), []),
        ("a.JSONL", LINES.encode("utf-16"), ["--encoding", "utf-16"]),
        ("a.jsonl.gz", gzip.compress(LINES.encode()), []),
        ("a.json", f"\n[\n{LINES.replace('}', '},', 1)}]".encode(), []),
        ("a.csv", SHEET.replace("|", ",").encode("utf-8-sig"), []),
        ("a.csv", SHEET.replace("|", ";").encode("cp1252"), ["--encoding", "cp1252"]),
        ("a.csv", SHEET.replace("|", ", ").encode(), []),
        ("a.csv", ("sep=|\r" + SHEET.replace("\r\n", "\r")).encode(), []),
        ("a.tsv", SHEET.replace("|", "\t").encode("utf-16"), ["--encoding", "utf-16"]),
        (
            "a.csv",
            SHEET.replace("|", ",").replace("Prompt", "Q").encode(),
            ["--column", "prompt=q"],
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_are_read_as_people_save_them(data, name, content, words):
    expected = [f"<s>{prompt}{{{completion}</s>}}" for prompt, completion in PAIRS]
    assert data.shown(data.file(name, content), *words) == expected


@pytest.mark.parametrize(("name", "text"), [("a.jsonl", LINES), ("a.csv", SHEET)])
def test_another_encoding_must_be_named(data, name, text):
    with pytest.raises(Error, match=f"{name}:1: has bytes that are not UTF-8.*--encoding"):
        data.shown(data.file(name, text.encode("utf-16")))


def test_a_cell_keeps_the_space_that_starts_it(data):
    assert data.shown(data.file("a.csv", b"prompt,completion\n2 =, 2")) == ["<s>2 ={ 2</s>}"]


def test_one_column_between_tabs_keeps_its_commas(data):
    assert data.shown(data.file("a.tsv", b"text\n1,\n2,3")) == ["<s>{1,</s>}", "<s>{2,3</s>}"]


def test_parquet_gives_what_json_does(data):
    import pyarrow
    import pyarrow.parquet

    write_tokenizer(data.model, each("{{ m | tojson }}</s>"))
    records = [chat("a", "b"), chat("c", "d")]
    records[1]["messages"][0]["name"] = "Ann"
    path = data.folder / "part[0].parquet"
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), path, row_group_size=1)
    assert data.shown(path) == data.shown(records)
    pyarrow.parquet.write_table(pyarrow.table({"text": ["a", None]}), path)
    with pytest.raises(Error, match=r"part\[0\].parquet: row 2: has no text"):
        data.shown(path)
    with pytest.raises(Error, match="cannot be read as Parquet"):
        data.shown(data.file("cut.parquet", path.read_bytes()[:-9]))


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        (b'{"text": "a"', "is not JSON, at column 13"),
        (b"[" * 100_000, "cannot be read as JSON"),
        (b'"a"', "is not a JSON object"),
        (b'{"text": "caf\xe9"}', "--encoding"),
        (b'{"text": "\\ud83d"}', "half of a surrogate pair"),
        (b'{"text": 3}', "its text is 3"),
        (b'{"text": " "}', "has no text"),
        (b'{"question": "a"}', "--column prompt=question"),
        (b'{"prompt": "a", "completion": null, "text": "b"}', "has no completion"),
        (b'{"messages": []}', "one or more messages"),
        (b'{"messages": [{"role": "gpt", "content": "a"}]}', "messages[0] has the role 'gpt'"),
        (b'{"messages": [{"role": "user", "content": [{"type": "image"}]}]}', "not text"),
        (json.dumps(chat("a")).encode(), "no turn of the assistant"),
        (json.dumps(chat("a", "")).encode(), "messages[1] is an empty answer"),
        (json.dumps(chat("a", "b", tools=[{}])).encode(), "tools, which the chat template leaves"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_record_is_named_or_skipped_on_request(data, line, fault):
    path = data.file("a.jsonl", b'{"text": "tea"}\n\n' + line + b"\n" + line)
    with pytest.raises(
        Error, match=rf"(?s)2 malformed.*a.jsonl:3: .*{re.escape(fault)}.*a.jsonl:4"
    ):
        data.shown(path)
    assert data.shown(path, "--skip-malformed") == ["<s>{tea</s>}"]
    assert data.notes[0].startswith("skipped 2 malformed records")


def test_a_sheet_is_refused_by_the_line_that_a_record_starts_on(data):
    start = b'prompt,completion,,\n"a\nb",c\n'
    with pytest.raises(Error, match=r"a.csv:4: has 3 cells, but the header \['prompt'.* has 2"):
        data.shown(data.file("a.csv", start + b"d,e,f\n"))
    with pytest.raises(Error, match="a.csv:4: has a quote that is not closed"):
        data.shown(data.file("a.csv", start + b'"d,e\nf,g\n'), "--skip-malformed")
    with pytest.raises(Error, match="CSV UTF-8"):
        data.shown(data.file("a.xlsx", b"PK"))
    with pytest.raises(Error, match="has no records"):
        data.shown(data.file("a.csv", b"text\n"))


@pytest.mark.parametrize(
    ("template", "fault"),
    [
        (each("{{ m.content if m.role != 'user' }}"), "user message, which the chat template"),
        ("{{ raise_exception('roles must alternate') }}", "data.jsonl:1: .*roles must alternate"),
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ messages.clear() }}", "unsafe"),
        ("{{ dict.clear(messages[0]) }}", "no attribute 'clear'"),
        ("{% set n = namespace() %}{% set n.__html__ = 1 %}", "may not hold"),
        ("\n{% if %}", "tokenizer_config.json: line 2"),
        (None, "--chat-template FILE"),
    ],
)
def test_a_template_cannot_lose_a_turn_or_leave_its_sandbox(data, template, fault):
    write_tokenizer(data.model, template)
    with pytest.raises(Error, match=fault):
        data.shown([chat("a", "b")])


def test_a_long_record_is_shortened_only_on_request(data):
    records = [{"text": "1"}, {"text": "23456789"}]
    with pytest.raises(Error, match="(?s)--seq 10.*data.jsonl:2: has 10 tokens"):
        data.shown(records, "--seq", 5)
    asked = [records, "--seq", 5, "--too-long"]
    assert data.shown(*asked, "drop") == ["<s>{1</s>}"]
    assert data.shown(*asked, "cut") == ["<s>{1</s>}", "<s>{2345}"]
    assert data.shown(*asked, "split") == ["5{6789}", "9{</s>}", "<s>{1</s>}", "<s>{2345}"]
    with pytest.raises(Error, match="of over 256 tokens"):
        data.shown([{"text": "1" * 300}])


def test_held_out_records_and_their_copies_are_not_trained_on(data):
    records = [{"text": str(number // 2)} for number in range(400)]
    words = ["--eval-fraction", 0.25]
    trained, held_out = (data.shown(records, *words, part=p) for p in ("training", "evaluation"))
    assert sorted(trained + held_out) == data.shown(records)
    assert 60 < len(held_out) < 140 and not set(trained) & set(held_out)


@pytest.mark.parametrize("count", [300, 20_000])
@pytest.mark.parametrize(
    "draw",
    [
        lambda random, count: random.integers(60, 130, count),
        lambda random, count: random.integers(700, 900, count),
        lambda random, count: random.lognormal(5.5, 0.8, count).astype(int).clip(2, 8192),
        lambda random, count: np.full(count, 70),
    ],
)
def test_packing_wastes_under_three_percent(draw, count):
    lengths = draw(np.random.default_rng(0), count)
    packing = pack_in_shortest_rows(lengths, int(lengths.max()), 8192)
    rows = list(packing.deal(lengths, 0))
    assert sorted(index for row in rows for index in row) == list(range(count))
    assert max(lengths[row].sum() for row in rows) <= packing.seq
    assert lengths.sum() > 0.97 * len(rows) * packing.seq


def test_long_rows_of_many_lengths_are_packed_well():
    lengths = np.random.default_rng(0).lognormal(8, 1, 5000).astype(int).clip(2, 32768)
    assert pack(lengths, 32768).waste < 0.01


@pytest.mark.parametrize("seq", [256, 2048, 30_001])
def test_rows_are_found_again_in_their_pieces(seq):
    """Each is cut in two or three, so a packing without waste exists."""
    random = np.random.default_rng(0)
    thirds = random.normal(seq / 3, seq / 20, (1500, 2)).astype(int)
    halves = random.normal(seq / 2, seq / 30, 100).astype(int)
    lengths = np.concatenate([*thirds.T, seq - thirds.sum(1), halves, seq - halves])
    rows = list(pack(lengths, seq).deal(lengths, 0))
    assert sorted(index for row in rows for index in row) == list(range(len(lengths)))
    assert max(lengths[row].sum() for row in rows) <= seq and len(rows) < 1600 * 1.02


def test_any_lengths_are_packed_whole():
    draw = random.Random(0)
    for _ in range(300):
        seq = draw.randint(2, 40)
        lengths = [draw.randint(1, seq) for _ in range(draw.randint(1, 30))]
        patterns = pack(np.array(lengths), seq).patterns
        assert all(sum(pattern) <= seq and repeats > 0 for pattern, repeats in patterns)
        assert Counter(n for one, repeats in patterns for n in one * repeats) == Counter(lengths)


def test_damaged_files_are_read_or_refused(data):
    draw = random.Random(0)
    seeds = {"a.jsonl": LINES.encode(), "a.json": f"[{LINES.replace('}', '},', 1)}]".encode()}
    seeds |= {"a.csv": SHEET.replace("|", ",").encode(), "a.tsv": SHEET.replace("|", "\t").encode()}
    seeds["a.jsonl.gz"] = gzip.compress(seeds["a.jsonl"])
    outcomes = Counter()
    for name, content in [*seeds.items()] * 100:
        damaged, at = bytearray(content), draw.randrange(len(content))
        damaged[at : at + draw.randrange(4)] = draw.choices(b'"[]{},\n\\\0\xff\xd8', k=2)
        try:
            records = list(read_records(data.file(name, damaged)))
            outcomes["read"] += all(name in record.place for record in records)
        except Error as error:
            outcomes["refused"] += name in str(error)
    assert outcomes.total() == 500 and min(outcomes.values()) > 50
