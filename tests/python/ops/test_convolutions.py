"""Convolutions, pools, resizing, padding, sampling and the norms of channels."""

import copy
import itertools
from functools import partial

import torch
from op_harness import case, normal, suite, tied, uniform, whole
from partita._testing import interpret
from torch import nn
from torch.nn import functional as F

aten = torch.ops.aten


def line():
    return normal(2, 4, 7)


def image():
    return normal(2, 4, 5, 6)


def volume():
    return normal(2, 2, 3, 4, 3)


def with_statistics(norm):
    norm.running_mean.normal_()
    norm.running_var.uniform_(0.5, 2)
    for parameter in norm.parameters():
        parameter.data.normal_()
    return norm


def resize(operand, **how):
    return case(partial(F.interpolate, **how), operand)


CONVOLUTIONS = {
    "conv1d, causal and depthwise": case(nn.Conv1d(4, 4, 3, padding=2, groups=4), line()),
    "conv1d without a batch": case(nn.Conv1d(4, 3, 2, stride=3, bias=False), normal(4, 7)),
    "conv2d": case(nn.Conv2d(4, 3, 3, padding=1), image()),
    "conv2d, strided, dilated and grouped": case(
        nn.Conv2d(4, 6, (3, 2), stride=(2, 1), padding=(1, 2), dilation=(1, 2), groups=2), image()
    ),
    "conv2d, pointwise": case(nn.Conv2d(4, 5, 1), image()),
    "conv2d, pointwise and strided": case(nn.Conv2d(4, 5, 1, stride=2), image()),
    "conv2d, pointwise and padded": case(nn.Conv2d(4, 2, 1, padding=1), image()),
    "conv2d of patches": case(nn.Conv2d(4, 5, 2, stride=2), image()),
    "conv2d to one pixel": case(nn.Conv2d(4, 1, (5, 6)), image()),
    "conv2d, same with an even kernel": case(nn.Conv2d(4, 2, (2, 4), padding="same"), image()),
    "conv2d, circular": case(nn.Conv2d(4, 2, 3, padding=1, padding_mode="circular"), image()),
    "conv2d with two filters a channel": case(nn.Conv2d(4, 8, 3, groups=4), image()),
    "conv2d of integers": case(F.conv2d, whole(-9, 9, 1, 2, 4, 4), whole(-9, 9, 3, 2, 2, 3)),
    "conv3d": case(nn.Conv3d(2, 3, (2, 3, 1), stride=(1, 2, 1), padding=(0, 1, 0)), volume()),
    "conv_transpose1d past its stride": case(
        nn.ConvTranspose1d(4, 2, 2, dilation=3, output_padding=2), line()
    ),
    "conv_transpose2d": case(nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2), image()),
    "conv_transpose2d with gaps": case(nn.ConvTranspose2d(4, 2, 2, stride=3), image()),
    "conv_transpose2d, pointwise": case(nn.ConvTranspose2d(4, 3, 1), image()),
    "conv_transpose3d": case(nn.ConvTranspose3d(2, 1, 2, 2, 1), volume()),
    "convolution": case(
        lambda x, w: aten.convolution(x, w, None, [2], [1], [1], True, [1], 1),
        image(),
        normal(4, 2, 3, 3),
    ),
    "conv_tbc": case(partial(F.conv_tbc, pad=1), normal(5, 2, 3), normal(3, 3, 4), normal(4)),
    "unfold": case(nn.Unfold((2, 3), dilation=(2, 1), padding=1, stride=(1, 2)), image()),
    "fold": case(nn.Fold((4, 5), (2, 3), padding=(0, 1), stride=(1, 2)), normal(2, 12, 9)),
    "fold of tiles, without a batch": case(nn.Fold((5, 4), 2, stride=2), normal(8, 4)),
}

POOLS = {
    "max_pool1d": case(nn.MaxPool1d(2, dilation=2, ceil_mode=True), line()),
    "max_pool2d of ties": case(nn.MaxPool2d(3, 2, 1, return_indices=True), tied(2, 3, 5, 6)),
    "max_pool2d, rounded up": case(nn.MaxPool2d(2, 3, 1, ceil_mode=True), normal(3, 5, 6)),
    "max_pool2d of NaN": case(
        lambda x: F.max_pool2d(x.log(), 2, return_indices=True), tied(2, 4, 6), gradients=False
    ),
    "max_pool3d": case(nn.MaxPool3d(2, 1, return_indices=True), volume()),
    "avg_pool1d": case(nn.AvgPool1d(3, 2, 1), line()),
    "avg_pool2d without its padding": case(nn.AvgPool2d(3, 1, 1, False, False), image()),
    "avg_pool2d, rounded up": case(nn.AvgPool2d(3, 2, 1, ceil_mode=True), image()),
    "avg_pool2d with a divisor": case(nn.AvgPool2d(2, divisor_override=3), image()),
    "avg_pool3d": case(nn.AvgPool3d(2, ceil_mode=True), volume()),
    "lp_pool2d": case(nn.LPPool2d(2, 2), image()),
    "adaptive_avg_pool1d, growing": case(nn.AdaptiveAvgPool1d(9), line()),
    "adaptive_avg_pool2d": case(nn.AdaptiveAvgPool2d((3, 4)), image()),
    "adaptive_avg_pool2d to one": case(nn.AdaptiveAvgPool2d(1), image()),
    "adaptive_avg_pool3d": case(nn.AdaptiveAvgPool3d((None, 2, 1)), volume()),
    "adaptive_max_pool1d": case(nn.AdaptiveMaxPool1d(1, return_indices=True), tied(2, 3, 7)),
    "adaptive_max_pool2d": case(nn.AdaptiveMaxPool2d((2, 4), return_indices=True), image()),
    "adaptive_max_pool3d": case(nn.AdaptiveMaxPool3d(2), volume()),
    "max_unpool2d": case(
        lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2),
        image(),
        decomposed=True,
    ),
}

RESIZING = {
    "nearest, doubled": resize(image(), scale_factor=2),
    "nearest, to a size": resize(image(), size=(7, 4)),
    "nearest, by a fraction": resize(line(), scale_factor=1.7),
    "nearest, barely": resize(image(), scale_factor=(1.15, 2.15)),
    "nearest, of bytes": resize(whole(0, 255, 1, 2, 3, 3).byte(), size=5),
    "nearest, a volume": resize(volume(), size=(5, 3, 6)),
    "nearest-exact": resize(image(), size=(8, 4), mode="nearest-exact"),
    "area": resize(image(), size=(2, 4), mode="area"),
    "linear": resize(line(), scale_factor=1.6, mode="linear"),
    "linear to one": resize(line(), size=1, mode="linear", align_corners=True),
    "bilinear, barely": resize(image(), scale_factor=(1.15, 0.7), mode="bilinear"),
    "bicubic, barely": resize(image(), scale_factor=(1.15, 0.7), mode="bicubic"),
    "trilinear": resize(volume(), scale_factor=2, mode="trilinear"),
    **{
        f"{mode}, corners {corners}, antialias {antialias}": resize(
            image(), size=(8, 4), mode=mode, align_corners=corners, antialias=antialias
        )
        for mode, corners, antialias in itertools.product(
            ["bilinear", "bicubic"], [False, True], [False, True]
        )
    },
    "antialias by a factor": resize(image(), scale_factor=0.45, mode="bilinear", antialias=True),
    "lanczos": resize(image(), size=(8, 4), mode="lanczos", antialias=True),
    "pad with a value, and crop": case(partial(F.pad, pad=(2, -1, 0, 1, 1, 0), value=3), image()),
    "pad integers": case(partial(F.pad, pad=(1, 2), value=-100), whole(0, 9, 2, 3)),
    **{
        f"pad {mode} by {pad}": case(partial(F.pad, pad=pad, mode=mode), image())
        for mode in ["reflect", "replicate", "circular"]
        for pad in [(2, 1, 0, 3), (-2, 4, 1, -1)]
    },
    "reflection_pad1d": case(lambda x: aten.reflection_pad1d(x, [3, 2]), line()),
    "replication_pad3d": case(lambda x: aten.replication_pad3d(x, [1, 0, 2, 1, 0, 1]), volume()),
    "pixel_shuffle": case(nn.PixelShuffle(2), normal(2, 8, 2, 3)),
    "pixel_unshuffle": case(nn.PixelUnshuffle(2), normal(3, 4, 6)),
    "channel_shuffle": case(nn.ChannelShuffle(2), normal(2, 6, 3)),
}

SAMPLING = {
    **{
        f"grid_sample, {mode}, {outside}, corners {corners}": case(
            partial(F.grid_sample, mode=mode, padding_mode=outside, align_corners=corners),
            normal(2, 2, 4, 5),
            uniform(-2.5, 2.5, 2, 3, 2, 2),
            tolerance=1e-4,
        )
        for mode, outside, corners in itertools.product(
            ["bilinear", "nearest", "bicubic"], ["zeros", "border", "reflection"], [False, True]
        )
    },
    "grid_sample on whole places": case(
        partial(F.grid_sample, padding_mode="border", align_corners=True),
        normal(1, 2, 5, 5),
        tied(1, 3, 3, 2) / 2,
    ),
    "grid_sample of a volume": case(
        partial(F.grid_sample, align_corners=False), volume(), uniform(-1.2, 1.2, 2, 2, 1, 3, 3)
    ),
    "affine_grid": case(lambda x: F.affine_grid(x, [2, 1, 3, 4], False), normal(2, 2, 3)),
    "affine_grid of a volume": case(
        lambda x: F.affine_grid(x, [2, 1, 2, 3, 2], True), normal(2, 3, 4)
    ),
}

NORMS = {
    "batch_norm of rows": case(with_statistics(nn.BatchNorm1d(3)), normal(5, 3)),
    "batch_norm": case(with_statistics(nn.BatchNorm2d(4)), image() + 3),
    "batch_norm without statistics": case(
        nn.BatchNorm3d(2, affine=False, track_running_stats=False), volume()
    ),
    "instance_norm": case(nn.InstanceNorm2d(4, affine=True), image()),
    "instance_norm with statistics": case(
        with_statistics(nn.InstanceNorm1d(4, track_running_stats=True)), line()
    ),
    "group_norm": case(nn.GroupNorm(2, 4), image()),
    "group_norm of rows": case(nn.GroupNorm(2, 6, affine=False), normal(3, 6), tolerance=1e-4),
    "native_group_norm": case(
        lambda x, w, b: aten.native_group_norm(x, w, b, 2, 4, 7, 2, 1e-3)[0],
        line(),
        normal(4),
        normal(4),
    ),
    "local_response_norm": case(nn.LocalResponseNorm(3, alpha=0.5), image()),
}

test_op = suite(CONVOLUTIONS | POOLS | RESIZING | SAMPLING | NORMS)


def test_training_moves_the_running_statistics():
    batch_norm = with_statistics(nn.BatchNorm2d(4, momentum=0.3))
    instance_norm = with_statistics(nn.InstanceNorm2d(4, track_running_stats=True))
    model, x = nn.Sequential(batch_norm, nn.ReLU(), instance_norm, batch_norm), image() + 1
    reference = copy.deepcopy(model)
    reference(x)
    step = interpret(
        model, (x,), loss=lambda model, x: model(x).square().mean(), devices=3, random_strategy=1
    )
    for name, wanted in reference.named_buffers():
        if wanted.is_floating_point():
            torch.testing.assert_close(step.buffers[name], wanted)
