"""From a record's fields to the text that is trained on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from partita._errors import Error
from partita._text.chat_template import Message, TemplateFailure
from partita._tune.conversations import Conversations, Passage, checked_messages, decoded
from partita._tune.records import Malformed, require_text

FIELDS = ("messages", "prompt", "completion", "text", "tools", "chat_template_kwargs")
_KINDS = ({"messages"}, {"prompt", "completion"}, {"text"})


@dataclass(frozen=True)
class PassageMaker:
    conversations: Conversations | None
    """None for a model without a chat template."""
    columns: Mapping[str, str] = field(default_factory=dict)
    learns_all: bool = False
    pairs_are_chats: bool = False

    def passages_of(self, record: dict[str, Any]) -> list[Passage]:
        try:
            passages = self._passages_of(record)
        except TemplateFailure as failure:
            raise Malformed(str(failure)) from None
        for passage in passages:
            require_text(passage.text)
        return passages

    def _passages_of(self, record: dict[str, Any]) -> list[Passage]:
        fields = self._fields_of(record)
        given = {name for name, value in fields.items() if value is not None and value != ""}
        if "messages" in given:
            return self._of_chat(checked_messages("messages", fields["messages"]), fields)
        if "completion" in given or "prompt" in given and "completion" in fields:
            return self._of_pair(fields)
        if "text" in given:
            text = _text("text", fields)
            return [Passage(text, [(0, len(text))], is_plain=True)]
        for name in ("messages", "completion", "text"):
            if name in fields:
                raise Malformed(f"has no {name}")
        raise Malformed(
            f"has no messages, prompt and completion, or text, only {list(record)!s:.200}; "
            "name yours as in --column prompt=question --column completion=answer"
        )

    def _fields_of(self, record: dict[str, Any]) -> dict[str, Any]:
        """A column's name may have any case. Naming one rules out the other kinds of record."""
        named = self.columns.keys()
        kinds = [kind for kind in _KINDS if kind & named] or _KINDS
        ruled_out = {name for kind in _KINDS if kind not in kinds for name in kind}
        values = {key.casefold(): value for key, value in record.items()}
        return {
            name: record.get(key, values[key.casefold()])
            for name in FIELDS
            if name not in ruled_out and (key := self.columns.get(name, name)).casefold() in values
        }

    def _of_pair(self, fields: dict[str, Any]) -> list[Passage]:
        if self.pairs_are_chats or isinstance(fields.get("prompt"), list):
            prompt = _turns("prompt", "user", fields)
            if not self.learns_all:
                prompt = [message | {"weight": 0} for message in prompt]
            return self._of_chat(prompt + _turns("completion", "assistant", fields), fields)
        asked, completion = _text("prompt", fields), _text("completion", fields)
        text = asked + completion
        return [Passage(text, [(0 if self.learns_all else len(asked), len(text))], is_plain=True)]

    def _of_chat(self, messages: list[Message], fields: dict[str, Any]) -> list[Passage]:
        if self.conversations is None:
            raise Error(
                "the data has conversations, but the model has no chat template; tune its "
                "instruct version, or give --chat-template FILE"
            )
        variables = decoded("chat_template_kwargs", fields.get("chat_template_kwargs") or {})
        tools = decoded("tools", fields.get("tools") or [])
        if not isinstance(variables, dict):
            raise Malformed("chat_template_kwargs must be an object")
        if not isinstance(tools, list):
            raise Malformed("tools must be a list")
        if tools:
            variables = variables | {"tools": tools}
        if self.learns_all:
            return [self.conversations.whole(messages, variables)]
        return self.conversations.answers(messages, variables)


def _text(name: str, fields: dict[str, Any]) -> str:
    value = fields.get(name)
    if value is not None and not isinstance(value, str):
        raise Malformed(f"its {name} is {value!r:.40}, which is not text")
    if value is None or not value.strip():
        raise Malformed(f"has no {name}")
    return value


def _turns(name: str, role: str, fields: dict[str, Any]) -> list[Message]:
    if isinstance(fields.get(name), list):
        return checked_messages(name, fields[name])
    return [{"role": role, "content": _text(name, fields)}]
