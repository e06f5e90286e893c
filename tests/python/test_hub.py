"""Hub names, served from a cache that the test fills, with the network off."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

MODEL = Path(__file__).parents[2] / "examples/tiny_llama"
SIZES = ["--dim", "batch=2", "--dim", "seq=8", "--json"]


def publish(cache, name, folder):
    repository, commit = cache / f"models--team--{name}", "0" * 40
    shutil.copytree(folder, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)


@pytest.fixture
def plan(tmp_path):
    publish(tmp_path / "cache", "tiny", MODEL)
    variables = os.environ | {"HF_HUB_CACHE": str(tmp_path / "cache"), "HF_HUB_OFFLINE": "1"}

    def run(model, *flags):
        command = [sys.executable, "-m", "partita", "plan", model, *SIZES, *flags]
        return subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)

    return run


def test_a_name_plans_as_its_folder_does(plan):
    by_name, by_folder = (json.loads(plan(model).stdout) for model in ("team/tiny", MODEL))
    assert by_name["ops"] == by_folder["ops"]


def test_an_adapter_has_a_name_too(plan, tmp_path):
    width = json.loads((MODEL / "config.json").read_text())["hidden_size"]
    stem, folder = "model.layers.0.self_attn.q_proj", tmp_path / "adapter"
    folder.mkdir()
    config = {"peft_type": "LORA", "r": 2, "target_modules": [stem]}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    a = np.zeros((2, width), np.float32)
    tensors = {f"{stem}.lora_A.weight": a, f"{stem}.lora_B.weight": a.T.copy()}
    save_file(tensors, folder / "adapter_model.safetensors")
    publish(tmp_path / "cache", "tuned", folder)
    ops = json.loads(plan(MODEL, "--adapter", "team/tuned").stdout)["ops"]
    assert f"{stem}.lora_A" in {op["name"] for op in ops}


def test_an_unknown_name_is_refused(plan):
    outcome = plan("team/absent")
    assert outcome.returncode == 2
    assert "team/absent: is no file or folder, and the Hugging Face hub" in outcome.stderr


def test_a_name_is_never_a_command(plan, tmp_path):
    assert plan("$(touch made); touch made").returncode == 2
    assert not (tmp_path / "made").exists()
