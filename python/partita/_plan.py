import html
import json
import os
from functools import cached_property
from typing import Any

from partita._native import compiler


class Plan:
    """How a model is split over devices, and what that is predicted to cost."""

    def __init__(self, native: compiler.Plan, title: str) -> None:
        self._native = native
        self._title = title

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Plan":
        """Reads a strategy file."""
        return cls(compiler.Plan.read(path), os.path.basename(path))

    @cached_property
    def facts(self) -> dict[str, Any]:
        """What `partita plan --json` prints."""
        return json.loads(self._native.json())

    @property
    def devices(self) -> int:
        return self.facts["devices"]

    @property
    def step_seconds(self) -> float:
        return self.facts["step_seconds"]

    @property
    def peak_bytes(self) -> int:
        """The memory of the fullest device."""
        return self.facts["peak_bytes"]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a strategy checkpoint, for `load_strategy=` and `partita strategy`."""
        self._native.save(path)

    def report(self) -> str:
        """The page of `partita strategy report`, as HTML that needs no other file."""
        return self._native.report(self._title)

    def __repr__(self) -> str:
        return self._native.summary().rstrip("\n")

    def _repr_html_(self) -> str:
        # The sandbox keeps the page's script and styles away from the notebook's.
        return (
            f'<iframe title="Partita\'s plan" sandbox="allow-scripts" '
            f'style="width: 100%; height: 720px; border: 0" '
            f'srcdoc="{html.escape(self.report())}"></iframe>'
        )
