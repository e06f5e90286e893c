"""Checks a conversation, and finds the assistant's turns in what its template writes."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from partita._text.chat_template import ChatTemplate, Message
from partita._tune.records import Malformed

_ROLES = ("system", "developer", "user", "assistant", "tool", "ipython", "function")
_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
_THINK, _END_OF_THINK = "<think>", "</think>"
# Its ends are Unicode's noncharacters, which no text starts with.
_PROBE = "\ufdd0probe\ufdd1"


@dataclass
class Passage:
    text: str
    learnt: list[tuple[int, int]]
    """Spans of characters."""
    is_plain: bool = False
    """No template wrote it, so it lacks the tokens that start and end a text."""


def decoded(name: str, value: Any) -> Any:
    """A cell of a table holds a list as JSON."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError) as error:
        raise Malformed(f"{name} is text, and not JSON: {error}") from None


def checked_messages(name: str, value: Any) -> list[Message]:
    """Copies, in the form that templates expect."""
    messages = decoded(name, value)
    if not isinstance(messages, list) or not messages:
        raise Malformed(f"{name} must be a list of one or more messages")
    return [_checked(f"{name}[{at}]", message) for at, message in enumerate(messages)]


def _checked(name: str, given: Any) -> Message:
    if not isinstance(given, dict) or "role" not in given:
        raise Malformed(f'{name} must be an object with "role" and "content"')
    message = {key: value for key, value in given.items() if value is not None}
    if message.get("role") not in _ROLES:
        raise Malformed(f"{name} has the role {given['role']!r:.40}; give {', '.join(_ROLES[:5])}")
    if message.get("weight", 1) not in (0, 1):
        raise Malformed(f"{name} has the weight {message['weight']!r:.40}; give 0 or 1")
    if calls := message.pop("tool_calls", None):
        message["tool_calls"] = _checked_calls(f"{name}.tool_calls", calls)
        message.setdefault("content", "")
    content = message.get("content")
    if isinstance(content, list) and all(_is_text_part(part) for part in content):
        content = message["content"] = "".join(part["text"] for part in content)
    if not isinstance(content, str):
        problem = "no content" if content is None else "content that is not text"
        raise Malformed(f"{name} has {problem}")
    if message["role"] == "assistant" and not (content.strip() or calls):
        raise Malformed(f"{name} is an empty answer")
    for key in _REASONING_KEYS:
        if key in message:
            return {"thinking": message[key], **message, "reasoning_content": message[key]}
    return message


def _is_text_part(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") == "text" and type(part.get("text")) is str


def _checked_calls(name: str, value: Any) -> list[Any]:
    """OpenAI's files hold a call's arguments as JSON text, which a template would quote again."""
    calls = decoded(name, value)
    if not isinstance(calls, list) or not all(isinstance(call, dict) for call in calls):
        raise Malformed(f"{name} must be a list of objects")
    checked = []
    for call in calls:
        function = call.get("function")
        if isinstance(function, dict) and "arguments" in function:
            arguments = decoded(f"an argument of {name}", function["arguments"])
            call = call | {"function": function | {"arguments": arguments}}
        checked.append(call)
    return checked


def _is_learnt(message: Message) -> bool:
    return message["role"] == "assistant" and bool(message.get("weight", 1))


class Conversations:
    def __init__(self, template: ChatTemplate, stop_tokens: Iterable[str]) -> None:
        self._template = template
        stop = "|".join(map(re.escape, stop_tokens))
        self._stop = re.compile(stop or "(?!)")
        self._ending = re.compile(rf"(?:\s|{self._stop.pattern})*+")
        self._written_roles: set[str] = set()

    def whole(self, messages: list[Message], variables: Mapping[str, Any]) -> Passage:
        if any(message["role"] == "assistant" and not _is_learnt(message) for message in messages):
            raise Malformed("has an answer of weight 0, which --learn-all would learn")
        self._require_written(messages, variables)
        self._require_reasoning(messages, variables)
        text = self._template.render(messages, variables)
        return Passage(text, [(0, len(text))])

    def answers(self, messages: list[Message], variables: Mapping[str, Any]) -> list[Passage]:
        """Each answer follows the very text that the model is given when it generates.

        That is one passage, unless the template rewrites a turn once it is no longer the last, as
        those do that remove past reasoning.
        """
        ends = [at + 1 for at, message in enumerate(messages) if _is_learnt(message)]
        if not ends:
            raise Malformed("has no turn of the assistant to learn from")
        self._require_written(messages[: ends[-1]], variables)
        passages: list[Passage] = []
        for end in reversed(ends):
            self._require_reasoning(messages[:end], variables)
            text, begin = self._through_answer(messages[:end], variables)
            if not passages or not passages[-1].text.startswith(text):
                passages.append(Passage(text, []))
            passages[-1].learnt.insert(0, (begin, len(text)))
        return passages[::-1]

    def _through_answer(
        self, messages: list[Message], variables: Mapping[str, Any]
    ) -> tuple[str, int]:
        """The text up to where generation would stop, and where the last message starts in it."""
        render, before = self._template.render, messages[:-1]
        text = render(messages, variables)
        prompt = render(before, variables, add_generation_prompt=True) if before else None
        if prompt is None or not text.startswith(prompt):
            # The answer then starts where another answer would differ from it.
            other = render([*before, {"role": "assistant", "content": _PROBE}], variables)
            prompt = os.path.commonprefix([text, other])
        for stop in self._stop.finditer(text, len(prompt)):
            if self._ending.fullmatch(text, stop.end()):
                return text[: stop.end()], len(prompt)
        return text, len(prompt)

    def _require_reasoning(self, messages: list[Message], variables: Mapping[str, Any]) -> None:
        """Templates that were made only for prompting cut it even from the last answer."""
        reasoning, end, answer = messages[-1]["content"].partition(_END_OF_THINK)
        if not end or not reasoning.replace(_THINK, "").strip():
            return
        probed = messages[-1] | {"content": reasoning + _PROBE + end + answer}
        if _PROBE not in self._template.render([*messages[:-1], probed], variables):
            raise Malformed(
                f"has reasoning before {_END_OF_THINK}, which the chat template leaves out; give a "
                "--chat-template that keeps it"
            )

    def _require_written(self, messages: list[Message], variables: Mapping[str, Any]) -> None:
        """Many templates pass over what they do not know."""
        if variables.get("tools") and "tools" not in self._template.source:
            raise Malformed("has tools, which the chat template leaves out")
        for at, message in enumerate(messages):
            if "tool_calls" in message:
                if "tool_calls" not in self._template.source:
                    raise Malformed("has tool_calls, which the chat template leaves out")
            elif (role := message["role"]) not in self._written_roles:
                probed = [*messages[:at], message | {"content": _PROBE}, *messages[at + 1 :]]
                if _PROBE not in self._template.render(probed, variables):
                    raise Malformed(f"has a {role} message, which the chat template leaves out")
                self._written_roles.add(role)
