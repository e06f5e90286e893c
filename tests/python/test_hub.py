"""Hub names, served from a cache that the test fills, with the network off."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

MODEL = Path(__file__).parents[2] / "examples/tiny_llama"
SIZES = ["--dim", "batch=2", "--dim", "seq=8", "--json"]


@pytest.fixture
def plan(tmp_path):
    repository, commit = tmp_path / "cache/models--team--tiny", "0" * 40
    shutil.copytree(MODEL, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    variables = os.environ | {"HF_HUB_CACHE": str(tmp_path / "cache"), "HF_HUB_OFFLINE": "1"}

    def run(model):
        command = [sys.executable, "-m", "partita", "plan", model, *SIZES]
        return subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)

    return run


def test_a_name_plans_as_its_folder_does(plan):
    by_name, by_folder = (json.loads(plan(model).stdout) for model in ("team/tiny", MODEL))
    assert by_name["ops"] == by_folder["ops"]


def test_an_unknown_name_is_refused(plan):
    outcome = plan("team/absent")
    assert outcome.returncode == 2
    assert "team/absent: is no file or folder, and the Hugging Face hub" in outcome.stderr


def test_a_name_is_never_a_command(plan, tmp_path):
    assert plan("$(touch made); touch made").returncode == 2
    assert not (tmp_path / "made").exists()
