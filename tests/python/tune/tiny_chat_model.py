"""A small model's folder, with a tokenizer that is trained here."""

import json
import random

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

CHAT_ML = (
    "{{ bos_token }}{% for message in messages %}"
    "{{ '<|start|>' + message.role + '\n' + message.content + '<|end|>\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|start|>assistant\n' }}{% endif %}"
)
WORDS = ["the", "red", "green", "door", "is", "open", "shut", "who", "asks", "for", "tea", "lemon"]
CONFIG = {"vocab_size": 320, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1}
CONFIG |= {"num_attention_heads": 2, "max_position_embeddings": 256, "initializer_range": 0.2}


def write_tokenizer(folder, template=CHAT_ML):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=CONFIG["vocab_size"],
        special_tokens=["<s>", "</s>", "<|start|>", "<|end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([" ".join(WORDS), "user assistant"], trainer)
    start = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(trim_offsets=True), start])
    # As in some published files. It must cut nothing.
    tokenizer.enable_truncation(8)
    folder.mkdir(exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    named = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": template}
    named["tokenizer_class"] = "PreTrainedTokenizerFast"
    (folder / "tokenizer_config.json").write_text(json.dumps(named))
    (folder / "generation_config.json").write_text('{"eos_token_id": [1, 3]}')
    (folder / "config.json").write_text(json.dumps(CONFIG))
    return folder


def conversations(count, seed=0):
    draw = random.Random(seed)
    return [
        [
            {"role": role, "content": " ".join(draw.choices(WORDS, k=draw.randint(1, 6)))}
            for role in ["user", "assistant"] * draw.randint(1, 2)
        ]
        for _ in range(count)
    ]


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path
