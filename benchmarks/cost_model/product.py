"""Calls the built `partita`."""

import json
import subprocess
from pathlib import Path
from typing import Any

PARTITA = Path(__file__).resolve().parents[2] / "build/bin/partita"


class Refused(Exception):
    pass


def call(partita: Path, *words: object) -> str:
    done = subprocess.run([partita, *map(str, words)], capture_output=True, text=True, check=False)
    if done.returncode == 2:
        raise Refused(done.stderr.strip().splitlines()[-1])
    if done.returncode != 0:
        raise SystemExit(done.stderr)
    return done.stdout


def plan(partita: Path, *words: object) -> dict[str, Any]:
    result: dict[str, Any] = json.loads(call(partita, "plan", *words, "--json"))
    return result
