from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import nn
from torch.utils import _pytree as pytree

from partita._errors import Error

_BUILT_IN = frozenset(vars(nn.Module())) - {"training"}


@dataclass
class Change:
    """An attribute or a buffer that holds another value than before."""

    module: nn.Module
    path: str
    name: str
    old: Any
    new: Any
    is_buffer: bool

    @property
    def tensors(self) -> list[torch.Tensor]:
        return [leaf for leaf in pytree.tree_leaves(self.new) if isinstance(leaf, torch.Tensor)]

    def assign(self, value: Any) -> None:
        (self.module._buffers if self.is_buffer else vars(self.module))[self.name] = value


class ModuleState:
    """The attributes of a module and its submodules, which leaving the context puts back."""

    def __init__(self, model: nn.Module) -> None:
        self._modules = [(path, one, dict(vars(one))) for path, one in model.named_modules()]
        self._contents = {
            id(value): (value, value.copy())
            for _, _, attributes in self._modules
            for value in attributes.values()
            if type(value) in (dict, list, set)
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for _, module, attributes in self._modules:
            for name in vars(module).keys() - attributes.keys():
                del vars(module)[name]
            vars(module).update(attributes)
        for container, content in self._contents.values():
            if isinstance(container, list):
                container[:] = content
            else:
                container.clear()
                container.update(content)

    def changes(self) -> list[Change]:
        """Those to numbers and tensors. A replaced parameter is refused."""
        changes = []
        for path, module, attributes in self._modules:
            prefix = f"{path}." if path else ""
            parameters = self._before(attributes["_parameters"])
            for name, parameter in module._parameters.items():
                if parameter is not parameters.get(name):
                    raise Error(f"the call replaces the parameter {prefix}{name}")
            buffers = self._before(attributes["_buffers"])
            for name, new in module._buffers.items():
                if new is not buffers.get(name):
                    changes.append(
                        Change(module, prefix + name, name, buffers.get(name), new, True)
                    )
            for name, new in vars(module).items():
                old = self._before(attributes.get(name))
                if name not in _BUILT_IN and _differs(old, new, parameters):
                    changes.append(Change(module, prefix + name, name, old, new, False))
        return changes

    def _before(self, value: Any) -> Any:
        return self._contents[id(value)][1] if id(value) in self._contents else value


def _differs(old: Any, new: Any, parameters: dict[str, torch.Tensor]) -> bool:
    def state_of(value: Any) -> list[Any]:
        # A recurrent layer keeps a list of its own parameters.
        return [
            id(leaf) if isinstance(leaf, torch.Tensor) else leaf
            for leaf in pytree.tree_leaves(value)
            if isinstance(leaf, int | float | torch.Tensor)
            and not isinstance(leaf, nn.Parameter)
            and not any(leaf is parameter for parameter in parameters.values())
        ]

    return old is not new and state_of(old) != state_of(new)
