import os
from collections.abc import Sequence

class RanksLost(Exception): ...

class World:
    rank: int
    size: int
    host_count: int
    is_first_on_host: bool
    def broadcast(self, data: bytes, on_host: bool, /) -> bytes: ...

class Channel:
    def call(
        self,
        verb: str,
        settings: Sequence[tuple[str, bytes]],
        tensors: Sequence[tuple[str, int, Sequence[int], int, int]],
        result_count: int,
        /,
    ) -> tuple[dict[str, str], list[tuple[str, str, int, list[int]]], list[str]]: ...

class OwnRank(Channel):
    def __init__(
        self,
        folder: os.PathLike[str],
        is_in_world: bool,
        timeout: float | None,
        shares_gpus: bool,
        /,
    ) -> None: ...
    def close(self) -> None: ...

class ChildRanks(Channel):
    is_busy: bool
    def __init__(self, socket: os.PathLike[str], count: int, /) -> None: ...
    def await_ranks(self) -> bool: ...
    def release_memory(self) -> None: ...
    def hang_up(self) -> None: ...

def started_ranks() -> int | None: ...
def join_world() -> World: ...
def type_names() -> list[str]: ...
def read_folder(folder: os.PathLike[str], /) -> tuple[int, bool]: ...
