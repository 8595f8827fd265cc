"""The system prompt and the content blocks of a Messages request."""

import re
from typing import Any

from proxy.apis.translation import Content, Translation, blocks_of, image_part, objects, text_part
from proxy.wire import jsonio
from proxy.wire.errors import bad_field
from proxy.wire.fields import optional, required
from proxy.wire.jsonio import JsonObject

# Claude Code changes this line with every request, so no two prompts would share a prefix.
_BILLING_LINE = re.compile(r"\s*x-anthropic-billing-header:[^\n]*[\r\n]*", re.IGNORECASE)
_SAYS_ERROR = re.compile(r"\W*(tool_use_)?error\b", re.IGNORECASE)


def read_system(system: Any, param: str, out: Translation) -> None:
    content = _content(system, param)
    if content and (billing := _BILLING_LINE.match(content[0].get("text", ""))):
        content[0] = text_part(content[0]["text"][billing.end() :])
    out.instruct([part for part in content if part.get("text") != ""])


def read_messages(messages: list[Any], out: Translation) -> None:
    for message, path in objects(messages, "messages"):
        role, content = message.get("role"), message.get("content")
        if role == "user":
            _read_user(content, f"{path}content", out)
        elif role == "assistant":
            _read_assistant(content, f"{path}content", out)
        elif role == "system":
            read_system(content, f"{path}content", out)
        else:
            raise bad_field(f"{path}role", 'must be "user", "assistant" or "system"')
    if not messages or not out.messages:
        raise bad_field("messages", "must hold at least one message")


def _read_user(blocks: Any, param: str, out: Translation) -> None:
    """Results come first, wherever they stand: nothing may separate them from their calls."""
    said: Content = []
    has_results = False
    for block, path in blocks_of(blocks, param):
        if block.get("type") == "tool_result":
            out.tool_returns(required(block, "tool_use_id", str, path), _result(block, path))
            has_results = True
        else:
            said += _parts(block, path)
    if said or not has_results:
        out.user_says(said)


def _result(block: JsonObject, path: str) -> Content:
    content = [] if block.get("content") is None else _content(block["content"], f"{path}content")
    if not optional(block, "is_error", bool, path):
        return content
    # Chat has no flag for it, so the text has to say so.
    if not content or not content[0].get("text"):
        return [text_part("Error"), *content]
    text = content[0]["text"]
    return content if _SAYS_ERROR.match(text) else [text_part(f"Error: {text}"), *content[1:]]


def _read_assistant(blocks: Any, param: str, out: Translation) -> None:
    for block, path in blocks_of(blocks, param):
        kind = required(block, "type", str, path)
        if kind == "text":
            out.assistant_says(required(block, "text", str, path))
        elif kind == "thinking":
            out.assistant_reasons(required(block, "thinking", str, path))
        elif kind == "tool_use":
            arguments = block.get("input")
            out.assistant_calls(
                required(block, "id", str, path),
                required(block, "name", str, path),
                arguments if isinstance(arguments, str) else jsonio.dumps_text(arguments or {}),
            )
        elif kind == "redacted_thinking" or kind.endswith(("_tool_use", "_tool_result")):
            out.leave_out(f"messages.{kind}")  # from a turn that Anthropic served
        else:
            raise bad_field(f"{path}type", 'must be "text", "thinking" or "tool_use"')


def _content(blocks: Any, param: str) -> Content:
    return [part for block, path in blocks_of(blocks, param) for part in _parts(block, path)]


def _parts(block: JsonObject, path: str) -> Content:
    kind = block.get("type")
    if kind == "text":
        return [text_part(required(block, "text", str, path))]
    if kind == "image":
        return [image_part(_image_url(required(block, "source", dict, path), f"{path}source."))]
    if kind == "document":
        source = required(block, "source", dict, path)
        return _labels(block, path, "title", "context") + _document(source, f"{path}source.")
    if kind == "search_result":
        return _labels(block, path, "title", "source") + _content(block.get("content"), f"{path}content")
    if kind == "tool_reference":  # every tool is offered from the start, so its name is enough
        return _labels(block, path, "tool_name")
    raise bad_field(f"{path}type", 'must be "text", "image", "document" or "search_result" here')


def _labels(block: JsonObject, path: str, *keys: str) -> Content:
    return [text_part(text) for key in keys if (text := optional(block, key, str, path))]


def _image_url(source: JsonObject, path: str) -> str:
    if source.get("type") == "url":
        return required(source, "url", str, path)
    if source.get("type") == "base64":
        return (
            f"data:{required(source, 'media_type', str, path)};base64,{required(source, 'data', str, path)}"
        )
    raise bad_field(f"{path}type", 'must be "base64" or "url": this server stores no files')


def _document(source: JsonObject, path: str) -> Content:
    if source.get("type") == "text":
        return [text_part(required(source, "data", str, path))]
    if source.get("type") == "content":
        return _content(source.get("content"), f"{path}content")
    raise bad_field(f"{path}type", 'must be "text" or "content": send a PDF as its text or as page images')
