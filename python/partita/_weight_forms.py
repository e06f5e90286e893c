"""Between a module's weights and a program's."""

from collections.abc import Sequence

import torch


def as_pairs(tensor: torch.Tensor) -> torch.Tensor:
    """A program holds a complex weight as pairs of real numbers."""
    return torch.view_as_real(tensor.detach().resolve_conj()) if tensor.is_complex() else tensor


def restored(values: torch.Tensor, dtype: torch.dtype, shape: Sequence[int]) -> torch.Tensor:
    """A program's weight, or its gradient, as the module has it."""
    if dtype.is_complex:
        return torch.view_as_complex(values.reshape(*shape, 2).to(dtype.to_real()))
    return values.reshape(shape).to(dtype)
