"""Direct preference optimization (DPO) of a small language model, as a loss of one's own.

Each pair has one prompt and two answers, and the first answer is the better. A batch is three
tensors, with the pairs first so that microbatches can share them out:

    tokens     [pairs, 2, length]  the prompt, an answer, and then padding
    targets    [pairs, 2, length]  the next token where that is the answer's, and -100 elsewhere
    reference  [pairs, 2]          each answer's log-probability before any tuning
"""

from pathlib import Path
from typing import Any

import partita
import torch
import transformers
from torch import nn
from torch.nn import functional as F

MODEL = Path(__file__).parents[1] / "tiny_llama"
PAIRS, PROMPT, LENGTH, WORDS = 8, 4, 12, 16
BATCHES, HELD_OUT = 40, 4
BETA, RATE = 0.1, 2e-3
# Leave `target` out to use the GPUs of this machine.
PLACE: dict[str, Any] = {"devices": 2, "target": "cpu"}


class Scorer(nn.Module):
    """Gives each answer's log-probability after its prompt."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        logits = self.model(input_ids=tokens.flatten(0, 1), use_cache=False).logits
        losses = F.cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="none")
        return -losses.view_as(targets).sum(-1)


def margins(scores: torch.Tensor, reference: torch.Tensor) -> torch.Tensor:
    """How much more the better answer has gained than the worse."""
    gains = scores - reference
    return gains[:, 0] - gains[:, 1]


def dpo_loss(
    scorer: nn.Module, tokens: torch.Tensor, targets: torch.Tensor, reference: torch.Tensor
) -> torch.Tensor:
    return -F.logsigmoid(BETA * margins(scorer(tokens, targets), reference)).mean()


def made_up_pairs() -> tuple[torch.Tensor, torch.Tensor]:
    """Good answers have only even tokens, and bad ones only odd. Their lengths differ."""
    prompts = torch.randint(WORDS, (PAIRS, 1, PROMPT)).expand(-1, 2, -1)
    answers = 2 * torch.randint(WORDS // 2, (PAIRS, 2, LENGTH - PROMPT)) + torch.arange(2)[:, None]
    tokens = torch.cat([prompts, answers], -1)
    next_place, ends = torch.arange(1, LENGTH + 1), torch.randint(PROMPT + 3, LENGTH, (PAIRS, 2, 1))
    is_answer = (next_place >= PROMPT) & (next_place < ends)
    return tokens, torch.where(is_answer, tokens.roll(-1, -1), -100)


def fresh_scorer() -> Scorer:
    """For a real model, use `from_pretrained`. DPO trains without dropout."""
    config = transformers.AutoConfig.from_pretrained(MODEL)
    return Scorer(transformers.AutoModelForCausalLM.from_config(config).float()).eval()


def main() -> float:
    torch.manual_seed(0)
    scorer = fresh_scorer()
    pairs = [made_up_pairs() for _ in range(BATCHES)]

    # The untuned model scores every answer once, so training holds no second copy of it.
    with partita.compile(scorer, pairs[0], **PLACE) as program:
        batches = [(*batch, program(*batch)) for batch in pairs]
    training, held_out = batches[:-HELD_OUT], batches[-HELD_OUT:]

    # Left out, `loss_chunks` is chosen by the search, where the logits would not fit.
    with partita.compile(scorer, training[0], loss=dpo_loss, loss_chunks=2, **PLACE) as trainer:
        for batch in training:
            result = trainer.step(*batch, lr=RATE, clip_norm=1.0)
            if result.step % 5 == 1:
                print(f"step {result.step}: loss {result.loss:.4f}")
        scorer.load_state_dict(trainer.state_dict())

    tokens, targets, reference = map(torch.cat, zip(*held_out, strict=True))
    accuracy = (margins(scorer(tokens, targets), reference) > 0).float().mean().item()
    print(f"The better answer has gained more in {accuracy:.0%} of the held-out pairs")
    return accuracy


if __name__ == "__main__":
    main()
