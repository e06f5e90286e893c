"""Recurrent layers and cells."""

import partita
import pytest
import torch
from op_harness import case, normal, suite
from partita._testing import interpret
from torch import nn


class WithState(nn.Module):
    """An LSTM takes its two states as a pair."""

    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x, output, memory):
        return self.layer(x, (output, memory))


test_op = suite(
    {
        "an LSTM": case(nn.LSTM(3, 4), normal(5, 2, 3)),
        "a stack of LSTMs, both ways": case(
            WithState(nn.LSTM(3, 2, 2, batch_first=True, bidirectional=True)),
            normal(3, 4, 3),
            normal(4, 3, 2),
            normal(4, 3, 2),
        ),
        "an LSTM with projections": case(
            nn.LSTM(3, 4, proj_size=2, bidirectional=True), normal(3, 2, 3)
        ),
        "an LSTM on one sequence": case(nn.LSTM(2, 3, bias=False), normal(4, 2)),
        "an LSTM of one unit, for one step": case(nn.LSTM(2, 1), normal(1, 3, 2)),
        "a GRU": case(nn.GRU(3, 4, batch_first=True), normal(4, 5, 3), normal(1, 4, 4)),
        "a stack of GRUs, both ways": case(
            nn.GRU(2, 3, 2, bias=False, bidirectional=True), normal(3, 3, 2)
        ),
        "a tanh layer": case(nn.RNN(3, 4, bidirectional=True), normal(4, 3, 3)),
        "a ReLU layer": case(
            nn.RNN(3, 4, 2, nonlinearity="relu"), normal(4, 3, 3), normal(2, 3, 4)
        ),
        "an LSTM cell": case(
            WithState(nn.LSTMCell(3, 4)), normal(2, 3), normal(2, 4), normal(2, 4)
        ),
        "a GRU cell": case(nn.GRUCell(3, 4), normal(2, 3), normal(2, 4)),
        "a plain cell": case(nn.RNNCell(3, 4, nonlinearity="relu"), normal(3)),
    }
)


def squares(model, x):
    return model(x)[0].square().mean()


def test_a_plan_does_not_grow_with_the_sequence():
    layer = nn.LSTM(3, 4, batch_first=True)
    short, long = (
        partita.plan(layer, (normal(2, steps, 3),), loss=squares, devices=2) for steps in (4, 4000)
    )
    assert len(long.facts["ops"]) == len(short.facts["ops"])


def test_a_stack_trains_in_stages_and_microbatches():
    model, x = nn.LSTM(3, 3, 4, batch_first=True), normal(8, 3, 3)
    step = interpret(
        model, (x,), loss=squares, devices=4, pipeline=2, microbatches=2, recompute="full"
    )
    squares(model, x).backward()
    torch.testing.assert_close(step.gradients, {n: p.grad for n, p in model.named_parameters()})


def test_dropout_acts_between_layers_and_only_in_training():
    model, x = nn.GRU(3, 4, 2, batch_first=True, dropout=1), normal(2, 3, 3)
    step = interpret(model, (x,), loss=squares)
    assert step.loss == pytest.approx(squares(model, x).item(), rel=1e-5)
    torch.testing.assert_close(interpret(model.eval(), (x,)), model(x))
