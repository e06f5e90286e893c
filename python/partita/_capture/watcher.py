import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

import torch
from torch._subclasses.fake_tensor import is_fake
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from partita._capture.source_lines import source_line
from partita._errors import Error

_DATA: Any = torch.Tensor.data
_GET_DATA, _SET_DATA = _DATA.__get__, _DATA.__set__
_FLAG: Any = torch.Tensor.requires_grad
_SETTING_FLAG = (_FLAG.__set__, torch.Tensor.requires_grad_)
_DIFFERENTIATING = (torch.autograd.grad, torch.autograd.backward, torch.Tensor.backward)
_IN_PLACE = re.compile(r"(?!requires_grad|detach).*[^_]_|__(setitem|iand|ior|ixor|i[lr]shift)__")
_LESS = (torch.Tensor.__lt__, torch.Tensor.lt, torch.lt)
# Moving averages of weights use these.
_ON_LISTS: dict[Any, Any] = {
    getattr(torch, f"_foreach_{name}"): getattr(torch.Tensor, name)
    for stem in ("add", "sub", "mul", "div", "lerp")
    for name in (stem, f"{stem}_")
} | {torch._foreach_copy_: torch.Tensor.copy_, torch._foreach_zero_: torch.Tensor.zero_}


@contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Gives a class or a module another attribute for a while."""
    own = vars(owner).get(name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if own is None:
            delattr(owner, name)
        else:
            setattr(owner, name, own)


def current_tracer() -> Any:
    mode: Any = get_proxy_mode()
    return mode.tracer


class Watcher(TorchFunctionMode):
    """Sees each of PyTorch's functions that a traced call uses.

    It mends or refuses what torch.export would get wrong without a word. It also gives each node
    its source line, which torch.export does only inside methods named `forward`.
    """

    def __init__(self, trains: bool, outermost: FrameType) -> None:
        super().__init__()
        self._trains = trains
        self._outermost = outermost
        self._graph = current_tracer().graph
        self._draws: list[torch.Tensor] = []
        self._falsehoods: list[torch.Tensor] = []
        self._has_grad_mode = True
        # The parameters whose `requires_grad` was set, each with its first value.
        self._switched: dict[int, tuple[torch.Tensor, bool]] = {}

    @property
    def has_unfrozen(self) -> bool:
        """Whether a parameter that was frozen before the call is not now."""
        return any(one.requires_grad and not was for one, was in self._switched.values())

    @property
    def traces_gradients(self) -> bool:
        """Whether the graph is outside any `no_grad` at this point."""
        return self._has_grad_mode and not torch.is_inference_mode_enabled()

    @contextmanager
    def unseen_gradients(self) -> Iterator[None]:
        """Turns gradients on, which were turned off without a node in the graph."""
        with torch._C.DisableTorchFunction():
            torch._C._set_grad_enabled(True)
        try:
            yield
        finally:
            with torch._C.DisableTorchFunction():
                torch._C._set_grad_enabled(False)

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return function(*args, **(kwargs or {}))
        result = self._call(function, args, kwargs or {})
        line = None
        for node in reversed(self._graph.nodes):
            if node.op == "placeholder" or "stack_trace" in node.meta:
                break
            line = line or source_line(traceback.walk_stack(sys._getframe(1)), self._outermost)
            node.meta["stack_trace"] = line
        return result

    def _call(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: Any) -> Any:
        if function is torch._C._set_grad_enabled:
            self._has_grad_mode = args[0]
        if function in _ON_LISTS:
            count = len(args[0])
            lists = [one if isinstance(one, list | tuple) else [one] * count for one in args]
            return tuple(
                self._call(_ON_LISTS[function], each, kwargs) for each in zip(*lists, strict=True)
            )
        if function == _GET_DATA:
            return args[0].detach()
        if function == _SET_DATA:
            return _set_data(*args)
        if function in _SETTING_FLAG and isinstance(args[0], torch.nn.Parameter):
            self._switched.setdefault(id(args[0]), (args[0], args[0].requires_grad))
            return function(*args, **kwargs)
        if function is torch.Tensor.__deepcopy__:
            return args[0].detach().clone()
        if function is torch.Tensor.register_hook and self._trains:
            raise Error("a hook on a tensor's gradient cannot be compiled")
        if function in _DIFFERENTIATING:
            raise Error(
                "derivatives that the model or the loss takes itself cannot be compiled; "
                "return the loss, and a step will differentiate it"
            )
        if any(not is_fake(tensor) for tensor in _written_by(function, args, kwargs)):
            raise Error(
                "it writes into a tensor that outlives the call, but is no buffer of the model; "
                "make it one with register_buffer, or write into a clone"
            )
        if function is torch.Tensor.__bool__ and _is_among(args[0], self._falsehoods):
            return False
        if torch.is_inference_mode_enabled():
            args, kwargs = pytree.tree_map_only(torch.Tensor, _without_gradient, (args, kwargs))
        if self._switched:
            args, kwargs = pytree.tree_map_only(torch.Tensor, self._as_switched, (args, kwargs))
        result = function(*args, **kwargs)
        # LayerDrop asks `if torch.rand([]) < rate` even at a rate of 0.
        if function is torch.rand:
            self._draws.append(result)
        elif function in _LESS and len(args) == 2 and _is_among(args[0], self._draws):
            limit = args[1]
            if isinstance(limit, int | float) and limit <= 0:
                self._falsehoods.append(result)
        return result

    def _as_switched(self, tensor: torch.Tensor) -> torch.Tensor:
        """The graph has no sign of `requires_grad`, only of `detach`."""
        is_off = id(tensor) in self._switched and not tensor.requires_grad
        return tensor.detach() if is_off else tensor


def erase_idle_draws(graph: torch.fx.Graph) -> None:
    for node in reversed(graph.nodes):
        if not node.users and node.target in (
            torch.ops.aten.lt.Scalar,
            torch.ops.aten.rand.default,
        ):
            graph.erase_node(node)


def _written_by(function: Any, args: tuple[Any, ...], kwargs: Any) -> list[torch.Tensor]:
    name = getattr(function, "__name__", "").partition(".")[0]
    is_in_place = _IN_PLACE.fullmatch(name) or kwargs.get("inplace")
    written = (args[:1] if is_in_place else (), kwargs.get("out"))
    return [leaf for leaf in pytree.tree_leaves(written) if isinstance(leaf, torch.Tensor)]


def _is_among(tensor: torch.Tensor, tensors: list[torch.Tensor]) -> bool:
    return any(tensor is other for other in tensors) and tensor._version == 0


def _without_gradient(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach() if tensor.requires_grad else tensor


def _set_data(tensor: torch.Tensor, value: torch.Tensor) -> None:
    if tensor.requires_grad or (tensor.shape, tensor.dtype) != (value.shape, value.dtype):
        raise Error(
            "assigning to .data can be compiled only for a tensor without a gradient, and a "
            "value of its shape and type"
        )
    tensor.copy_(value.detach())
