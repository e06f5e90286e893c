"""A compiled folder on its ranks, which take and give whole tensors by name."""

import logging
import os
import re
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeVar

import torch

from partita._errors import Error
from partita._native import ranks as native
from partita._running import world
from partita._running.children import Children
from partita._running.folders import Folder, Scratch, finalizer
from partita._running.world import compile_once, job_rank, job_size, on_first_rank

__all__ = [
    "Folder",
    "Port",
    "Ranks",
    "Scratch",
    "StepResult",
    "compile_once",
    "job_rank",
    "job_size",
    "on_first_rank",
]

_Number = TypeVar("_Number", int, float)
_Settings = Sequence[tuple[str, bytes]]

_log = logging.getLogger("partita")
_TYPES = [getattr(torch, name) for name in native.type_names()]
_TYPE_NUMBERS = {dtype: number for number, dtype in enumerate(_TYPES)}
_CPU = torch.device("cpu")
# For the flags in the runtime's messages. A space stands before a value.
_KEYWORDS = {
    "--lr ": "lr=",
    "--weight-decay ": "weight_decay=",
    "--betas ": "betas: ",
    "--epsilon ": "eps=",
    "--clip-norm ": "clip_norm=",
    "--no-decay ": "no_decay=",
    "--resume ": "resume=",
    "--overwrite": "overwrite=True",
    "--weights": "checkpoint=",
}


class Port(NamedTuple):
    name: str
    dtype: torch.dtype
    shape: tuple[int, ...]
    is_optional: bool = False


@dataclass(frozen=True, slots=True)
class StepResult:
    """The figures of a training step, from before its update, or of an evaluation."""

    step: int
    """From 1. For an evaluation, the number of steps before it."""
    loss: float
    count: int | None = None
    """How many terms a built-in loss is the mean of."""
    grad_norm: float | None = None
    """Of a training step, before clipping."""
    correct: int | None = None
    """Of an evaluation with a built-in loss over classes."""
    expert_load: float | None = None
    """Of a training step with routers: the busiest expert's tokens over the mean."""
    gradients: dict[str, torch.Tensor] | None = field(default=None, repr=False)
    """Of a step without an optimizer, by the parameters' names."""


class _Reply(NamedTuple):
    values: dict[str, str]
    tensors: list[tuple[str, str, int, list[int]]]

    def ports(self, kind: str) -> list[Port]:
        return [
            Port(name, _TYPES[number], tuple(shape), f"{kind}.optional.{name}" in self.values)
            for key, name, number, shape in self.tensors
            if key == kind
        ]

    def step_result(self) -> StepResult:
        def number(kind: Callable[[str], _Number], key: str) -> _Number | None:
            return kind(self.values[key]) if key in self.values else None

        return StepResult(
            step=int(self.values["step"]),
            loss=float(self.values["loss"]),
            count=int(self.values["count"]),
            grad_norm=number(float, "gradient_norm"),
            correct=number(int, "correct"),
            expert_load=number(float, "expert_load"),
        )


class Ranks:
    """Under mpirun or srun, every process makes each call, and gets the whole results."""

    def __init__(
        self,
        folder: Folder | str | os.PathLike[str],
        *,
        checkpoint: str | os.PathLike[str] | None = None,
        resume: bool = False,
        seed: int = 0,
        no_decay: Iterable[str] = (),
        deterministic: bool = False,
        timeout: float | None = None,
        share_gpus: bool = False,
    ) -> None:
        folder = folder if isinstance(folder, Folder) else Folder(folder)
        self.path = folder.path
        self._seed = ("seed", str(seed).encode())
        self._process = os.getpid()
        self._lock = world.lock if world.current() else threading.RLock()
        self._children: Children | None = None
        self._why_closed: str | None = None
        endings: list[Callable[[], None]] = [folder.release]
        try:
            self.devices, self.trains = native.read_folder(self.path)
            if resume and not self.trains:
                raise Error("only a program with an optimizer can resume")
            self._channel = self._start(endings, timeout, share_gpus)
        except BaseException:
            _end(self._lock, endings)
            raise
        # At exit the newest runs first, and the ranks must end before their folders go.
        self._end = finalizer(self, _end, self._lock, endings)

        settings = [] if checkpoint is None else [("checkpoint", _path_of(checkpoint))]
        if self.trains:
            settings += [self._seed]
            settings += [("no_decay", glob.encode()) for glob in no_decay]
            settings += _toggles(resume=resume, deterministic=deterministic)
        try:
            signature = self._call("describe")
            self._call("train.load" if self.trains else "load", settings)
            self.weight_ports = self._call("weights.list").ports("weight")
        except BaseException:
            self.close()
            raise
        self.inputs, self.outputs = signature.ports("input"), signature.ports("output")
        self.takes_any_rows = "any_rows" in signature.values

    def _start(
        self, endings: list[Callable[[], None]], timeout: float | None, share_gpus: bool
    ) -> native.Channel:
        started = job_size()
        if started not in (None, self.devices):
            raise Error(
                f"the program is for devices={self.devices}, but mpirun or srun started {started} "
                f"processes, each of which is a rank; give devices={started}, or start the "
                "script without them"
            )
        # A GPU's rank is kept apart if it can be, since PyTorch brings CUDA libraries of its own.
        if started or (self.devices == 1 and _is_for_cpu(self.path)):
            own = native.OwnRank(self.path, world.current() is not None, timeout, share_gpus)
            endings.append(own.close)
            return own
        children = self._children = Children(self.devices)
        endings.append(children.end)
        try:
            children.start(self.path, timeout, share_gpus)
        except native.RanksLost:
            raise Error(children.explain_loss()) from None
        return children.channel

    @property
    def closed(self) -> bool:
        return self._why_closed is not None

    def close(self) -> None:
        """Waits for another thread's call, then ends the ranks and removes a temporary folder."""
        if os.getpid() != self._process:
            return
        with self._lock:
            self._why_closed = self._why_closed or "the program is closed"
            self._end()

    def run(
        self, inputs: Mapping[str, torch.Tensor], step: int | None = None
    ) -> dict[str, torch.Tensor]:
        """`step` chooses the dropout of a training step that has no optimizer."""
        if self.trains:
            raise Error("this program trains; take a step, or evaluate")
        given = _dense(inputs)
        rows: tuple[int, ...] = ()
        if self.takes_any_rows:
            first = next((given[port.name] for port in self.inputs if port.name in given), None)
            rows = () if first is None else first.shape[:1]
        outputs = _room_for(self.outputs, rows)
        settings = () if step is None else [self._seed, ("step", b"%d" % step)]
        self._call("run.whole", settings, given, outputs)
        return outputs

    def step(
        self,
        batch: Mapping[str, torch.Tensor],
        *,
        lr: float | None = None,
        weight_decay: float | None = None,
        betas: tuple[float, float] | None = None,
        epsilon: float | None = None,
        clip_norm: float | None = None,
    ) -> StepResult:
        beta1, beta2 = (None, None) if betas is None else betas
        values = {
            "learning_rate": lr,
            "weight_decay": weight_decay,
            "beta1": beta1,
            "beta2": beta2,
            "epsilon": epsilon,
            "clip_norm": clip_norm,
        }
        settings = [
            (key, b"%r" % float(value)) for key, value in values.items() if value is not None
        ]
        return self._train("train.step_whole", settings, batch).step_result()

    def evaluate(self, batch: Mapping[str, torch.Tensor]) -> StepResult:
        return self._train("train.evaluate_whole", (), batch).step_result()

    @property
    def steps(self) -> int:
        """With those of a resumed checkpoint, and one that Ctrl-C interrupted."""
        return int(self._train("train.steps").values["steps"])

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        self._train("train.save", [("checkpoint", _path_of(path)), *_toggles(overwrite=overwrite)])

    def weights(self) -> dict[str, torch.Tensor]:
        """Copies of the model's parameters, frozen or not, and of its state."""
        weights = _room_for(self.weight_ports)
        self._move_weights("weights.read", {}, weights)
        return weights

    def set_weights(self, weights: Mapping[str, torch.Tensor]) -> None:
        """Takes any of those. A refusal changes none, and the optimizer's state stays."""
        self._move_weights("weights.write", _dense(weights), {})

    def _move_weights(
        self, verb: str, given: Mapping[str, torch.Tensor], results: Mapping[str, torch.Tensor]
    ) -> None:
        self._call(verb, (), given, results)
        if self._children:
            with self._lock:
                self._children.channel.release_memory()

    def _train(
        self, verb: str, settings: _Settings = (), batch: Mapping[str, torch.Tensor] = {}
    ) -> _Reply:
        if not self.trains:
            raise Error("this program has no optimizer, and so does not train")
        return self._call(verb, settings, _dense(batch))

    def _call(
        self,
        verb: str,
        settings: _Settings = (),
        given: Mapping[str, torch.Tensor] = {},
        results: Mapping[str, torch.Tensor] = {},
    ) -> _Reply:
        if os.getpid() != self._process:
            raise Error("a program cannot be called from a forked process")
        lent = [
            (name, _TYPE_NUMBERS[tensor.dtype], tensor.shape, tensor.data_ptr(), tensor.nbytes)
            for name, tensor in (*given.items(), *results.items())
        ]
        with self._lock:
            if self._why_closed:
                raise Error(self._why_closed)
            try:
                values, tensors, notes = self._channel.call(verb, settings, lent, len(results))
            except native.RanksLost as lost:
                raise Error(self._close_after(lost)) from None
            except Error as error:
                raise Error(_with_keywords(str(error))) from None
        for note in notes:
            _log.warning("%s", note)
        return _Reply(values, tensors)

    def _close_after(self, lost: native.RanksLost) -> str:
        # A signal's handler may have closed the program during the call.
        if self._why_closed:
            return self._why_closed
        reason = self._children.explain_loss() if self._children else str(lost)
        self._why_closed = f"the program was closed by a failure: {reason}"
        self.close()
        return reason


def _end(lock: "threading.RLock", endings: list[Callable[[], None]]) -> None:
    with lock:
        while endings:
            endings.pop()()


def _with_keywords(message: str) -> str:
    return re.sub(r"(?<!\S)--[a-z-]+ ?", lambda flag: _KEYWORDS.get(flag[0], flag[0]), message)


def _is_for_cpu(folder: Path) -> bool:
    return (folder / "step.cc").exists()


def _path_of(path: str | os.PathLike[str]) -> bytes:
    # The ranks stay in the working folder that they started in.
    return os.fsencode(Path(path).absolute())


def _toggles(**toggles: bool) -> list[tuple[str, bytes]]:
    return [(key, b"") for key, is_on in toggles.items() if is_on]


def _room_for(ports: Iterable[Port], rows: tuple[int, ...] = ()) -> dict[str, torch.Tensor]:
    return {
        name: torch.empty(rows + shape[len(rows) :], dtype=dtype, device=_CPU)
        for name, dtype, shape, _ in ports
    }


def _dense(tensors: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    return {name: _in_plain_memory(name, tensor) for name, tensor in tensors.items()}


def _in_plain_memory(name: str, tensor: torch.Tensor) -> torch.Tensor:
    if not isinstance(tensor, torch.Tensor):
        raise Error(f"{name} is a {type(tensor).__name__}, not a tensor")
    if tensor.dtype not in _TYPE_NUMBERS:
        raise Error(f"{name} has the type {tensor.dtype}, which Partita does not take")
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_meta:
        raise Error(f"{name} is sparse, nested or on the meta device; give a dense tensor")
    if not (tensor.is_cpu and tensor.is_contiguous()) or tensor.is_neg():
        tensor = tensor.detach().resolve_neg().contiguous().cpu()
    try:
        if tensor.data_ptr() or tensor.numel() == 0:
            return tensor
    except RuntimeError:
        pass
    raise Error(f"{name} is a {type(tensor).__name__} without values; give a plain tensor")
