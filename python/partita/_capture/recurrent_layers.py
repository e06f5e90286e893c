"""Keeps the cost of capturing a recurrent layer apart from its sequence's length.

To learn a layer's shapes, PyTorch runs every step on tensors without values. That takes
milliseconds a step, and freeing thousands of steps overflows the stack. One step shows the same.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch._subclasses.fake_tensor import is_fake

from partita._capture.watcher import replaced

_aten = torch.ops.aten
_LAYERS = (_aten.lstm.input, _aten.gru.input, _aten.rnn_tanh.input, _aten.rnn_relu.input)


@contextmanager
def shapes_from_one_step() -> Iterator[None]:
    with ExitStack() as undo:
        for layer in _LAYERS:
            kernels = {key: partial(_run_briefly, run) for key, run in layer.py_kernels.items()}
            undo.callback(layer._dispatch_cache.clear)
            undo.enter_context(replaced(layer, "py_kernels", kernels))
            layer._dispatch_cache.clear()
        yield


def _run_briefly(run: Callable[..., Any], sequence: torch.Tensor, *settings: Any) -> Any:
    if not is_fake(sequence):
        return run(sequence, *settings)
    time = 1 if settings[-1] else 0  # The last is batch_first.
    output, *states = run(sequence.narrow(time, 0, 1), *settings)
    # In memory the steps come first, which decides whether a later reshape is a view.
    steps = output.transpose(0, time).repeat(sequence.shape[time], 1, 1)
    return steps.transpose(0, time), *states
