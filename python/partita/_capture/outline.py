"""Tells whether `eval()` changes more than a training step can change by itself."""

from typing import Any

import torch
from torch.fx import Node

from partita._capture.graph import Graph

_aten = torch.ops.aten
_DROPOUTS = {
    *(_aten.dropout.default, _aten.dropout_.default),
    *(_aten.feature_dropout.default, _aten.feature_dropout_.default),
}
_RECURRENT = (_aten.lstm.input, _aten.gru.input, _aten.rnn_tanh.input, _aten.rnn_relu.input)
# The argument that an evaluating step overrides.
_SWITCHES = {
    _aten.scaled_dot_product_attention.default: "dropout_p",
    _aten.batch_norm.default: "training",
    **dict.fromkeys(_RECURRENT, "train"),
}


def outline_of(graph: Graph) -> int:
    """A hash that is equal for graphs that differ only in dropout and in batch norm's mode."""
    numbers: dict[Node, int] = {}
    steps: list[str] = []
    for node in graph.nodes():
        if node.target in _DROPOUTS:
            numbers[node] = numbers[node.all_input_nodes[0]]
        elif not _only_counts(node):
            arguments = torch.fx.map_arg(_arguments_of(node), lambda one: f"%{numbers[one]}")
            numbers[node] = len(steps)
            steps.append(f"{node.target}{arguments}")
    return hash(tuple(steps))


def _only_counts(node: Node) -> bool:
    """As a batch norm counts its batches."""
    if node.target is not _aten.add_.Tensor or node.users:
        return False
    counter = node.all_input_nodes[0]
    return counter.op == "placeholder" and len(counter.users) == 1


def _arguments_of(node: Node) -> Any:
    if node.target not in _SWITCHES:
        return node.args, dict(node.kwargs)
    schema = node.target._schema.arguments
    given = dict(zip((one.name for one in schema), node.args, strict=False)) | node.kwargs
    given.pop(_SWITCHES[node.target], None)
    return [given.get(one.name, one.default_value) for one in schema]
