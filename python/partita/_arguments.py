import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from partita._errors import Error
from partita._structure import describe_argument


def split_example(example: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(example, tuple | list):
        return tuple(example), {}
    if isinstance(example, Mapping) and all(isinstance(key, str) for key in example):
        return (), dict(example)
    if isinstance(example, torch.Tensor):
        return (example,), {}
    raise Error(
        "a module needs an example of its arguments: a tuple of positional ones or a dict of "
        f"keyword ones, not {type(example).__name__}"
    )


def positional_names(function: Callable[..., Any]) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [one.name for one in parameters if one.kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD]


class Example(NamedTuple):
    dtype: torch.dtype
    shape: torch.Size
    device: torch.device


def _example_of(name: str, tensor: torch.Tensor) -> Example:
    if tensor.layout != torch.strided or tensor.is_nested:
        raise Error(f"the example's {name} is sparse or nested; give a dense tensor")
    return Example(tensor.dtype, tensor.shape, tensor.device)


class Arguments:
    """The form of an example call, which every later call must have."""

    def __init__(
        self, names: Sequence[str], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        self._names = [*names, *(f"args_{at}" for at in range(len(names), len(args)))]
        self._positional_count = len(args)
        found: list[tuple[str, torch.Tensor]] = []
        self._structures = {
            name: describe_argument(value, name, found)
            for name, value in self._by_name(args, kwargs).items()
        }
        self.tensor_names = [name for name, _ in found]
        # Not the tensors themselves, which a program would keep alive.
        self.examples = [_example_of(name, tensor) for name, tensor in found]

    def tensors_of(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[torch.Tensor]:
        given = self._by_name(args, kwargs)
        if given.keys() != self._structures.keys():
            raise Error(
                f"the program was compiled for the arguments ({', '.join(self._structures)}), "
                f"not ({', '.join(given)})"
            )
        tensors: list[torch.Tensor] = []
        for name, structure in self._structures.items():
            structure.collect(given[name], name, tensors)
        return tensors

    def build(self, tensors: Iterable[torch.Tensor]) -> tuple[list[Any], dict[str, Any]]:
        """The example call, with these tensors."""
        remaining = iter(tensors)
        values = [(name, one.build(remaining)) for name, one in self._structures.items()]
        count = self._positional_count
        return [value for _, value in values[:count]], dict(values[count:])

    def _by_name(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        given = dict(zip(self._names, args, strict=False))
        if len(given) < len(args):
            raise Error(
                f"the program takes ({', '.join(self._structures)}), not {len(args)} positional "
                "arguments; give any others by keyword"
            )
        if kwargs and (twice := given.keys() & kwargs.keys()):
            raise Error(f"{min(twice)} is given both by position and by keyword")
        given.update(kwargs)
        return given
