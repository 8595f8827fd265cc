"""The input items of a Responses request.

Agents resend hundreds of items on every turn, so the plain ones build no parts and no paths.
"""

from types import NoneType
from typing import Any

from proxy.apis.blocks import unseal
from proxy.apis.responses import tools
from proxy.apis.responses.stored import Stored, as_items, is_reference
from proxy.apis.responses.tools import Toolbox, function_name
from proxy.apis.translation import Content, Translation, as_blocks, image_part, text_part, unknown, unreadable
from proxy.rewrites.fitting import RESULT_LABEL
from proxy.rewrites.media import SEALED_SUMMARY, document_text, media_type, note
from proxy.rewrites.tool_forms import INPUT_KEY
from proxy.wire import jsonio
from proxy.wire.errors import bad_field
from proxy.wire.fields import objects, optional, required, wrong_type
from proxy.wire.jsonio import JsonObject

_TEXT_PARTS = ("input_text", "output_text", "text")


def read_input(
    items: Any, out: Translation, toolbox: Toolbox, stored: Stored
) -> list[tuple[JsonObject, str]]:
    """Gives the configuration_update items, each with its path."""
    updates = []
    call_ids: dict[str, str] = {}  # of built-in calls, by item id
    if items is not None and type(items) not in (str, list):
        raise bad_field("input", "must be a string or an array")
    earlier = stored.earlier_items()
    items = earlier + as_items(items)
    for index, item in enumerate(items, -len(earlier)):  # a path counts from the caller's own items
        if type(item) is not dict:
            raise wrong_type(f"input[{index}]", dict)
        if _read_if_plain(item, out):
            continue
        path = f"input[{index}]."
        if is_reference(item):
            item = stored.item(item, path, items)
        kind = optional(item, "type", str, path) or "message"
        if read := _USUAL_ITEMS.get(kind):
            read(item, path, out)
            continue
        if kind == "configuration_update":
            updates.append((item, path))
        elif kind == "compaction_trigger" and item is items[-1]:
            advice = "ask the model for a summary, and send that as a message"
            raise bad_field(path[:-1], f"asks for compaction, which this server does not do: {advice}")
        _read_other_item(kind, item, path, out, toolbox, call_ids)
    if not out.messages:
        raise bad_field("input", "must hold at least one message")
    return updates


def _read_if_plain(item: JsonObject, out: Translation) -> bool:
    """A shortcut for well-formed items that hold only text. It leaves any other item untouched."""
    kind = item.get("type")
    if kind == "function_call_output":
        call_id, output = item.get("call_id"), item.get("output")
        if type(call_id) is str and type(output) is str:
            out.tool_returns(call_id, output)
            return True
    elif kind == "function_call":
        call_id, name, arguments = item.get("call_id"), item.get("name"), item.get("arguments")
        if type(call_id) is str and type(name) is str and type(arguments) is str and "namespace" not in item:
            out.assistant_calls(call_id, name, arguments)
            return True
    elif type(parts := item.get("content")) is list and len(parts) == 1 and type(part := parts[0]) is dict:
        if type(text := part.get("text")) is not str or not text:
            return False
        if kind == "reasoning" and type(item.get("encrypted_content")) in (str, NoneType):
            out.assistant_reasons(text)
            return True
        if kind in ("message", None) and item.get("role") == "assistant" and part.get("type") in _TEXT_PARTS:
            out.assistant_says(text)
            return True
    return False


def _read_other_item(
    kind: str, item: JsonObject, path: str, out: Translation, toolbox: Toolbox, call_ids: dict[str, str]
) -> None:
    if tool := tools.CALLS.get(kind):
        call_id = call_ids[optional(item, "id", str, path) or ""] = required(item, "call_id", str, path)
        out.assistant_calls(call_id, tool, tools.arguments_of(tool, item, path))
    elif tool := tools.OUTPUTS.get(kind):
        # A local_shell result may name its call in `id`, by either of the call's ids.
        key = "id" if tool == "local_shell" and not item.get("call_id") else "call_id"
        named = required(item, key, str, path)
        out.tool_returns(call_ids.get(named, named), tools.output_text(tool, item, path))
    elif kind in ("additional_tools", "tool_search_output"):
        toolbox.add(required(item, "tools", list, path), f"{path}tools")
    elif kind.endswith(("_call", "_call_output")) or kind.startswith("mcp_"):
        out.leave_out(f"input.{kind}")  # a hosted tool's, from a turn that OpenAI served
    elif content := _words(item, path):
        out.reports(content)
    else:
        out.leave_out(f"input.{kind}")
        if item.get("encrypted_content"):  # by another server
            out.reports([note(SEALED_SUMMARY if "compaction" in kind else "encrypted text")])
    if kind == "configuration_update" and (change := optional(item, "tools", dict, path)):
        toolbox.update(change, f"{path}tools.")


def _words(item: JsonObject, path: str) -> Content:
    """What an item of any other type says, such as compaction or agent_message."""
    content: Content = []
    for key in ("content", "summary", "text", "current_time"):
        value = item.get(key)
        if value and (type(value) is str or (type(value) is list and all(map(_is_part, value)))):
            content += _content(value, path + key)
    if type(sealed := item.get("encrypted_content")) is str and (text := unseal(sealed)):
        content.append(text_part(text))
    if all(part["type"] == "unknown" for part in content):
        return []
    author = item.get("author")
    return [text_part(f"{author}:"), *content] if author and type(author) is str else content


def _is_part(value: Any) -> bool:
    return type(value) is dict and type(value.get("type")) is str


def _read_message(item: JsonObject, path: str, out: Translation) -> None:
    role = item.get("role")
    if role not in ("user", "assistant", "system", "developer"):
        raise bad_field(f"{path}role", 'must be "user", "assistant", "system" or "developer"')
    content = _content(item.get("content"), f"{path}content")
    if role == "assistant":
        out.assistant_says(out.text_of(content))
    elif role == "user":
        out.user_says(content)
    else:
        out.instruct(content)


def _read_reasoning(item: JsonObject, path: str, out: Translation) -> None:
    sealed = optional(item, "encrypted_content", str, path) or ""
    text = "".join(_texts(item, "content", path)) or unseal(sealed)
    out.assistant_reasons(text or "\n\n".join(_texts(item, "summary", path)))


def _read_function_call(item: JsonObject, path: str, out: Translation) -> None:
    arguments = optional(item, "arguments", str, path) or ""
    out.assistant_calls(required(item, "call_id", str, path), function_name(item, path), arguments)


def _read_custom_call(item: JsonObject, path: str, out: Translation) -> None:
    arguments = jsonio.dumps_text({INPUT_KEY: required(item, "input", str, path)})
    out.assistant_calls(required(item, "call_id", str, path), function_name(item, path), arguments)


def _read_output(item: JsonObject, path: str, out: Translation) -> None:
    content = _content(item.get("output"), f"{path}output")
    if (call_id := optional(item, "call_id", str, path)) is not None:
        out.tool_returns(call_id, content)
    else:
        out.reports([text_part(RESULT_LABEL), *content])


_USUAL_ITEMS = {
    "message": _read_message,
    "reasoning": _read_reasoning,
    "function_call": _read_function_call,
    "custom_tool_call": _read_custom_call,
    "function_call_output": _read_output,
    "custom_tool_call_output": _read_output,
}


def _texts(item: JsonObject, key: str, path: str) -> list[str]:
    parts = optional(item, key, list, path)
    return [required(part, "text", str, at) for part, at in objects(parts, path + key)] if parts else []


def _content(parts: Any, param: str) -> Content:
    return [_part(part, path) for part, path in objects(as_blocks(parts, param), param)]


def _part(part: JsonObject, path: str) -> JsonObject:
    kind = part.get("type")
    if kind in _TEXT_PARTS:
        return text_part(required(part, "text", str, path))
    if kind == "refusal":
        return text_part(required(part, "refusal", str, path))
    if kind == "input_file":
        return _file(part, path)
    if kind in ("input_audio", "input_video"):
        what = kind.removeprefix("input_")
        return unreadable(media_type(part.get(f"{what}_url"), what), path)
    if kind != "input_image":
        return unknown(part, path)
    if not (url := optional(part, "image_url", str, path)):
        if part.get("file_id"):
            return unreadable("stored image", path)
        raise bad_field(f"{path}image_url", "is required")
    detail = part.get("detail")
    return image_part(url, detail if detail in ("low", "high") else None, path)  # engines refuse "original"


def _file(part: JsonObject, path: str) -> JsonObject:
    data, name = optional(part, "file_data", str, path), optional(part, "filename", str, path) or ""
    if data and (text := document_text(data)) is not None:
        return text_part(f"{name}\n\n{text}" if name else text)
    otherwise = "application/pdf" if name.lower().endswith(".pdf") else "file" if data else "stored file"
    return unreadable(media_type(data, otherwise) if data and data.startswith("data:") else otherwise, path)
