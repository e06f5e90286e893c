"""The families with experts, for make_fixtures.py."""

from typing import Any

import torch

Fields = dict[str, Any]

COMMON = {"vocab_size": 11, "hidden_size": 8, "intermediate_size": 6, "num_hidden_layers": 2}
COMMON |= {"num_attention_heads": 4, "num_key_value_heads": 2, "num_experts_per_tok": 2}
LOCAL = {**COMMON, "num_local_experts": 3}
QWEN = {**COMMON, "num_experts": 3, "moe_intermediate_size": 4, "head_dim": 4}
DEEPSEEK = {**COMMON, "num_attention_heads": 3, "num_key_value_heads": 3, "q_lora_rank": 5}
DEEPSEEK |= {"kv_lora_rank": 6, "qk_nope_head_dim": 3, "qk_rope_head_dim": 4, "v_head_dim": 5}
DEEPSEEK |= {"first_k_dense_replace": 1, "moe_intermediate_size": 3, "n_routed_experts": 9}
DEEPSEEK |= {"n_group": 3, "topk_group": 2, "num_experts_per_tok": 4, "n_shared_experts": 2}
LM, SEQUENCE, TOKEN = "ForCausalLM", "ForSequenceClassification", "ForTokenClassification"

CHECKPOINTS: dict[str, tuple[str, list[str], Fields]] = {
    "mixtral": ("Mixtral", [LM, SEQUENCE], LOCAL),
    "mixtral_packed": ("Mixtral", [LM, TOKEN], {**LOCAL, "head_dim": 4}),
    "qwen2_moe": (
        "Qwen2Moe",
        [LM],
        {**QWEN, "num_hidden_layers": 3, "shared_expert_intermediate_size": 5},
    ),
    "qwen2_moe_sparse": (
        "Qwen2Moe",
        [LM],
        {**QWEN, "decoder_sparse_step": 2, "qkv_bias": False, "shared_expert_intermediate_size": 0},
    ),
    "qwen3_moe": ("Qwen3Moe", [LM], {**QWEN, "mlp_only_layers": [1], "attention_bias": True}),
    "qwen3_moe_single": ("Qwen3Moe", [LM], {**QWEN, "num_experts": 1, "num_experts_per_tok": 1}),
    "olmoe": ("Olmoe", [LM], {**COMMON, "num_experts": 4, "attention_bias": True}),
    "granitemoe": ("GraniteMoe", [LM], {**LOCAL, "tie_word_embeddings": True}),
    "deepseek_v3": ("DeepseekV3", [LM, SEQUENCE], DEEPSEEK),
    "deepseek_v3_lite": (
        "DeepseekV3",
        [LM],
        DEEPSEEK
        | {"q_lora_rank": None, "attention_bias": True, "n_shared_experts": 0}
        | {"first_k_dense_replace": 0, "n_routed_experts": 4, "n_group": 1, "topk_group": 1}
        | {"num_experts_per_tok": 2},
    ),
    "gpt_oss": ("GptOss", [LM, TOKEN], {**LOCAL, "head_dim": 4, "sliding_window": 3}),
}

WINDOW = {"use_sliding_window": True, "sliding_window": 2}
NORMALISED = {"norm_topk_prob": True}
YARN = {"type": "yarn", "factor": 8, "original_max_position_embeddings": 512}
VARIANTS: dict[str, dict[str, Fields]] = {
    "mixtral": {
        "bare": {"architectures": ["MixtralModel"]},
        "sequence": {"architectures": ["Mixtral" + SEQUENCE], "pad_token_id": 1},
        "one_choice": {"num_experts_per_tok": 1},
        "all_chosen": {"num_experts_per_tok": 3},
        "activation": {"hidden_act": "sigmoid"},
        "window": {"sliding_window": 3},
    },
    "mixtral_packed": {"token": {"architectures": ["Mixtral" + TOKEN]}},
    "qwen2_moe": {
        "normalised": NORMALISED,
        "windows": WINDOW,
        "first_window": {**WINDOW, "max_window_layers": 2},
    },
    "qwen3_moe": {"normalised": NORMALISED, "windows": WINDOW},
    "olmoe": {"normalised": NORMALISED, "clipped": {"clip_qkv": 0.8}},
    "granitemoe": {
        "multipliers": {"embedding_multiplier": 3, "attention_multiplier": 0.2}
        | {"residual_multiplier": 0.3, "logits_scaling": 4}
    },
    "deepseek_v3": {
        "sequence": {"architectures": ["DeepseekV3" + SEQUENCE], "pad_token_id": 1},
        "unnormalised": {"norm_topk_prob": False},
        "scaling": {"routed_scaling_factor": 0.5},
        "one_group": {"topk_group": 1, "num_experts_per_tok": 3},
        "all_groups": {"topk_group": 3},
        "halves": {"rope_interleave": False},
        "epsilon": {"rms_norm_eps": 0.1},
        "yarn": {"rope_scaling": {**YARN, "mscale": 0.7, "mscale_all_dim": 1.3}},
    },
    "deepseek_v3_lite": {"pairs": {"n_group": 2}},
    "gpt_oss": {
        "token": {"architectures": ["GptOss" + TOKEN]},
        "limit": {"swiglu_limit": 0.7},
        "alpha": {"swiglu_alpha": 0.5},
        "layer_types": {"layer_types": ["full_attention", "sliding_attention"]},
        "older_yarn": {"rope_scaling": YARN},
        "unscaled": {"rope_parameters": {"rope_type": "default"}},
    },
}
NEUTRAL: dict[str, dict[str, Fields]] = {
    "mixtral": {
        "alias": {"num_experts": 3, "num_local_experts": 8},
        "jitter": {"router_jitter_noise": 0.5},
    },
    "qwen2_moe": {"window_off": {"sliding_window": 0}},
    "qwen3_moe": {"alias": {"num_experts": 8, "num_local_experts": 3}},
    "gpt_oss": {"activation": {"hidden_act": "relu"}, "null_rope": {"rope_parameters": None}},
}

GRANITE_NAMES = {
    "experts.gate_up_proj": "input_linear.weight",
    "experts.down_proj": "output_linear.weight",
    "router.weight": "router.layer.weight",
}


def as_published(checkpoint: str, name: str, shape: torch.Size) -> dict[str, torch.Size]:
    """The tensors that published files have for one of transformers' parameters."""
    if checkpoint == "granitemoe":
        for own, stored in GRANITE_NAMES.items():
            name = name.replace(own, stored)
    if checkpoint == "mixtral":
        name = name.replace(".mlp.", ".block_sparse_moe.")
    module, _, leaf = name.rpartition(".")
    if not module.endswith(".experts") or checkpoint in ("mixtral_packed", "gpt_oss"):
        return {name: shape}
    names = ["w1", "w3", "w2"] if checkpoint == "mixtral" else ["gate_proj", "up_proj", "down_proj"]
    parts = names[:2] if leaf == "gate_up_proj" else names[2:]
    each = torch.Size([shape[1] // len(parts), shape[2]])
    return {f"{module}.{at}.{part}.weight": each for at in range(shape[0]) for part in parts}
