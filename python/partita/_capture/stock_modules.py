"""Equivalents of the code in torch.nn that reads a tensor's values, which no trace can do."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn.modules import batchnorm, transformer

from partita._capture.watcher import replaced

_BATCH_NORM_FORWARD = batchnorm._BatchNorm.forward


@contextmanager
def traceable_stock_modules() -> Iterator[None]:
    with (
        replaced(transformer, "_detect_is_causal_mask", _is_declared_causal),
        replaced(batchnorm._BatchNorm, "forward", _batch_norm),
    ):
        yield


def _is_declared_causal(mask: Any, is_causal: bool | None = None, size: Any = None) -> bool:
    """It is only a hint. Without it, attention applies the mask."""
    return is_causal is True


def _batch_norm(self: Any, input: torch.Tensor) -> torch.Tensor:
    """Without a momentum, the statistics are means over all batches so far."""
    if self.momentum is not None or not (self.training and self.track_running_stats):
        return _BATCH_NORM_FORWARD(self, input)
    statistics = self.running_mean, self.running_var
    before = [one.clone() for one in statistics]
    self.momentum = 1.0
    try:
        result = _BATCH_NORM_FORWARD(self, input)
    finally:
        self.momentum = None
    for now, old in zip(statistics, before, strict=True):
        now.copy_(old + (now - old) / self.num_batches_tracked)
    return result
