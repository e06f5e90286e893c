"""Holds ops to PyTorch's values and gradients, in the interpreter and under random sharding.

A test file lists its cases by name:

    test_op = suite({
        "relu at its kink": case(F.relu, exactly(-1, 0, 1)),
        "a layer, with its own parameters": case(nn.Linear(3, 2), normal(4, 3)),
        "no gradient": case(torch.argmax, normal(5), gradients=False),
    })

Many cases share one exported module, since a capture costs more than an op.
"""

import copy
import dataclasses
import functools
import os
from collections.abc import Callable
from typing import Any

import partita
import pytest
import torch
from partita._testing import interpret
from torch import nn
from torch.utils import _pytree as pytree

# Another seed gives other operands and other strategies.
SEED = int(os.environ.get("PARTITA_OP_SEED", "1"))
_CASES_IN_A_MODULE = 40
# Larger results would drown the others in the loss.
_LARGEST_IN_LOSS = 1e5

torch.manual_seed(SEED)
torch.set_num_threads(1)


def normal(*shape):
    return torch.randn(shape)


def uniform(low, high, *shape):
    return torch.empty(shape).uniform_(low, high)


def whole(low, high, *shape):
    """Integers from `low` up to, but not including, `high`."""
    return torch.randint(low, high, shape)


def tied(*shape):
    """Floats of which many are equal, or 0."""
    return whole(-2, 3, *shape).float()


def flags(*shape):
    return torch.rand(shape) < 0.5


def exactly(*values):
    return torch.tensor(values, dtype=torch.float32)


@dataclasses.dataclass
class Case:
    function: Callable[..., Any]
    operands: tuple[torch.Tensor, ...]
    gradients: bool
    tolerance: float
    decomposed: bool


def case(function, *operands, gradients=True, tolerance=2e-5, decomposed=False):
    """`function` takes the tensors, and returns tensors in any nesting. It may be a module.

    The operands are inputs, but for the gradients the floats among them become parameters. The
    importer must take every op by itself, unless the case may be `decomposed` in Python.
    """
    return Case(function, operands, gradients, tolerance, decomposed)


class _Trial(nn.Module):
    """One case. With `trains`, it holds its float operands as parameters."""

    def __init__(self, case, trains):
        super().__init__()
        is_module = isinstance(case.function, nn.Module)
        self.function = copy.deepcopy(case.function) if is_module else case.function
        self.is_held = [trains and one.is_floating_point() for one in case.operands]
        operands = list(zip(case.operands, self.is_held, strict=True))
        self.held = nn.ParameterList(one.clone() for one, is_held in operands if is_held)
        self.inputs = [one.clone() for one, is_held in operands if not is_held]
        if is_module and not trains:
            self.function.eval()

    def forward(self, inputs):
        sources = iter(inputs), iter(self.held)
        results = self.function(*(next(sources[is_held]) for is_held in self.is_held))
        return [one for one in pytree.tree_leaves(results) if isinstance(one, torch.Tensor)]


class _Trials(nn.ModuleList):
    def __init__(self, cases, trains):
        super().__init__(_Trial(case, trains) for case in cases)

    def example(self):
        return [[one.clone() for one in trial.inputs] for trial in self]

    def forward(self, inputs):
        return [trial(own) for trial, own in zip(self, inputs, strict=True)]


def _options(cases, devices):
    sharding = {"random_strategy": SEED} if devices > 1 else {}
    return {"devices": devices, "decompose": cases[0].decomposed, **sharding}


def _difference(what, actual, expected, tolerance):
    """Says how two tensors differ, or is empty."""
    if expected.is_floating_point() or expected.is_complex():
        tolerance = max(tolerance, 4 * torch.finfo(expected.dtype).eps)
    else:
        tolerance = 0
    try:
        torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True)
    except AssertionError as error:
        return f"{what}: {error}\nPartita: {actual}\nPyTorch: {expected}\n"
    return ""


def value_faults(cases, devices):
    """What is wrong with each case's results."""
    model = _Trials(cases, trains=False)
    actual = interpret(model, (model.example(),), **_options(cases, devices))
    with torch.no_grad():
        expected = model(model.example())
    return [
        "".join(
            _difference(f"result {at}", *pair, case.tolerance)
            for at, pair in enumerate(zip(*results, strict=True))
        )
        for case, *results in zip(cases, actual, expected, strict=True)
    ]


def _weights_of(result, generator):
    """0 where the result stays out of the loss."""
    weights = torch.rand(result.shape, generator=generator) + 0.5
    return weights * (result.detach().float().abs() < _LARGEST_IN_LOSS)


def _floats(results):
    return [one for one in pytree.tree_leaves(results) if one.is_floating_point() and one.numel()]


def gradient_faults(cases, devices):
    """The loss is a weighted sum of all results. Only finite gradients of numbers are compared."""
    model = _Trials(cases, trains=True)
    reference = copy.deepcopy(model)
    results = _floats(reference(model.example()))
    generator = torch.Generator().manual_seed(SEED)
    weights = [_weights_of(one, generator) for one in results]

    def terms(results, weights):
        pairs = zip(results, weights, strict=True)
        return [torch.where(weight > 0, one, 0) * weight for one, weight in pairs]

    def loss(model, inputs, weights):
        return sum(one.sum() for one in terms(_floats(model(inputs)), weights))

    expected = torch.cat([torch.zeros(1), *(one.flatten() for one in terms(results, weights))])
    if not expected.requires_grad:
        return [""] * len(cases)
    expected.sum().backward()
    step = interpret(model, (model.example(), weights), loss=loss, **_options(cases, devices))
    allowed = max(case.tolerance for case in cases) * (1 + expected.abs().sum().item())
    assert step.loss == pytest.approx(expected.sum().item(), abs=allowed), "the loss differs"

    faults = [""] * len(cases)
    for name, parameter in reference.named_parameters():
        if not parameter.requires_grad or not parameter.numel():
            continue
        at = int(name.partition(".")[0])
        wanted = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
        is_compared = wanted.isfinite() & ~parameter.isnan()
        got = torch.where(is_compared, step.gradients[name].to(wanted.dtype), wanted)
        faults[at] += _difference(f"gradient of {name}", got, wanted, 5 * cases[at].tolerance)
    return faults


def isolated(check, cases, devices):
    """Halves a module that fails as a whole, until the cases at fault stand alone."""
    try:
        return check(cases, devices) if cases else []
    except (partita.Error, AssertionError) as error:
        if len(cases) == 1:
            return [f"{check.__name__}: {error}\n"]
    half = len(cases) // 2
    return isolated(check, cases[:half], devices) + isolated(check, cases[half:], devices)


def suite(cases, devices=3):
    """A test with one item for each of the named cases."""

    @functools.cache
    def faults_among(names):
        faults = isolated(value_faults, [cases[name] for name in names], devices)
        found = dict(zip(names, faults, strict=True))
        trained = [name for name in names if cases[name].gradients and not found[name]]
        faults = isolated(gradient_faults, [cases[name] for name in trained], devices)
        return found | dict(zip(trained, faults, strict=True))

    @pytest.mark.parametrize("name", cases)
    def test(name):
        alike = [other for other in cases if cases[other].decomposed == cases[name].decomposed]
        start = alike.index(name) // _CASES_IN_A_MODULE * _CASES_IN_A_MODULE
        if fault := faults_among(tuple(alike[start : start + _CASES_IN_A_MODULE]))[name]:
            pytest.fail(fault, pytrace=False)

    return test
