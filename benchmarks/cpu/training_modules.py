"""The modules that training.py times, each with a batch and a loss."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional


@dataclass
class Workload:
    model: nn.Module
    batch: tuple[Tensor, Tensor]


def loss(model: nn.Module, inputs: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(model(inputs).flatten(0, -2), labels.flatten())


def on_tokens(model: nn.Module, words: int, rows: int, length: int) -> Workload:
    inputs, labels = torch.randint(words, (2, rows, length))
    return Workload(model, (inputs.clone(), labels.clone()))


def on_images(model: nn.Module, rows: int, side: int) -> Workload:
    return Workload(model, (torch.randn(rows, 3, side, side), torch.randint(10, (rows,))))


class DecoderBlock(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.mix = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = (
            part.unflatten(2, (self.heads, -1)).transpose(1, 2)
            for part in self.project(x).chunk(3, 2)
        )
        seen = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.mix(seen.transpose(1, 2).flatten(2))
        result: Tensor = x + self.mlp(x)
        return result


def decoder(width: int, heads: int, layers: int, words: int, rows: int, length: int) -> Workload:
    blocks = [DecoderBlock(width, heads) for _ in range(layers)]
    head = [nn.LayerNorm(width), nn.Linear(width, words, bias=False)]
    return on_tokens(nn.Sequential(nn.Embedding(words, width), *blocks, *head), words, rows, length)


def encoder(width: int, heads: int, layers: int, words: int, rows: int, length: int) -> Workload:
    layer = nn.TransformerEncoderLayer(width, heads, 4 * width, dropout=0.0, batch_first=True)
    stack = nn.TransformerEncoder(layer, layers, enable_nested_tensor=False)
    model = nn.Sequential(nn.Embedding(words, width), stack, nn.Linear(width, words))
    return on_tokens(model, words, rows, length)


def normed_convolution(
    inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1
) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            normed_convolution(inputs, outputs, 3, stride),
            nn.ReLU(),
            normed_convolution(outputs, outputs, 3),
        )
        self.skip = nn.Identity() if stride == 1 else normed_convolution(inputs, outputs, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu(self.body(x) + self.skip(x))


def classifier(width: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 10)]


def resnet(width: int, stages: int, rows: int, side: int) -> Workload:
    layers = [normed_convolution(3, width, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    for stage in range(stages):
        stride = 2 if stage > 0 else 1
        layers.append(ResidualBlock(width, width * stride, stride))
        width *= stride
        layers.append(ResidualBlock(width, width, 1))
    return on_images(nn.Sequential(*layers, *classifier(width)), rows, side)


def mobilenet(width: int, stages: int, rows: int, side: int) -> Workload:
    layers = [normed_convolution(3, width, 3, 2), nn.ReLU6()]
    for _ in range(stages):
        layers += [normed_convolution(width, width, 3, 2, groups=width), nn.ReLU6()]
        layers += [normed_convolution(width, 2 * width, 1), nn.ReLU6()]
        width *= 2
    return on_images(nn.Sequential(*layers, *classifier(width)), rows, side)


def plain_convnet(width: int, rows: int, side: int) -> Workload:
    layers: list[nn.Module] = []
    for inputs, outputs in ((3, width), (width, 2 * width)):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
    head = nn.Linear(2 * width * (side // 4) ** 2, 10)
    return on_images(nn.Sequential(*layers, nn.Flatten(), head), rows, side)


class Tagger(nn.Module):
    def __init__(self, layers: nn.RNNBase, words: int) -> None:
        super().__init__()
        self.embed, self.layers = nn.Embedding(words, layers.input_size), layers
        self.head = nn.Linear(layers.hidden_size * (1 + layers.bidirectional), words)

    def forward(self, tokens: Tensor) -> Tensor:
        logits: Tensor = self.head(self.layers(self.embed(tokens))[0])
        return logits


def recurrent(
    kind: type[nn.LSTM | nn.GRU], width: int, words: int, rows: int, length: int, both_ways: bool
) -> Workload:
    layers = kind(width, width, num_layers=2, batch_first=True, bidirectional=both_ways)
    return on_tokens(Tagger(layers, words), words, rows, length)


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "decoder-small": partial(decoder, 64, 4, 2, words=256, rows=8, length=32),
    "decoder-large": partial(decoder, 768, 12, 2, words=8192, rows=2, length=512),
    "encoder-small": partial(encoder, 96, 6, 3, words=100, rows=16, length=50),
    "encoder-large": partial(encoder, 512, 8, 4, words=1000, rows=8, length=128),
    "convnet-small": partial(plain_convnet, 16, rows=32, side=28),
    "resnet-small": partial(resnet, 16, 3, rows=16, side=32),
    "resnet-large": partial(resnet, 64, 4, rows=8, side=160),
    "mobilenet": partial(mobilenet, 32, 4, rows=16, side=128),
    "lstm-small": partial(recurrent, nn.LSTM, 48, words=50, rows=8, length=20, both_ways=True),
    "lstm-large": partial(recurrent, nn.LSTM, 512, words=1000, rows=32, length=64, both_ways=False),
    "gru": partial(recurrent, nn.GRU, 200, words=500, rows=20, length=50, both_ways=True),
}
