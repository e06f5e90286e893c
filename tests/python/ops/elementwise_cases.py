"""Arithmetic, logic, activations and special functions."""

import math

import torch
from op_harness import case, exactly, flags, normal, tied, uniform, whole
from torch.nn import functional as F

EDGES = exactly(
    0, -0.0, 0.5, -0.5, 1, -1, 2.5, -2.5, 3, -3, 6, 30, -30, math.inf, -math.inf, math.nan
)
FINITE = EDGES[:-3]


def each(names, *operands, source=torch, **options):
    """Functions that take the same operands. Each is a case, so that gradients stay apart."""
    return {name: case(getattr(source, name), *operands, **options) for name in names.split()}


def pairs(values):
    """Operands that broadcast to every pair."""
    return values[:, None].clone(), values


def promotions(byte, integer, half, single, flag):
    return (
        byte + 250, byte - integer, byte * 0.5, integer / 2, half + single, half + single[0],
        integer + single[0], flag + flag, flag * 2, byte + integer[0], -byte, byte > -1,
        integer.sqrt(), integer**2, 2**byte, torch.where(flag, integer, 0.5), integer.clamp(0.5),
    )  # fmt: skip


def of_integers(a, b):
    return (
        a // b, a % b, a.fmod(b), a.div(b, rounding_mode="trunc"), a & b, a | b, a ^ b, ~a,
        a << b.abs(), a >> b.abs(), a.abs(), a.sign(), a.floor(), torch.isin(a, b),
        a.add(b, alpha=3),
    )  # fmt: skip


def comparisons(a, b):
    return (
        a == b, a != b, a < b, a <= b, a > b, a >= b, a.isclose(b), a.isnan(), a.isinf(),
        a.isfinite(), a.isposinf(), a.isneginf(), a.signbit(), a.logical_and(b), a.logical_or(b),
        a.logical_xor(b), a.logical_not(),
    )  # fmt: skip


CASES = {
    **each("neg abs sign floor ceil round trunc reciprocal square nan_to_num relu sigmoid", EDGES),
    **each("exp exp2 expm1 log log2 log10 log1p sqrt rsqrt erf erfc erfinv logit", EDGES),
    **each("sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh", EDGES),
    **each("frac sinc deg2rad", FINITE),
    **each("lgamma digamma", uniform(0.2, 9, 7)),
    **each("relu6 hardtanh hardsigmoid leaky_relu elu selu celu softplus", EDGES, source=F),
    **each("hardswish gelu silu mish logsigmoid hardshrink softshrink", FINITE, source=F),
    **each("add sub mul div", normal(3, 1, 5), uniform(1, 2, 4, 1)),
    **each("maximum minimum fmax fmin", *pairs(EDGES)),
    **each("atan2 copysign hypot logaddexp pow", *pairs(FINITE[:-2])),
    "xlogy": case(torch.xlogy, *pairs(exactly(0, 0.5, 3))),
    **each("remainder fmod", normal(5, 1) * 4, exactly(-1.5, 0.7, 2)),
    "logarithms of infinities added": case(torch.logaddexp, *pairs(EDGES), gradients=False),
    "1 // 0.1 is 9": case(torch.floor_divide, *pairs(exactly(1, 0.1, -7, 2, 0)), gradients=False),
    "powers of numbers": case(
        lambda x: [x**e for e in (0, 1, 2, 3, 0.5, -0.5, -1, -2, 1.7)] + [1.5**x],
        uniform(0.5, 2, 5),
    ),
    "scaled operands": case(
        lambda a, b, c: (a.sub(b, alpha=2), 3 - a, a.addcmul(b, c, value=2), a.addcdiv(b, c)),
        normal(4, 3),
        normal(3),
        uniform(1, 2, 4, 1),
    ),
    "lerp": case(torch.lerp, normal(5), normal(5), exactly(0, 0.3, 0.5, 1, 2)),
    "clamp to numbers": case(lambda x: (x.clamp(-1, 1), x.clamp_min(0), x.clamp_max(0)), tied(20)),
    "clamp to tensors": case(torch.clamp, tied(60), tied(60), tied(60)),
    "where": case(torch.where, flags(4, 1), normal(4, 3), normal(3)),
    "masked_fill": case(torch.masked_fill, normal(4, 3), flags(3), normal()),
    "prelu": case(F.prelu, tied(2, 3, 4), normal(3)),
    "glu": case(lambda x: F.glu(x, 0), normal(6, 3)),
    "threshold": case(lambda x: F.threshold(x, 1, -4), tied(12)),
    "gelu by tanh": case(lambda x: F.gelu(x, approximate="tanh"), FINITE),
    "softplus with a low threshold": case(lambda x: F.softplus(x, 2, 1), FINITE),
    "round to decimals": case(lambda x: x.round(decimals=1), normal(6)),
    "comparisons": case(comparisons, *pairs(EDGES), gradients=False),
    "integers": case(
        of_integers, whole(-9, 9, 12, 1), torch.tensor([-3, -1, 2, 5]), gradients=False
    ),
    "adding flags times false": case(
        lambda f, at: f.index_add(0, at, ~f, alpha=False), flags(4), whole(0, 4, 4), gradients=False
    ),
    "type promotion": case(
        promotions,
        whole(0, 12, 5).byte(),
        whole(0, 9, 5).int(),
        normal(5).half(),
        normal(5),
        flags(5),
        gradients=False,
    ),
}
