"""Turns the name of a model or an adapter on the Hugging Face hub into a folder."""

import os
import sys
from pathlib import Path

from partita._errors import Error

_MODEL_FILES = (".pt2", ".onnx", ".mlir")
_CONFIGS = ["config.json", "generation_config.json"]
_ADAPTER = ["adapter_config.json", "adapter_model.safetensors"]
# A repository often holds its weights again for other frameworks, which would double the download.
_WANTED = ["model*.safetensors", "*/model.safetensors", "*.json", "*.jinja", "*.model"]
_WANTED += ["*.tiktoken", "*.txt", "LICENSE*", "README.md"]
_UNWANTED = ["coreml/*", "onnx/*", "openvino/*", "original/*", "runs/*"]


def resolve_model(name_or_path: str | os.PathLike[str], *, weights: bool = True) -> Path:
    """What exists here wins over the hub. Without `weights`, only the configs are fetched."""
    return _resolve(os.fspath(name_or_path), _WANTED if weights else _CONFIGS)


def resolve_adapter(name_or_path: str | os.PathLike[str]) -> Path:
    """Even a plan needs an adapter's tensors, which say where it applies."""
    return _resolve(os.fspath(name_or_path), _ADAPTER)


def _resolve(name: str, patterns: list[str]) -> Path:
    if os.path.lexists(name) or name.lower().endswith(_MODEL_FILES):
        return Path(name)

    import huggingface_hub.utils

    try:
        huggingface_hub.utils.validate_repo_id(name)
    except ValueError:
        return Path(name)
    try:
        folder = huggingface_hub.snapshot_download(
            name, allow_patterns=patterns, ignore_patterns=_UNWANTED
        )
    except Exception as error:
        raise Error(
            f"{name}: is no file or folder, and the Hugging Face hub did not give it: {error}"
        ) from error
    return Path(folder)


def _print_folder(name: str, patterns: list[str]) -> int:
    """For the `partita` executable, which has no client of the hub."""
    try:
        sys.stdout.buffer.write(bytes(_resolve(name, patterns)))
    except Error as error:
        print(" ".join(str(error).split()), end="")
        return 2
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    _patterns = {"configs": _CONFIGS, "weights": _WANTED, "adapter": _ADAPTER}[sys.argv[1]]
    sys.exit(_print_folder(os.environ["PARTITA_HUB_NAME"], _patterns))
