from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch.export import ExportedProgram, ExportGraphSignature
from torch.export.graph_signature import InputKind, TensorArgument

_aten = torch.ops.aten
_DROPOUTS = {_aten.dropout.default, _aten.dropout_.default, _aten.feature_dropout.default}
_WITH_DROPOUT = {_aten.scaled_dot_product_attention.default, _aten.lstm.input, _aten.gru.input}
_WITH_DROPOUT |= {_aten.rnn_tanh.input, _aten.rnn_relu.input}
_RATES = {"dropout_p", "train"}


@dataclass
class Graph:
    """The parts of an exported program that the compiler reads. They are ours to change."""

    module: torch.fx.GraphModule
    signature: ExportGraphSignature
    ranges: Mapping[Any, Any]
    tensors: dict[str, torch.Tensor]  # Parameters, buffers and constants, by their own names.
    parameter_names: set[str]

    @classmethod
    def of_wrapped(cls, exported: ExportedProgram, attribute: str, kind: type) -> Self:
        """Takes over a program whose root only holds the model, as if the model were the root."""
        prefix, signature = f"{attribute}.", exported.graph_signature
        values = {**exported.constants, **exported.state_dict}
        graph = cls(exported.graph_module, signature, exported.range_constraints, {}, set())
        for spec in signature.input_specs:
            if isinstance(value := values.get(spec.target), torch.Tensor):
                spec.target = spec.target.removeprefix(prefix)
                graph.tensors[spec.target] = value
                if spec.kind == InputKind.PARAMETER:
                    graph.parameter_names.add(spec.target)
        for node in graph.nodes():
            if "nn_module_stack" in node.meta:
                stack = {"L__self__": ("", f"{kind.__module__}.{kind.__qualname__}")}
                for key, (path, name) in node.meta["nn_module_stack"].items():
                    if path.startswith(prefix):
                        stack[key.replace(prefix, "", 1)] = (path.removeprefix(prefix), name)
                node.meta["nn_module_stack"] = stack
        return graph

    def nodes(self) -> list[torch.fx.Node]:
        return [node for module in self.modules() for node in module.graph.nodes]

    def modules(self) -> Iterator[torch.fx.GraphModule]:
        """Its own, and those of regions such as `torch.no_grad()`."""
        return (one for one in self.module.modules() if isinstance(one, torch.fx.GraphModule))

    def placeholders(self) -> list[torch.fx.Node]:
        return [node for node in self.module.graph.nodes if node.op == "placeholder"]

    def used_tensors(self) -> dict[str, torch.Tensor]:
        return {
            spec.target: self.tensors[spec.target]
            for spec, node in zip(self.signature.input_specs, self.placeholders(), strict=True)
            if node.users and spec.target in self.tensors
        }

    def outline(self) -> int:
        """A hash that is equal for graphs that differ only in their dropout."""
        numbers: dict[torch.fx.Node, int] = {}
        steps: list[str] = []
        for node in self.nodes():
            arguments = _arguments_of(node)
            if node.target in _DROPOUTS:
                numbers[node] = numbers[arguments["input"]]
                continue
            if node.target in _WITH_DROPOUT:
                arguments = {name: one for name, one in arguments.items() if name not in _RATES}
            numbers[node] = len(steps)
            steps.append(f"{node.target}{torch.fx.map_arg(arguments, lambda one: {numbers[one]})}")
        return hash(tuple(steps))

    def follow_outputs(self) -> None:
        """Updates the signature after nodes were replaced."""
        results = self.module.graph.output_node().args[0]
        for spec, result in zip(self.signature.output_specs, results, strict=True):
            if isinstance(spec.arg, TensorArgument):
                spec.arg = TensorArgument(result.name)


def _arguments_of(node: torch.fx.Node) -> dict[Any, Any]:
    if node.target not in _DROPOUTS and node.target not in _WITH_DROPOUT:
        return {**dict(enumerate(node.args)), **node.kwargs}
    schema = node.target._schema.arguments
    given = dict(zip((one.name for one in schema), node.args, strict=False)) | node.kwargs
    return {one.name: given.get(one.name, one.default_value) for one in schema}
