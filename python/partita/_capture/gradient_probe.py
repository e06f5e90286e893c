"""A decomposition promises an op's values, but may have another gradient at a kink or a tie."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch._ops import OpOverload
from torch.utils import _pytree as pytree

_USUAL_KINKS = [0.0, 0.0, 0.5, 1.0, 2.0, 3.0, 6.0]
_SHORT_SIDE, _MOST_ELEMENTS = 12, 1 << 24


class Use(NamedTuple):
    op: OpOverload
    decomposition: Callable[..., Any]
    args: Any
    kwargs: dict[str, Any]


def keeps_gradient(use: Use) -> bool:
    """Compares the two on small tensors full of kinks and ties. False if they cannot be run."""
    tensors = [leaf for leaf in pytree.tree_leaves((use.args, use.kwargs)) if torch.is_tensor(leaf)]
    if not any(tensor.is_floating_point() for tensor in tensors):
        return True
    sides: list[int | None] = [_SHORT_SIDE]
    if all(tensor.numel() <= _MOST_ELEMENTS for tensor in tensors):
        sides.append(None)
    with torch.random.fork_rng(devices=[]), torch.inference_mode(False), torch.enable_grad():
        torch.default_generator.manual_seed(0)
        for side in sides:
            # Some ops take only values between 0 and 1.
            verdicts = [_agree(use, side, has_kinks) for has_kinks in (True, False)]
            if verdicts != [None, None]:
                return False not in verdicts
    return False


def _agree(use: Use, side: int | None, has_kinks: bool) -> bool | None:
    """None if the op refuses these arguments."""
    leaves, spec = pytree.tree_flatten((use.args, use.kwargs))
    defaults: list[Any] = [one.default_value for one in use.op._schema.arguments]
    numbers = [one for one in (*leaves, *defaults) if type(one) in (int, float) and abs(one) < 100]
    kinks = torch.tensor(_USUAL_KINKS + numbers, dtype=torch.float32, device="cpu")
    kinks = torch.cat([kinks, -kinks])

    def draw(leaf: Any) -> Any:
        if isinstance(leaf, torch.device):
            return torch.device("cpu")
        if not isinstance(leaf, torch.Tensor):
            return leaf
        shape = [min(size, side or size) for size in leaf.shape]
        if not leaf.is_floating_point():
            return torch.randint(1 + has_kinks, shape, device="cpu").to(leaf.dtype)
        if has_kinks:
            return kinks[torch.randint(len(kinks), shape, device="cpu")]
        return torch.rand(shape, dtype=torch.float32, device="cpu") * 0.9 + 0.05

    leaves = [draw(leaf) for leaf in leaves]
    try:
        wanted = _gradients(use.op, leaves, spec)
    except (RuntimeError, IndexError, ValueError):
        return None
    try:
        found = _gradients(use.decomposition, leaves, spec)
    except (RuntimeError, IndexError, ValueError):
        return False
    return all(
        (torch.isclose(have, want, rtol=1e-3, atol=1e-4) | ~want.isfinite()).all()
        for have, want in zip(found, wanted, strict=True)
    )


def _gradients(function: Callable[..., Any], leaves: list[Any], spec: Any) -> list[torch.Tensor]:
    def is_real(leaf: Any) -> bool:
        return isinstance(leaf, torch.Tensor) and leaf.is_floating_point()

    leaves = [leaf.clone().requires_grad_() if is_real(leaf) else leaf for leaf in leaves]
    args, kwargs = spec.unflatten(leaves)
    for result in pytree.tree_leaves(function(*args, **kwargs)):
        if is_real(result) and result.requires_grad:
            weights = torch.arange(result.numel(), device="cpu").cos() + 2
            result.backward(weights.view(result.shape), retain_graph=True)
    sources = filter(is_real, leaves)
    return [torch.zeros_like(one) if one.grad is None else one.grad for one in sources]
