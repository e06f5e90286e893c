"""Finds, and undoes, what a traced call does to a module's Python state."""

import copy
import functools
import sys
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any, Self

import torch
from torch import nn
from torch.utils import _pytree as pytree

from partita._errors import Error

_BUILT_IN = frozenset(vars(nn.Module())) - {"training"}
_SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)
# How far below an attribute state is looked for. An attribute may lead to a whole application.
_DEPTH = 3


@dataclass
class Change:
    """An attribute, a buffer or a container that holds another value than before."""

    path: str
    old: Any
    new: Any
    assign: Callable[[Any], None]
    is_buffer: bool = False

    @property
    def tensors(self) -> list[torch.Tensor]:
        return [leaf for leaf in _state_in(self.new) if isinstance(leaf, torch.Tensor)]

    @property
    def is_of_numbers(self) -> bool:
        old, new = (
            [leaf for leaf in _state_in(value) if isinstance(leaf, int | float)]
            for value in (self.old, self.new)
        )
        is_from_tensor = any(isinstance(leaf, _SYMBOLS) for leaf in _state_in(self.new))
        return old != new and not is_from_tensor


class ModuleState:
    """The attributes of a module and its submodules, which leaving the context puts back."""

    def __init__(self, model: nn.Module) -> None:
        self._modules = [
            (
                f"{path}." if path else "",
                one,
                dict(vars(one)),
                {**one._parameters},
                {**one._buffers},
            )
            for path, one in model.named_modules()
        ]
        self._containers: dict[int, tuple[str, Any, Any]] = {}
        for prefix, _, attributes, _, _ in self._modules:
            for name in attributes.keys() - _BUILT_IN:
                self._remember(prefix + name, attributes[name], _DEPTH)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for _, module, attributes, parameters, buffers in self._modules:
            _refill(vars(module), attributes)
            _refill(module._parameters, parameters)
            _refill(module._buffers, buffers)
        for _, container, content in self._containers.values():
            _refill(container, content)

    def changes(self) -> list[Change]:
        """Those to numbers and tensors. A replaced parameter is refused."""
        changes = []
        own = {id(one) for *_, parameters, _ in self._modules for one in parameters.values()}
        for prefix, module, attributes, parameters, buffers in self._modules:
            for name, parameter in module._parameters.items():
                if parameter is not parameters.get(name):
                    raise Error(f"the call replaces the parameter {prefix}{name}")
            for name, new in module._buffers.items():
                if new is not buffers.get(name):
                    assign = functools.partial(module._buffers.__setitem__, name)
                    changes.append(Change(prefix + name, buffers.get(name), new, assign, True))
            for name, new in vars(module).items():
                if name not in _BUILT_IN and _differs(attributes.get(name), new, own):
                    assign = functools.partial(vars(module).__setitem__, name)
                    changes.append(Change(prefix + name, attributes.get(name), new, assign))
        for path, container, old in self._containers.values():
            if not _holds(container, old) and _differs(old, new := _content_of(container), own):
                changes.append(Change(path, old, new, functools.partial(_refill, container)))
        return changes

    def _remember(self, path: str, value: Any, depth: int) -> None:
        container = vars(value) if _is_record(value) else value
        if depth == 0 or id(container) in self._containers:
            return
        if isinstance(container, dict | list | set | deque):
            self._containers[id(container)] = path, container, _content_of(container)
        elif not isinstance(container, tuple):
            return
        for item in container.values() if isinstance(container, dict) else container:
            self._remember(path, item, depth - 1)


def map_state(function: Callable[[Any], Any], value: Any, depth: int = _DEPTH) -> Any:
    """A copy, with the function's results for its tensors and numbers."""

    def map_leaf(leaf: Any) -> Any:
        if isinstance(leaf, (torch.Tensor, int, float, *_SYMBOLS)):
            return function(leaf)
        if depth == 0 or not _is_record(leaf):
            return leaf
        attributes = map_state(function, vars(leaf), depth - 1)
        if _holds(vars(leaf), attributes):
            return leaf
        made = copy.copy(leaf)
        vars(made).update(attributes)
        return made

    mapped = pytree.tree_map(map_leaf, value)
    return value if _holds(pytree.tree_leaves(mapped), pytree.tree_leaves(value)) else mapped


def _state_in(value: Any) -> list[Any]:
    found = []

    def keep(leaf: Any) -> Any:
        found.append(leaf)
        return leaf

    map_state(keep, value)
    return found


def _differs(old: Any, new: Any, parameters: set[int]) -> bool:
    def state_of(value: Any) -> list[Any]:
        # A recurrent layer keeps a list of its own parameters.
        return [
            leaf if isinstance(leaf, int | float) else id(leaf)
            for leaf in _state_in(value)
            if not isinstance(leaf, nn.Parameter) and id(leaf) not in parameters
        ]

    return old is not new and state_of(old) != state_of(new)


def _is_record(value: Any) -> bool:
    """Whether it is an object that may keep a model's state, unlike a logger or a lock."""
    if isinstance(value, type | FunctionType | ModuleType | nn.Module | torch.Tensor | dict):
        return False
    package = type(value).__module__.partition(".")[0]
    is_foreign = package != "torch" and package not in sys.stdlib_module_names
    return isinstance(value, SimpleNamespace) or (is_foreign and hasattr(value, "__dict__"))


def _content_of(container: Any) -> dict[Any, Any] | list[Any]:
    return dict(container) if isinstance(container, dict) else list(container)


def _holds(container: Any, content: Any) -> bool:
    def identities(items: Any) -> list[int]:
        return list(map(id, [*items, *items.values()] if isinstance(items, dict) else items))

    return identities(container) == identities(content)


def _refill(container: Any, content: Any) -> None:
    if not _holds(container, content):
        container.clear()
        (container.update if isinstance(container, dict | set) else container.extend)(content)
