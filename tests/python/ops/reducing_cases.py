"""Reductions, scans, products and distances."""

import math

import torch
from op_harness import case, exactly, flags, normal, tied, uniform, whole
from torch.nn import functional as F

WITH_NAN = exactly(1, math.nan, 3, -2, 0, 5).reshape(2, 3)
HIDDEN = exactly(1, -math.inf, 3, -math.inf, -math.inf, -math.inf).reshape(2, 3)
WITH_ZERO_ROW = normal(4, 5) * exactly(1, 0, 1, 1)[:, None]


def along(name, x, **options):
    function = getattr(torch, name)
    return case(
        lambda x: (function(x), function(x, 1), function(x, -1, keepdim=True)), x, **options
    )


def norms(x):
    orders = 0, 1, 2, 3, 0.5, math.inf, -math.inf
    return [torch.linalg.vector_norm(x, order, 1) for order in orders]


def einsums(a, b, c):
    return (
        torch.einsum("bij,bjk->bik", a, b),
        torch.einsum("...ij,jj->...", a, c),
        torch.einsum("bij,jl,alk->k", a, c, b),
        torch.einsum("ii", c),
    )


def vectors(a, b, m):
    return a @ b, m @ a, a @ m.T, a.dot(b), a.outer(b), m.inner(a), m.addr(m[:, 0], b, beta=2)


def experts(rows, weights, ends):
    return F.grouped_mm(rows, weights.transpose(1, 2), offs=ends)


CASES = {
    **{name: along(name, normal(3, 4, 5)) for name in ("sum", "mean")},
    **{name: along(name, tied(3, 4, 5)) for name in ("prod", "max", "min", "amax", "amin")},
    **{name: along(name, tied(3, 4, 5)) for name in ("argmax", "argmin", "any", "all")},
    **{name: along(name, WITH_NAN) for name in ("nansum", "nanmean")},
    "NaN is the extreme": case(
        lambda x: (x.max(1), x.argmin(0), x.amin()), WITH_NAN, gradients=False
    ),
    "integers and flags": case(
        lambda n, f: (n.sum(), n.prod(1), f.sum(0), f.cumsum(1), f.amax(0), n.count_nonzero()),
        whole(0, 4, 3, 4).byte(),
        flags(3, 4),
    ),
    "no dimensions": case(lambda x: (x.sum(0), x.max(0), x.softmax(0), x.cumsum(0)), normal()),
    "no elements": case(lambda x: (x[:0].sum(0), x[:0].prod(), x[:0].mean(0)), normal(2, 3)),
    "variance": case(
        lambda x: (x.var(), x.var(1, correction=0), torch.std_mean(x, (0, 2))), normal(3, 4, 5) + 9
    ),
    "deviation of equal elements": case(lambda x: x.std(1), WITH_ZERO_ROW),
    "vector norms": case(norms, normal(4, 5)),
    "norm of zeros": case(lambda x: (x.norm(dim=1), x.norm(3, 1)), WITH_ZERO_ROW),
    "normalize": case(F.normalize, normal(4, 5)),
    "logsumexp": case(lambda x: x.logsumexp(1), HIDDEN),
    "softmax": case(lambda x: (x.softmax(1), x.log_softmax(0)), normal(5, 7) * 20),
    "softmax of hidden scores": case(
        lambda x: (x.softmax(1), torch.ops.aten._safe_softmax(x, 1)), HIDDEN
    ),
    "cumsum": case(lambda x: x.cumsum(0), normal(5, 3)),
    "cumprod": case(lambda x: x.cumprod(1), tied(3, 6)),
    "cummax": case(lambda x: (x.cummax(1), x.cummin(0)), tied(3, 6)),
    "logcumsumexp": case(lambda x: x.logcumsumexp(1), normal(3, 5)),
    "diff": case(lambda x, y: x.diff(2, 1, prepend=y), normal(3, 5), normal(3, 2)),
    "histc": case(lambda x: (x.histc(4, -1, 2), x.histc(3)), tied(30), gradients=False),
    "linear": case(F.linear, normal(2, 3, 4), normal(5, 4), normal(5)),
    "bilinear": case(F.bilinear, normal(2, 3), normal(2, 4), normal(5, 3, 4), normal(5)),
    "matmul broadcasts": case(torch.matmul, normal(2, 1, 3, 4), normal(5, 4, 2)),
    "vectors": case(vectors, normal(4), normal(4), normal(3, 4)),
    "addmm": case(
        lambda c, a, b: c.addmm(a, b, beta=2, alpha=3), normal(5), normal(3, 4), normal(4, 5)
    ),
    "a beta of 0 hides NaN": case(lambda c, a: c.addmm(a.T, a, beta=0), WITH_NAN[0], normal(2, 3)),
    "batches": case(
        lambda c, a, b: (a.bmm(b), c.baddbmm(a, b), c.addbmm(a, b)),
        normal(3, 5),
        normal(2, 3, 4),
        normal(2, 4, 5),
    ),
    "einsum": case(einsums, normal(2, 3, 4), normal(2, 4, 5), normal(4, 4)),
    "tensordot": case(
        lambda a, b: torch.tensordot(a, b, ([0, 2], [1, 0])), normal(2, 3, 4), normal(4, 2, 5)
    ),
    "cosine_similarity": case(F.cosine_similarity, normal(4, 5), normal(1, 5)),
    "pairwise_distance": case(F.pairwise_distance, normal(4, 5), normal(4, 5)),
    "cdist": case(
        lambda a, b: [torch.cdist(a, b, p) for p in (1, 2, math.inf)], tied(2, 4, 3), tied(5, 3)
    ),
    "differences of bytes wrap around": case(
        F.pairwise_distance, whole(0, 9, 4, 5).byte(), whole(0, 9, 5).byte(), gradients=False
    ),
    "cdist by a product": case(torch.cdist, normal(27, 3), uniform(4, 5, 2, 3)),
    "experts, of which one has no rows": case(
        experts,
        normal(7, 8).bfloat16(),
        normal(3, 16, 8).bfloat16(),
        torch.tensor([2, 2, 7], dtype=torch.int32),
    ),
    "pdist": case(F.pdist, normal(5, 3)),
}
