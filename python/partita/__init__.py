"""Shards a neural network over many devices. See docs/python.md."""

import importlib
from typing import TYPE_CHECKING, Any

from partita._errors import Error

if TYPE_CHECKING:
    from partita._api import compile, load, plan
    from partita._plan import Plan
    from partita._program import Program
    from partita._ranks import StepResult
    from partita._trainer import Trainer

__all__ = ["Error", "Plan", "Program", "StepResult", "Trainer", "compile", "load", "plan"]

# These load on first use, since the `partita` command needs neither PyTorch nor the bindings.
_HOMES = {
    "Plan": "_plan",
    "Program": "_program",
    "StepResult": "_ranks",
    "Trainer": "_trainer",
    "compile": "_api",
    "load": "_api",
    "plan": "_api",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'partita' has no attribute {name!r}")
        return getattr(importlib.import_module(f"partita.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
