"""Between a call's arguments and results, and a program's tensors by name."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

import torch

from partita._arguments import Arguments
from partita._errors import Error
from partita._native import compiler
from partita._structure import Structure

Tensors = dict[str, torch.Tensor]


class Ports(Protocol):
    def inputs_of(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Tensors: ...

    def result_of(self, outputs: Tensors) -> Any: ...


class ModulePorts:
    """Calls have the example's form, and results that of the module's."""

    def __init__(self, arguments: Arguments, results: Structure, job: compiler.Job) -> None:
        self._arguments, self._results = arguments, results
        self._inputs = [
            (None if port.is_empty else port.name, name, example.dtype, example.shape)
            for port, name, example in zip(
                job.inputs, arguments.tensor_names, arguments.examples, strict=True
            )
        ]
        self._outputs = [
            (None if port.is_empty else port.name, getattr(torch, port.dtype), port.shape)
            for port in job.outputs
        ]

    def inputs_of(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Tensors:
        inputs = {}
        given = self._arguments.tensors_of(args, kwargs)
        for (label, name, dtype, shape), tensor in zip(self._inputs, given, strict=True):
            if tensor.shape != shape or tensor.dtype != dtype:
                is_short = tensor.shape[1:] == shape[1:] and tensor.shape[:1] < shape[:1]
                advice = "; drop or pad a short last batch" if is_short else ""
                raise Error(
                    f"{name} is {_type_of(tensor.dtype, tensor.shape)}, but the program was "
                    f"compiled for {_type_of(dtype, shape)}{advice}"
                )
            if label is not None:
                inputs[label] = tensor
        return inputs

    def result_of(self, outputs: Tensors) -> Any:
        return self._results.build(
            torch.empty(shape, dtype=dtype) if label is None else outputs[label].to(dtype)
            for label, dtype, shape in self._outputs
        )


class LabelledPorts:
    """For a module that is trained with one of Partita's losses, which takes `labels=`."""

    def __init__(self, inner: Ports) -> None:
        self._inner = inner

    def inputs_of(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Tensors:
        others = dict(kwargs)
        labels = {"labels": others.pop("labels")} if "labels" in others else {}
        return self._inner.inputs_of(args, others) | _require_tensors(labels)

    def result_of(self, outputs: Tensors) -> Any:
        return self._inner.result_of(outputs)


class NamedPorts:
    """For a model's files. Optional inputs come only by name, so labels never land in a mask."""

    def __init__(self, is_optional: Mapping[str, bool]) -> None:
        self._required = [name for name in is_optional if not is_optional[name]]
        self._optional = [name for name in is_optional if is_optional[name]]

    def inputs_of(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Tensors:
        keywords = [*self._required[len(args) :], *self._optional]
        if len(args) > len(self._required) or not kwargs.keys() <= set(keywords):
            taken = ", ".join([*self._required, *(f"{name}=..." for name in self._optional)])
            given = ", ".join([*("..." for _ in args), *(f"{name}=..." for name in kwargs)])
            raise Error(f"the program takes ({taken}), not ({given})")
        return _require_tensors({**dict(zip(self._required, args, strict=False)), **kwargs})

    def result_of(self, outputs: Tensors) -> Tensors:
        return outputs


def _type_of(dtype: torch.dtype, shape: Iterable[int]) -> str:
    return f"{str(dtype).removeprefix('torch.')}{list(shape)}"


def _require_tensors(values: dict[str, Any]) -> Tensors:
    for name, value in values.items():
        if not isinstance(value, torch.Tensor):
            raise Error(f"{name} must be a tensor, not {type(value).__name__}")
    return values
