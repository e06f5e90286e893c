"""What the package makes of a module, checked in the interpreter against eager PyTorch."""

import copy
import dataclasses
import random
import subprocess
import sys
from collections import deque
from pathlib import Path

import partita
import pytest
import torch
from partita._testing import interpret
from torch import nn
from torch.utils.checkpoint import checkpoint


class Applies(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.linear, self.function = nn.Linear(3, 3), function

    def forward(self, x):
        return self.function(self, self.linear(x))


@pytest.fixture
def x():
    torch.manual_seed(0)
    return torch.randn(4, 3)


def squares(model, x):
    return model(x).square().mean()


def assert_trains_like_pytorch(model, x, loss=squares):
    reference = copy.deepcopy(model)
    got = interpret(model, (x,), loss=loss, devices=2, random_strategy=1)
    want = loss(reference, x)
    want.backward()
    assert got.loss == pytest.approx(want.item(), rel=1e-5)
    gradients = {name: one.grad for name, one in reference.named_parameters() if one.requires_grad}
    torch.testing.assert_close(got.gradients, gradients)
    return got, reference


def test_importing_the_package_and_planning_files_need_no_pytorch():
    code = """import sys, partita
assert partita.plan(sys.argv[1], devices=2, cluster="h100", dim={"batch": 2, "seq": 8}).devices == 2
assert "torch" not in sys.modules"""
    folder = Path(__file__).parents[2] / "examples/tiny_llama"
    subprocess.run([sys.executable, "-c", code, folder], check=True)


@dataclasses.dataclass
class Pair:
    first: torch.Tensor
    note: str


def test_arguments_and_results_keep_their_nesting(x):
    class Nested(nn.Module):
        def forward(self, batch, *, scale, mask=None):
            total = batch["x"] * scale + batch["more"][0]
            return {"pair": Pair(total, "a"), "rest": (total > 0, None, 7), "same": batch["x"]}

    example = {"batch": {"x": x, "more": [x + 1]}, "scale": 2.0, "mask": None}
    got, want = interpret(Nested(), example), Nested()(**example)
    assert got["pair"].note == "a" and got["rest"][1:] == (None, 7)
    torch.testing.assert_close(got["pair"].first, want["pair"].first)
    torch.testing.assert_close((got["rest"][0], got["same"]), (want["rest"][0], x))


def test_one_tensor_given_twice_is_two_inputs(x):
    plan = partita.plan(nn.Bilinear(3, 3, 2), (x, x), target="cpu")
    assert len(plan.facts["inputs"]) == 2


def test_an_exported_program_brings_its_own_example(x):
    exported = torch.export.export(nn.Linear(3, 2), (x,))
    parameters = partita.plan(exported, target="cpu").facts["parameters"]
    assert {one["name"] for one in parameters} == {"weight", "bias"}
    with pytest.raises(partita.Error, match="loses detach"):
        partita.plan(exported.run_decompositions({}), (x,), loss=squares)


@torch.inference_mode()
def test_a_module_that_was_made_in_inference_mode(x):
    model = nn.Sequential(nn.Linear(3, 3), nn.LayerNorm(3))
    torch.testing.assert_close(interpret(model, (x,)), model(x))


def test_the_module_and_the_random_state_are_left_as_they_were(x):
    def remember(self, y):
        self.last = y
        self.mean = 0.9 * self.mean + 0.1 * y.detach().mean(0)
        return y - self.mean

    model = Applies(remember)
    model.register_buffer("mean", torch.ones(3))
    before, state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    got, reference = assert_trains_like_pytorch(model, x)
    torch.testing.assert_close(got.buffers, {"mean": reference.mean})
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert not hasattr(model, "last") and torch.equal(state, torch.get_rng_state())


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, y):
        ctx.save_for_backward(y)
        return y.round()

    @staticmethod
    def backward(ctx, gradient):
        return -0.5 * gradient * ctx.saved_tensors[0].cos()


class Clipped(torch.autograd.Function):
    @staticmethod
    def forward(ctx, y):
        return y.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient.clamp(-0.01, 0.01)


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(y, other):
        return y + other, y > 0

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, gradient, _):
        return gradient * 2, None


BOUND_EARLY = Reversed.apply


def frozen_for_a_while(self, y):
    self.linear.requires_grad_(False)
    y = self.linear(y)
    for parameter in self.linear.parameters():
        parameter.requires_grad = True
    return self.linear(y)


def without_gradient(self, y):
    with torch.no_grad():
        scale = Clipped.apply(y).abs().mean()
    return y / scale


@pytest.mark.parametrize(
    "function",
    [
        lambda self, y: Reversed.apply(y * 3),
        lambda self, y: BOUND_EARLY(y * 3) + y,
        lambda self, y: Doubled.apply(y, self.linear.bias)[0],
        lambda self, y: y * y.data,
        lambda self, y: checkpoint(self.linear, y, use_reentrant=True),
        lambda self, y: checkpoint(self.linear, y, use_reentrant=False),
        lambda self, y: torch.kron(y, y[:2]) + y.trace(),
        without_gradient,
        frozen_for_a_while,
        lambda self, y: y * copy.deepcopy(self.linear)(y),
    ],
    ids=[
        "custom",
        "bound",
        "setup_context",
        "data",
        "reentrant",
        "checkpoint",
        "decomposed",
        "no_grad",
        "requires_grad",
        "deepcopy",
    ],
)
def test_gradients_are_those_of_eager_pytorch(x, function):
    assert_trains_like_pytorch(Applies(function), x)


def test_ties_frozen_weights_and_parametrizations(x):
    model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3), nn.Linear(3, 3))
    model[1].weight = model[0].weight
    model[0].bias.requires_grad_(False)
    nn.utils.parametrizations.weight_norm(model[2])
    assert_trains_like_pytorch(model, x)


def test_a_call_that_unfreezes_a_parameter_is_refused(x):
    model = nn.Linear(3, 3)
    model.bias.requires_grad_(False)
    with pytest.raises(partita.Error, match="another requires_grad"):
        interpret(model, (x,), loss=lambda model, x: squares(model.requires_grad_(), x))
    assert not model.bias.requires_grad


def test_a_transformer_takes_a_causal_mask_without_a_hint(x):
    def loss(model, x):
        mask = model.generate_square_subsequent_mask(2)
        return model(x[None], x[None, :2], tgt_mask=mask).exp().mean()

    model = nn.Transformer(4, 2, 1, 1, 4, dropout=0, batch_first=True)
    assert_trains_like_pytorch(model, x.t().contiguous(), loss)


def test_a_batch_norm_without_momentum_averages_all_batches(x):
    model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3, momentum=None))
    model(x + 1)
    got, reference = assert_trains_like_pytorch(model, x)
    torch.testing.assert_close(got.buffers, dict(reference.named_buffers()))


def test_a_teacher_follows_its_student_by_foreach_ops(x):
    def distils(model, x):
        student, teacher = (list(one.parameters()) for one in model)
        with torch.no_grad():
            torch._foreach_mul_(teacher, 0.9)
            torch._foreach_add_(teacher, torch._foreach_sub(student, teacher), alpha=0.1)
        return (model[0](x) * model[1](x)).mean()

    model = nn.ModuleList([nn.Linear(3, 3), nn.Linear(3, 3).requires_grad_(False)])
    got, reference = assert_trains_like_pytorch(model, x, distils)
    torch.testing.assert_close(got.buffers, dict(reference[1].named_parameters("1")))


def counts_calls(self, y):
    self.calls = getattr(self, "calls", 0) + 1
    return y * self.calls


def hooks_gradient(self, y):
    y.register_hook(torch.neg)
    return y


@pytest.mark.parametrize(
    ("state", "use"),
    [
        ([], lambda kept, y: kept.append(y.detach()) or sum(kept)),
        (deque(maxlen=2), lambda kept, y: kept.append(y.detach()) or sum(kept)),
        ({"a": [0.0]}, lambda kept, y: kept["a"].append(y.sum().item()) or kept["a"][-2]),
        (Pair(0, ""), lambda kept, y: setattr(kept, "first", kept.first + 1) or kept.first > 99),
        (torch.zeros(3), lambda kept, y: kept.add_(1)),
    ],
    ids=["list", "deque", "nested", "warm-up", "tensor"],
)
def test_state_outside_buffers_is_refused_and_left_alone(x, state, use):
    model, before = Applies(lambda self, y: y + use(self.kept, y)), repr(state)
    model.kept = state
    with pytest.raises(partita.Error, match="changes kept|no buffer"):
        partita.plan(model, (x,), loss=squares, target="cpu")
    assert repr(model.kept) == before


def logs(self, y):
    self.seen.append(y.sum().item())
    self.last = Pair(y.detach(), "")
    return y


def caches(self, y):
    if "ramp" not in self.cache:
        self.cache["ramp"] = torch.arange(3.0)
    return y * self.cache["ramp"]


@pytest.mark.parametrize("function", [logs, caches])
def test_attributes_that_only_log_or_cache_are_harmless(x, function):
    model = Applies(function)
    model.seen, model.cache = [], {}
    assert_trains_like_pytorch(model, x)
    assert (model.seen, model.cache) == ([], {})


OUTSIDE = torch.ones(3, requires_grad=True)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda self, y: Clipped.apply(y), "Clipped.backward .* clamp"),
        (lambda self, y: y if y.sum() > 0 else -y, r"(?s)depends on the values.*test_capture\.py"),
        (lambda self, y: y * random.random(), "random numbers"),
        (lambda self, y: y * OUTSIDE, "would not be trained"),
        (lambda self, y: y.nonzero().sum() * torch.linalg.det(y[:3]), "(?s)nonzero.*det"),
        (lambda self, y: torch.autograd.grad(y.tanh().sum(), y)[0], "derivatives"),
        (counts_calls, "changes calls"),
        (hooks_gradient, "hook"),
        (lambda self, y: self.linear.requires_grad_(False)(y), "another requires_grad"),
        (lambda self, y: torch.manual_seed(0) and y * torch.randn(3), "sets PyTorch's seed"),
    ],
)
def test_what_would_train_differently_is_refused(x, function, message):
    with pytest.raises(partita.Error, match=message):
        partita.plan(Applies(function), (x,), loss=squares, target="cpu")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": 2}, "no option device; try devices"),
        ({"devices": 0}, "devices=0"),
        ({"optimizer": "sgd"}, "optimizer is for training"),
        ({"loss": lambda model, x: model(x)}, "must return one float"),
        ({"loss": nn.MSELoss()}, r"called as loss\(model, \*example\)"),
        ({"loss": squares, "lr": 0.1}, "give it to step"),
        ({"loss": squares, "optimizer": torch.optim.SGD}, "optimizer takes a name"),
        ({"loss": squares, "trainable": []}, "nothing would be trained"),
    ],
)
def test_bad_options_are_refused_by_their_keywords(x, options, message):
    with pytest.raises(partita.Error, match=message):
        partita.plan(nn.Linear(3, 3), (x,), target="cpu", **options)


def test_a_plan_is_reused_and_shows_its_report(x):
    model = nn.Sequential(nn.Linear(3, 8), nn.Linear(8, 3))
    drawn = partita.plan(model, (x,), devices=4, target="cpu", random_strategy=3)
    again = partita.plan(model, (x,), load_strategy=drawn)
    searched = partita.plan(model, (x,), devices=4, target="cpu")
    assert again.step_seconds == drawn.step_seconds > searched.step_seconds
    assert "4 cpu devices" in str(drawn)
    assert drawn._repr_html_().startswith("<iframe") and drawn._repr_html_().count("<") == 2
