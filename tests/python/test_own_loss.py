"""A module's own loss and state are the whole batch's, however a step is cut."""

import copy

import partita
import pytest
import torch
from partita._testing import interpret
from torch import nn
from torch.nn import functional as F

ROWS, CLASSES = 6, 4
LAYOUTS = [
    {"devices": 3, "random_strategy": 1, "microbatches": 2},
    {"devices": 4, "random_strategy": 2, "microbatches": ROWS, "pipeline": 2},
]


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(5, 7), nn.Linear(7, CLASSES)
        self.log_variance = nn.Parameter(torch.tensor(0.3))

    def forward(self, x):
        return self.last(self.first(x).tanh())


def batch():
    # Microbatches have unequal numbers of labels, and one has none.
    labels = torch.tensor(
        [[0, 3, 1], [-100] * 3, [2, -100, -100], [1, 1, 0], [3, 2, -100], [0, 0, 2]]
    )
    return torch.randn(ROWS, 3, 5), labels


def row_errors(model, x):
    return (model(x) - x[..., :CLASSES]).square().mean((1, 2))


def token_losses(model, x, labels, **options):
    return F.cross_entropy(model(x).flatten(0, 1), labels.flatten(), **options)


def masked_mean(model, x, labels):
    return token_losses(model, x, labels)


def class_weights(model, x, labels):
    return token_losses(
        model, x, labels, weight=torch.tensor([1.0, 2, 0.5, 3]), label_smoothing=0.1
    )


def two_masks_and_decay(model, x, labels):
    is_full = (labels >= 0).all(1)
    errors = (row_errors(model, x) * is_full).sum() / is_full.sum().clamp(min=1)
    return token_losses(model, x, labels) + 0.5 * errors + model.last.weight.square().sum()


def weights_that_add_up_to_one(model, x, labels):
    weights = (labels >= 0).sum(1) + x[:, 0, 0].abs()
    return (row_errors(model, x) * (weights / weights.sum())).sum()


def rows_by_number(model, x, labels):
    return -model(x)[:, 0].log_softmax(1)[torch.arange(ROWS), labels[:, 0].clamp(min=0)].mean()


def learned_balance(model, x, labels):
    return row_errors(model, x).mean() * (-model.log_variance).exp() + model.log_variance


def falls_as_its_sum_rises(model, x, labels):
    return -row_errors(model, x).sum().sqrt()


def mask_from_the_model(model, x, labels):
    outputs = model(x)
    return (outputs.square() * (outputs > 0)).sum() / (outputs > 0).sum()


def two_views_end_to_end(model, x, labels):
    left, right = model(torch.cat([x, x.flip(2)])).chunk(2)
    return F.mse_loss(left, right)


def contrastive(model, x, labels):
    outputs = model(x)
    return F.cross_entropy(outputs[:, 0] @ outputs[:, 1].T, torch.arange(ROWS))


def variance(model, x, labels):
    outputs = model(x)
    return (outputs - outputs.mean(0)).square().mean()


def dice(model, x, labels):
    shares, is_real = model(x)[..., 0].sigmoid(), labels >= 0
    return 1 - 2 * (shares * is_real).sum() / (shares.sum() + is_real.sum())


def worst_row(model, x, labels):
    return row_errors(model, x).max()


def later_rows_count_more(model, x, labels):
    return (row_errors(model, x) * torch.arange(ROWS)).sum()


def assert_as_pytorch(model, tensors, loss, **layout):
    reference = copy.deepcopy(model)
    want = loss(reference, *tensors)
    want.backward()
    got = interpret(model, tensors, loss=loss, **layout)
    assert got.loss == pytest.approx(want.item(), rel=1e-4)
    gradients = {
        name: torch.zeros_like(weight) if weight.grad is None else weight.grad
        for name, weight in reference.named_parameters()
    }
    torch.testing.assert_close(got.gradients, gradients, rtol=1e-3, atol=1e-5)
    assert got.buffers.keys() == dict(reference.named_buffers()).keys()
    for name, buffer in reference.named_buffers():
        torch.testing.assert_close(got.buffers[name], buffer)


@pytest.mark.parametrize("layout", LAYOUTS, ids=["microbatches", "stages"])
@pytest.mark.parametrize(
    "loss",
    [
        masked_mean,
        class_weights,
        two_masks_and_decay,
        weights_that_add_up_to_one,
        rows_by_number,
        learned_balance,
        falls_as_its_sum_rises,
        mask_from_the_model,
        two_views_end_to_end,
    ],
)
def test_sums_over_rows_run_in_microbatches(loss, layout):
    torch.manual_seed(0)
    assert_as_pytorch(Net(), batch(), loss, **layout)


def of_the_mean_row(model, x, labels):
    return model(x.mean(0)).square().mean()


@pytest.mark.parametrize(
    "loss", [contrastive, variance, dice, worst_row, later_rows_count_more, of_the_mean_row]
)
def test_rows_that_interact_stay_together(loss):
    torch.manual_seed(0)
    assert_as_pytorch(Net(), batch(), loss, devices=3, random_strategy=1)
    with pytest.raises(partita.Error, match="microbatches.*rows"):
        interpret(Net(), batch(), loss=loss, devices=1, microbatches=3)


class StepsFirst(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(5, 3), nn.Linear(3, CLASSES)

    def forward(self, x):
        return self.head(self.lstm(x)[0])


@pytest.mark.parametrize("layout", LAYOUTS, ids=["microbatches", "stages"])
def test_the_batch_may_come_second(layout):
    torch.manual_seed(0)
    model, tensors = StepsFirst(), tuple(one.transpose(0, 1).contiguous() for one in batch())
    assert_as_pytorch(model, tensors, masked_mean, **layout)

    def with_dropout(model, x, labels):
        return masked_mean(model, F.dropout(x), labels)

    whole = interpret(model, tensors, loss=with_dropout, devices=1)
    assert whole.loss != pytest.approx(masked_mean(model, *tensors).item())
    assert interpret(model, tensors, loss=with_dropout, **layout).loss == pytest.approx(whole.loss)


class Tracker(Net):
    """Both of its stages read its state."""

    def __init__(self):
        super().__init__()
        self.register_buffer("steps", torch.tensor(2**40 + 1))
        self.register_buffer("seen", torch.tensor(5))
        self.register_buffer("size", torch.rand(CLASSES))
        self.register_buffer("former_size", torch.zeros(CLASSES))

    def forward(self, x):
        outputs = super().forward(x * self.size.sum()) / (self.size + 1)
        with torch.no_grad():
            self.steps += 1
            self.seen += (outputs > 0).sum()
            self.former_size.copy_(self.size)
            self.size.lerp_(outputs.square().mean((0, 1)).sqrt(), 0.25)
        return outputs


@pytest.mark.parametrize(
    "layout", [{"devices": 1}, *LAYOUTS], ids=["whole", "microbatches", "stages"]
)
def test_state_changes_once_a_step(layout):
    torch.manual_seed(0)
    assert_as_pytorch(Tracker(), batch(), masked_mean, **layout)


def test_compiled_stages_keep_state_as_pytorch_does(tmp_path):
    torch.manual_seed(0)
    model, tensors = Tracker(), batch()
    reference = copy.deepcopy(model)
    optimizer = torch.optim.SGD(reference.parameters(), lr=0.1)
    job = {"loss": falls_as_its_sum_rises, "optimizer": "sgd", "target": "cpu"}

    def take_a_step(trainer):
        optimizer.zero_grad()
        falls_as_its_sum_rises(reference, *tensors).backward()
        norm = nn.utils.clip_grad_norm_(reference.parameters(), 0.5)
        optimizer.step()
        assert trainer.step(*tensors, lr=0.1, clip_norm=0.5).grad_norm == pytest.approx(
            norm.item(), 1e-3
        )
        want = falls_as_its_sum_rises(copy.deepcopy(reference), *tensors).item()
        assert trainer.evaluate(*tensors).loss == pytest.approx(want, 1e-3)
        torch.testing.assert_close(
            trainer.state_dict(), reference.state_dict(), rtol=1e-4, atol=1e-5
        )
        assert trainer.state_dict()["steps"] == reference.steps

    with partita.compile(model, tensors, devices=2, pipeline=2, microbatches=3, **job) as trainer:
        take_a_step(trainer)
        take_a_step(trainer)
        trainer.save(tmp_path / "saved")
    with partita.compile(model, tensors, devices=1, resume=tmp_path / "saved", **job) as trainer:
        take_a_step(trainer)
