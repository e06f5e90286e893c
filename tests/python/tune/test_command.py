"""`partita tune` from end to end, against transformers with PEFT."""

import json
import signal
import struct
import subprocess
import sys
import time

import numpy as np
import peft
import pytest
import torch
import transformers
from tensorboardX.proto.event_pb2 import Event
from tiny_chat_model import CHAT_ML, CONFIG, conversations, write_lines, write_tokenizer

COMMAND = [sys.executable, "-m", "partita", "tune", "model", "--data", "chats.jsonl"]
COMMAND += ["--target", "cpu"]
STEPS, BATCH, RATE = 6, 3, 0.01
RUN = ["--adapter", "start", "--devices", 2, "--steps", STEPS, "--batch", BATCH, "--lr", RATE]
RUN += ["--eval-fraction", 0.2, "--tensorboard", "--merge"]


def tune(folder, *words, status=0):
    done = subprocess.run([*COMMAND, *map(str, words)], cwd=folder, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done


def base_in(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder / "model")


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def loss_of(model, folder, rows=slice(None)):
    """Each document runs alone."""
    ids, labels, positions = (
        torch.from_numpy(np.load(folder / f"{name}.npy")[rows]).long().ravel()
        for name in ("input_ids", "labels", "position_ids")
    )
    documents = ids.tensor_split((positions == 0).nonzero().ravel()[1:])
    logits = torch.cat([model(one[None]).logits[0] for one in documents])
    return torch.nn.functional.cross_entropy(logits[:-1], labels[1:])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tune")
    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**CONFIG, eos_token_id=[1, 3]))
    model.save_pretrained(write_tokenizer(folder / "model"))
    config = peft.LoraConfig(r=4, target_modules="all-linear", task_type="CAUSAL_LM")
    peft.get_peft_model(model, config).save_pretrained(folder / "start")
    write_lines(folder / "chats.jsonl", [{"messages": one} for one in conversations(120)])
    return folder


@pytest.fixture(scope="module")
def tuned(folder):
    tune(folder, *RUN)
    return folder / "tuned"


def test_losses_follow_peft_and_the_exports_load(folder, tuned):
    model = peft.PeftModel.from_pretrained(base_in(folder), folder / "start", is_trainable=True)
    optimizer = torch.optim.AdamW(model.parameters(), RATE, weight_decay=0)
    schedule = transformers.get_cosine_schedule_with_warmup(optimizer, 0, STEPS)
    before, losses = loss_of(model, tuned / "rows/evaluation").item(), []
    for step in range(STEPS):
        loss = loss_of(model, tuned / "rows/training", slice(step * BATCH, (step + 1) * BATCH))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    after = loss_of(model, tuned / "rows/evaluation").item()

    assert [one["loss"] for one in lines_of(tuned / "log.jsonl")] == pytest.approx(losses, abs=1e-4)
    evaluations = {one["step"]: one["eval_loss"] for one in lines_of(tuned / "evaluations.jsonl")}
    assert evaluations == pytest.approx({0: before, STEPS: after}, abs=1e-4) and after < before
    for export in (
        peft.AutoPeftModelForCausalLM.from_pretrained(tuned / "adapter"),
        base_in(tuned),
    ):
        assert loss_of(export, tuned / "rows/evaluation").item() == pytest.approx(after, abs=1e-4)


def test_tensorboard_gets_every_step_and_evaluation(tuned):
    (path,) = (tuned / "tensorboard").iterdir()
    rest, curves = path.read_bytes(), {}
    while rest:
        (size,) = struct.unpack("<Q", rest[:8])
        event, rest = Event.FromString(rest[12 : 12 + size]), rest[16 + size :]
        for value in event.summary.value:
            curves.setdefault(value.tag, {})[event.step] = value.simple_value
    logged = {one["step"]: one["loss"] for one in lines_of(tuned / "log.jsonl")}
    assert curves["train/loss"] == pytest.approx(logged)
    assert list(curves["eval/loss"]) == [0, STEPS]


def test_another_run_does_not_replace_a_finished_one(folder, tuned):
    def contents():
        return {path: path.read_bytes() for path in tuned.rglob("*.*") if path.is_file()}

    before = contents()
    assert "--lr was 0.01, and is now 0.5" in tune(folder, *RUN, "--lr", 0.5, status=2).stderr
    assert "gives other rows" in tune(folder, *RUN, "--learn-all", status=2).stderr
    assert "already reached step 6" in tune(folder, *RUN).stderr
    assert contents() == before


def test_a_users_file_in_a_result_is_never_removed(folder, tuned):
    (card := tuned / "adapter/README.md").write_text("Mine")
    for words in ([], ["--overwrite"]):
        assert "holds README.md" in tune(folder, *RUN, *words, status=2).stderr
    assert card.read_text() == "Mine"
    card.unlink()


def test_a_stopped_run_resumes_exactly(folder):
    steps = 1000
    (folder / "own.jinja").write_text(CHAT_ML)
    words = ["--steps", str(steps), "--batch", "2", "--lora-dropout", "0.1"]
    words += ["--chat-template", "own.jinja", "-o", "stopped"]
    run, first = folder / "stopped", [*COMMAND, *words, "--overwrite"]
    with subprocess.Popen(first, cwd=folder, stderr=subprocess.PIPE, text=True) as process:
        while not ((run / "log.jsonl").exists() and (run / "log.jsonl").stat().st_size):
            assert process.poll() is None
            time.sleep(0.005)
        process.send_signal(signal.SIGINT)
        assert "without --overwrite, resumes" in process.communicate()[1]
    assert process.returncode == 130 and 0 < len(lines_of(run / "log.jsonl")) < steps
    assert "resuming after step" in tune(folder, *words).stderr
    assert "already reached" in tune(folder, *words).stderr
    assert (run / "adapter/chat_template.jinja").read_text() == CHAT_ML

    tune(folder, *words[:-1], "unbroken")
    for name in ("log.jsonl", "adapter/adapter_model.safetensors"):
        assert (run / name).read_bytes() == (folder / "unbroken" / name).read_bytes()


def test_a_dry_run_shows_what_is_learnt_and_writes_nothing(folder):
    shown = tune(folder, "--full", "--dry-run", "-o", "dry").stdout
    assert f"assistant\n[[{conversations(1)[0][1]['content']}<|end|>]]" in shown
    assert "Training fits on 1 cpu device" in shown and not (folder / "dry").exists()


def test_a_refused_command_leaves_no_file(folder):
    (folder / "bad.csv").write_text("text\ntea\na,b\n")
    assert "bad.csv:3" in tune(folder, "--data", "bad.csv", "-o", "new/run", status=2).stderr
    assert "no_such" in tune(folder, "--lora-targets", "no_such", "-o", "new/run", status=2).stderr
    assert not (folder / "new").exists()
    assert "holds files" in tune(folder, "-o", "start", "--overwrite", status=2).stderr
    assert "takes no --merge" in tune(folder, "--full", "--merge", status=2).stderr
