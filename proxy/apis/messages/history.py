"""The system prompt, the tools and the content blocks of a Messages request.

Agents resend hundreds of blocks on every turn, so the usual ones are checked inline and build no path.
"""

import re
from typing import Any

from proxy.apis.blocks import unseal
from proxy.apis.client_tools import anthropic_tool
from proxy.apis.translation import Content, Translation, as_blocks, image_part, text_part, unknown, unreadable
from proxy.rewrites.media import SEALED_SUMMARY, document_text, media_type, note
from proxy.wire import jsonio
from proxy.wire.errors import bad_field
from proxy.wire.fields import objects, optional, required, wrong_type
from proxy.wire.jsonio import JsonObject

CHANGES = ("tool_addition", "tool_removal")

# Claude Code changes this line with every request, so no two prompts would share a prefix.
_BILLING_LINE = re.compile(r"\s*x-anthropic-billing-header:[^\n]*[\r\n]*", re.IGNORECASE)


def read_tools(tools: list[Any], out: Translation) -> None:
    for tool, path in objects(tools, "tools"):
        _read_tool(tool, path, out)


def read_change(block: JsonObject, path: str, out: Translation) -> None:
    tool, path = optional(block, "tool", dict, path) or {}, f"{path}tool."
    definition = optional(tool, "definition", dict, path)
    name = optional(definition or tool, "name", str, path)
    if name is None or (not definition and tool.get("type") != "tool_reference"):
        out.leave_out(f"messages.{block['type']}")  # of an MCP server that Anthropic would call
    elif block["type"] == "tool_removal":
        out.withdrawn.add(name)
    else:
        out.withdrawn.discard(name)
        if definition:
            out.tools.pop(name, None)
            _read_tool(definition, f"{path}definition.", out)


def _read_tool(tool: JsonObject, path: str, out: Translation) -> None:
    kind = optional(tool, "type", str, path) or "custom"
    if kind == "custom":
        description = optional(tool, "description", str, path)
        schema = optional(tool, "input_schema", dict, path)
    elif known := anthropic_tool(kind):
        description, schema = known.description, known.schema
    else:
        out.leave_out_hosted(f"tools.{kind}")
        return
    out.offer(required(tool, "name", str, path), description, schema, optional(tool, "strict", bool, path))


_ROLES = ("user", "assistant", "system")
_HISTORY_BLOCKS = ("compaction", *CHANGES)
_STRING_FIELDS = {"text": ("text",), "thinking": ("thinking",), "tool_use": ("id", "name")}
_SAYS_ERROR = re.compile(r"\W*(tool_use_)?error\b", re.IGNORECASE)


def read_system(system: Any, param: str, out: Translation) -> None:
    content: Content = []
    for block, path in objects(as_blocks(system, param), param):
        if block.get("type") in CHANGES:
            read_change(block, path, out)
        else:
            content += _parts(block, path)
    if content and (billing := _BILLING_LINE.match(content[0].get("text", ""))):
        content[0] = text_part(content[0]["text"][billing.end() :])
    out.instruct([part for part in content if part.get("text") != ""])


def read_messages(messages: list[Any], out: Translation) -> None:
    for index, message in enumerate(messages):
        if type(message) is not dict:
            raise wrong_type(f"messages[{index}]", dict)
        role, content = message.get("role"), message.get("content")
        if type(content) is not list and role in _ROLES:
            content = as_blocks(content, f"messages[{index}].content")
        if role == "user":
            _read_user(content, index, out)
        elif role == "assistant":
            _read_assistant(content, index, out)
        elif role == "system":
            read_system(content, f"messages[{index}].content", out)
        else:
            raise bad_field(f"messages[{index}].role", 'must be "user", "assistant" or "system"')
    if not messages or not out.messages:
        raise bad_field("messages", "must hold at least one message")


def _read_user(blocks: Any, place: int, out: Translation) -> None:
    """Results come first, wherever they stand: nothing may separate them from their calls."""
    said: Content = []
    has_other_blocks = False
    for index, block in enumerate(blocks):
        if type(block) is not dict:
            raise wrong_type(f"messages[{place}].content[{index}]", dict)
        kind = block.get("type")
        if kind == "tool_result":
            call_id, result = block.get("tool_use_id"), block.get("content")
            if type(call_id) is not str:
                raise wrong_type(f"messages[{place}].content[{index}].tool_use_id", str)
            if type(result) is not str or block.get("is_error", False) is not False:
                result = _result(block, f"messages[{place}].content[{index}].")
            out.tool_returns(call_id, result)
            has_other_blocks = True
        elif kind in _HISTORY_BLOCKS:
            _read_other(block, f"messages[{place}].content[{index}].", out)
            has_other_blocks = True
        else:
            said += _parts(block, f"messages[{place}].content[{index}].")
    if said or not has_other_blocks:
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


def _read_assistant(blocks: Any, place: int, out: Translation) -> None:
    for index, block in enumerate(blocks):
        if type(block) is not dict:
            raise wrong_type(f"messages[{place}].content[{index}]", dict)
        kind = block.get("type")
        if kind == "text" and type(text := block.get("text")) is str:
            out.assistant_says(text)
        elif kind == "thinking" and type(text := block.get("thinking")) is str:
            out.assistant_reasons(text or unseal(str(block.get("signature"))))
        elif kind == "tool_use" and type(block.get("id")) is str and type(block.get("name")) is str:
            given = block.get("input")
            arguments = given if type(given) is str else jsonio.dumps(given or {}).decode()
            out.assistant_calls(block["id"], block["name"], arguments)
        else:
            _read_rare_assistant_block(block, f"messages[{place}].content[{index}].", out)


def _read_rare_assistant_block(block: JsonObject, path: str, out: Translation) -> None:
    kind = required(block, "type", str, path)
    for key in _STRING_FIELDS.get(kind, ()):  # a usual block comes here only if one of these is wrong
        required(block, key, str, path)
    if kind == "redacted_thinking" or kind.endswith(("_tool_use", "_tool_result")):
        out.leave_out(f"messages.{kind}")  # from a turn that Anthropic served
    elif kind in _HISTORY_BLOCKS:
        _read_other(block, path, out)
    elif text := out.text_of(_parts(block, path)):
        out.assistant_says(text)


def _read_other(block: JsonObject, path: str, out: Translation) -> None:
    if block["type"] != "compaction":
        read_change(block, path, out)
        return
    if block.get("content"):  # as the user's, since it opens the history and many templates want a user first
        out.reports(_content(block["content"], f"{path}content"))
    else:
        out.leave_out("messages.compaction")
        if block.get("encrypted_content"):
            out.reports([note(SEALED_SUMMARY)])
    changes = optional(block, "tool_changes", list, path) or []
    for change, change_path in objects(changes, f"{path}tool_changes"):
        if change.get("type") in CHANGES:
            read_change(change, change_path, out)


def _content(blocks: Any, param: str) -> Content:
    return [part for block, path in objects(as_blocks(blocks, param), param) for part in _parts(block, path)]


def _parts(block: JsonObject, path: str) -> Content:
    kind = block.get("type")
    if kind == "text":
        return [text_part(required(block, "text", str, path))]
    if kind == "image":
        return [_image(required(block, "source", dict, path), path)]
    if kind == "document":
        source = required(block, "source", dict, path)
        return _labels(block, path, "title", "context") + _document(source, path)
    if kind == "search_result":
        return _labels(block, path, "title", "source") + _content(block.get("content"), f"{path}content")
    if kind == "tool_reference":  # every tool is offered from the start, so its name is enough
        return _labels(block, path, "tool_name")
    return [unknown(block, path)]


def _labels(block: JsonObject, path: str, *keys: str) -> Content:
    return [text_part(text) for key in keys if (text := optional(block, key, str, path))]


def _image(source: JsonObject, block_path: str) -> JsonObject:
    path = f"{block_path}source."
    kind = required(source, "type", str, path)
    if kind == "url":
        return image_part(required(source, "url", str, path), path=block_path)
    if kind != "base64":
        return unreadable("stored image", block_path)
    url = f"data:{required(source, 'media_type', str, path)};base64,{required(source, 'data', str, path)}"
    return image_part(url, path=block_path)


def _document(source: JsonObject, block_path: str) -> Content:
    path = f"{block_path}source."
    kind = required(source, "type", str, path)
    if kind == "text":
        return [text_part(required(source, "data", str, path))]
    if kind == "content":
        return _content(source.get("content"), f"{path}content")
    if kind != "base64":
        return [unreadable("application/pdf" if kind == "url" else "stored file", block_path)]
    declared = required(source, "media_type", str, path)
    text = document_text(required(source, "data", str, path), declared)
    return [unreadable(media_type(declared, "file"), block_path) if text is None else text_part(text)]
