"""The example of preference tuning."""

import math
import runpy
from pathlib import Path

import pytest
import torch
from partita._testing import interpret
from torch.nn import functional as F

EXAMPLE = runpy.run_path(Path(__file__).parents[2] / "examples/python/tune_preferences.py")


def log_probability(model, tokens, targets):
    """Of one answer, without its padding."""
    (places,) = (targets >= 0).nonzero(as_tuple=True)
    logits = model(input_ids=tokens[None, : places[-1] + 1]).logits[0]
    return logits.log_softmax(-1)[places, tokens[places + 1]].sum()


def test_the_loss_is_dpos_in_microbatches_and_chunks():
    torch.manual_seed(0)
    scorer = EXAMPLE["fresh_scorer"]()
    tokens, targets = (tensor[:2] for tensor in EXAMPLE["made_up_pairs"]())
    reference = 5 * torch.randn(2, 2)
    options = {"devices": 2, "microbatches": 2, "loss_chunks": 2}
    got = interpret(scorer, (tokens, targets, reference), loss=EXAMPLE["dpo_loss"], **options)

    losses = []
    for pair in range(2):
        chosen, rejected = (
            log_probability(scorer.model, tokens[pair, side], targets[pair, side])
            - reference[pair, side]
            for side in range(2)
        )
        losses.append(F.softplus(EXAMPLE["BETA"] * (rejected - chosen)))
    want = torch.stack(losses).mean()
    want.backward()
    assert got.loss == pytest.approx(want.item(), rel=1e-4)
    gradients = {name: weight.grad for name, weight in scorer.named_parameters()}
    torch.testing.assert_close(got.gradients, gradients, rtol=1e-3, atol=1e-5)


def test_it_starts_with_no_preference_and_learns_one(capsys):
    assert EXAMPLE["main"]() > 0.9
    assert f"step 1: loss {math.log(2):.3f}" in capsys.readouterr().out
