from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from partita._plan import Plan
from partita._ports import Ports, Tensors
from partita._ranks import Ranks
from partita._weights import Weights


class Running:
    """What a Program and a Trainer share: ranks that stay up until `close`."""

    def __init__(self, ranks: Ranks, ports: Ports, weights: Weights, plan: Plan) -> None:
        self._ranks, self._ports, self._weights = ranks, ports, weights
        self._known_inputs = {port.name for port in ranks.inputs}
        self.plan = plan

    @property
    def folder(self) -> Path:
        """The compiled folder. Unless `compile` was given one, closing removes it."""
        return self._ranks.path

    def state_dict(self) -> dict[str, Any]:
        """Copies of the weights, on the CPU, with the keys of the module's and any adapter's."""
        return self._weights.state_dict()

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> None:
        """Replaces the weights, or none if it fails. An optimizer's state stays as it is."""
        self._weights.load_state_dict(state, strict)

    def close(self) -> None:
        """Ends the ranks."""
        self._ranks.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = "closed" if self._ranks.closed else f"devices={self._ranks.devices}"
        return f"<partita.{type(self).__name__} {state}>"

    def _inputs_of(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tensors:
        """Without those that the model never reads."""
        inputs = self._ports.inputs_of(args, kwargs)
        return {name: tensor for name, tensor in inputs.items() if name in self._known_inputs}


class Program(Running):
    """A compiled model, called like the module that it was made from."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._ports.result_of(self._ranks.run(self._inputs_of(args, kwargs)))
