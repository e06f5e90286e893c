"""Compiled programs and trainers, against eager PyTorch. Each compile takes seconds."""

import copy
import re
import runpy
from pathlib import Path

import partita
import pytest
import torch
from torch import nn
from torch.nn import functional as F

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


def test_the_manual_runs_and_its_run_resumes_like_pytorch():
    manual = (ROOT / "docs/python.md").read_text()
    first, *others = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    names = {}
    exec(first, names)
    reference = copy.deepcopy(names["model"])
    exec("\n".join(others), names)

    optimizer = torch.optim.AdamW(reference.parameters(), lr=1e-2, weight_decay=0)
    for _ in range(6):
        optimizer.zero_grad()
        loss = names["loss"](reference, names["x"], names["y"])
        loss.backward()
        nn.utils.clip_grad_norm_(reference.parameters(), 1.0)
        optimizer.step()
    assert names["resumed"].loss == pytest.approx(loss.item(), rel=1e-4)


def test_the_example_learns():
    assert runpy.run_path(ROOT / "examples/python/train_classifier.py")["main"]() > 0.9


class Normed(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4, bias=False), nn.Linear(4, 4, bias=False)
        self.second.weight = self.first.weight
        self.norm, self.unused = nn.BatchNorm1d(4), nn.Linear(2, 2)

    def forward(self, x):
        return self.second(self.norm(self.first(x))) * (2 if self.training else 1)


def regression(model, x, y):
    return F.mse_loss(model(x), y)


def test_a_trainer_with_state_evaluates_and_loads_like_its_module():
    model, x, y = Normed(), torch.randn(6, 4), torch.randn(6, 4)
    options = {"loss": regression, "optimizer": "sgd", "target": "cpu"}
    with partita.compile(model, {"x": x, "y": y}, **options) as trainer:
        for _ in range(2):
            optimizer = torch.optim.SGD(model.train().parameters(), lr=0.1)
            optimizer.zero_grad()
            regression(model, x, y).backward()
            optimizer.step()
            trainer.step(x, y=y, lr=0.1)
            want = regression(model.eval(), y, x).item()
            assert trainer.evaluate(y, x).loss == pytest.approx(want, rel=1e-4)
            torch.testing.assert_close(trainer.state_dict(), model.state_dict())

        other = Normed().eval()
        with pytest.raises(partita.Error, match=r"norm.bias has the shape \[5\], not \[4\]"):
            trainer.load_state_dict(other.state_dict() | {"norm.bias": torch.zeros(5)})
        with pytest.raises(partita.Error, match="it lacks first.weight"):
            trainer.load_state_dict({})
        with pytest.raises(partita.Error, match=r"y is float32\[5, 4\], but .* float32\[6, 4\]"):
            trainer.step(x, y[:5])
        with pytest.raises(partita.Error, match="betas means nothing"):
            trainer.step(x, y, betas=(0.9, 0.99))
        with pytest.raises(partita.Error, match="^lr=-1"):
            trainer.step(x, y, lr=-1)
        torch.testing.assert_close(trainer.state_dict(), model.state_dict())
        trainer.save("checkpoint")

        trainer.load_state_dict(other.state_dict())
        torch.testing.assert_close(trainer.state_dict(), other.state_dict(), rtol=0, atol=0)
        assert trainer.evaluate(x, y).loss == pytest.approx(regression(other, x, y).item())
    with pytest.raises(partita.Error, match="closed"):
        trainer.step(x, y)
    with partita.compile(other, x, target="cpu", checkpoint="checkpoint") as program:
        torch.testing.assert_close(program(x), model(x))


def scales_by_mode(model, x):
    return (model(x) * torch.tensor([1.0, 2.0] if model.training else [3.0, 4.0])).mean()


def warms_up(model, x):
    if model.training:
        model.count += 1
    return model(x).mean() * model.count


def always_drops(model, x):
    y = model(x)
    return y.mean() + (F.dropout(torch.ones_like(y), 0.5) == 0).any() * 10


@pytest.mark.parametrize("loss", [scales_by_mode, warms_up, always_drops])
def test_evaluation_is_that_of_the_module_in_eval_mode(loss):
    model, x = nn.Linear(4, 2), torch.randn(32, 4)
    model.register_buffer("count", torch.tensor(3))
    with partita.compile(model, x, loss=loss, optimizer="sgd", target="cpu") as trainer:
        trainer.step(x)
        got = trainer.evaluate(x).loss
        model.load_state_dict(trainer.state_dict())
    assert got == pytest.approx(loss(model.eval(), x).item(), rel=1e-4)


def test_a_file_evaluates_a_batch_norm_that_it_calls_twice():
    class Siamese(Normed):
        def forward(self, x):
            return (self.norm(self.first(x)) * self.norm(self.first(x * 2 + 1))).mean()

    model, x = Siamese(), torch.randn(6, 4)
    torch.export.save(torch.export.export(model, (x,)), "model.pt2")
    with partita.compile("model.pt2", loss="output", optimizer="sgd", target="cpu") as trainer:
        assert trainer.evaluate(x).loss == pytest.approx(model.eval()(x).item(), rel=1e-4)


def test_steps_without_an_optimizer_drop_out_as_training_does():
    model, x = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.5)), torch.randn(6, 4)
    losses = {}
    for optimizer, settings in (("none", {}), ("sgd", {"lr": 0})):
        options = {"loss": lambda model, x: model(x).sum(), "optimizer": optimizer, "seed": 5}
        with partita.compile(model, x, target="cpu", **options) as trainer:
            losses[optimizer] = [trainer.step(x, **settings).loss for _ in range(3)]
    assert losses["none"] == pytest.approx(losses["sgd"]) and len(set(losses["none"])) == 3


def test_a_file_gives_gradients_by_name_and_its_folder_loads_again():
    model, x, y = nn.Linear(4, 3), torch.randn(6, 4), torch.randn(6, 3)
    torch.export.save(torch.export.export(model, (x,)), "model.pt2")
    regression(model, x, y).backward()
    want = {name: parameter.grad for name, parameter in model.named_parameters()}
    with partita.compile(
        "model.pt2", loss="mse", optimizer="none", target="cpu", folder="out"
    ) as t:
        torch.testing.assert_close(t.step(x, labels=y).gradients, want)
    with partita.load("out") as trainer:
        torch.testing.assert_close(trainer.step(x, y).gradients, want)
        with pytest.raises(partita.Error, match="the program takes"):
            trainer.step(x, label=y)
