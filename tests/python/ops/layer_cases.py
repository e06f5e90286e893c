"""Attention, norms and losses."""

import math
from functools import partial

import torch
from op_harness import case, exactly, flags, normal, tied, uniform, whole
from torch import nn
from torch.nn import functional as F

aten = torch.ops.aten
ALL = [True] * 3
attention = F.scaled_dot_product_attention
HEADS = normal(2, 4, 5, 6), normal(2, 4, 7, 6), normal(2, 4, 7, 3)
GROUPED = normal(2, 6, 5, 4), normal(2, 2, 5, 4), normal(2, 2, 5, 4)
# The first query sees no key.
BLINDING = flags(2, 1, 5, 7) & (torch.arange(5)[:, None] > 0)
LABELS = torch.tensor([3, -100, 0, 6, -100])
SIGNS = exactly(1, -1, -1, 1, 1)


def reduced(loss, *operands, **arguments):
    reductions = "none", "mean", "sum"
    return case(
        lambda *xs: [loss(*xs, reduction=one, **arguments) for one in reductions], *operands
    )


def with_weights(loss):
    """PyTorch gives a loss's weights no gradient."""
    return lambda x, y, weights, **more: loss(x, y, weight=weights.detach(), **more)


def norm_gradients(upstream, x, weight):
    _, *saved = torch.native_layer_norm(x, [4], weight, weight, 1e-5)
    of_layers = aten.native_layer_norm_backward(upstream, x, [4], *saved, weight, weight, ALL)
    _, *saved = torch.native_group_norm(x, weight, weight, 3, 4, 4, 2, 1e-5)
    return of_layers, aten.native_group_norm_backward(upstream, x, *saved, weight, 3, 4, 4, 2, ALL)


def convolution_gradients(upstream, x, weight):
    options = [2, 1], [1, 0], [1, 1]
    return (
        aten.convolution_backward(upstream, x, weight, [6], *options, False, [0, 0], 2, ALL),
        aten.convolution_backward(x, upstream, weight, [4], *options, True, [0, 0], 2, ALL),
    )


def pool_gradients(upstream, x):
    window = [3, 3], [2, 2], [1, 1]
    _, places = aten.max_pool2d_with_indices(x, *window)
    return (
        aten.avg_pool2d_backward(upstream, x, *window, False, False, None),
        aten._adaptive_avg_pool2d_backward(upstream, x),
        aten.max_pool2d_with_indices_backward(upstream, x, *window, [1, 1], False, places),
    )


def chunked_entropy(x, weight, labels):
    options = nn.LinearCrossEntropyOptions(batch_chunk_size=2, allow_retain_graph=True)
    return [
        F.linear_cross_entropy(x, weight, labels, reduction=reduction, options=options)
        for reduction in ("mean", "none")
    ]


weighted_entropy = with_weights(F.cross_entropy)

CASES = {
    "attention": case(partial(attention, scale=0.7), *HEADS),
    "causal attention to more keys": case(partial(attention, is_causal=True), *HEADS),
    "attention with a row of hidden keys": case(attention, *HEADS, BLINDING),
    "attention with a trained bias": case(attention, *HEADS, normal(4, 5, 7)),
    "grouped attention": case(partial(attention, is_causal=True, enable_gqa=True), *GROUPED),
    "grouped attention with a mask": case(
        partial(attention, enable_gqa=True), *GROUPED, normal(6, 5, 5)
    ),
    "attention without heads": case(attention, normal(5, 4), normal(3, 4), normal(3, 2)),
    "attention to shared keys": case(
        attention, normal(2, 3, 5, 4), normal(1, 1, 3, 4), normal(1, 1, 3, 4)
    ),
    "a transformer's layer": case(nn.TransformerEncoderLayer(8, 2, 6, dropout=0), normal(5, 3, 8)),
    "layer norm": case(
        lambda x, w, b: F.layer_norm(x, (4, 5), w, b), normal(3, 4, 5), normal(4, 5), normal(4, 5)
    ),
    "layer norm with only a bias": case(
        lambda x, b: F.layer_norm(x, (5,), None, b), normal(3, 5), normal(5)
    ),
    "norms' backward ops": case(
        norm_gradients, normal(3, 4, 4), normal(3, 4, 4), normal(4), gradients=False
    ),
    "convolutions' backward op": case(
        convolution_gradients, normal(2, 6, 3, 3), normal(2, 4, 5, 4), normal(6, 2, 3, 2)
    ),
    "pools' backward ops": case(pool_gradients, normal(2, 3, 3, 2), normal(2, 3, 5, 4)),
    "embeddings' backward op": case(
        lambda g, ids: aten.embedding_dense_backward(g, ids, 5, 1, True),
        normal(2, 6, 3),
        whole(0, 4, 2, 6),
        gradients=False,
    ),
    "a group norm's statistics": case(
        lambda x: torch.native_group_norm(x, None, None, 3, 4, 2, 2, 1e-5), normal(3, 4, 2)
    ),
    "unpooling overlapping windows": case(
        lambda x: F.max_unpool2d(*F.max_pool2d(x, 3, 1, return_indices=True), 3, 1),
        normal(2, 2, 5, 5),
    ),
    "cross entropy in chunks": case(chunked_entropy, normal(5, 3), normal(7, 3), LABELS),
    "RMS norm": case(
        lambda x, w: (F.rms_norm(x, (5,), w), F.rms_norm(x, (5,), eps=0.1)), normal(3, 5), normal(5)
    ),
    "weight norm": case(torch._weight_norm, normal(4, 3, 2), normal(4, 1, 1)),
    "cross entropy": reduced(F.cross_entropy, normal(5, 7), LABELS),
    "cross entropy of an image": reduced(
        F.cross_entropy, normal(2, 4, 3, 2), whole(0, 4, 2, 3, 2), ignore_index=1
    ),
    "cross entropy of one row": reduced(F.cross_entropy, normal(7), torch.tensor(2)),
    "cross entropy with hidden classes": reduced(
        F.cross_entropy, exactly(1, -math.inf, 2), torch.tensor(2)
    ),
    "cross entropy of no labels": reduced(
        F.cross_entropy, normal(2, 7), torch.tensor([-100, -100])
    ),
    "weighted cross entropy": reduced(weighted_entropy, normal(5, 7), LABELS, uniform(0, 2, 7)),
    "smoothed cross entropy": reduced(F.cross_entropy, normal(5, 7), LABELS, label_smoothing=0.2),
    "weighted, smoothed cross entropy": reduced(
        weighted_entropy, normal(5, 7), LABELS, uniform(0, 2, 7), label_smoothing=0.2
    ),
    "cross entropy of probabilities": reduced(
        weighted_entropy,
        normal(5, 7, 2),
        uniform(0, 1, 5, 7, 2),
        uniform(0, 2, 7),
        label_smoothing=0.2,
    ),
    "nll": reduced(with_weights(F.nll_loss), normal(5, 7), LABELS, uniform(0, 2, 7)),
    "mse": reduced(F.mse_loss, normal(4, 3), normal(4, 3)),
    "l1": reduced(F.l1_loss, tied(4, 3), tied(4, 3)),
    "smooth l1": reduced(F.smooth_l1_loss, tied(4, 5), tied(4, 5), beta=2),
    "huber": reduced(F.huber_loss, tied(4, 5), tied(4, 5), delta=2),
    "bce": reduced(
        with_weights(F.binary_cross_entropy),
        uniform(0.1, 0.9, 4, 3),
        uniform(0, 1, 4, 3),
        uniform(0, 2, 3),
    ),
    "bce when certain": case(
        lambda p, y: F.binary_cross_entropy(p, y.detach()), exactly(0, 0, 1, 1), exactly(0, 1, 0, 1)
    ),
    "bce of logits": reduced(
        partial(F.binary_cross_entropy_with_logits, pos_weight=uniform(0, 2, 3)),
        tied(4, 3) * 30,
        uniform(0, 1, 4, 3),
    ),
    "kl_div": case(partial(F.kl_div, reduction="batchmean"), normal(4, 3), tied(4, 3).abs()),
    "kl_div of logarithms": case(
        partial(F.kl_div, reduction="sum", log_target=True), normal(4, 3), normal(4, 3)
    ),
    "poisson": reduced(F.poisson_nll_loss, normal(5), uniform(0.1, 4, 5), full=True),
    "soft margin": reduced(
        lambda x, y, **more: F.soft_margin_loss(x, y.detach(), **more), normal(5), SIGNS
    ),
    "margin ranking": reduced(F.margin_ranking_loss, tied(5), tied(5), SIGNS, margin=1),
    "hinge embedding": reduced(F.hinge_embedding_loss, tied(5), SIGNS),
    "cosine embedding": reduced(
        F.cosine_embedding_loss, normal(5, 3), normal(5, 3), SIGNS, margin=-0.2
    ),
    "triplet margin": reduced(
        F.triplet_margin_loss, normal(5, 3), normal(5, 3), normal(5, 3), swap=True
    ),
    "multi margin": reduced(
        with_weights(F.multi_margin_loss), normal(5, 7), whole(0, 7, 5), uniform(0, 2, 7), p=2
    ),
}
