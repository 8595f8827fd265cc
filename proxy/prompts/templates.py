"""Hugging Face chat templates.

Templates disagree on whether content is a string or parts, and whether arguments are text or an object. Most
print nonsense for the wrong one rather than fail, so each is tried on a small conversation when it loads.
"""

import json
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from proxy.catalog.model_files import DEFAULT_TEMPLATE, TOOL_TEMPLATE
from proxy.prompts.conversation import Conversation, arguments_object, arguments_text, texts_of
from proxy.wire.errors import ApiError, bad_field
from proxy.wire.jsonio import JsonObject

_ROLES = ("system", "user", "assistant", "tool")
_KIMI_ARGUMENTS = "<|tool_call_argument_begin|>"
_CUT_HERE = "\ufdd1cut\ufdd1"

_SAMPLE = "sample text"
_VALUE = "sample value"
_OBJECT = {"key": _VALUE}
_TEXT = f'{{"key":  "{_VALUE}"}}'  # spaced as no serializer would
_CALL_ID = "123456789"  # Mistral's templates insist on nine characters
_QUESTION = {"role": "user", "content": "Hello."}
_SAMPLE_TOOL = {
    "type": "function",
    "function": {
        "name": "tool",
        "description": "A tool.",
        "parameters": {"type": "object", "properties": {"key": {"type": "string", "description": "A key."}}},
    },
}


class Refusal(Exception):
    """The template called raise_exception."""


class _GenerationTag(Extension):
    """{% generation %} marks what a model is trained on, and changes no text."""

    tags = {"generation"}  # noqa: RUF012 - Jinja declares it as an instance variable

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


def _raise_exception(message: object) -> NoReturn:
    raise Refusal(str(message))


def _tojson(
    value: Any,
    ensure_ascii: bool = False,
    indent: Any = None,
    separators: Any = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own sorts the keys and escapes HTML."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def compile_template(source: str, origin: str) -> jinja2.Template:
    """Raises ValueError, naming the origin."""
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
    )
    environment.filters["tojson"] = _tojson
    environment.globals.update(
        raise_exception=_raise_exception, strftime_now=lambda form: time.strftime(form)
    )
    try:
        return environment.from_string(source)
    except jinja2.TemplateSyntaxError as error:
        raise ValueError(f"the chat template in {origin}, line {error.lineno}: {error.message}") from None


class ChatTemplate:
    def __init__(self, source: str, origin: str, tokens: Mapping[str, str]) -> None:
        self._template = compile_template(source, origin)
        self._tokens = tokens
        self._knows_developer = "developer" in source
        # DeepSeek's first templates print a message's calls only if its content is null.
        self._calls_need_null = not self._prints_calls("") and self._prints_calls(None)
        self._roles_with_parts = {role for role in _ROLES if self._prints(role, _as_parts(_SAMPLE))}
        self._roles_without_strings = {
            role for role in self._roles_with_parts if not self._prints(role, _SAMPLE)
        }
        self._takes_argument_text = self._prefers_argument_text(source)

    def takes_parts(self, role: str) -> bool:
        return role in self._roles_with_parts

    def render(self, conversation: Conversation, variables: JsonObject) -> str:
        messages = [self._fit(message) for message in conversation.messages]
        if conversation.continues:
            content = messages[-1]["content"]
            messages[-1]["content"] = content + (_CUT_HERE if type(content) is str else _as_parts(_CUT_HERE))
        try:
            text = self._run(
                messages,
                conversation.callable_tools,
                conversation.opens_reply,
                conversation.options | variables,
            )
        except Refusal as refusal:
            # Like an engine's, a template's message may quote the request.
            raise ApiError(
                400, str(refusal), param="messages", code="invalid_value", from_engine=True
            ) from None
        except Exception as error:  # a template is a program, and can fail in any way
            message = f"The chat template cannot render this request: {type(error).__name__}: {error}"
            raise ApiError(400, message, code="invalid_value", from_engine=True) from None
        if not conversation.continues:
            return text
        if _CUT_HERE not in text:
            raise bad_field("continue_final_message", "needs a chat template that prints the last message")
        return text[: text.rindex(_CUT_HERE)]

    def _run(self, messages: list[JsonObject], tools: list[Any], opens: bool, variables: JsonObject) -> str:
        request = {"messages": messages, "tools": tools or None, "add_generation_prompt": opens}
        return self._template.render({"documents": None, **self._tokens, **variables, **request})

    def _fit(self, original: JsonObject) -> JsonObject:
        message = dict(original)
        if message["role"] == "developer" and not self._knows_developer:
            message["role"] = "system"
        role, content = message["role"], message["content"]
        if type(content) is str:
            if role in self._roles_without_strings:
                message["content"] = _as_parts(content)
        elif role not in self._roles_with_parts:
            message["content"] = " ".join(texts_of(message))
        if role == "assistant" and "tool_calls" in message:
            if not content and self._calls_need_null:
                message["content"] = None
            read = arguments_text if self._takes_argument_text else arguments_object
            message["tool_calls"] = [
                {"type": "function", **call, "function": call["function"] | {"arguments": read(call)}}
                for call in message["tool_calls"]
            ]
        return message

    def _prints(self, role: str, content: Any) -> bool:
        """Whether this content comes out as its text alone."""
        said = {"role": role, "content": content}
        samples = {
            "system": [[said, _QUESTION]],
            "user": [[said]],
            "assistant": [[_QUESTION, said, _QUESTION]],
            "tool": [self._loop(content, _OBJECT), self._loop(content, _TEXT)],
        }
        for messages in samples[role]:
            if (text := self._try(messages)) is not None:
                return _SAMPLE in text and f"'{_SAMPLE}'" not in text and f'"text": "{_SAMPLE}"' not in text
        return False

    def _prints_calls(self, content: str | None) -> bool:
        samples = (_tool_loop(_SAMPLE, arguments, content) for arguments in (_OBJECT, _TEXT))
        return any(_VALUE in (self._try(messages) or "") for messages in samples)

    def _prefers_argument_text(self, source: str) -> bool:
        with_text, with_object = (self._try(self._loop(_SAMPLE, arguments)) for arguments in (_TEXT, _OBJECT))
        if _TEXT not in (with_text or ""):
            return False
        # Of those that take both, only Kimi's gets text. Others print an object in the model's own syntax.
        return _KIMI_ARGUMENTS in source or with_object is None or repr(_OBJECT) in with_object

    def _loop(self, result: Any, arguments: Any) -> list[JsonObject]:
        return _tool_loop(result, arguments, None if self._calls_need_null else "")

    def _try(self, messages: list[JsonObject]) -> str | None:
        try:
            return self._run(messages, [_SAMPLE_TOOL] if messages[-1]["role"] == "tool" else [], True, {})
        except Exception:
            return None


class ChatTemplates:
    """A model's variants. Prompts for the engine and what is learned from a template both come from here."""

    def __init__(self, sources: Mapping[str, tuple[str, str | Path]], tokens: Mapping[str, str]) -> None:
        """Takes each variant's source and origin. Raises ValueError, naming the origin."""
        self._variants = {
            name: ChatTemplate(source, str(origin), tokens) for name, (source, origin) in sources.items()
        }

    def takes_parts(self, role: str) -> bool:
        """Whether content that is a list comes out as its text."""
        return all(variant.takes_parts(role) for variant in self._variants.values())

    def render(self, conversation: Conversation, variables: JsonObject) -> str:
        """Raises ApiError."""
        for_tools = self._variants.get(TOOL_TEMPLATE) if conversation.callable_tools else None
        if (variant := for_tools or self._variants.get(DEFAULT_TEMPLATE)) is None:
            message = "This model has no usable chat template: use /v1/completions, or set --chat-template."
            raise ApiError(400, message, code="no_chat_template")
        return variant.render(conversation, variables)


def _tool_loop(result: Any, arguments: Any, beside_call: str | None) -> list[JsonObject]:
    call = {"id": _CALL_ID, "type": "function", "function": {"name": "tool", "arguments": arguments}}
    return [
        _QUESTION,
        {"role": "assistant", "content": beside_call, "tool_calls": [call]},
        {"role": "tool", "content": result, "name": "tool", "tool_call_id": _CALL_ID},
    ]


def _as_parts(text: str) -> list[JsonObject]:
    return [{"type": "text", "text": text}]
