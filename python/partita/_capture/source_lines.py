"""Where in the user's code an op or an error comes from."""

import functools
import linecache
import os
import traceback
from collections.abc import Iterable
from types import FrameType

import torch
from torch import nn

_TORCH = os.path.dirname(torch.__file__) + os.sep
_TORCH_MODULES = os.path.dirname(nn.modules.__file__) + os.sep
_OWN = os.path.dirname(__file__) + os.sep


def source_line(frames: Iterable[tuple[FrameType, int]], outermost: FrameType | None = None) -> str:
    """The first line outside PyTorch, or else the first in one of its modules."""
    fallback = ""
    for frame, line in frames:
        if frame is outermost:
            break
        file, function = frame.f_code.co_filename, frame.f_code.co_name
        if not file.startswith((_TORCH, _OWN, "<frozen")):
            return _format(file, line, function)
        if not fallback and file.startswith(_TORCH_MODULES):
            fallback = _format(file, line, function)
    return fallback


def place_of(error: BaseException, model: nn.Module) -> str:
    """The module in which a call of `model` failed, and the line."""
    frames = list(traceback.walk_tb(error.__traceback__))[::-1]
    # While tracing, a module may have a stand-in, which shares its attributes.
    paths = {id(vars(module)): path for path, module in model.named_modules()}
    owners = (frame.f_locals.get("self") for frame, _ in frames)
    found = (paths.get(id(vars(owner))) for owner in owners if isinstance(owner, nn.Module))
    path = next(filter(None, found), None)
    return "\n".join(filter(None, [path and f"in {path}", source_line(frames)]))


@functools.lru_cache(maxsize=1024)
def _format(file: str, line: int, function: str) -> str:
    return f'File "{file}", line {line}, in {function}\n    {linecache.getline(file, line).strip()}'
