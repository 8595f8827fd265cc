"""gpt-oss's prompt. openai-harmony writes the headers, the system message and the tools."""

import re
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import openai_harmony as harmony
from openai_harmony import ReasoningEffort, Role

from proxy.prompts.base import Prompt, ids_prompt, well_formed
from proxy.prompts.conversation import Conversation, arguments_text, response_schema, texts_of, unknown_role
from proxy.prompts.harmony_tokenizer import HarmonyTokenizer
from proxy.wire import jsonio
from proxy.wire.errors import ApiError, bad_field
from proxy.wire.fields import optional
from proxy.wire.jsonio import JsonObject

_EFFORTS = {
    **dict.fromkeys(("none", "off", "minimal", "low"), ReasoningEffort.LOW),
    "medium": ReasoningEffort.MEDIUM,
    **dict.fromkeys(("high", "xhigh", "max"), ReasoningEffort.HIGH),
}
_BUILT_IN = re.compile(r"python|(browser|container)\..+")
_MARKED_PREAMBLE = re.compile(r"<\|channel\|>commentary<\|message\|>(.*?)<\|end\|>", re.DOTALL)

# The library would hold the GIL for minutes over one very long word. In tools, a digit that is taken out
# again breaks such words up. Names and the identity, which it encodes for good, have a limit instead.
_WORD_BREAK = "\ufdd11\ufdd1"
_STRETCH = 512
_LONG_STRETCH = re.compile(rf"(?s).{{{_STRETCH}}}(?!(?<=\r)\n|\Z)")
_LONGEST_NAME = 4096


class _Header(NamedTuple):
    role: Role
    channel: str | None = None
    recipient: str | None = None
    content_type: str | None = None
    name: str | None = None


_DEVELOPER = _Header(Role.DEVELOPER)
_ANALYSIS, _PREAMBLE, _FINAL = (_Header(Role.ASSISTANT, name) for name in ("analysis", "commentary", "final"))


class HarmonyFormat:
    def __init__(self, tokenizer: HarmonyTokenizer) -> None:
        self._tokenizer = tokenizer
        self._encoding = tokenizer.encoding
        self._stop_ids = sorted(self._encoding.stop_tokens_for_assistant_actions())

    def __call__(self, conversation: Conversation) -> Prompt:
        tools = self._tools(conversation)
        ids = self._system_message(conversation, bool(tools))
        for header, text in _messages(conversation, tools):
            *opening, terminator = self._empty_message(header)
            ids += opening + self._tokenizer.encode_plain(text) + [terminator]
        if conversation.continues:
            ids.pop()
        elif conversation.opens_reply:
            ids += self._encoding.render_conversation_for_completion(harmony.Conversation(), Role.ASSISTANT)
        return ids_prompt(self._tokenizer, ids, self._stop_ids)

    def _system_message(self, conversation: Conversation, has_tools: bool) -> list[int]:
        options = conversation.options
        effort = options.get("reasoning_effort") or (
            "low" if conversation.turn.thinking is False else "medium"
        )
        if str(effort) not in _EFFORTS:
            raise bad_field("reasoning_effort", f"must be one of {', '.join(_EFFORTS)}")
        content = harmony.SystemContent(
            reasoning_effort=_EFFORTS[effort], conversation_start_date=time.strftime("%Y-%m-%d")
        )
        if identity := optional(options, "model_identity", str, "chat_template_kwargs."):
            content.model_identity = _short(identity, "`model_identity`")
        return self._encoding.render(
            harmony.Message.from_role_and_content(Role.SYSTEM, content),
            harmony.RenderOptions(conversation_has_function_tools=has_tools),
        )

    def _empty_message(self, header: _Header) -> list[int]:
        message = harmony.Message(
            author=harmony.Author(role=header.role, name=header.name),
            content=[harmony.TextContent(text="")],
            channel=header.channel,
            recipient=header.recipient,
            content_type=header.content_type,
        )
        return self._encoding.render(message)

    def _tools(self, conversation: Conversation) -> str:
        """The tools section of the developer message."""
        if conversation.turn.tool_choice == "none":
            return ""
        declared = (message.get("tools", ()) for message in conversation.messages if _instructs(message))
        tools = [*conversation.tools, *(tool for more in declared for tool in more)]
        if not (functions := [tool["function"] for tool in tools if tool.get("function")]):
            return ""
        try:
            content = harmony.DeveloperContent().with_function_tools(
                list(map(_describe, _broken_up(functions)))
            )
            ids = self._encoding.render(harmony.Message.from_role_and_content(Role.DEVELOPER, content))
        except (ValueError, RuntimeError):
            raise bad_field("tools", "cannot be written in the Harmony format") from None
        body = ids[len(self._empty_message(_DEVELOPER)) - 1 : -1]
        return self._encoding.decode(body).replace(_WORD_BREAK, "")


def _broken_up(value: Any) -> Any:
    if isinstance(value, dict):
        return {_broken_up(key): _broken_up(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_broken_up, value))
    if not isinstance(value, str):
        return value
    return well_formed(value if len(value) <= _STRETCH else _LONG_STRETCH.sub(rf"\g<0>{_WORD_BREAK}", value))


def _short(text: str, what: str) -> str:
    if len(text) > _LONGEST_NAME:
        raise ApiError(400, f"{what} is longer than {_LONGEST_NAME} characters.", code="invalid_value")
    return well_formed(text)


def _describe(function: JsonObject) -> harmony.ToolDescription:
    schema = function.get("parameters")
    return harmony.ToolDescription.new(
        function["name"], function.get("description") or "", schema if isinstance(schema, dict) else None
    )


def _instructs(message: JsonObject) -> bool:
    return message["role"] in ("system", "developer")


def _messages(conversation: Conversation, tools: str) -> list[tuple[_Header, str]]:
    messages = conversation.messages
    leading = next((at for at, message in enumerate(messages) if not _instructs(message)), len(messages))
    sections = [_instructions(messages[:leading]), tools, _response_format(conversation.response_format)]
    developer = "\n\n".join(filter(None, sections))
    history = list(_history(messages[leading:], conversation))
    # The answer that is being continued has not ended, so its analysis stays.
    ended = history[:-1] if conversation.continues else history
    last_answer = max((at for at, (header, _) in enumerate(ended) if header == _FINAL), default=-1)
    kept = [entry for at, entry in enumerate(history) if entry[0] != _ANALYSIS or at > last_answer]
    return [(_DEVELOPER, developer), *kept] if developer else kept


def _instructions(messages: list[JsonObject]) -> str:
    text = "\n\n".join(filter(None, ("".join(texts_of(message)) for message in messages)))
    return f"# Instructions\n\n{text}" if text else ""


def _response_format(response_format: JsonObject | None) -> str:
    if not response_format or (schema := response_schema(response_format)) is None:
        return ""
    about = response_format.get("json_schema") or {}
    comment = f"// {about['description']}\n" if about.get("description") else ""
    return (
        f"# Response Formats\n\n## {about.get('name') or 'response'}\n\n{comment}{jsonio.dumps_text(schema)}"
    )


def _history(messages: list[JsonObject], conversation: Conversation) -> Iterator[tuple[_Header, str]]:
    called: dict[str | None, str] = {}  # each call's tool, by id
    for message in messages:
        role, text = message["role"], "".join(texts_of(message))
        if role == "user":
            yield _Header(Role.USER), text
        elif role == "assistant":
            yield from _reply(message, text)
            for call in message.get("tool_calls", ()):
                name = called[call.get("id")] = call["function"]["name"]
                channel, address = _address(name, conversation)
                content_type = "<|constrain|>json" if channel == "commentary" else None
                yield _Header(Role.ASSISTANT, channel, address, content_type), arguments_text(call)
        elif role == "tool":
            if not (name := called.get(message.get("tool_call_id")) or message.get("name")):
                raise bad_field("messages", "holds a tool message that answers no call and has no `name`")
            channel, address = _address(name, conversation)
            yield _Header(Role.TOOL, channel, "assistant", name=address), text
        elif not _instructs(message):
            raise unknown_role()
        elif text:
            yield _DEVELOPER, _instructions([message])


def _reply(message: JsonObject, text: str) -> Iterator[tuple[_Header, str]]:
    if reasoning := message.get("reasoning_content"):
        yield _ANALYSIS, reasoning
    start = 0
    while preamble := _MARKED_PREAMBLE.match(text, start):  # as TensorRT-LLM hands it to clients
        yield _PREAMBLE, preamble[1]
        start = preamble.end()
    if "tool_calls" not in message:
        yield _FINAL, text[start:]
    elif text[start:]:
        yield _PREAMBLE, text[start:]


def _address(tool: str, conversation: Conversation) -> tuple[str, str]:
    """The channel on which a tool is called, and its name there."""
    name = _short(tool, "A tool's name")
    if tool not in conversation.turn.tools and _BUILT_IN.fullmatch(tool):
        return "analysis", name
    return "commentary", f"functions.{name}"
