"""Replaces each node that the importer does not translate by PyTorch's decomposition of it."""

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._ops import OpOverload
from torch.fx import Node
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from partita._capture.gradient_probe import Use, keeps_gradient
from partita._capture.graph import Graph
from partita._native import compiler

_aten = torch.ops.aten


def decompose(graph: Graph, trains: bool) -> None:
    """A node that cannot be decomposed stays, so that the importer refuses it by its own name."""
    modes = (getattr(node.meta.get("val"), "fake_mode", None) for node in graph.module.graph.nodes)
    fake_mode = next(filter(None, modes), None)
    for node in graph.nodes():
        if fake_mode and isinstance(node.target, OpOverload) and not _translates(node.target):
            _Recorder(node).replace(fake_mode, trains)
    graph.follow_outputs()


class _Stuck(Exception):
    """A decomposition led to something that the importer does not take either."""


class _Recorder(TorchDispatchMode):
    """Runs one node's decomposition on fake tensors, and puts the ops before that node."""

    def __init__(self, node: Node) -> None:
        super().__init__()
        self._node = node
        self._made: list[Node] = []
        self._nodes: dict[int, tuple[torch.Tensor, Node]] = {}
        self._open: list[OpOverload] = []
        # Decompositions that PyTorch does not itself differentiate through.
        self._doubtful: list[Use] = []

    def replace(self, fake_mode: Any, trains: bool) -> None:
        node: Any = self._node
        try:
            # Without autograd's keys, composite ops reach a mode whole.
            with torch.no_grad(), torch._C._AutoDispatchBelowAutograd(), fake_mode:
                _require_static(node.meta.get("val"))
                args, kwargs = torch.fx.map_arg((node.args, node.kwargs), self._value_of)
                result = self._expand(node.target, args, kwargs)
                replacements = self._replacements(result, node)
            if trains and not all(map(keeps_gradient, self._doubtful)):
                raise _Stuck
        except _Stuck:
            self._erase_from(0)
            return
        for old, new in replacements:
            if new is not None:
                old.replace_all_uses_with(new)
            old.graph.erase_node(old)

    def __torch_dispatch__(
        self, op: OpOverload, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if op is torch.ops.prim.device.default:
            return op(*args, **kwargs)
        if op is _aten.lift_fresh.default and args[0].ndim == 0:
            value = args[0]
            with torch._subclasses.fake_tensor.unset_fake_temporarily():
                number = value.item()
            return self._record(_aten.full.default, ([], number), {"dtype": value.dtype})
        return self._record(op, args, kwargs) if _translates(op) else self._expand(op, args, kwargs)

    def _expand(self, op: OpOverload, args: Any, kwargs: dict[str, Any]) -> Any:
        if op in self._open:
            raise _Stuck
        self._open.append(op)
        try:
            for decomposition, is_exact in _decompositions_of(op):
                made, doubtful, nodes = len(self._made), len(self._doubtful), dict(self._nodes)
                try:
                    with self:
                        result = decomposition(*args, **kwargs)
                except Exception:  # Many cover only some arguments, or must read values.
                    result = NotImplemented
                if result is not NotImplemented:
                    if is_exact:
                        return result
                    self._doubtful.append(Use(op, decomposition, args, kwargs))
                    return self._unaliased(op, result, (args, kwargs))
                self._erase_from(made)
                del self._doubtful[doubtful:]
                self._nodes = nodes
            raise _Stuck
        finally:
            self._open.pop()

    def _unaliased(self, op: OpOverload, result: Any, arguments: Any) -> Any:
        """Copies a result that is a view of an argument, where the op's would not be."""
        if any(one.alias_info for one in op._schema.returns):
            return result
        given = [leaf for leaf in pytree.tree_leaves(arguments) if isinstance(leaf, torch.Tensor)]

        def own(tensor: torch.Tensor) -> torch.Tensor:
            is_view = any(tensor.untyped_storage() is other.untyped_storage() for other in given)
            return self._record(_aten.clone.default, (tensor,), {}) if is_view else tensor

        return pytree.tree_map_only(torch.Tensor, own, result)

    def _record(self, op: OpOverload, args: Any, kwargs: dict[str, Any]) -> Any:
        operands, keywords = pytree.tree_map_only(
            torch.Tensor, self._node_of, (tuple(args), kwargs)
        )
        result = op(*args, **kwargs)
        _require_static(result)
        node = self._add(op, operands, keywords, result)
        if isinstance(result, tuple | list):
            for at, part in enumerate(result):
                if part is not None:
                    self._add(operator.getitem, (node, at), {}, part)
        return result

    def _add(self, target: Any, args: Any, kwargs: dict[str, Any], value: Any) -> Node:
        with self._node.graph.inserting_before(self._node):
            node = self._node.graph.call_function(target, args, kwargs)
        origin = self._node.meta
        node.meta = {
            key: origin[key] for key in ("nn_module_stack", "stack_trace") if key in origin
        }
        # An op such as `squeeze_` may yet change the tensor's shape.
        node.meta["val"] = pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, value)
        self._made.append(node)
        if isinstance(value, torch.Tensor):
            self._nodes[id(value)] = value, node
        return node

    def _erase_from(self, first: int) -> None:
        while len(self._made) > first:
            self._node.graph.erase_node(self._made.pop())

    def _value_of(self, node: Node) -> torch.Tensor:
        if not isinstance(node.meta.get("val"), torch.Tensor):
            raise _Stuck
        _require_static(node.meta["val"])
        value = node.meta["val"].detach()
        self._nodes[id(value)] = value, node
        return value

    def _node_of(self, tensor: torch.Tensor) -> Node:
        if id(tensor) not in self._nodes:
            raise _Stuck
        return self._nodes[id(tensor)][1]

    def _replacements(self, result: Any, old: Any) -> list[tuple[Node, Node | None]]:
        """`old` and the nodes that pick its results, readers first."""
        if isinstance(result, tuple | list):
            if any(user.target is not operator.getitem for user in old.users):
                raise _Stuck
            picked = (self._replacements(result[user.args[1]], user) for user in old.users)
            return [*(pair for pairs in picked for pair in pairs), (old, None)]
        if not old.users:
            return [(old, None)]
        want = old.meta["val"]
        if not torch.is_tensor(result) or (result.shape, result.dtype) != (want.shape, want.dtype):
            raise _Stuck
        return [(old, self._node_of(result))]


@functools.cache
def _translates(op: OpOverload) -> bool:
    return compiler.translates(str(op))


def _require_static(value: Any) -> None:
    for leaf in pytree.tree_leaves(value):
        sizes = leaf.shape if isinstance(leaf, torch.Tensor) else [leaf]
        if any(isinstance(one, torch.SymInt | torch.SymFloat | torch.SymBool) for one in sizes):
            raise _Stuck


def _decompositions_of(op: OpOverload) -> Iterator[tuple[Callable[..., Any], bool]]:
    """Each with whether it is sure to have the op's own gradient and aliases."""
    if op._can_decompose():
        yield op.decompose, True
    name = op.overloadpacket.__name__
    if name.endswith("_") and torch.Tag.inplace_view not in op.tags:
        functional = getattr(getattr(_aten, name[:-1], None), op._overloadname, None)
        if functional is not None:
            yield (lambda first, *rest, **more: first.copy_(functional(first, *rest, **more))), True
    if op._schema.is_mutable:
        return
    if op in decomposition_table:
        yield decomposition_table[op], False
    if op.namespace == "prims" and hasattr(op, "impl_aten"):
        yield op.impl_aten, True
