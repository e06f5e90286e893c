"""Ordinary PyTorch modules, freshly initialised, for `exported_modules.py` to export and train."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional as F

TOKENS = 20  # The vocabulary of modules that take tokens.


@dataclass(frozen=True)
class Specimen:
    make: Callable[[], nn.Module]
    row: tuple[int, ...]  # The shape of one row of the input.
    takes_tokens: bool = False
    # Whether it is exported and trained in training mode, as batch norms need.
    is_training: bool = False
    # What makes it train as it does, but is not in the tracing exporter's file.
    untraced: str = ""


class Formula(nn.Module):
    """Named parts, and a function of them and the input."""

    def __init__(self, formula: Callable[["Formula", Tensor], Tensor], **parts: object) -> None:
        super().__init__()
        self.formula = formula
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x: Tensor) -> Tensor:
        return self.formula(self, x)


def learned(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.randn(shape) * 0.5)


def attend(qkv: Tensor, mask: Tensor) -> Tensor:
    query, key, value = qkv.chunk(3, -1)
    scores = query @ key.transpose(-1, -2) / math.sqrt(query.shape[-1])
    return (scores + mask).softmax(-1) @ value


def sinusoids(length: int, width: int) -> Tensor:
    angles = torch.arange(length)[:, None] / 100 ** (torch.arange(0, width, 2) / width)
    return torch.cat([angles.sin(), angles.cos()], -1)


def future(length: int) -> Tensor:
    return torch.full((length, length), -math.inf).triu(1)


class Rotary(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.rates = nn.Buffer(100 ** -(torch.arange(0, 8, 2) / 8), persistent=False)
        self.query, self.key = nn.Linear(8, 8, bias=False), nn.Linear(8, 8, bias=False)

    def turn(self, x: Tensor) -> Tensor:
        angles = torch.arange(x.shape[1])[:, None] * self.rates
        left, right = x.chunk(2, -1)
        cos, sin = angles.cos(), angles.sin()
        return torch.cat([left * cos - right * sin, right * cos + left * sin], -1)

    def forward(self, x: Tensor) -> Tensor:
        query, key = self.turn(self.query(x)), self.turn(self.key(x))
        return (query @ key.transpose(1, 2)).softmax(-1) @ x


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class HandwrittenNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        return self.gain * x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)


def tied_head(width: int) -> nn.Module:
    embed, head = nn.Embedding(TOKENS, width), nn.Linear(width, TOKENS, bias=False)
    nn.init.normal_(embed.weight, std=width**-0.5)
    head.weight = embed.weight
    return nn.Sequential(embed, nn.Linear(width, width), nn.Tanh(), head)


def with_zero_biases(module: nn.Module) -> nn.Module:
    for name, parameter in module.named_parameters():
        if name.endswith("bias"):
            nn.init.zeros_(parameter)
    return module


def with_statistics(module: nn.Module) -> nn.Module:
    for norm in module.modules():
        if isinstance(norm, nn.BatchNorm1d | nn.BatchNorm2d):
            norm.running_mean.normal_()
            norm.running_var.uniform_(0.5, 2)
    return module


def low_rank_adapter() -> nn.Module:
    up = nn.Linear(2, 6, bias=False)
    nn.init.zeros_(up.weight)
    return Formula(
        lambda m, x: m.base(x) + 2 * m.up(m.down(x)),
        base=nn.Linear(4, 6),
        down=nn.Linear(4, 2, bias=False),
        up=up,
    )


def hugging_face(kind: str, head: str = "AutoModelForCausalLM", **fields: object) -> nn.Module:
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(kind, vocab_size=TOKENS, **sizes, **fields)
    config.use_cache = False
    return Formula(lambda m, x: m.net(x)[0], net=getattr(transformers, head).from_config(config))


def encoder_layer(**options: object) -> nn.Module:
    return nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True, **options)


L, S = nn.Linear, nn.Sequential
FLAT, SEQUENCE, IMAGE = (4,), (5, 8), (3, 6, 6)

DENSE = {
    "mlp": Specimen(lambda: S(L(4, 8), nn.ReLU(), L(8, 3)), FLAT),
    "one output": Specimen(lambda: S(L(4, 8), nn.Tanh(), L(8, 1)), FLAT),
    "one input": Specimen(lambda: S(L(1, 6), nn.GELU(), L(6, 1)), (5, 1)),
    "mlp on sequences": Specimen(lambda: S(L(8, 8), nn.SiLU(), L(8, 3)), SEQUENCE),
    "no biases": Specimen(lambda: S(L(8, 6, False), nn.ELU(), L(6, 2, False)), SEQUENCE),
    "zero biases": Specimen(lambda: with_zero_biases(S(L(4, 6), nn.Tanh(), L(6, 6))), FLAT),
    "zero biases on sequences": Specimen(
        lambda: with_zero_biases(S(L(8, 6), nn.Tanh(), L(6, 6))), SEQUENCE
    ),
    "prelu": Specimen(lambda: S(L(4, 6), nn.PReLU(), L(6, 6), nn.PReLU(6), L(6, 2)), FLAT),
    "clipped": Specimen(lambda: S(L(4, 8), nn.Hardtanh(), L(8, 8), nn.ReLU6(), L(8, 2)), FLAT),
    "swiglu": Specimen(
        lambda: Formula(
            lambda m, x: m.down(F.silu(m.gate(x)) * m.up(x)),
            gate=L(8, 12),
            up=L(8, 12),
            down=L(12, 8),
        ),
        SEQUENCE,
    ),
    "layer used twice": Specimen(
        lambda: Formula(lambda m, x: m.layer(m.layer(x).tanh()), layer=L(8, 8)), SEQUENCE
    ),
    "tied autoencoder": Specimen(
        lambda: Formula(
            lambda m, x: F.linear(m.encode(x).tanh(), m.encode.weight.t()), encode=L(4, 3)
        ),
        FLAT,
    ),
    "unused layer": Specimen(
        lambda: Formula(lambda m, x: m.used(x), used=L(4, 3), spare=L(4, 5)), FLAT
    ),
    "learned scalar": Specimen(
        lambda: Formula(
            lambda m, x: m.out(x) * m.gain, out=L(4, 3), gain=nn.Parameter(torch.tensor(0.7))
        ),
        FLAT,
    ),
    "learned temperature": Specimen(
        lambda: Formula(lambda m, x: m.out(x) * m.log_gain.exp(), out=L(4, 3), log_gain=learned(1)),
        FLAT,
    ),
    "normalised weight": Specimen(
        lambda: Formula(
            lambda m, x: F.linear(m.out(x), F.normalize(m.directions)),
            out=L(4, 5),
            directions=learned(3, 5),
        ),
        FLAT,
    ),
    "layer scale": Specimen(
        lambda: Formula(
            lambda m, x: x + m.gamma * m.out(x), out=L(8, 8), gamma=nn.Parameter(torch.ones(8) / 10)
        ),
        SEQUENCE,
    ),
    "einsum": Specimen(
        lambda: Formula(lambda m, x: torch.einsum("bsd,dhk->bshk", x, m.w), w=learned(8, 2, 3)),
        SEQUENCE,
    ),
    "low-rank adapter": Specimen(low_rank_adapter, FLAT),
    "standardised input": Specimen(
        lambda: Formula(
            lambda m, x: m.out((x - m.mean) / m.std),
            out=L(4, 3),
            mean=nn.Buffer(torch.randn(4)),
            std=nn.Buffer(torch.rand(4) + 1),
        ),
        FLAT,
    ),
    "plain tensor": Specimen(
        lambda: Formula(lambda m, x: m.out(x @ m.mix), out=L(6, 3), mix=torch.randn(4, 6)), FLAT
    ),
    "straight-through rounding": Specimen(
        lambda: Formula(
            lambda m, x: m.out(m.first(x) + (m.first(x).round() - m.first(x)).detach()),
            first=L(4, 6),
            out=L(6, 2),
        ),
        FLAT,
        untraced="detach",
    ),
    "soft mixture": Specimen(
        lambda: Formula(
            lambda m, x: (
                torch.stack([expert(x) for expert in m.experts], -1)
                * m.gate(x).softmax(-1)[:, None]
            ).sum(-1),
            experts=nn.ModuleList(L(4, 5) for _ in range(3)),
            gate=L(4, 3),
        ),
        FLAT,
    ),
    "unrolled recurrence": Specimen(
        lambda: Formula(
            lambda m, x: m.cell(x[:, 2], m.cell(x[:, 1], m.cell(x[:, 0]))), cell=nn.GRUCell(8, 6)
        ),
        SEQUENCE,
    ),
}

NORMS = {
    "two layer norms": Specimen(
        lambda: S(L(4, 8), nn.LayerNorm(8), nn.Tanh(), L(8, 8), nn.LayerNorm(8), L(8, 2)), FLAT
    ),
    "two rms norms": Specimen(lambda: S(nn.RMSNorm(8), L(8, 8), nn.RMSNorm(8), L(8, 2)), SEQUENCE),
    "handwritten norms": Specimen(
        lambda: S(HandwrittenNorm(8), L(8, 8), HandwrittenNorm(8), L(8, 2)), SEQUENCE
    ),
    "norms with and without weights": Specimen(
        lambda: S(nn.LayerNorm(8), L(8, 8), nn.LayerNorm(8, elementwise_affine=False), L(8, 2)),
        SEQUENCE,
    ),
    "norms of one input": Specimen(
        lambda: Formula(
            lambda m, x: m.left(m.first(x)) * m.right(m.second(x)),
            first=nn.LayerNorm(4),
            second=nn.LayerNorm(4),
            left=L(4, 3),
            right=L(4, 3),
        ),
        FLAT,
    ),
    "group norm": Specimen(lambda: S(nn.Conv2d(3, 4, 3), nn.GroupNorm(2, 4), nn.SiLU()), IMAGE),
    "instance norm": Specimen(
        lambda: S(nn.Conv1d(5, 4, 3, bias=False), nn.InstanceNorm1d(4, affine=True)), SEQUENCE
    ),
    "batch norm": Specimen(
        lambda: S(L(4, 6, False), nn.BatchNorm1d(6), nn.ReLU(), L(6, 2)), FLAT, is_training=True
    ),
    "batch norms after activations": Specimen(
        lambda: S(nn.BatchNorm1d(5), L(8, 6), nn.GELU(), nn.BatchNorm1d(5, momentum=0.3), L(6, 2)),
        SEQUENCE,
        is_training=True,
    ),
    "residual block with batch norms": Specimen(
        lambda: Residual(
            nn.Conv2d(3, 3, 3, padding=1, bias=False),
            nn.BatchNorm2d(3),
            nn.ReLU(),
            nn.Conv2d(3, 3, 3, padding=1, bias=False),
            nn.BatchNorm2d(3, momentum=0.3),
        ),
        IMAGE,
        is_training=True,
    ),
    "batch norm for evaluation": Specimen(
        lambda: with_statistics(S(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU())), IMAGE
    ),
}

CONVOLUTIONS = {
    "convolutions and pools": Specimen(
        lambda: S(
            nn.Conv2d(3, 4, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), L(36, 2)
        ),
        IMAGE,
    ),
    "depthwise": Specimen(
        lambda: S(nn.Conv2d(3, 6, 3, groups=3), nn.Hardswish(), nn.Conv2d(6, 2, 1)), IMAGE
    ),
    "dilated": Specimen(
        lambda: S(nn.Conv1d(5, 4, 2, dilation=2), nn.LeakyReLU(), nn.AvgPool1d(2)), SEQUENCE
    ),
    "upsampling": Specimen(
        lambda: S(nn.Conv2d(3, 4, 2, 2), nn.Mish(), nn.ConvTranspose2d(4, 1, 2, 2)), IMAGE
    ),
    "squeeze and excite": Specimen(
        lambda: Formula(
            lambda m, x: x * m.gate(x.mean((2, 3)))[..., None, None],
            gate=S(L(3, 2), nn.Tanh(), L(2, 3), nn.Sigmoid()),
        ),
        IMAGE,
    ),
    "patches and a class token": Specimen(
        lambda: Formula(
            lambda m, x: m.layer(
                torch.cat(
                    [m.token.expand(x.shape[0], -1, -1), m.patch(x).flatten(2).transpose(1, 2)], 1
                )
                + m.places
            )[:, 0],
            patch=nn.Conv2d(3, 8, 3, 3),
            token=learned(1, 1, 8),
            places=learned(1, 5, 8),
            layer=encoder_layer(norm_first=True),
        ),
        IMAGE,
    ),
}

ATTENTION = {
    "position table": Specimen(
        lambda: Formula(
            lambda m, x: m.out(x + m.table), out=L(8, 3), table=nn.Buffer(sinusoids(5, 8))
        ),
        SEQUENCE,
    ),
    "sliced position table": Specimen(
        lambda: Formula(
            lambda m, x: m.out(x + m.pe[: x.shape[1]]), out=L(8, 3), pe=nn.Buffer(sinusoids(9, 8))
        ),
        SEQUENCE,
    ),
    "learned positions": Specimen(
        lambda: Formula(
            lambda m, x: m.out(m.words(x) + m.places(torch.arange(x.shape[1]))),
            words=nn.Embedding(TOKENS, 8),
            places=nn.Embedding(9, 8),
            out=L(8, 3),
        ),
        (5,),
        takes_tokens=True,
    ),
    "class token": Specimen(
        lambda: Formula(
            lambda m, x: m.out(torch.cat([m.token.expand(x.shape[0], -1, -1), x], 1).cumsum(1)),
            token=learned(1, 1, 8),
            out=L(8, 2),
        ),
        SEQUENCE,
    ),
    "infinite mask": Specimen(
        lambda: Formula(
            lambda m, x: attend(m.qkv(x), m.mask), qkv=L(8, 12, False), mask=nn.Buffer(future(5))
        ),
        SEQUENCE,
    ),
    "learned attention bias": Specimen(
        lambda: Formula(
            lambda m, x: attend(m.qkv(x), m.offsets), qkv=L(8, 12, False), offsets=learned(5, 5)
        ),
        SEQUENCE,
    ),
    "rotary": Specimen(Rotary, SEQUENCE),
    "causal fused attention": Specimen(
        lambda: Formula(
            lambda m, x: F.scaled_dot_product_attention(
                *m.qkv(x).unflatten(-1, (3, 2, 4)).permute(2, 0, 3, 1, 4), is_causal=True
            ),
            qkv=L(8, 24, False),
        ),
        SEQUENCE,
    ),
    "multi-head attention": Specimen(
        lambda: Formula(
            lambda m, x: m.heads(x, x, x, need_weights=False)[0],
            heads=nn.MultiheadAttention(8, 2, batch_first=True),
        ),
        SEQUENCE,
    ),
    "encoder": Specimen(lambda: S(encoder_layer(), encoder_layer(activation="gelu")), SEQUENCE),
    "decoder layer": Specimen(
        lambda: Formula(
            lambda m, x: m.layer(x, x.tanh()),
            layer=nn.TransformerDecoderLayer(8, 2, 16, dropout=0.0, batch_first=True),
        ),
        SEQUENCE,
    ),
    "tied head": Specimen(lambda: tied_head(8), (5,), takes_tokens=True),
    "wide tied head": Specimen(lambda: tied_head(512), (5,), takes_tokens=True),
    "padding token": Specimen(
        lambda: S(nn.Embedding(TOKENS, 8, padding_idx=0), L(8, 3)),
        (9,),
        takes_tokens=True,
        untraced="padding_idx",
    ),
    "gpt2": Specimen(
        lambda: hugging_face("gpt2", n_positions=8, bos_token_id=0, eos_token_id=0),
        (6,),
        takes_tokens=True,
    ),
    "llama": Specimen(
        lambda: hugging_face("llama", intermediate_size=24, num_key_value_heads=1),
        (6,),
        takes_tokens=True,
    ),
    "bert": Specimen(
        lambda: hugging_face("bert", "AutoModel", intermediate_size=24, max_position_embeddings=8),
        (6,),
        takes_tokens=True,
        untraced="padding_idx",
    ),
}

SPECIMENS = DENSE | NORMS | CONVOLUTIONS | ATTENTION
