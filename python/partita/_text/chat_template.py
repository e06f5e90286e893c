"""A model's chat template. It is a stranger's code, so it runs in Jinja's sandbox."""

import json
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Any, NoReturn

import jinja2
import jinja2.ext
import jinja2.parser
import jinja2.sandbox
import jinja2.utils

from partita._errors import Error
from partita._text.model_files import read_object, read_text

Message = dict[str, Any]


class TemplateFailure(Error):
    """The template refused one conversation, or could not render it."""


class ChatTemplate:
    """Renders as transformers' `apply_chat_template` does."""

    def __init__(
        self, source: str, origin: Path, special_tokens: Mapping[str, str], today: date
    ) -> None:
        self.source = source
        environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, jinja2.ext.loopcontrols]
        )
        environment.filters["tojson"] = _to_json
        environment.globals.update(
            special_tokens,
            raise_exception=_raise_exception,
            strftime_now=lambda pattern: today.strftime(pattern),
            # The class itself would lend its methods, which change what they are given.
            dict=lambda *items, **named: dict(*items, **named),
            namespace=lambda *items, **named: _Namespace(dict(*items, **named)),
        )
        try:
            self._template = environment.from_string(source)
        except jinja2.TemplateSyntaxError as error:
            raise Error(f"{origin}: line {error.lineno} of the chat template: {error}") from None

    def render(
        self,
        messages: Sequence[Message],
        variables: Mapping[str, Any],
        *,
        add_generation_prompt: bool = False,
    ) -> str:
        own = {"messages": messages, "add_generation_prompt": add_generation_prompt}
        try:
            return self._template.render({"tools": None, "documents": None, **variables, **own})
        except Exception as error:  # A template may raise anything.
            raise TemplateFailure(f"the chat template fails: {error}") from None


def find_template(folder: Path) -> tuple[str, Path] | None:
    """The source of a folder's default template, and the file that it is in."""
    if (path := folder / "chat_template.jinja").exists():
        return read_text(path), path
    for path in (folder / "tokenizer_config.json", folder / "chat_template.json"):
        source = read_object(path).get("chat_template")
        if isinstance(source, list):
            named = {one.get("name"): one for one in source if isinstance(one, dict)}
            source = named.get("default", {}).get("template")
        if isinstance(source, str):
            return source, path
    return None


class _Generation(jinja2.ext.Extension):
    """Takes the tag with which some templates mark the assistant's turns for transformers."""

    tags = {"generation"}

    def parse(self, parser: jinja2.parser.Parser) -> jinja2.nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return jinja2.nodes.CallBlock(self.call_method("_render"), [], [], body, lineno=line)

    def _render(self, caller: Callable[[], str]) -> str:
        return caller()


class _Namespace(jinja2.utils.Namespace):
    """Python calls attributes such as `__html__` outside the sandbox, so none may be set."""

    def __init__(self, attributes: dict[str, Any]) -> None:
        super().__init__()
        for name, value in attributes.items():
            self[name] = value

    def __setitem__(self, name: str, value: Any) -> None:
        if str(name).startswith("_"):
            raise jinja2.sandbox.SecurityError(f"a namespace may not hold {name!r}")
        super().__setitem__(name, value)


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own filter escapes HTML."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )
