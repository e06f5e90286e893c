import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, overload

class Option:
    flag: str
    name: str
    placeholder: str
    is_toggle: bool
    is_repeatable: bool
    def takes(self, word: str, /) -> bool: ...
    def spell(self, words: Sequence[str], /) -> list[str]: ...

class Tensor:
    def __init__(
        self, names: Sequence[str], dtype: str, shape: Sequence[int], is_trained: bool, data: Any
    ) -> None: ...

class Source:
    @overload
    def __init__(self, path: str | os.PathLike[str], /) -> None: ...
    @overload
    def __init__(self, name: str, json: str, tensors: Sequence[Tensor], /) -> None: ...

class Port:
    name: str
    dtype: str
    shape: list[int]
    is_empty: bool

class Weight:
    names: list[str]
    is_constant: bool

class Plan:
    @staticmethod
    def read(path: str | os.PathLike[str], /) -> Plan: ...
    def summary(self) -> str: ...
    def json(self) -> str: ...
    def report(self, title: str, /) -> str: ...
    def save(self, path: str | os.PathLike[str], /) -> None: ...

class Job:
    devices: int
    target: str
    generates: bool
    inputs: list[Port]
    outputs: list[Port]
    weights: list[Weight]
    def __init__(
        self,
        source: Source,
        words: Mapping[str, Sequence[str]],
        builds: bool,
        note: Callable[[str], None],
        /,
    ) -> None: ...
    def plan(self) -> Plan: ...
    def compile(self, folder: os.PathLike[str], scratch: os.PathLike[str], /) -> None: ...
    def interpret(
        self, inputs: Sequence[Tensor], /
    ) -> dict[str, tuple[bool, list[int], bytearray]]: ...

def options() -> list[Option]: ...
def translates(op: str, /) -> bool: ...
def has_type(dtype: str, /) -> bool: ...
