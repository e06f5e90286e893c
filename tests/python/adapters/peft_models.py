"""Small models with PEFT's adapters, and Partita's results for them."""

import json
import subprocess
import sys
from pathlib import Path

import peft
import torch
import transformers
from partita._capture.hand_over import held
from partita._compiler import Request
from partita._native import compiler

TESTS = Path(__file__).parents[2]
FIXTURES = TESTS / "compiler/import/hugging_face/fixtures"
TOKENS = torch.tensor([[3, 7, 4, 9, 5], [8, 6, 10, 3, 4]])
SIZES = {"dim": {"batch": 2, "seq": 5}, "target": "cpu"}
TRAINING = {"loss": "causal-lm", "optimizer": "sgd", **SIZES}


def load(folder):
    config = json.loads((folder / "config.json").read_text())
    kind = getattr(transformers, config["architectures"][0])
    # The default implementations leave out a soft cap, and take no experts of odd widths.
    options = {"experts_implementation": "eager"} if "num_experts_per_tok" in config else {}
    options["attn_implementation"] = "eager"
    return kind.from_pretrained(folder, dtype=torch.float32, **options)


def adapt(model, folder, **settings):
    """Saves an adapter whose every trained tensor differs from its start."""
    torch.manual_seed(0)
    adapted = peft.get_peft_model(model, peft.LoraConfig(**{"r": 2, "lora_alpha": 3, **settings}))
    with torch.no_grad():
        for parameter in adapted.parameters():
            if parameter.requires_grad:
                parameter += 0.1 * torch.randn_like(parameter)
    adapted.save_pretrained(folder)
    return adapted.eval()


def interpret(model, inputs, **options):
    request = Request({"target": "cpu", "devices": 3, "random_strategy": 1, **options})
    job = request.job(compiler.Source(model), builds=False)
    outputs = job.interpret([held([name], tensor) for name, tensor in inputs.items()])
    return {
        name: torch.frombuffer(values, dtype=torch.float64).view(shape).float()
        for name, (_, shape, values) in outputs.items()
    }


def logits_of(model, **options):
    inputs = {"input_ids": TOKENS, "attention_mask": torch.ones_like(TOKENS)}
    if "bert" in model.name:
        inputs["token_type_ids"] = torch.zeros_like(TOKENS)
    return interpret(model, inputs, **SIZES, **options)["logits"]


def assert_near(got, want):
    torch.testing.assert_close(got, want, rtol=2e-4, atol=2e-4)


def command(*words, text=None):
    words = [sys.executable, "-m", "partita", *map(str, words)]
    return subprocess.run(words, input=text, capture_output=True, text=True)


def export(checkpoint, folder, *flags):
    outcome = command("checkpoint", "export", checkpoint, "-o", folder, *flags)
    assert outcome.returncode == 0, outcome.stderr
    return folder
