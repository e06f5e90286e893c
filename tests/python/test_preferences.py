"""The example of preference tuning."""

import math
import re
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


def losses_of_a_plain_loop():
    torch.manual_seed(0)
    scorer = EXAMPLE["fresh_scorer"]()
    pairs = [EXAMPLE["made_up_pairs"]() for _ in range(EXAMPLE["BATCHES"])]
    with torch.no_grad():
        batches = [(*batch, scorer(*batch)) for batch in pairs[: -EXAMPLE["HELD_OUT"]]]
    optimizer = torch.optim.AdamW(scorer.parameters(), EXAMPLE["RATE"], weight_decay=0)
    for batch in batches:
        optimizer.zero_grad()
        loss = EXAMPLE["dpo_loss"](scorer, *batch)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(scorer.parameters(), 1.0)
        optimizer.step()
        yield loss.item()


def test_it_learns_a_preference_as_a_plain_loop_does(capsys):
    assert EXAMPLE["main"]() > 0.9
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", capsys.readouterr().out)]
    assert losses[0] == pytest.approx(math.log(2), abs=1e-4)
    assert losses == pytest.approx(list(losses_of_a_plain_loop())[::5], abs=2e-4)
