"""Writes fixtures/losses.*: labels for each head, and transformers' loss and gradient for them."""

import json
import shutil
import tempfile
from pathlib import Path

import torch
import transformers
from make_fixtures import (
    FIXTURES,
    INPUTS,
    MULTIPLIERS,
    SEQUENCE,
    TOKEN,
    Fields,
    Tensors,
    as_class,
    plain_implementations,
)
from safetensors.torch import save_file

# The rows count unequal numbers of labels, and so do the two columns of a head.
MASKED = [[3, -100, 2, 10, -100, 9], [-100, -100, 1, -100, -100, -100], [-100] * 6]
TAGS = [[0, 2, 1, -100, 1, 0], [2, 2, 0, 1, -100, -100], [-100, -100, -100, 1, 0, 2]]
ANSWERS = {"start_positions": [-100, 3, 4], "end_positions": [2, 6, 400]}
SCORES = [[0.5, -1.0, 2.0], [0.0, 3.0, 1.5], [-2.0, 0.25, 1.0]]
TOPICS = [[1.0, 0.0, 1.0], [0.0, 0.0, 0.0], [0.25, 1.0, 1.0]]
MULTI_LABEL = "multi_label_classification"
LANGUAGE_MODELS: dict[str, Fields] = {
    "gemma3_text": {"final_logit_softcapping": 2.0, "pad_token_id": 7},
    "phi3_grouped": {"partial_rotary_factor": 0.5, "sliding_window": 3},
    "olmo2": {},
    "granite": MULTIPLIERS,
    "gpt_neox": {},
    "smollm3": {},
    "gemma2": {"attn_logit_softcapping": 0.7},
    "mixtral": {},
    "qwen2_moe": {},
    "qwen3_moe": {"num_experts_per_tok": 1},
    "qwen3_moe_single": {},
    "olmoe": {"clip_qkv": 0.8},
    "granitemoe": {"num_experts_per_tok": 3},
    "deepseek_v3": {},
    "gpt_oss": {"swiglu_limit": 0.7},
}

CASES: dict[str, tuple[str, str, Fields, Fields]] = {
    "answers": (
        "bert",
        "cross-entropy",
        as_class("BertForQuestionAnswering", id2label=None),
        ANSWERS,
    ),
    "pretraining": (
        "bert",
        "cross-entropy",
        as_class("BertForPreTraining"),
        {"labels": MASKED, "next_sentence_label": [1, -100, 0]},
    ),
    "masked": ("roberta", "cross-entropy", {}, {"labels": MASKED}),
    "tokens": ("gpt2", "cross-entropy", as_class("GPT2" + TOKEN), {"labels": TAGS}),
    "single_label": ("bert", "cross-entropy", as_class("Bert" + SEQUENCE), {"labels": [2, 0, 1]}),
    "regression": (
        "roberta",
        "mse",
        as_class("Roberta" + SEQUENCE, problem_type="regression"),
        {"labels": SCORES},
    ),
    "multi_label": (
        "bert",
        "cross-entropy",
        as_class("Bert" + SEQUENCE, problem_type=MULTI_LABEL),
        {"labels": TOPICS},
    ),
    "decoder_multi_label": (
        "gpt2",
        "cross-entropy",
        as_class("GPT2" + SEQUENCE, problem_type=MULTI_LABEL, pad_token_id=1),
        {"labels": TOPICS},
    ),
    **{
        checkpoint: (checkpoint, "causal-lm", fields, {"labels": MASKED})
        for checkpoint, fields in LANGUAGE_MODELS.items()
    },
}


def compute(checkpoint: str, fields: Fields, labels: Tensors) -> Tensors:
    config = json.loads((FIXTURES / checkpoint / "config.json").read_text()) | fields
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(FIXTURES / checkpoint / "model.safetensors", folder)
        (Path(folder) / "config.json").write_text(json.dumps(config))
        model_class = getattr(transformers, config["architectures"][0])
        options = plain_implementations(config)
        model = model_class.from_pretrained(folder, dtype=torch.float32, **options)
    inputs = {k: v for k, v in INPUTS.items() if "bert" in checkpoint or k != "token_type_ids"}
    loss = model.eval()(**inputs, **labels).loss
    loss.backward()
    gradients = {n: p.grad for n, p in model.named_parameters() if p.grad is not None}
    # Every part of the loss reaches the first parameter, which is the table of words.
    name, gradient = next(iter(gradients.items()))
    norm = torch.cat([each.flatten() for each in gradients.values()]).norm()
    return {"loss": loss.detach(), "partita.grad_norm": norm, f"gradient/{name}": gradient}


def main() -> None:
    transformers.logging.set_verbosity_error()
    lines: list[str] = []
    tensors: Tensors = {}
    for name, (checkpoint, loss, fields, columns) in CASES.items():
        labels = {column: torch.tensor(values) for column, values in columns.items()}
        tensors |= {f"{name}/given/{column}": value for column, value in labels.items()}
        results = compute(checkpoint, fields, labels)
        tensors |= {f"{name}/wanted/{key}": value for key, value in results.items()}
        entry = json.dumps({"checkpoint": checkpoint, "loss": loss, "fields": fields})
        lines.append(f'"{name}": {entry}')
    (FIXTURES / "losses.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    save_file(tensors, FIXTURES / "losses.safetensors")


if __name__ == "__main__":
    main()
