"""A running program's weights, in the form of a state dict."""

import copy
from collections import OrderedDict
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Protocol

import torch

from partita._errors import Error
from partita._ports import Tensors
from partita._ranks import Ranks
from partita._weight_forms import as_pairs, restored

if TYPE_CHECKING:
    from partita._module_job import ModuleJob


class Weights(Protocol):
    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: Mapping[str, Any], strict: bool) -> None: ...


class NamedWeights:
    """Those of a model's files, by the program's names."""

    def __init__(self, ranks: Ranks) -> None:
        self._ranks = ranks

    def state_dict(self) -> dict[str, Any]:
        return self._ranks.weights()

    def load_state_dict(self, state: Mapping[str, Any], strict: bool) -> None:
        shapes = {port.name: port.shape for port in self._ranks.weight_ports}
        _check_state(state, shapes, strict)
        self._ranks.set_weights({name: state[name] for name in shapes if name in state})


class ModuleWeights:
    """A module's parameters and buffers. Those that the ranks do not hold are copied here.

    An adapter's parameters follow them, under their own names.
    """

    def __init__(self, ranks: Ranks, job: "ModuleJob") -> None:
        self._ranks = ranks
        model = job.call.model
        held = self.held = {port.name for port in ranks.weight_ports}
        labels = {name: weight.names[0] for weight in job.native.weights for name in weight.names}
        named = (*model.named_parameters(), *model.named_buffers())
        tensors = {labels.get(name, name): tensor for name, tensor in named}
        own = {id(tensor): label for label, tensor in tensors.items()}
        self._types = {label: (tensor.dtype, tensor.shape) for label, tensor in tensors.items()}
        adapter = {port.name: port for port in ranks.weight_ports if port.name not in labels}
        self._types |= {
            name: (port.dtype, torch.Size(port.shape)) for name, port in adapter.items()
        }
        self._copies = {
            label: tensor.detach().clone() for label, tensor in tensors.items() if label not in held
        }
        self._compiled_in = {weight.names[0] for weight in job.native.weights if weight.is_constant}

        state = model.state_dict(keep_vars=True)
        self._metadata = getattr(state, "_metadata", None)
        self._keys = {key: own.get(id(value)) for key, value in state.items()}
        self._keys |= {name: name for name in adapter}
        self._extras = {
            key: value.detach().clone() if torch.is_tensor(value) else copy.deepcopy(value)
            for key, value in state.items()
            if self._keys[key] is None
        }
        parameters = {own[id(parameter)] for parameter in model.parameters()}
        self._unlisted = sorted(parameters & held - set(self._keys.values()))

    def read(self) -> Tensors:
        """With the buffers that are not persistent. A tied tensor comes once."""
        values = self._ranks.weights() | {
            name: as_pairs(one).clone() for name, one in self._copies.items()
        }
        return {
            label: restored(values[label], dtype, shape)
            for label, (dtype, shape) in self._types.items()
        }

    def write(self, tensors: Tensors) -> None:
        tensors = {label: one.detach().to(self._types[label][0]) for label, one in tensors.items()}
        for label in self._compiled_in & tensors.keys():
            if not _are_equal(tensors[label], self._copies[label]):
                raise Error(
                    f"the values of {label} are part of the program; load them into the module, "
                    "and compile it again"
                )
        copied = tensors.keys() & self._copies.keys()
        self._ranks.set_weights(
            {name: as_pairs(one) for name, one in tensors.items() if name not in copied}
        )
        self._copies.update({label: tensors[label].clone() for label in copied})

    def state_dict(self) -> dict[str, Any]:
        self._require_listed()
        values = self.read()
        state: Any = OrderedDict(
            (key, copy.deepcopy(self._extras[key]) if label is None else values[label])
            for key, label in self._keys.items()
        )
        if self._metadata is not None:
            state._metadata = copy.deepcopy(self._metadata)
        return state

    def load_state_dict(self, state: Mapping[str, Any], strict: bool) -> None:
        self._require_listed()
        shapes = {key: label and self._types[label][1] for key, label in self._keys.items()}
        _check_state(state, shapes, strict)
        for key, old in self._extras.items():
            if key in state and not _are_equal(state[key], old):
                raise Error(f"{key} is no parameter or buffer, so a program cannot load it")
        self.write(
            {label: state[key] for key, label in self._keys.items() if label and key in state}
        )

    def _require_listed(self) -> None:
        if self._unlisted:
            raise Error(
                f"the module's state_dict() leaves out or converts {self._unlisted[0]}, and a "
                "program cannot do the same; use save() for its weights"
            )


def _are_equal(first: Any, second: Any) -> bool:
    try:
        torch.testing.assert_close(
            first, second, rtol=0, atol=0, equal_nan=True, check_device=False
        )
    except AssertionError:
        return False
    except TypeError:  # It compares only numbers and tensors.
        return bool(first == second)
    return True


def _check_state(state: Mapping[str, Any], shapes: Mapping[str, Any], strict: bool) -> None:
    """A shape of None is for a value that need not be a tensor."""
    if not isinstance(state, Mapping):
        raise Error(f"a state dict must be a dict, not {type(state).__name__}")
    problems = []
    if strict and (missing := [key for key in shapes if key not in state]):
        problems.append(f"it lacks {_some(missing)}")
    if strict and (unknown := [key for key in state if key not in shapes]):
        problems.append(f"the model has no {_some(unknown)}")
    for key, shape in shapes.items():
        if key not in state or shape is None:
            continue
        if not isinstance(state[key], torch.Tensor):
            problems.append(f"{key} must be a tensor, not {type(state[key]).__name__}")
        elif list(state[key].shape) != list(shape):
            problems.append(f"{key} has the shape {list(state[key].shape)}, not {list(shape)}")
    if problems:
        raise Error(f"the state dict does not fit: {'; '.join(problems[:5])}")


def _some(keys: list[str]) -> str:
    return ", ".join(map(str, keys[:3])) + (f" and {len(keys) - 3} more" if keys[3:] else "")
