"""Writes fixtures/: tiny random checkpoints, and what transformers computes from them.

A variant is a checkpoint with some fields of its config replaced. Run this with the packages of
tools/real_models/requirements.txt.
"""

import copy
import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import expert_fixtures
import torch
import transformers
from safetensors.torch import save_file

Fields = dict[str, Any]
Tensors = dict[str, torch.Tensor]

FIXTURES = Path(__file__).parent / "fixtures"
INPUTS = {
    "input_ids": torch.tensor([[3, 7, 2, 10, 5, 9], [4, 8, 6, 2, 1, 1], [1, 1, 9, 3, 6, 4]]),
    "attention_mask": torch.tensor([[1, 1, 1, 1, 1, 1], [1, 1, 1, 1, 0, 0], [0, 0, 1, 1, 1, 1]]),
    "token_type_ids": torch.tensor([[0, 0, 0, 1, 1, 1], [0, 1, 1, 1, 0, 0], [0, 0, 0, 0, 0, 1]]),
}
# Ten times the tests' tolerance, so that a field that is ignored fails its test.
LEAST_CHANGE = 2e-4

LABELS = {"id2label": {"0": "a", "1": "b", "2": "c"}}
COMMON = {"vocab_size": 11, "hidden_size": 8, "intermediate_size": 6, "num_hidden_layers": 2}
ENCODER = {**COMMON, **LABELS, "num_attention_heads": 2, "max_position_embeddings": 8}
DECODER = {**COMMON, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 4}
GPT2 = {"vocab_size": 11, "n_embd": 8, "n_head": 2, "n_layer": 2, "n_positions": 6, "n_inner": 6}
# The families' own padding tokens lie outside so small a vocabulary.
UNPADDED = {**DECODER, "pad_token_id": None}
GEMMA = {**DECODER, "num_hidden_layers": 3, "sliding_window": 3, "sliding_window_pattern": 2}
VISION = {
    "hidden_size": 2,
    "intermediate_size": 2,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
}
VISION |= {"image_size": 2, "patch_size": 1, "vision_use_head": False}
SEEING = {"text_config": GEMMA, "vision_config": VISION, "mm_tokens_per_image": 4}
NEOX = {**COMMON, "hidden_size": 16, "num_attention_heads": 2}
SEQUENCE, TOKEN = "ForSequenceClassification", "ForTokenClassification"

# Each holds the weights of all its classes, and names the first in its config.
CHECKPOINTS: dict[str, tuple[str, list[str], Fields]] = {
    "gpt2": ("GPT2", ["LMHeadModel", SEQUENCE, TOKEN], {**GPT2, **LABELS}),
    "bert": ("Bert", ["ForMaskedLM", "ForPreTraining", SEQUENCE, "ForQuestionAnswering"], ENCODER),
    "bert_untied": ("Bert", ["ForMaskedLM"], {**ENCODER, "tie_word_embeddings": False}),
    "roberta": ("Roberta", ["ForMaskedLM", SEQUENCE, TOKEN], ENCODER),
    "llama": (
        "Llama",
        ["ForCausalLM", SEQUENCE],
        {**COMMON, "num_attention_heads": 1, "max_position_embeddings": 8},
    ),
    "llama_biased": (
        "Llama",
        ["ForCausalLM", TOKEN],
        {**DECODER, "num_key_value_heads": 1, "attention_bias": True, "mlp_bias": True},
    ),
    "mistral": ("Mistral", ["ForCausalLM"], DECODER),
    "qwen2": ("Qwen2", ["ForCausalLM"], {**DECODER, "tie_word_embeddings": True}),
    "qwen3": ("Qwen3", ["ForCausalLM"], DECODER),
    "qwen3_biased": ("Qwen3", ["ForCausalLM"], {**DECODER, "attention_bias": True}),
    "gemma3_text": ("Gemma3Text", ["ForCausalLM", SEQUENCE], GEMMA),
    "gemma3_biased": (
        "Gemma3Text",
        ["ForCausalLM"],
        {**GEMMA, "num_key_value_heads": 1, "attention_bias": True, "tie_word_embeddings": False},
    ),
    "gemma3": (
        "Gemma3",
        ["ForConditionalGeneration", SEQUENCE],
        {**SEEING, **LABELS},
    ),
    "phi3": (
        "Phi3",
        ["ForCausalLM"],
        {**UNPADDED, "hidden_size": 16, "num_attention_heads": 2, "head_dim": 8},
    ),
    "phi3_grouped": ("Phi3", ["ForCausalLM", TOKEN], {**UNPADDED, "num_attention_heads": 6}),
    "olmo2": ("Olmo2", ["ForCausalLM", SEQUENCE], {**DECODER, "attention_bias": True}),
    "granite": ("Granite", ["ForCausalLM"], {**DECODER, "attention_bias": True, "mlp_bias": True}),
    "gpt_neox": ("GPTNeoX", ["ForCausalLM", SEQUENCE, TOKEN], NEOX),
    "gpt_neox_tied": (
        "GPTNeoX",
        ["ForCausalLM"],
        {**NEOX, "hidden_size": 8, "attention_bias": False, "tie_word_embeddings": True},
    ),
    "smollm3": ("SmolLM3", ["ForCausalLM"], {**UNPADDED, "num_hidden_layers": 4}),
    "gemma3_untied": (
        "Gemma3",
        ["ForConditionalGeneration"],
        {**SEEING, "tie_word_embeddings": False},
    ),
    "gemma2": (
        "Gemma2",
        ["ForCausalLM"],
        {**DECODER, "sliding_window": 3, "query_pre_attn_scalar": 2},
    ),
    **expert_fixtures.CHECKPOINTS,
}
# How published files spell what transformers' classes name otherwise.
STORED_PREFIXES = {
    "Gemma3": {
        "model.language_model.": "language_model.model.",
        "model.": "",
        "lm_head.": "language_model.lm_head.",
    },
    "GPTNeoX": {"lm_head.": "embed_out."},
}


def as_class(name: str, **fields: object) -> Fields:
    return {"architectures": [name], **fields}


def rope(kind: str, **fields: object) -> Fields:
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 100.0, **fields}}


def scaled_rope(kind: str, trained: int, **fields: object) -> Fields:
    return rope(kind, original_max_position_embeddings=trained, **fields)


ACTIVATIONS = """gelu gelu_python gelu_new gelu_fast gelu_accurate gelu_pytorch_tanh
    gelu_python_tanh gelu_10 quick_gelu relu relu2 relu6 leaky_relu mish sigmoid tanh linear"""
LONG = {"short_factor": [1.0, 1.5, 2.0, 3.0], "long_factor": [2.0, 3.0, 5.0, 8.0]}
WINDOW = {"use_sliding_window": True, "sliding_window": 2}
LAYER_TYPES = {"layer_types": ["sliding_attention", "full_attention"]}
LINEAR = {"rope_type": "linear", "factor": 4.0}
PHI_LONG = {"partial_rotary_factor": 0.75, "max_position_embeddings": 64}
PHI_FACTORS = {key: factors[1:] for key, factors in LONG.items()}
MULTIPLIERS = {"embedding_multiplier": 3, "attention_multiplier": 0.2, "residual_multiplier": 0.3}
MULTIPLIERS |= {"logits_scaling": 4}

VARIANTS: dict[str, dict[str, Fields]] = {
    "gpt2": {
        "bare": as_class("GPT2Model"),
        "sequence": as_class("GPT2" + SEQUENCE, pad_token_id=1),
        "token": as_class("GPT2" + TOKEN),
        "unscaled": {"scale_attn_weights": False},
        "scaled_by_layer": {"scale_attn_by_inverse_layer_idx": True},
        "epsilon": {"layer_norm_epsilon": 0.1},
        "activation": {"activation_function": "swish"},
        "common_names": {"num_attention_heads": 4, "num_hidden_layers": 1},
    },
    "bert": {
        "bare": as_class("BertModel"),
        "pretraining": as_class("BertForPreTraining"),
        "sequence": as_class("Bert" + SEQUENCE),
        "token": as_class("Bert" + TOKEN),
        "answers": as_class("BertForQuestionAnswering", id2label=None),
        "decoder": as_class("BertLMHeadModel", is_decoder=True),
        "epsilon": {"layer_norm_eps": 0.1},
        "activation": {"hidden_act": "relu"},
    },
    "roberta": {
        "bare": as_class("RobertaModel"),
        "sequence": as_class("Roberta" + SEQUENCE),
        "token": as_class("Roberta" + TOKEN),
        "padding": {"pad_token_id": 0},
        "activation": {"hidden_act": "relu"},
        "xlm": as_class("XLMRobertaForCausalLM", model_type="xlm-roberta", is_decoder=True),
    },
    "llama": {
        "bare": as_class("LlamaModel"),
        "sequence": as_class("Llama" + SEQUENCE, pad_token_id=1),
        "epsilon": {"rms_norm_eps": 0.1},
        "theta": rope("default"),
        "older_theta": {"rope_theta": 50, "rope_scaling": None},
        "linear_rope": {**rope("linear", factor=2.0), "max_position_embeddings": 4},
        "older_linear_rope": {"rope_theta": 50, "rope_scaling": {"type": "linear", "factor": 4}},
        "dynamic_within": rope("dynamic", factor=3.0),
        "dynamic_past": {**rope("dynamic", factor=3.0), "max_position_embeddings": 4},
        "llama3": scaled_rope("llama3", 32, factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0),
        "yarn": scaled_rope("yarn", 64, factor=4.0),
        "yarn_past": {**rope("yarn", factor=2.0), "max_position_embeddings": 4},
        "yarn_betas": scaled_rope("yarn", 64, factor=4.0, beta_fast=4, beta_slow=2, truncate=False),
        "yarn_mscale": scaled_rope("yarn", 64, factor=4.0, mscale=2.0, mscale_all_dim=0.5),
        "yarn_amplitude": scaled_rope("yarn", 64, factor=4.0, attention_factor=0.7),
        "longrope_short": scaled_rope("longrope", 6, **LONG),
        "longrope_long": scaled_rope("longrope", 4, **LONG),
        **{name: {"hidden_act": name} for name in ACTIVATIONS.split()},
    },
    "llama_biased": {"token": as_class("Llama" + TOKEN)},
    "mistral": {
        "window": {"sliding_window": 3},
        "layer_types": {"sliding_window": 3, **LAYER_TYPES},
    },
    "qwen2": {
        "later_windows": {**WINDOW, "max_window_layers": 1},
        "layer_types": {**WINDOW, **LAYER_TYPES},
    },
    "qwen3": {"windows": {**WINDOW, "max_window_layers": 0}},
    "gemma3_text": {
        "bare": as_class("Gemma3TextModel"),
        "sequence": as_class("Gemma3Text" + SEQUENCE, pad_token_id=1),
        "pattern": {"sliding_window_pattern": 3},
        "layer_types": {"layer_types": ["full_attention", *LAYER_TYPES["layer_types"]]},
        "query_scalar": {"query_pre_attn_scalar": 5},
        "capped": {"final_logit_softcapping": 2.0},
        "activation": {"hidden_activation": "relu"},
        "older_theta": {"rope_theta": 5},
        "older_local_theta": {"rope_local_base_freq": 5},
        "older_scaling": {"rope_scaling": LINEAR},
        "ropes": {
            "rope_parameters": {
                "full_attention": {**LINEAR, "rope_theta": 5.0},
                "sliding_attention": {"rope_type": "yarn", "factor": 2.0},
            }
        },
    },
    "gemma3": {
        "bare": as_class("Gemma3Model"),
        "sequence": as_class("Gemma3" + SEQUENCE, text_config={**GEMMA, "pad_token_id": 1}),
        "scaling": {"text_config": {**GEMMA, "rope_scaling": LINEAR}},
    },
    "phi3": {
        "window": {"sliding_window": 3},
        "partial": rope("default", partial_rotary_factor=0.5),
        "older_partial": {"partial_rotary_factor": 0.75},
        "longrope_short": {**PHI_LONG, **scaled_rope("longrope", 4, **PHI_FACTORS)},
        "older_longrope": as_class(
            "Phi3Model",
            rope_scaling={"type": "yarn", **PHI_FACTORS},
            original_max_position_embeddings=4,
            **PHI_LONG,
        ),
    },
    "phi3_grouped": {"token": as_class("Phi3" + TOKEN)},
    "olmo2": {"sequence": as_class("Olmo2" + SEQUENCE), "epsilon": {"rms_norm_eps": 0.1}},
    "granite": {key: {key: value} for key, value in MULTIPLIERS.items()},
    "gpt_neox": {
        "bare": as_class("GPTNeoXModel"),
        "sequence": as_class("GPTNeoX" + SEQUENCE, pad_token_id=1),
        "token": as_class("GPTNeoX" + TOKEN),
        "sequential": {"use_parallel_residual": False},
        "epsilon": {"layer_norm_eps": 0.1},
        "activation": {"hidden_act": "relu"},
        "older_rope": {"rotary_pct": 1.0, "rotary_emb_base": 50},
        "odd_part": {"rotary_pct": 0.4, "rotary_emb_base": 50},
        "no_rotation": {"rotary_pct": 0.0},
        "partial_yarn": scaled_rope("yarn", 64, factor=4.0, partial_rotary_factor=0.5),
    },
    "smollm3": {
        "interval": {"no_rope_layer_interval": 2},
        "listed": {"no_rope_layers": [0, 1, 1, 0]},
        "windows": WINDOW,
        "layer_types": {"sliding_window": 2, "layer_types": LAYER_TYPES["layer_types"] * 2},
    },
    "gemma2": {
        "capped": {"attn_logit_softcapping": 0.7},
        "uncapped": {"attn_logit_softcapping": None, "final_logit_softcapping": None},
        "layer_types": {"layer_types": ["full_attention", "sliding_attention"]},
    },
    **expert_fixtures.VARIANTS,
}
# These must change nothing.
NEUTRAL: dict[str, dict[str, Fields]] = {
    "gpt2": {"upcast": {"reorder_and_upcast_attn": True}},
    "llama": {
        "nulls": {"head_dim": None, "num_key_value_heads": None, "rope_scaling": None},
        "stored_twice": {"tie_word_embeddings": True},
    },
    "mistral": {"no_window": {"sliding_window": None}},
    "qwen2": {"window_off": {"sliding_window": 2, "max_window_layers": 0}},
    "gemma3_text": {"other_activation_key": {"hidden_act": "relu"}},
    "gemma3": {
        "uncapped": {"text_config": {**GEMMA, "final_logit_softcapping": 2.0}},
        "tied_outside": {"text_config": {**GEMMA, "tie_word_embeddings": False}},
    },
    "smollm3": {"window_off": {"sliding_window": 2}},
    **expert_fixtures.NEUTRAL,
}


def class_name(family: str, ending: str) -> str:
    return (family + ending).replace("TextForCausalLM", "ForCausalLM")


def stored_name(family: str, name: str) -> str:
    for prefix, stored in STORED_PREFIXES.get(family, {}).items():
        if name.startswith(prefix):
            return stored + name.removeprefix(prefix)
    return name


def write_checkpoint(folder: Path, family: str, classes: list[str], fields: Fields) -> Fields:
    config_class = getattr(transformers, family + "Config")
    shapes: dict[str, torch.Size] = {}
    for ending in classes:
        labels = {"id2label": None} if ending == "ForQuestionAnswering" else {}
        model_class = getattr(transformers, class_name(family, ending))
        model = model_class(config_class(**copy.deepcopy({**fields, **labels})))
        biases = [pair for pair in model.named_buffers() if pair[0].endswith("correction_bias")]
        for name, weight in [*model.named_parameters(), *biases]:
            stored = stored_name(family, name)
            shapes |= expert_fixtures.as_published(folder.name, stored, weight.shape)
    if family == "Roberta":
        shapes["roberta.pooler.dense.weight"] = torch.Size([8, 8])
        shapes["roberta.pooler.dense.bias"] = torch.Size([8])

    def draw(name: str) -> torch.Tensor:
        # Large gates reach where activations clip.
        deviation = 2.0 if "gate_proj" in name else 0.4
        is_scale = len(shapes[name]) == 1 and name.endswith("weight")
        return (torch.randn(shapes[name]) * deviation + float(is_scale)).half()

    own_class = as_class(class_name(family, classes[0]))
    config = {"model_type": config_class.model_type, **own_class, **fields}
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config) + "\n")
    save_file({name: draw(name) for name in sorted(shapes)}, folder / "model.safetensors")
    return config


def plain_implementations(config: Fields) -> Fields:
    """transformers' default ones leave out the soft cap, and take no experts of odd widths."""
    if "num_experts_per_tok" in config:
        return {"experts_implementation": "eager"}
    return {"attn_implementation": "eager"} if config["model_type"] == "gemma2" else {}


def compute(checkpoint: Path, config: Fields) -> Tensors:
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(checkpoint / "model.safetensors", folder)
        (Path(folder) / "config.json").write_text(json.dumps(config))
        # The automatic config knows that Mistral with layer_types is another class.
        parsed = transformers.AutoConfig.from_pretrained(folder)
        name = config["architectures"][0]
        if parsed.model_type == "ministral":
            name = name.replace("Mistral", "Ministral")
        model, report = getattr(transformers, name).from_pretrained(
            folder,
            config=parsed,
            dtype=torch.float32,
            output_loading_info=True,
            **plain_implementations(config),
        )
    assert not report["missing_keys"], report
    inputs = dict(INPUTS)
    if "bert" not in config["model_type"]:
        del inputs["token_type_ids"]
    with torch.no_grad():
        outputs = model.eval()(**inputs)
    return {name: value.clone() for name, value in outputs.items() if torch.is_tensor(value)}


def change(outputs: Tensors, plain: Tensors) -> float:
    if [(k, v.shape) for k, v in outputs.items()] != [(k, v.shape) for k, v in plain.items()]:
        return 1.0
    kept = INPUTS["attention_mask"].bool()
    return max(float((outputs[k] - v)[kept].abs().max() / v.abs().max()) for k, v in plain.items())


def main() -> None:
    torch.manual_seed(0)
    transformers.logging.set_verbosity_error()
    lines: list[str] = []
    expected: Tensors = {}
    for name, recipe in CHECKPOINTS.items():
        shutil.rmtree(FIXTURES / name, ignore_errors=True)
        config = write_checkpoint(FIXTURES / name, *recipe)
        plain = compute(FIXTURES / name, config)
        changing = VARIANTS.get(name, {})
        for title, fields in {"plain": {}, **changing, **NEUTRAL.get(name, {})}.items():
            outputs = compute(FIXTURES / name, {**config, **fields})
            assert (change(outputs, plain) > LEAST_CHANGE) == (title in changing), (name, title)
            entry = json.dumps({"checkpoint": name, "fields": fields})
            lines.append(f'"{name}_{title}": {entry}')
            expected |= {f"{name}_{title}/{key}": value for key, value in outputs.items()}
    (FIXTURES / "variants.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    save_file(INPUTS, FIXTURES / "inputs.safetensors")
    save_file(expected, FIXTURES / "expected.safetensors")


if __name__ == "__main__":
    main()
