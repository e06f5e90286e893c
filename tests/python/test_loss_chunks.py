"""A module's own loss, with its logits made a few rows at a time."""

import partita
import pytest
import torch
from test_own_loss import assert_as_pytorch
from torch import nn
from torch.nn import functional as F

LAYOUTS = [
    {"devices": 3, "random_strategy": 1, "recompute": "selective"},
    {"devices": 4, "random_strategy": 2, "microbatches": 2, "pipeline": 2},
]


class Tied(nn.Module):
    def __init__(self, classes=11):
        super().__init__()
        self.table, self.mix = nn.Embedding(classes, 6), nn.Linear(6, 6)
        self.head = nn.Linear(6, classes)
        self.head.weight = self.table.weight

    def forward(self, tokens):
        return self.head(self.mix(self.table(tokens)).tanh())


def batch():
    tokens, labels = torch.randint(11, (2, 2, 8))
    labels[0, 2:6] = -100
    return tokens, labels


def shifted(model, tokens, labels):
    return F.cross_entropy(model(tokens)[:, :-1].flatten(0, 1), labels[:, 1:].flatten())


def without_a_prefix(model, tokens, labels):
    return F.cross_entropy(model(tokens)[:, 2:].mT, labels[:, 2:], reduction="sum")


def capped_and_smoothed(model, tokens, labels):
    logits = 2 * (model(tokens) / 2).tanh()
    return F.cross_entropy(logits.flatten(0, 1), labels.flatten(), label_smoothing=0.1)


def log_probabilities(model, tokens, labels):
    picked = model(tokens).log_softmax(-1).gather(-1, labels.clamp(min=0)[..., None])
    return F.softplus(-picked.sum((1, 2))).mean()


def with_a_z_loss(model, tokens, labels):
    logits = model(tokens)
    z_loss = logits.logsumexp(-1).square().mean()
    return F.cross_entropy(logits.flatten(0, 1), labels.flatten()) + 0.1 * z_loss


def two_passes(model, tokens, labels):
    return shifted(model, tokens, labels) - 0.5 * shifted(model, tokens.flip(1), labels)


@pytest.mark.parametrize("layout", LAYOUTS, ids=["split", "stages"])
@pytest.mark.parametrize(
    "loss",
    [shifted, without_a_prefix, capped_and_smoothed, log_probabilities, with_a_z_loss, two_passes],
)
def test_chunks_give_pytorchs_gradients(loss, layout):
    torch.manual_seed(0)
    assert_as_pytorch(Tied(), batch(), loss, loss_chunks=3, **layout)


@pytest.mark.parametrize("cluster", ["h100", "cpu"])
def test_the_search_cuts_logits_that_do_not_fit(cluster):
    classes, length = 1 << 16, 1 << 15
    with torch.device("meta"):
        model, tokens = Tied(classes), torch.zeros(1, length, dtype=torch.long)
    logit_bytes = 4 * classes * length
    options = {"loss": shifted, "cluster": cluster, "memory_limit": str(logit_bytes // 2)}
    plan = partita.plan(model, (tokens, tokens.clone()), **options)
    assert plan.peak_bytes <= logit_bytes // 2
    assert "loss in 16 chunks" in str(plan)


def test_logits_that_are_read_across_rows_are_refused():
    def centred(model, tokens, labels):
        logits = model(tokens)
        return F.cross_entropy((logits - logits.mean((0, 1))).mT, labels)

    with pytest.raises(partita.Error, match="row by row"):
        partita.plan(Tied(), batch(), loss=centred, loss_chunks=2)
