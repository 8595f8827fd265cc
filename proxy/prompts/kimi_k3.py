"""Kimi K3's XTML. Each piece is encoded alone, so text can never pass for a tag."""

import json
from collections.abc import Iterator
from typing import Any

from proxy.prompts.base import Prompt, Tokenizer, ids_prompt, required_id
from proxy.prompts.conversation import (
    Conversation,
    arguments_object,
    arguments_text,
    response_schema,
    spaced_json,
    unknown_role,
)
from proxy.wire import jsonio
from proxy.wire.errors import bad_field
from proxy.wire.jsonio import JsonObject

_TOOLS = "# Tools\nHere are the available tools, described in JSONSchema.\n\n"
_MORE_TOOLS = (
    "## New Tools Available\nThe system dynamically extends the toolset via lazy-loading.\n"
    "You have access to all existing and extended tools.\nHere are the specs for the extended tools.\n\n"
)
_EFFORT = (
    "`thinking_effort` guides on how much to think in your thinking channel (not including the response "
    "channel), supported values include `low`, `medium`, `high`, and `max`.\n"
    "Now the system is invoked with `thinking_effort={}`."
)
_TOOL_CHOICE = "The system is invoked with `tool_choice={}`.\nYou MUST {} tools in the next message."
_DUTIES = {"required": "call", "none": "NOT call any"}
_RESPONSE_FORMAT = (
    "The system is invoked with `response_format={}`.\nYour response must be raw JSON data without "
    "markdown code blocks (```json) or any additional formatting."
)
_SCHEMA = "\nThe JSON data must match the following schema:\n"

_EFFORTS = {"minimal": "low", "low": "low", "medium": "high", "high": "high", "xhigh": "max", "max": "max"}
_TYPES = {str: "string", bool: "boolean", type(None): "null", dict: "object", list: "array"}


class _Markup(str):
    """A piece whose special tokens count."""

    __slots__ = ()


_OPEN, _CLOSE, _SEP, _END = map(_Markup, ("<|open|>", "<|close|>", "<|sep|>", "<|end_of_msg|>"))


class KimiK3Format:
    def __init__(self, tokenizer: Tokenizer, knows_medium_effort: bool) -> None:
        for token in (_OPEN, _CLOSE, _SEP):
            required_id(tokenizer, token)
        self._tokenizer = tokenizer
        self._stop_id = required_id(tokenizer, _END)
        self._efforts = _EFFORTS | ({"medium": "medium"} if knows_medium_effort else {})

    def __call__(self, conversation: Conversation) -> Prompt:
        effort = self._effort(conversation.options) if conversation.reasons else None
        # Most pieces repeat, and each call to the tokenizer gives up the GIL and must wait for it again.
        encoded: dict[tuple[bool, str], list[int]] = {}
        ids: list[int] = []
        for piece in _Writer(conversation).prompt(effort):
            key = is_markup, _ = type(piece) is _Markup, piece
            if key not in encoded:
                encoded[key] = (
                    self._tokenizer.encode(piece) if is_markup else self._tokenizer.encode_plain(piece)
                )
            ids += encoded[key]
        return ids_prompt(self._tokenizer, ids, [self._stop_id])

    def _effort(self, options: JsonObject) -> str:
        own, standard = options.get("thinking_effort"), options.get("reasoning_effort")
        if own is None and standard in (None, "none"):
            return "max"
        effort = self._efforts.get(str(standard if own is None else own))
        if effort is None:
            param = "reasoning_effort" if own is None else "chat_template_kwargs.thinking_effort"
            raise bad_field(param, f"must be one of {', '.join(self._efforts)}")
        return effort


class _Writer:
    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._image_sizes = iter(conversation.image_sizes)
        self._calls: list[JsonObject] = []  # of the last assistant message
        self._results = 0  # since then

    def prompt(self, effort: str | None) -> Iterator[str]:
        conversation = self._conversation
        messages = list(conversation.messages)
        begun = messages.pop() if conversation.continues else None
        if conversation.tools:
            yield from _note("tool-declare", _TOOLS + _fenced(conversation.tools))
        if effort:
            yield from _note("thinking-effort", _EFFORT.format(effort))
        for message in messages:
            yield from self._message(message)
        if (choice := conversation.turn.tool_choice) in _DUTIES:
            yield from _note("tool-choice", _TOOL_CHOICE.format(choice, _DUTIES[choice]))
        if conversation.response_format:
            yield from _note("response-format", _format_note(conversation.response_format))
        if begun:
            yield from self._reply(begun)
        elif conversation.opens_reply:
            yield from _open("message", role="assistant")
            yield from _open("think" if conversation.reasons else "response")

    def _message(self, message: JsonObject) -> Iterator[str]:
        role = "system" if message["role"] == "developer" else message["role"]
        if role == "system" and message.get("tools"):
            yield from _note("tool-declare", _MORE_TOOLS + _fenced(message["tools"]))
            if not message["content"]:
                return
        if role == "assistant":
            self._calls, self._results = message.get("tool_calls", []), 0
            yield from self._reply(message)
            yield from _close("response")
            yield from _calls(self._calls)
        elif role == "tool":
            self._results += 1
            yield from _open("message", role=role, tool=self._tool_name(message), index=str(self._results))
            yield from self._content(message)
        elif role in ("system", "user"):
            yield from _open("message", role=role, name=message.get("name") or None)
            yield from self._content(message)
        else:
            raise unknown_role()
        yield from (*_close("message"), _END)

    def _reply(self, message: JsonObject) -> Iterator[str]:
        """An assistant message, up to the end of its text."""
        yield from _open("message", role="assistant", name=message.get("name") or None)
        if self._conversation.reasons:
            reasoning = message.get("reasoning_content", "")
            yield from _element("think", reasoning if reasoning.strip() else "")
        yield from _open("response")
        yield from self._content(message)

    def _content(self, message: JsonObject) -> Iterator[str]:
        if type(content := message["content"]) is str:
            yield content
            return
        for part in content:
            if part["type"] == "text":
                yield part["text"]
            else:
                width, height = next(self._image_sizes)
                yield _Markup(
                    f"<|media_begin|>image {width}x{height}<|media_content|><|media_pad|><|media_end|>"
                )

    def _tool_name(self, result: JsonObject) -> str:
        """That of the call in its position, unless it has a name of its own and is not that call's."""
        call = self._calls[self._results - 1] if self._results <= len(self._calls) else {}
        is_its_call = call.get("id") and call["id"] == result.get("tool_call_id")
        if not is_its_call and (name := result.get("tool") or result.get("name")):
            return str(name)
        if not call:
            raise bad_field("messages", "holds a tool message that answers no call and has no `name`")
        return str(call["function"]["name"])


def _calls(calls: list[JsonObject]) -> Iterator[str]:
    if not calls:
        return
    yield from _open("tools")
    for index, call in enumerate(calls, 1):
        yield from _open("call", tool=call["function"]["name"], index=str(index))
        if _is_broken(text := arguments_text(call)):
            yield from _element("json", text, type="object")
        else:
            for key, value in arguments_object(call).items():
                body = value if type(value) is str else spaced_json(value)
                yield from _element("argument", body, key=key, type=_TYPES.get(type(value), "number"))
        yield from _close("call")
    yield from _close("tools")


def _is_broken(arguments: str) -> bool:
    try:
        jsonio.loads_text(arguments)
    except ValueError:
        return bool(arguments.strip())
    return False


def _format_note(response_format: JsonObject) -> str:
    schema = response_schema(response_format)
    if schema is None:
        return _RESPONSE_FORMAT.format("json_object")
    return _RESPONSE_FORMAT.format("json_schema") + _SCHEMA + _fenced(schema)


def _fenced(value: Any) -> str:
    return f"```json\n{json.dumps(value, ensure_ascii=False, separators=(',', ':'), sort_keys=True)}\n```"


def _note(kind: str, body: str) -> list[str]:
    return [*_element("message", body, role="system", type=kind), _END]


def _element(tag: str, body: str, **attributes: str) -> list[str]:
    return [*_open(tag, **attributes), body, *_close(tag)]


def _open(tag: str, **attributes: str | None) -> list[str]:
    pieces = [_OPEN, tag]
    for key, value in attributes.items():
        if value is not None:
            pieces += [f" {key}", '="', value.replace("&", "&amp;").replace('"', "&quot;"), '"']
    return [*pieces, _SEP]


def _close(tag: str) -> list[str]:
    return [_CLOSE, tag, _SEP]
