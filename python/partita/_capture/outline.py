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
_ALL_SWITCHED = {
    *_DROPOUTS,
    *_SWITCHES,
    *(_aten.alpha_dropout.default, _aten.alpha_dropout_.default),
    *(_aten.feature_alpha_dropout.default, _aten.feature_alpha_dropout_.default),
    *(_aten.rrelu.default, _aten.rrelu_.default),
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
    return hash((*steps, *_literals_of(graph)))


def acts_as_in_training(graph: Graph) -> bool:
    """Whether it does something that an evaluating step would not, such as dropout."""
    switches = (_named_arguments(node) for node in graph.nodes() if node.target in _ALL_SWITCHED)
    return any(map(_is_on, switches))


def draws(graph: Graph) -> bool:
    """Whether it needs random numbers, which only a training program has."""
    return any(
        torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        and _is_on(_named_arguments(node))
        for node in graph.nodes()
    )


def _is_on(arguments: dict[str, Any]) -> bool:
    names = ["train", "training", "dropout", "dropout_p", "running_mean"]
    if "train" in arguments:
        names.append("p")
    return all(arguments.get(name, True) not in (None, 0) for name in names)


def _literals_of(graph: Graph) -> list[bytes]:
    """The values of the tensors that the call itself makes, as with `torch.tensor`."""
    return [
        tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().tobytes()
        for name, tensor in graph.tensors.items()
        if "lifted_tensor" in name and not tensor.is_meta and tensor.layout == torch.strided
    ]


def _only_counts(node: Node) -> bool:
    """As a batch norm counts its batches."""
    if node.target is not _aten.add_.Tensor or node.users:
        return False
    counter = node.all_input_nodes[0]
    return counter.op == "placeholder" and len(counter.users) == 1


def _arguments_of(node: Node) -> Any:
    if node.target not in _SWITCHES:
        return node.args, dict(node.kwargs)
    switch = _SWITCHES[node.target]
    return [value for name, value in _named_arguments(node).items() if name != switch]


def _named_arguments(node: Any) -> dict[str, Any]:
    schema = node.target._schema.arguments
    given = dict(zip((one.name for one in schema), node.args, strict=False)) | node.kwargs
    return {one.name: given.get(one.name, one.default_value) for one in schema}
