import json
from pathlib import Path
from typing import Any

from partita._errors import Error


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise Error(f"{path}: cannot be read: {error.strerror}") from None
    except UnicodeError:
        raise Error(f"{path}: is not UTF-8 text") from None


def read_object(path: Path) -> dict[str, Any]:
    """Empty if there is no such file."""
    if not path.exists():
        return {}
    try:
        value = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise Error(f"{path}: is not JSON: {error}") from None
    if not isinstance(value, dict):
        raise Error(f"{path}: is not a JSON object")
    return value


def read_config(folder: Path) -> dict[str, Any]:
    """Of the text model, in a model that also reads images."""
    config = read_object(folder / "config.json")
    return config | (config.get("text_config") or {})
