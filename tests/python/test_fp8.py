"""FP8 products, against the same scheme in PyTorch's own float8 types."""

import copy

import partita
import pytest
import torch
from partita._testing import interpret
from torch import nn

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
FP8 = {"dtype": "bf16", "products": "fp8"}


def rounded(values, kind, by_row=True):
    values = values.float()
    largest = values.abs().amax(-1, keepdim=True) if by_row else values.abs().max()
    scale = 2 ** (largest.double() / torch.finfo(kind).max).log2().floor().add(1).clamp(min=-60)
    return (values / scale.float()).to(kind).float() * scale.float()


class Fp8Product(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight):
        x, weight = rounded(x, E4M3), rounded(weight, E4M3, by_row=False)
        context.save_for_backward(x, weight)
        return (x @ weight.T).bfloat16()

    @staticmethod
    def backward(context, upstream):
        x, weight = context.saved_tensors
        upstream = rounded(upstream, E5M2)
        return (upstream @ weight).bfloat16(), (upstream.T @ x).bfloat16()


class Net(nn.Module):
    def __init__(self, *widths):
        super().__init__()
        pairs = zip(widths, widths[1:], strict=False)
        self.layers = nn.ModuleList(nn.Linear(*pair, bias=False) for pair in pairs)

    def forward(self, x, multiply=nn.functional.linear):
        for layer in self.layers[:-1]:
            x = multiply(x, layer.weight).relu()
        return self.layers[-1](x)


def squares(model, x):
    return model(x).float().square().sum()


def identity(width):
    """Its first layer only rounds, and the second is a head."""
    model = nn.Sequential(*(nn.Linear(width, width, bias=False) for _ in range(2)))
    for layer in model:
        nn.init.eye_(layer.weight)
    return model


def awkward_rows():
    """Every bf16 number that E4M3 tells apart, and rows of zeros, outliers and tiny values."""
    torch.manual_seed(0)
    bits = torch.arange(0x3A00, 0x43E0, dtype=torch.int16).view(torch.bfloat16).float()
    rows = torch.cat([bits.view(-1, 32), -bits.view(-1, 32)])
    rows = torch.cat([rows, torch.full((len(rows), 1), 400.0)], 1)
    others = torch.randn(4, 33) * torch.tensor([0, 1e-15, 1e30, 1])[:, None]
    others[3, -1] = 1e5
    return torch.cat([rows, others]).bfloat16().float()


@pytest.mark.parametrize("shard", [None, "((1,3),(1,3))", "((3,1),(1,1))"])
def test_rounding_is_pytorchs_whatever_the_layout(shard):
    x = awkward_rows()
    layout = {"devices": 3, "shard": {"0": shard}} if shard else {}
    assert interpret(identity(33), (x,), **FP8, **layout).float().equal(rounded(x, E4M3))


def test_the_cpu_target_rounds_so_too_and_keeps_what_is_not_finite_to_its_row():
    x = awkward_rows()
    x[0, 5], x[1, 7] = float("inf"), float("nan")
    with partita.compile(identity(33), (x,), target="cpu", **FP8) as program:
        got = program(x)
    assert not got[:2].isfinite().any()
    assert got[2:].equal(rounded(x[2:], E4M3))


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"devices": 3, "mode": "data-parallel", "zero": 3, "microbatches": 2, "recompute": "full"},
        {"devices": 2, "pipeline": 2, "microbatches": 3, "pipeline_schedule": "zero-bubble"},
    ],
    ids=["whole", "sharded", "stages"],
)
def test_gradients_are_those_of_the_scheme(layout):
    torch.manual_seed(0)
    model, x = Net(16, 24, 20, 16, 4), torch.randn(12, 16) * torch.logspace(-2, 0, 12)[:, None]
    reference = copy.deepcopy(model).bfloat16()
    reference(x.bfloat16(), Fp8Product.apply).float().square().sum().backward()
    got = interpret(model, (x,), loss=squares, **FP8, **layout).gradients
    for name, weight in reference.named_parameters():
        # Without FP8 it is ten times as far off.
        assert (got[name] - weight.grad).norm() <= 0.006 * weight.grad.float().norm()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "needs a 16-bit type"),
        ({"dtype": "bf16", "cluster": "a100"}, "sm_80 has no products in FP8"),
        ({"dtype": "bf16", "quantize": "int4"}, "cannot be multiplied in FP8"),
    ],
)
def test_what_cannot_multiply_in_fp8_is_refused(options, words):
    with pytest.raises(partita.Error, match=words):
        partita.plan(identity(8), (torch.ones(2, 8),), products="fp8", **options)


def test_a_model_that_is_only_a_head_is_refused():
    with pytest.raises(partita.Error, match="no product of 16-bit activations"):
        partita.plan(nn.Linear(8, 8), (torch.ones(2, 8),), **FP8)
