import collections
import math

import elementwise_cases
import layer_cases
import partita
import pytest
import reducing_cases
import torch
from op_harness import normal, suite, whole
from partita._testing import interpret
from torch import nn
from torch.nn import functional as F

test_op = suite(elementwise_cases.CASES | reducing_cases.CASES | layer_cases.CASES)


class Calling(nn.Module):
    def __init__(self, function, **parameters):
        super().__init__()
        self.function = function
        self.held = nn.ParameterDict(parameters)

    def forward(self, *inputs):
        return self.function(*inputs, **self.held)


def own_loss(model, *batch):
    return model(*batch)


def test_attention_norms_and_class_losses_are_planned_fused():
    def written_out_norm(x, scale):
        wide = x.to(torch.float32)
        return scale * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)

    def written_out_attention(x, mask):
        scores = torch.matmul(x, x.transpose(2, 3)) * 0.5 + mask
        return torch.matmul(F.softmax(scores, dim=-1, dtype=torch.float32).to(x.dtype), x)

    def loss(x, mask, labels, scale):
        x = written_out_attention(written_out_norm(x, scale), mask)
        x = F.rms_norm(F.layer_norm(x, (6,)) + x, (6,), scale)
        x = F.scaled_dot_product_attention(x, x[:, :2], x[:, 2:], mask > 0, enable_gqa=True)
        return F.cross_entropy(x.flatten(0, 2), labels, scale.detach(), label_smoothing=0.1)

    example = normal(2, 4, 5, 6), normal(2, 1, 5, 5), whole(0, 6, 40)
    plan = partita.plan(Calling(loss, scale=normal(6)), example, loss=own_loss, devices=2)
    kinds = collections.Counter(op["kind"] for op in plan.facts["ops"])
    expected = {"attention": 2, "rms_norm": 2, "layer_norm": 1, "cross_entropy": 1, "softmax": 0}
    assert {kind: kinds[kind] for kind in expected} == expected


def test_a_label_that_is_no_class_is_an_error():
    with pytest.raises(partita.Error, match="outside"):
        interpret(Calling(F.cross_entropy), (normal(2, 3), torch.tensor([0, -1])))


# Each with its mean and its deviation.
DRAWS = {
    "dropout": (lambda x: F.dropout(x, 0.2), 1, 0.5),
    "dropout again": (lambda x: F.dropout(x, 0.2), 1, 0.5),
    "channel dropout": (lambda x: F.dropout1d(x[..., None], 0.5)[..., 0], 1, 1),
    "rand": (lambda x: torch.rand(x.shape), 0.5, 12**-0.5),
    "randn": (torch.randn_like, 0, 1),
    "normal": (lambda x: torch.empty_like(x).normal_(2, 3), 2, 3),
    "bernoulli": (lambda x: torch.empty_like(x).bernoulli_(0.2), 0.2, 0.4),
    "exponential": (lambda x: torch.empty_like(x).exponential_(2), 0.5, 0.5),
    "randperm": (lambda x: torch.randperm(2000).view_as(x), 999.5, 2000 * 12**-0.5),
    "multinomial": (
        lambda x: (x[:, :3] * torch.arange(3)).multinomial(40, True),
        5 / 3,
        2**0.5 / 3,
    ),
    "randint": (lambda x: torch.randint_like(x, 3, 5), 3.5, 0.5),
}


def drawn(**options):
    """Each draw is the gradient of a parameter that it multiplies."""
    ones = torch.ones(50, 40)

    def loss(x, **weights):
        return sum((weights[name] * draw(x)).sum() for name, (draw, _, _) in DRAWS.items())

    model = Calling(loss, **{name: ones.clone() for name in DRAWS})
    gradients = interpret(model, (ones,), loss=own_loss, decompose=False, **options).gradients
    return torch.stack([gradients[f"held.{name}"].flatten() for name in DRAWS])


def test_random_numbers_have_their_distributions_and_no_layout_changes_them():
    numbers = drawn(devices=1)
    error = 5 / math.sqrt(numbers.shape[1])
    for row, (name, (_, mean, deviation)) in zip(numbers, DRAWS.items(), strict=True):
        assert row.mean().item() == pytest.approx(mean, abs=error * deviation), name
        assert row.std().item() == pytest.approx(deviation, rel=2 * error), name
    assert (numbers.corrcoef() - torch.eye(len(DRAWS))).abs().max() < error
    assert torch.equal(drawn(devices=3, random_strategy=2), numbers)


def test_microbatches_draw_what_the_whole_batch_does():
    def loss(x, weight):
        keeps = x.new_empty(len(x), 1).bernoulli_(0.5)
        return (keeps * (x * weight + torch.randn_like(x)) * torch.rand(3)).square().mean()

    model, example = Calling(loss, weight=normal(3)), (normal(8, 3),)
    one, four = (interpret(model, example, loss=own_loss, microbatches=count) for count in (1, 4))
    torch.testing.assert_close(four.gradients, one.gradients)


def test_inference_refuses_random_numbers():
    with pytest.raises(partita.Error, match="draws random numbers"):
        interpret(Calling(lambda x: x + torch.randn_like(x)), (normal(3),))
