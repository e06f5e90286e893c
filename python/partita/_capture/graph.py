from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch.export import ExportedProgram, ExportGraphSignature
from torch.export.graph_signature import InputKind, TensorArgument


@dataclass
class Graph:
    """The parts of an exported program that the compiler reads. They are ours to change."""

    module: torch.fx.GraphModule
    signature: ExportGraphSignature
    ranges: dict[Any, Any]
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

    def keep_loadable(self, names: set[str]) -> None:
        """Makes frozen parameters of these buffers, whose values might else be compiled in."""
        for spec in self.signature.input_specs:
            if spec.kind == InputKind.BUFFER and spec.target in names:
                spec.kind = InputKind.PARAMETER

    def follow_outputs(self) -> None:
        """Updates the signature after nodes were replaced."""
        results: Any = self.module.graph.output_node().args[0]
        for spec, result in zip(self.signature.output_specs, results, strict=True):
            if isinstance(spec.arg, TensorArgument):
                spec.arg = TensorArgument(result.name)
