"""Architectures of transformers, timm and diffusers, unedited, at small sizes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

ROWS, LENGTH, WORDS = 4, 10, 67
Inputs = dict[str, Any]


@dataclass(frozen=True)
class Architecture:
    module: torch.nn.Module
    inputs: Inputs
    # Otherwise its gradients are those of evaluation, since dropout's masks are not PyTorch's.
    can_train: bool = False


def tokens(length: int = LENGTH) -> torch.Tensor:
    return torch.randint(3, WORDS, (ROWS, length))


def text() -> Inputs:
    lengths = torch.tensor([LENGTH, LENGTH - 3, LENGTH, 4])
    return {
        "input_ids": tokens(),
        "attention_mask": (torch.arange(LENGTH) < lengths[:, None]).long(),
    }


def text_pair() -> Inputs:
    return text() | {"decoder_input_ids": tokens(6)}


def pixels() -> Inputs:
    return {"pixel_values": torch.randn(ROWS, 3, 32, 32)}


def speech() -> Inputs:
    return {"input_features": torch.randn(ROWS, 8, 24), "decoder_input_ids": tokens(6)}


def sound() -> Inputs:
    return {"input_values": torch.randn(ROWS, 160)}


def captioned() -> Inputs:
    return text() | pixels()


def video() -> Inputs:
    return {"pixel_values": torch.randn(ROWS, 4, 3, 32, 32)}


SMALL: dict[str, Any] = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
ENCODER = SMALL | {"intermediate_size": 48, "vocab_size": WORDS, "max_position_embeddings": 32}
ENCODER |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "use_cache": False}
DECODER = ENCODER | {"num_key_value_heads": 2}
VISION = SMALL | {"intermediate_size": 48, "image_size": 32, "patch_size": 8}
SPECIAL = {"vocab_size": WORDS, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
SPECIAL |= {"use_cache": False}
BART = SPECIAL | {"d_model": 32, "decoder_start_token_id": 1}
for side in ("encoder", "decoder"):
    BART |= {f"{side}_layers": 2, f"{side}_attention_heads": 4, f"{side}_ffn_dim": 48}
T5 = SPECIAL | {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 4}
WAVE = SMALL | {"intermediate_size": 48, "conv_dim": [8, 8], "conv_stride": [4, 2]}
WAVE |= {"conv_kernel": [8, 3], "num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2}

TRANSFORMERS: dict[str, tuple[Callable[[], Inputs], dict[str, Any]]] = {
    "BertForMaskedLM": (text, ENCODER),
    "RobertaForSequenceClassification": (text, ENCODER),
    "DistilBertForQuestionAnswering": (text, SMALL | SPECIAL | {"hidden_dim": 48}),
    "AlbertModel": (text, ENCODER | {"embedding_size": 16}),
    "DebertaV2Model": (
        text,
        ENCODER
        | {"relative_attention": True, "position_buckets": 8, "pos_att_type": ["p2c", "c2p"]},
    ),
    "MPNetModel": (text, ENCODER),
    "ModernBertModel": (
        text,
        ENCODER | {"local_attention": 4, "cls_token_id": 1, "sep_token_id": 2},
    ),
    "GPT2LMHeadModel": (text, SMALL | SPECIAL),
    "GPTNeoXForCausalLM": (text, ENCODER),
    "GPTJForCausalLM": (text, SMALL | SPECIAL | {"rotary_dim": 4}),
    "OPTForCausalLM": (text, ENCODER | {"ffn_dim": 48, "word_embed_proj_dim": 32}),
    "BloomForCausalLM": (text, SMALL | SPECIAL),
    "FalconForCausalLM": (text, SMALL | SPECIAL),
    "LlamaForCausalLM": (text, DECODER),
    "MistralForCausalLM": (text, DECODER | {"sliding_window": 4}),
    "Qwen3ForCausalLM": (text, DECODER | {"head_dim": 8}),
    "Gemma2ForCausalLM": (text, DECODER | {"head_dim": 8, "sliding_window": 4}),
    "PhiForCausalLM": (text, DECODER),
    "CohereForCausalLM": (text, DECODER),
    "MixtralForCausalLM": (text, DECODER | {"num_local_experts": 4}),
    "MambaForCausalLM": (
        text,
        SPECIAL | {"hidden_size": 16, "state_size": 4, "num_hidden_layers": 2},
    ),
    "T5ForConditionalGeneration": (text_pair, T5),
    "BartForConditionalGeneration": (text_pair, BART),
    "MarianMTModel": (text_pair, BART | {"decoder_vocab_size": WORDS}),
    "WhisperForConditionalGeneration": (
        speech,
        BART | {"num_mel_bins": 8, "max_source_positions": 12},
    ),
    "Wav2Vec2ForCTC": (sound, WAVE),
    "ViTForImageClassification": (pixels, VISION),
    "BeitModel": (pixels, VISION | {"use_relative_position_bias": True}),
    "Dinov2Model": (pixels, VISION | {"image_size": 48}),
    "SwinModel": (
        pixels,
        {
            "image_size": 32,
            "patch_size": 2,
            "embed_dim": 8,
            "depths": [2, 2],
            "num_heads": [2, 2],
            "window_size": 4,
        },
    ),
    "ConvNextV2Model": (pixels, {"num_stages": 2, "hidden_sizes": [8, 16], "depths": [1, 2]}),
    "SegformerForSemanticSegmentation": (
        pixels,
        {
            "num_encoder_blocks": 2,
            "depths": [1, 1],
            "sr_ratios": [2, 1],
            "hidden_sizes": [8, 16],
            "patch_sizes": [7, 3],
            "strides": [4, 2],
            "num_attention_heads": [1, 2],
            "mlp_ratios": [2, 2],
            "decoder_hidden_size": 16,
        },
    ),
    "VideoMAEModel": (video, VISION | {"num_frames": 4}),
    "CLIPModel": (
        captioned,
        {"text_config": ENCODER, "vision_config": VISION, "projection_dim": 16},
    ),
    "SiglipModel": (captioned, {"text_config": ENCODER, "vision_config": VISION}),
}

# The size of an image, and the settings.
TIMM: dict[str, tuple[int, dict[str, Any]]] = {
    "test_resnet": (64, {}),
    "test_efficientnet": (64, {}),
    "test_efficientnet_evos": (64, {}),
    "test_byobnet": (64, {}),
    "test_nfnet": (64, {}),
    "test_convnext": (64, {}),
    "test_mambaout": (64, {}),
    "densenet121": (32, {"block_config": (2, 2), "growth_rate": 8}),
    "mobilenetv3_small_050": (64, {}),
    "pit_ti_224": (32, {"img_size": 32}),
    "deit_tiny_distilled_patch16_224": (32, {"img_size": 32, "depth": 2, "embed_dim": 24}),
    "eva02_tiny_patch14_224": (28, {"img_size": 28, "depth": 2, "embed_dim": 48}),
    "cait_xxs24_224": (32, {"img_size": 32, "depth": 2, "embed_dim": 32}),
    "xcit_nano_12_p16_224": (64, {"depth": 2, "embed_dim": 32}),
}


def of_transformers(name: str) -> Architecture:
    import transformers

    inputs, settings = TRANSFORMERS[name]
    kind = getattr(transformers, name)
    return Architecture(kind(kind.config_class(**settings)), inputs())


def of_timm(name: str) -> Architecture:
    import timm

    size, settings = TIMM[name]
    module = timm.create_model(name, num_classes=7, **settings)
    return Architecture(module, {"x": torch.randn(ROWS, 3, size, size)}, can_train=True)


def of_diffusers(name: str, settings: dict[str, Any], inputs: Callable[[], Inputs]) -> Architecture:
    import diffusers

    return Architecture(getattr(diffusers, name)(**settings), inputs())


def noisy(*shape: int, name: str = "sample") -> Inputs:
    return {name: torch.randn(ROWS, *shape), "timestep": torch.randint(50, (ROWS,))}


BLOCKS: dict[str, Any] = {"block_out_channels": (8, 16), "layers_per_block": 1}
BLOCKS |= {"norm_num_groups": 4}
CODER = BLOCKS | {"down_block_types": ("DownEncoderBlock2D",) * 2}
CODER |= {"up_block_types": ("UpDecoderBlock2D",) * 2}

DIFFUSERS: dict[str, tuple[dict[str, Any], Callable[[], Inputs]]] = {
    "UNet2DModel": (
        BLOCKS
        | {
            "down_block_types": ("DownBlock2D", "AttnDownBlock2D"),
            "up_block_types": ("AttnUpBlock2D", "UpBlock2D"),
        },
        lambda: noisy(3, 8, 8),
    ),
    "UNet2DConditionModel": (
        BLOCKS
        | {
            "down_block_types": ("CrossAttnDownBlock2D", "DownBlock2D"),
            "up_block_types": ("UpBlock2D", "CrossAttnUpBlock2D"),
            "cross_attention_dim": 12,
            "attention_head_dim": 2,
        },
        lambda: noisy(4, 8, 8) | {"encoder_hidden_states": torch.randn(ROWS, 5, 12)},
    ),
    "AutoencoderKL": (CODER, lambda: {"sample": torch.randn(ROWS, 3, 8, 8)}),
    "VQModel": (CODER | {"num_vq_embeddings": 16}, lambda: {"sample": torch.randn(ROWS, 3, 8, 8)}),
    "DiTTransformer2DModel": (
        {
            "num_attention_heads": 2,
            "attention_head_dim": 8,
            "num_layers": 2,
            "sample_size": 8,
            "num_embeds_ada_norm": 50,
        },
        lambda: noisy(4, 8, 8, name="hidden_states") | {"class_labels": torch.randint(50, (ROWS,))},
    ),
    "SD3Transformer2DModel": (
        {
            "sample_size": 8,
            "in_channels": 4,
            "out_channels": 4,
            "num_layers": 2,
            "attention_head_dim": 8,
            "num_attention_heads": 2,
            "joint_attention_dim": 12,
            "caption_projection_dim": 16,
            "pooled_projection_dim": 6,
            "pos_embed_max_size": 8,
        },
        lambda: (
            noisy(4, 8, 8, name="hidden_states")
            | {
                "encoder_hidden_states": torch.randn(ROWS, 5, 12),
                "pooled_projections": torch.randn(ROWS, 6),
            }
        ),
    ),
}

ARCHITECTURES: dict[str, Callable[[], Architecture]] = {
    **{name: partial(of_transformers, name) for name in TRANSFORMERS},
    **{name: partial(of_timm, name) for name in TIMM},
    **{name: partial(of_diffusers, name, *row) for name, row in DIFFUSERS.items()},
}
