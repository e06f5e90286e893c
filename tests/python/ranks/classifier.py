"""classifier.mlir: how to compile it, and what PyTorch makes of it."""

import subprocess
from pathlib import Path

import numpy
import partita
import torch
from torch.optim.adamw import adamw

ROWS, TABLE, CLASSES = 7, 11, 17
SHAPES = {"table": (TABLE, 5), "w1": (5, 13), "w2": (13, CLASSES)}
TRAINING = ["--train", "--loss", "cross-entropy", "--optimizer", "adamw", "--freeze", "w1"]


def compile_into(folder, devices, *flags, model="classifier.mlir"):
    command = Path(partita.__file__).with_name("bin") / "partita"
    words = [command, "compile", Path(__file__).with_name(model), "-o", folder, *flags]
    words += ["--target", "cpu", "--random-weights", "1", "--devices", str(devices)]
    subprocess.run(words, check=True, stdout=subprocess.DEVNULL)
    return folder


def draw_weights(seed=0):
    source = torch.Generator().manual_seed(seed)
    return {name: torch.randn(shape, generator=source) for name, shape in SHAPES.items()}


def draw_inputs(seed=0, rows=ROWS):
    source = torch.Generator().manual_seed(seed)
    ids = torch.randint(TABLE, (rows,), generator=source)
    return {"ids": ids, "x": torch.randn(rows, 13, generator=source)}


def draw_batch(seed=0):
    source = torch.Generator().manual_seed(seed + 100)
    return draw_inputs(seed) | {"labels": torch.randint(CLASSES, (ROWS,), generator=source)}


def logits_of(weights, inputs):
    return (weights["table"][inputs["ids"]] @ weights["w1"] + inputs["x"]).relu() @ weights["w2"]


def loss_of(weights, batch):
    return torch.nn.functional.cross_entropy(logits_of(weights, batch), batch["labels"])


def assert_close(have, want, tolerance=1e-4):
    """torch.testing's takes seconds to import what it needs, in every process."""
    if isinstance(want, dict):
        assert have.keys() == want.keys()
        have, want = [have[name] for name in want], list(want.values())
    if isinstance(want, list):
        for one, wanted in zip(have, want, strict=True):
            assert_close(one, wanted, tolerance)
        return
    have, want = (torch.as_tensor(one).detach().numpy() for one in (have, want))
    assert (have.shape, have.dtype) == (want.shape, want.dtype)
    numpy.testing.assert_allclose(have, want, rtol=tolerance, atol=tolerance, equal_nan=False)


def assert_runs(ranks, seed=0, rows=ROWS):
    inputs = draw_inputs(seed, rows)
    assert_close(ranks.run(inputs), {"logits": logits_of(ranks.weights(), inputs)})


class Reference:
    """AdamW in its functional form, since torch.optim's classes take seconds to import."""

    def __init__(self, weights):
        self.weights = {name: weight.clone() for name, weight in weights.items()}
        self._trained = [self.weights[name].requires_grad_() for name in ("table", "w2")]
        self._moments = [[torch.zeros_like(one) for one in self._trained] for _ in range(2)]
        self._steps = [torch.tensor(0.0) for _ in self._trained]

    def assert_step(self, ranks, batch):
        loss = loss_of(self.weights, batch)
        gradients = list(torch.autograd.grad(loss, self._trained))
        settings = {"lr": 0.05, "weight_decay": 0.1}
        result = ranks.step(batch, betas=(0.8, 0.9), epsilon=1e-3, **settings)
        norm = torch.cat([one.flatten() for one in gradients]).norm()
        assert_close([result.loss, result.grad_norm], [loss.item(), norm.item()])
        with torch.no_grad():
            state = self._trained, gradients, *self._moments, [], self._steps
            adamw(*state, beta1=0.8, beta2=0.9, eps=1e-3, amsgrad=False, maximize=False, **settings)
        assert result.step == self._steps[0].item()
