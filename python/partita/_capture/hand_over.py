"""A graph as the compiler takes it: the JSON of a .pt2 file, and its tensors by reference."""

from collections.abc import Sequence

import torch
from torch._export.serde import schema, serialize

from partita._capture.graph import Graph
from partita._errors import Error
from partita._native import compiler
from partita._weight_forms import as_pairs


def source_of(graph: Graph, name: str) -> compiler.Source:
    tensors = []
    for names in _ties_of(graph):
        tensor = graph.tensors[names[0]]
        is_trained = names[0] in graph.parameter_names and tensor.requires_grad
        tensor = as_pairs(tensor)
        # The importer refuses the others, if the graph reads them.
        if compiler.has_type(_type_name(tensor)) and tensor.layout == torch.strided:
            tensors.append(held(names, tensor, is_trained))
    return compiler.Source(name, _json_of(graph, name), tensors)


def held(names: Sequence[str], tensor: torch.Tensor, is_trained: bool = False) -> compiler.Tensor:
    """Copies only a tensor that is not dense in the CPU's memory."""
    data = None
    if not tensor.is_meta:
        try:
            dense = tensor.detach().cpu().resolve_neg().contiguous()
            data = dense.as_strided([dense.numel()], [1]).view(torch.uint8).numpy()
        except (RuntimeError, TypeError) as error:
            raise Error(f"{names[0]} is no plain tensor, and cannot be read: {error}") from error
    return compiler.Tensor(names, _type_name(tensor), list(tensor.shape), is_trained, data)


def _type_name(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _ties_of(graph: Graph) -> list[list[str]]:
    ties: dict[int, list[str]] = {}
    for name, tensor in graph.tensors.items():
        ties.setdefault(id(tensor), []).append(name)
    return list(ties.values())


def _json_of(graph: Graph, name: str) -> str:
    try:
        program = schema.ExportedProgram(
            serialize.GraphModuleSerializer(graph.signature, []).serialize(graph.module),
            opset_version={},
            range_constraints=serialize.serialize_range_constraints(graph.ranges),
            schema_version=schema.SchemaVersion(*schema.SCHEMA_VERSION),
        )
    except serialize.SerializeError as error:
        reason = str(error).partition("\n")[0]
        raise Error(f"{name}: PyTorch cannot write its graph. {reason}") from error
    return serialize._to_json_bytes(program).decode()
