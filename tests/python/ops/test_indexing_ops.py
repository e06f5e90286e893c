"""Lookups, scatters, embeddings and sorts."""

import partita
import pytest
import torch
import torch.nn.functional as F
from op_harness import case, exactly, flags, normal, suite, tied, uniform, whole
from partita._testing import interpret
from torch import nn

NAN, INF = float("nan"), float("inf")


def distinct(count, *shape):
    """Indices below `count`, none twice along the last dimension."""
    return torch.rand(*shape[:-1], count).argsort()[..., : shape[-1]].contiguous()


def assigned(place, accumulate=False):
    """`x[place(*indices)] = values`, on a copy."""

    def assign(x, values, *indices):
        x = x.clone()
        if accumulate:
            x[place(*indices)] += values
        else:
            x[place(*indices)] = values
        return x

    return assign


def filled(x, mask):
    x = x.clone()
    x[mask] = 2
    return x


READS = {
    "rows": case(lambda x, i: x[i], normal(5, 3), whole(-5, 5, 2, 4)),
    "columns": case(lambda x, i: x[:, i], normal(3, 5), whole(-5, 5, 4).int()),
    "a single index": case(lambda x, i: x[:, i], normal(3, 5), whole(0, 5)),
    "a table of one row": case(lambda x, i: x[i], normal(1, 3), whole(-1, 1, 4)),
    "indices that broadcast": case(
        lambda x, i, j: x[:, i, j], normal(2, 4, 5, 3), whole(-4, 4, 3, 1), whole(-5, 5, 2)
    ),
    "indices that lie apart": case(
        lambda x, i, j: x[:, i, :, j], normal(2, 4, 3, 5), whole(0, 4, 6), whole(0, 5, 6)
    ),
    "one of each row": case(lambda x, j: x[torch.arange(4), j], normal(4, 5, 3), whole(0, 5, 4)),
    "several of each row": case(
        lambda x, j: x[torch.arange(4)[:, None], j], normal(4, 5), whole(0, 5, 4, 3)
    ),
    "the same of each row": case(
        lambda x, j: x[torch.arange(4)[:, None], j], normal(4, 5), whole(0, 5, 1, 3)
    ),
    "a diagonal": case(lambda x: x[torch.arange(4), torch.arange(4)], normal(4, 4)),
    "a grid of all": case(
        lambda x: x[torch.arange(3)[None, :], torch.arange(4)[:, None]], normal(3, 4)
    ),
    "a batch of one": case(
        lambda x, j: x[torch.arange(1)[:, None, None], j], flags(1, 5), whole(0, 5, 1, 2, 3)
    ),
    "a list": case(lambda x: x[:, [2, 0, -1]], normal(2, 4)),
    "booleans": case(lambda x, i: x[i], flags(6, 2), whole(0, 6, 5)),
    "index_select": case(lambda x, i: x.index_select(1, i), normal(2, 5, 3), whole(0, 5, 7)),
    "index_select of a number": case(lambda x, i: x.index_select(0, i), normal(), whole(0, 1, 1)),
    "gather": case(lambda x, i: x.gather(1, i), normal(3, 5, 2), whole(0, 5, 3, 7, 2)),
    "gather from a corner": case(
        lambda x, i: x.gather(-1, i), normal(4, 3, 5), whole(0, 5, 2, 1, 6)
    ),
    "gather at expanded indices": case(
        lambda x, i: x.gather(1, i[..., None].expand(-1, -1, 3)), normal(2, 5, 3), whole(0, 5, 2, 4)
    ),
    "take": case(torch.take, normal(3, 4), whole(-12, 12, 2, 5)),
    "take_along_dim": case(lambda x, i: x.take_along_dim(i, 1), normal(3, 4), whole(0, 4, 1, 5)),
    "take_along_dim, flat": case(torch.take_along_dim, normal(3, 4), whole(0, 12, 2, 2)),
    "one_hot": case(lambda i: F.one_hot(i, 5), whole(0, 5, 2, 3)),
    "repeat_interleave": case(lambda x: x.repeat_interleave(3, dim=1), normal(2, 3, 2)),
    "repeat_interleave, flat": case(lambda x: x.repeat_interleave(2), normal(2, 3)),
    "repeat_interleave by counts": case(
        lambda x, n: x.repeat_interleave(n, dim=0, output_size=6),
        normal(4, 2),
        torch.tensor([2, 0, 1, 3]),
    ),
}

WRITES = {
    "assigning rows": case(assigned(lambda i: i), normal(6, 3), normal(4, 3), distinct(6, 4)),
    "assigning at a single index": case(
        assigned(lambda i: i), normal(6, 3), normal(3), whole(0, 6), gradients=False
    ),
    "assigning one row to many": case(
        assigned(lambda i: i), normal(6, 3), normal(3), distinct(6, 4)
    ),
    "assigning a column to rows": case(
        assigned(lambda i: i), normal(6, 3), normal(4, 1), distinct(6, 4)
    ),
    "assigning one of each row": case(
        assigned(lambda j: (torch.arange(4), j)), normal(4, 5, 2), normal(4, 2), whole(-5, 5, 4)
    ),
    "assigning at pairs": case(
        assigned(lambda i, j: (slice(None), i, j)),
        normal(2, 4, 5),
        normal(2, 3),
        distinct(4, 3),
        whole(0, 5, 3),
    ),
    "adding in place": case(
        assigned(lambda i: i, True), normal(6, 2), normal(3, 2), distinct(6, 3)
    ),
    "the last write wins": case(
        lambda x, v, i: x.index_put((i,), v), normal(3), normal(9), whole(0, 3, 9), gradients=False
    ),
    "index_put accumulates": case(
        lambda x, v, i, j: x.index_put((i, j), v, accumulate=True),
        normal(2, 3),
        normal(9),
        whole(0, 2, 9),
        whole(-3, 3, 9),
    ),
    "a number under a mask": case(filled, normal(3, 4, 2), flags(3, 4)),
    "values under a mask": case(
        lambda x, v, mask: x.index_put((mask,), v),
        normal(4, 2),
        normal(3, 2),
        torch.tensor([True, False, True, True]),
    ),
    "masked_scatter": case(torch.masked_scatter, normal(3, 4), flags(3, 1), normal(12)),
    "index_add": case(
        lambda x, v, i: x.index_add(1, i, v, alpha=2), normal(2, 3), normal(2, 7), whole(0, 3, 7)
    ),
    "index_add of integers": case(
        lambda x, v, i: x.index_add(0, i, v), whole(0, 9, 3), whole(-9, 9, 7), whole(0, 3, 7)
    ),
    "index_copy": case(
        lambda x, v, i: x.index_copy(1, i, v), normal(2, 6, 2), normal(2, 3, 2), distinct(6, 3)
    ),
    "index_fill": case(lambda x, i: x.index_fill(1, i, -1.5), normal(2, 6), whole(-6, 6, 3)),
    "put": case(torch.put, normal(3, 4), distinct(12, 5), normal(5)),
    "scatter": case(
        lambda x, v, i: x.scatter(1, i, v), normal(3, 6), normal(3, 4), distinct(6, 3, 4)
    ),
    "scatter into a corner": case(
        lambda x, v, i: x.scatter(1, i, v),
        normal(4, 6),
        normal(3, 5),
        distinct(6, 2, 4),
        gradients=False,
    ),
    "scatter of a number": case(
        lambda x, i: x.scatter(-1, i, 1.0), normal(3, 5), whole(0, 5, 3, 2)
    ),
    "scatter of booleans": case(
        lambda x, v, i: x.scatter(1, i, v), flags(3, 6), flags(3, 4), distinct(6, 3, 4)
    ),
    "scatter_add": case(
        lambda x, v, i: x.scatter_add(0, i, v), normal(3, 2), normal(7, 2), whole(0, 3, 7, 2)
    ),
    "scatter_add of ones": case(
        lambda i: torch.zeros(2, 4).scatter_add(1, i, torch.ones(2, 7)), whole(0, 4, 2, 7)
    ),
    "the mean of integers": case(
        lambda x, v, i: x.scatter_reduce(0, i, v, "mean"),
        whole(-9, 9, 4),
        whole(-9, 9, 7),
        whole(0, 3, 7),
    ),
    "index_reduce": case(
        lambda x, v, i: x.index_reduce(0, i, v, "amax", include_self=False),
        normal(4, 2),
        normal(6, 2),
        whole(0, 3, 6),
    ),
    **{
        f"scatter_reduce by {how}{', with self' * own}": case(
            lambda x, v, i, how=how, own=own: x.scatter_reduce(1, i, v, how, include_self=own),
            tied(3, 5),
            tied(3, 8),
            whole(0, 4, 3, 8),
        )
        for how in ("sum", "prod", "mean", "amax", "amin")
        for own in (False, True)
    },
}

OFFSETS = torch.tensor([0, 3, 3, 4])

EMBEDDINGS = {
    "an embedding": case(nn.Embedding(7, 3), whole(0, 7, 2, 5)),
    "a padding row": case(
        lambda w, i: F.embedding(i, w, padding_idx=-2), normal(3, 4), whole(0, 3, 12)
    ),
    "a padding row at known indices": case(
        lambda w: F.embedding(torch.arange(4), w, padding_idx=1), normal(6, 2)
    ),
    "a padding row at one index": case(
        lambda w, i: F.embedding(i, w, padding_idx=1), normal(3, 2), torch.tensor([[1]])
    ),
    "gradients by frequency": case(nn.Embedding(4, 3, scale_grad_by_freq=True), whole(0, 4, 2, 5)),
    "weighted bags": case(
        lambda w, i, o, s: F.embedding_bag(i, w, o, mode="sum", per_sample_weights=s),
        normal(5, 3),
        whole(0, 5, 8),
        OFFSETS,
        uniform(0, 2, 8),
    ),
    "bags with their end": case(
        nn.EmbeddingBag(5, 3, include_last_offset=True), whole(0, 5, 4), OFFSETS
    ),
    **{
        f"{kind} bags by {mode}{', padded' * (padding is not None)}": case(
            nn.EmbeddingBag(3, 4, mode=mode, padding_idx=padding), *operands
        )
        for kind, operands in {
            "even": [whole(0, 3, 6, 2)],
            "ragged": [whole(0, 3, 9), OFFSETS],
        }.items()
        for mode in ("sum", "mean", "max")
        for padding in (None, 1)
    },
}

SPECIALS = exactly(1, NAN, -INF, 0, INF, -0.0, NAN, -3)

SORTS = {
    "sort": case(torch.sort, normal(3, 7)),
    "a stable sort": case(lambda x: x.sort(dim=0, descending=True, stable=True), tied(9, 2)),
    "NaN is largest": case(
        lambda x: [x.sort(stable=True, descending=way) for way in (False, True)],
        SPECIALS,
        gradients=False,
    ),
    "a sort of large integers": case(lambda x: x.sort(stable=True), whole(0, 5, 2, 9) + 2**60),
    "argsort of booleans": case(lambda x: x.argsort(stable=True), flags(2, 9)),
    "a sort of one": case(torch.sort, normal(3, 1)),
    "msort": case(torch.msort, normal(5, 2)),
    "topk": case(lambda x: x.topk(3), normal(2, 4, 8)),
    "the smallest": case(lambda x: x.topk(2, dim=0, largest=False), normal(6, 3)),
    "top one": case(lambda x: x.topk(1), normal(4, 5)),
    "topk of a reshape": case(lambda x: x.transpose(1, 2).flatten(1).topk(4), normal(2, 3, 4)),
    "kthvalue": case(lambda x: x.kthvalue(3, dim=1, keepdim=True), normal(2, 6, 2)),
    "median": case(lambda x: x.median(dim=1), normal(3, 6)),
    "median of all": case(torch.median, tied(3, 4)),
    "medians with NaN": case(lambda x: (x.median(), x.nanmedian()), SPECIALS, gradients=False),
    "searchsorted": case(
        lambda x, v: [torch.searchsorted(x, v, right=way) for way in (False, True)],
        tied(3, 6).sort().values,
        tied(3, 5),
    ),
    "searchsorted with a sorter": case(
        lambda x, v: torch.searchsorted(x, v, sorter=x.argsort()), normal(7), normal(2, 4)
    ),
    "bucketize": case(torch.bucketize, SPECIALS, exactly(-1, 0, 1, 2)),
}

test_op = suite(READS | WRITES | EMBEDDINGS | SORTS)


class Indexing(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, indices):
        return self.function(x, indices)


# Each takes a table of shape [3, 3].
STRAY = {
    "a negative token": (lambda x, i: F.embedding(i, x), [0, -1]),
    "a row past a table of one": (lambda x, i: x[:1][i], [0, 1]),
    "a column that would pass for the next row": (lambda x, i: x[i * 0, i], [0, 3]),
    "a write past the end": (lambda x, i: x.index_copy(0, i, x[:2]), [0, 3]),
    "a class past the last": (lambda x, i: F.one_hot(i, 3), [3]),
    "more values than a mask takes": (lambda x, i: x.index_put((i > 0,), x[:2]), [0, 1, 0]),
    "repeats that miss their size": (
        lambda x, i: x.repeat_interleave(i, 0, output_size=4),
        [1, 1, 1],
    ),
    "a bag that starts late": (lambda x, i: F.embedding_bag(i, x, i[1:]), [0, 1, 2]),
}


@pytest.mark.parametrize("name", STRAY)
def test_what_pytorch_rejects_is_an_error(name):
    function, indices = STRAY[name]
    example = normal(3, 3), torch.tensor(indices)
    with pytest.raises((IndexError, RuntimeError)):
        function(*example)
    with pytest.raises(partita.Error, match="outside"):
        interpret(Indexing(function), example, devices=2, random_strategy=1)


def test_a_compiled_program_checks_an_index_into_one_entry():
    x = normal(3, 3)
    model = Indexing(STRAY["more values than a mask takes"][0])
    fitting = x, torch.tensor([1, 0, 1])
    with partita.compile(model, fitting, target="cpu", devices=1) as program:
        torch.testing.assert_close(program(*fitting), model(*fitting))
        with pytest.raises(partita.Error, match="out of range"):
            program(x, torch.tensor([0, 1, 0]))


def test_the_largest_update_gets_its_gradient_in_16_bits():
    # The sort keeps the scores in f32, while the scatter's result may be rounded.
    def loss(model, x, rows):
        scores = model(x)
        best = torch.zeros(2, 4).scatter_reduce(0, rows, scores, "amax", include_self=False)
        return best.sum() + scores.argsort().sum() * 0

    rows = torch.arange(6)[:, None].expand(6, 4) % 2
    step = interpret(nn.Linear(3, 4), (normal(6, 3), rows), loss=loss, dtype="bf16")
    torch.testing.assert_close(step.gradients["bias"].float(), torch.full((4,), 2.0))
