"""Takes the tensors out of nested values, and puts others in their places."""

import copy
import dataclasses
import enum
import numbers
from collections import UserDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import BuiltinFunctionType, EllipsisType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch.utils import _pytree as pytree

from partita._errors import Error

# What cannot hide a tensor, or change between two calls.
_PLAIN = (
    *(type(None), numbers.Number, str, bytes, slice, range, EllipsisType, enum.Enum),
    *(torch.dtype, torch.device, torch.Size, type, FunctionType, BuiltinFunctionType),
)


class _Parts(NamedTuple):
    children: dict[Any, Any]
    join: Callable[[list[Any]], Any]
    context: Any = None  # What else two values of one type must share.


class TensorPlace:
    def build(self, tensors: Iterator[torch.Tensor]) -> Any:
        return next(tensors)

    def collect(self, value: Any, name: str, tensors: list[torch.Tensor]) -> None:
        if not isinstance(value, torch.Tensor):
            raise Error(f"{name} must be a tensor, not {type(value).__name__}")
        tensors.append(value)


@dataclass
class Constant:
    value: Any

    def build(self, tensors: Iterator[torch.Tensor]) -> Any:
        return self.value

    def collect(self, value: Any, name: str, tensors: list[torch.Tensor]) -> None:
        if value is self.value or (type(value) is type(self.value) and value == self.value):
            return
        given = repr(value) if isinstance(value, _PLAIN) else f"a {type(value).__name__}"
        raise Error(
            f"{name} is {given}, but the program was compiled for {self.value!r}; "
            "only tensors may differ from the example's"
        )


@dataclass
class Container:
    kind: type
    children: dict[Any, "Structure"]
    join: Callable[[list[Any]], Any]
    context: Any

    def build(self, tensors: Iterator[torch.Tensor]) -> Any:
        return self.join([child.build(tensors) for child in self.children.values()])

    def collect(self, value: Any, name: str, tensors: list[torch.Tensor]) -> None:
        # A data loader turns tuples into lists.
        is_alike = type(value) is self.kind or {type(value), self.kind} == {tuple, list}
        parts = _split(value) if is_alike else None
        if parts is None:
            raise Error(f"{name} must be a {self.kind.__name__}, not {type(value).__name__}")
        if parts.children.keys() != self.children.keys() or parts.context != self.context:
            raise Error(f"{name} must have the items of the example's: {list(self.children)}")
        for key, child in self.children.items():
            child.collect(parts.children[key], f"{name}[{key!r}]", tensors)


Structure = TensorPlace | Constant | Container


def describe_argument(value: Any, name: str, found: list[tuple[str, torch.Tensor]]) -> Structure:
    """Adds the tensors to `found`, each with a name."""
    if isinstance(value, torch.Tensor):
        found.append((name, value))
        return TensorPlace()
    if isinstance(value, _PLAIN):
        return Constant(value)
    parts = _split(value)
    if parts is None:
        raise Error(
            f"the example's {name} is a {type(value).__name__}; give tensors, numbers, strings "
            "and None, alone or in tuples, lists, dicts and dataclasses"
        )
    children = {
        key: describe_argument(child, f"{name}_{key}", found)
        for key, child in parts.children.items()
    }
    return Container(type(value), children, parts.join, parts.context)


def describe_result(
    value: Any, found: list[torch.Tensor], outer: tuple[int, ...] = ()
) -> Structure:
    """Also opens objects of any class, such as transformers' caches."""
    if isinstance(value, torch.Tensor):
        found.append(value)
        return TensorPlace()
    if isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool):
        raise Error("the module returns a Python number that depends on data; return a tensor")
    if isinstance(value, (*_PLAIN, torch.nn.Module, ModuleType)) or id(value) in outer:
        return Constant(value)
    known = _split(value)
    parts = known or _split_object(value)
    count = len(found)
    children = {
        key: describe_result(child, found, (*outer, id(value)))
        for key, child in parts.children.items()
    }
    if known is None and len(found) == count:
        return Constant(value)
    return Container(type(value), children, parts.join, parts.context)


def _split(value: Any) -> _Parts | None:
    kind = type(value)
    if kind is tuple or kind is list:
        return _Parts(dict(enumerate(value)), kind)
    if kind is dict:
        keys = list(value)
        return _Parts(value, lambda items: dict(zip(keys, items, strict=True)))
    children, spec = pytree.tree_flatten(value, is_leaf=lambda part: part is not value)
    if not spec.is_leaf():
        return _Parts(dict(enumerate(children)), spec.unflatten, spec)
    if dataclasses.is_dataclass(value) or isinstance(value, dict | UserDict | SimpleNamespace):
        return _split_object(value)
    return None


def _split_object(value: Any) -> _Parts:
    items = dict(value) if isinstance(value, dict | UserDict) else {}
    names = list(getattr(value, "__dict__", ()))
    if dataclasses.is_dataclass(value) and not names:
        names = [field.name for field in dataclasses.fields(value)]
    if isinstance(value, UserDict):
        names = []
    names = [name for name in names if name not in items]

    def join(children: list[Any]) -> Any:
        made = copy.copy(value)
        for key, child in zip(items, children, strict=False):
            made[key] = child
        for name, child in zip(names, children[len(items) :], strict=True):
            object.__setattr__(made, name, child)
        return made

    return _Parts(items | {name: getattr(value, name) for name in names}, join)
