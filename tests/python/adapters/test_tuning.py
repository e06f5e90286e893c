"""Adapters train as in PEFT, and their checkpoints export, merge and serve."""

import copy
import json
import shutil
from collections import OrderedDict

import partita
import peft
import pytest
import torch
from peft_models import FIXTURES, TOKENS, TRAINING, adapt, assert_near, command, export, load
from safetensors.torch import load_file, save_file
from torch import nn

RATE = 0.1


def train(trainer, steps=2):
    return [trainer.step(input_ids=TOKENS, labels=TOKENS, lr=RATE).loss for _ in range(steps)]


def train_reference(adapted, compute_loss, steps=2):
    optimizer = torch.optim.SGD([one for one in adapted.parameters() if one.requires_grad], RATE)
    losses = []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = compute_loss()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


@pytest.mark.parametrize(
    ("name", "settings", "layout"),
    [
        (
            "qwen2",
            {
                "target_modules": ["embed_tokens", "q_proj", "down_proj"],
                "modules_to_save": ["norm"],
            },
            {"devices": 2, "pipeline": 2, "microbatches": 2},
        ),
        ("mixtral", {"target_modules": "all-linear"}, {"devices": 2, "expert_parallel": 2}),
    ],
)
def test_training_follows_peft_and_both_exports_load(tmp_path, name, settings, layout):
    base = FIXTURES / name
    adapted = adapt(load(base), tmp_path / "start", **settings)
    with partita.compile(base, adapter=tmp_path / "start", **TRAINING, **layout) as trainer:
        losses = train(trainer)
        trainer.export(tmp_path / "tuned")
        trainer.export(tmp_path / "merged", merge=True)
    assert {path.name for path in tmp_path.iterdir()} == {"start", "tuned", "merged"}
    want = train_reference(adapted, lambda: adapted(input_ids=TOKENS, labels=TOKENS).loss)
    assert losses == pytest.approx(want, rel=1e-4)

    adapted.save_pretrained(tmp_path / "want")
    tuned, merged = tmp_path / "tuned", tmp_path / "merged"
    file = "adapter_model.safetensors"
    assert_near(load_file(tuned / file), load_file(tmp_path / "want" / file))
    logits = adapted(input_ids=TOKENS).logits
    assert_near(peft.PeftModel.from_pretrained(load(base), tuned)(input_ids=TOKENS).logits, logits)
    assert_near(load(merged)(input_ids=TOKENS).logits, logits)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A fresh adapter on a model with dense layers, shared experts and latent attention."""
    folder = tmp_path_factory.mktemp("run")
    base = shutil.copytree(FIXTURES / "deepseek_v3", folder / "base")
    with partita.compile(base, lora_rank=2, **TRAINING) as trainer:
        start = trainer.state_dict()
        losses = train(trainer, 3)
        trainer.save(folder / "checkpoint")
        losses.append(trainer.evaluate(input_ids=TOKENS, labels=TOKENS).loss)
    return folder, start, losses


def test_a_fresh_adapter_starts_as_pefts_does(run):
    folder, start, losses = run
    base = load(folder / "base")
    assert losses[0] == pytest.approx(base(input_ids=TOKENS, labels=TOKENS).loss.item(), rel=1e-4)
    config = peft.LoraConfig(r=2, target_modules="all-linear")
    theirs = peft.get_peft_model_state_dict(peft.get_peft_model(base, config))
    ours = {f"base_model.model.{name}": one for name, one in start.items() if ".lora_" in name}
    assert {key: one.shape for key, one in ours.items()} == {k: v.shape for k, v in theirs.items()}
    assert not any(one.any() for key, one in ours.items() if "lora_B" in key)
    scaled = [one.flatten() * one.shape[1] ** 0.5 for key, one in ours.items() if "lora_A" in key]
    assert torch.cat(scaled).abs().max() <= 1
    assert torch.cat(scaled).std().item() == pytest.approx(3**-0.5, rel=0.1)


def test_peft_loads_a_fresh_adapter_and_the_checkpoint_holds_nothing_else(run, tmp_path):
    folder, _, losses = run
    tuned = export(folder / "checkpoint", tmp_path / "tuned")
    adapted = peft.PeftModel.from_pretrained(load(folder / "base"), tuned)
    assert losses[-1] < losses[0]
    loss = adapted(input_ids=TOKENS, labels=TOKENS).loss.item()
    assert loss == pytest.approx(losses[-1], rel=1e-4)
    index = json.loads((folder / "checkpoint/checkpoint.json").read_text())
    assert all(".lora_" in one["name"] or one["role"] == "counter" for one in index["tensors"])


def test_a_checkpoint_is_served_as_it_is_and_only_on_its_own_base(run, tmp_path):
    folder, _, _ = run
    other = shutil.copytree(folder / "base", tmp_path / "other")
    weights = load_file(other / "model.safetensors")
    weights["model.norm.weight"][0] += 1
    save_file(weights, other / "model.safetensors", {"format": "pt"})
    prompt = TOKENS[:1, :3]
    request = json.dumps({"id": "a", "prompt_ids": prompt[0].tolist(), "max_new_tokens": 3})

    def serve(base):
        flags = ["--generate", "--target", "cpu", "--lora-rank", 2, "--max-context", 8]
        assert command("compile", base, "-o", tmp_path / "out", *flags).returncode == 0
        flags = ["--weights", folder / "checkpoint", "--requests", "-"]
        return command("generate", tmp_path / "out", *flags, text=request + "\n")

    tuned = export(folder / "checkpoint", tmp_path / "tuned")
    adapted = peft.PeftModel.from_pretrained(load(folder / "base"), tuned)
    want = adapted.generate(input_ids=prompt, max_new_tokens=3, do_sample=False)[0, 3:]
    assert json.loads(serve(folder / "base").stdout)["output_ids"] == want.tolist()
    refused = serve(other)
    assert refused.returncode == 2
    assert "another base model: its model.norm.weight" in refused.stderr

    flags = ["-o", tmp_path / "merged", "--merge", "--base"]
    refused = command("checkpoint", "export", folder / "checkpoint", *flags, other)
    assert refused.returncode == 2
    assert "has another model.norm.weight" in refused.stderr
    moved = shutil.copytree(folder / "base", tmp_path / "moved")
    merged = export(folder / "checkpoint", tmp_path / "merged", "--merge", "--base", moved)
    assert_near(load(merged)(input_ids=TOKENS).logits, adapted(input_ids=TOKENS).logits)


def test_a_modules_adapter_trains_and_merges_with_its_statistics(tmp_path):
    def loss(model, x):
        return model(x).square().mean()

    torch.manual_seed(0)
    layers = OrderedDict(first=nn.Linear(5, 7), norm=nn.BatchNorm1d(7), last=nn.Linear(7, 3))
    model, x = nn.Sequential(layers), torch.randn(6, 5)
    adapted = adapt(copy.deepcopy(model), tmp_path / "start", target_modules=["first", "last"])
    options = {"optimizer": "sgd", "target": "cpu", "folder": tmp_path / "out"}
    with partita.compile(model, (x,), loss=loss, adapter=tmp_path / "start", **options) as trainer:
        losses = [trainer.step(x, lr=RATE).loss for _ in range(2)]
        state = trainer.state_dict()
        trainer.load_state_dict(state)
        trainer.save(tmp_path / "checkpoint")
        trainer.load_state_dict(state | {"last.weight": state["last.weight"] + 1})
        with pytest.raises(partita.Error, match=r"last\.weight was replaced"):
            trainer.save(tmp_path / "checkpoint")
    adapted.train()
    assert losses == pytest.approx(train_reference(adapted, lambda: loss(adapted, x)), rel=1e-4)
    merged = export(tmp_path / "checkpoint", tmp_path / "merged", "--merge")
    model.load_state_dict(load_file(merged / "model.safetensors"))
    assert_near(model.eval()(x), adapted.eval()(x))
