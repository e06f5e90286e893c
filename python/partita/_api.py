import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, overload

from partita._compiler import Request
from partita._errors import Error
from partita._hub import resolve_model
from partita._native import compiler
from partita._plan import Plan

# A model's files are planned without PyTorch, which takes seconds to import.
if TYPE_CHECKING:
    import torch

    from partita._module_job import ModuleJob
    from partita._program import Program
    from partita._trainer import Trainer

    Model: TypeAlias = torch.nn.Module | torch.export.ExportedProgram | str | os.PathLike[str]
    Loss: TypeAlias = Callable[..., torch.Tensor] | str


def plan(
    model: "Model", example: Any = None, *, loss: "Loss | None" = None, **options: Any
) -> Plan:
    """Chooses how to split a model over devices. It needs neither them nor the weights.

    The arguments are those of `compile`, without the ones for running.
    """
    if isinstance(model, str | os.PathLike):
        request = _request_for_files(example, loss, options)
        source = compiler.Source(resolve_model(model, weights=False))
        job, title = request.job(source, builds=False), Path(model).name
    else:
        captured = _capture(model, example, loss, options, builds=False)
        request, job, title = captured.request, captured.native, captured.name
    return Plan(request.run(job.plan), title)


@overload
def compile(
    model: "Model",
    example: Any = None,
    *,
    loss: None = None,
    folder: str | os.PathLike[str] | None = None,
    **options: Any,
) -> "Program": ...


@overload
def compile(
    model: "Model",
    example: Any = None,
    *,
    loss: "Loss",
    folder: str | os.PathLike[str] | None = None,
    **options: Any,
) -> "Trainer": ...


def compile(
    model: "Model",
    example: Any = None,
    *,
    loss: "Loss | None" = None,
    folder: str | os.PathLike[str] | None = None,
    **options: Any,
) -> "Program | Trainer":
    """Plans and builds a model, and starts its ranks. The module is left as it was.

    `model` is a module, an exported program, a hub name, or the path of a folder, an .onnx or a
    .pt2 file. A module needs an `example`: a tuple of positional arguments, or a dict of keyword
    ones.

    With a `loss` the result is a Trainer. It is a function `loss(model, *example)` that returns a
    scalar, or the name of one of the command line's losses. `folder` keeps the compiled folder.
    Other keywords are the command line's options, such as `devices=4` and `dtype="bf16"`.
    """
    from partita import _open
    from partita._launch import Launch, build
    from partita._ranks import job_size

    launch = Launch.take_from(options)
    if options.get("devices") is None:
        options["devices"] = job_size()
    if not isinstance(model, str | os.PathLike):
        job = _capture(model, example, loss, options, builds=True)
        return _open.open_module(job, build(job.native, job.request, folder), launch)
    request = _request_for_files(example, loss, options)
    path = resolve_model(model, weights=options.get("random_weights") is None)
    native = request.job(compiler.Source(path), builds=True)
    return _open.open_folder(build(native, request, folder), Path(model).name, launch)


def load(folder: str | os.PathLike[str], **options: Any) -> "Program | Trainer":
    """Starts the ranks of a compiled folder. It runs the folder's code, so trust the folder."""
    from partita import _open
    from partita._launch import Launch

    launch = Launch.take_from(options)
    if options:
        raise Error(f"a compiled folder takes no option {min(options)}")
    return _open.open_folder(folder, Path(folder).name, launch)


def _request_for_files(example: Any, loss: "Loss | None", options: dict[str, Any]) -> Request:
    if example is not None:
        raise Error("a model's files take no example; bind their sizes with dim={'NAME': SIZE}")
    if callable(loss):
        raise Error("a loss function needs a module; for files, name a loss such as 'mse'")
    return Request(options if loss is None else {"train": True, "loss": loss, **options})


def _capture(
    model: Any, example: Any, loss: "Loss | None", options: dict[str, Any], *, builds: bool
) -> "ModuleJob":
    from partita._module_job import ModuleCall, ModuleJob, options_for_module

    request = options_for_module(loss, options)
    call = ModuleCall.of(model, example, loss if callable(loss) else None, trains=request.trains)
    return ModuleJob(call, request, builds=builds)
