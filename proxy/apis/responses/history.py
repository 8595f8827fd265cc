"""The input items of a Responses request."""

from typing import Any

from proxy.apis.responses.sealed import unseal
from proxy.apis.responses.tools import INPUT_KEY, Toolbox, function_name
from proxy.apis.translation import Content, Translation, blocks_of, image_part, objects, text_part
from proxy.wire import jsonio
from proxy.wire.errors import bad_field
from proxy.wire.fields import optional, required
from proxy.wire.jsonio import JsonObject

_TEXT_PARTS = ("input_text", "output_text", "text")


def read_input(items: Any, out: Translation, toolbox: Toolbox) -> None:
    if type(items) is str:
        out.user_says([text_part(items)])
    elif type(items) is list:
        for item, path in objects(items, "input"):
            _read_item(item, path, out, toolbox)
    elif items is not None:
        raise bad_field("input", "must be a string or an array")
    if not out.messages:
        raise bad_field("input", "must hold at least one message")


def _read_item(item: JsonObject, path: str, out: Translation, toolbox: Toolbox) -> None:
    kind = optional(item, "type", str, path) or ("item_reference" if item.keys() == {"id"} else "message")
    if kind == "message":
        _read_message(item, path, out)
    elif kind == "reasoning":
        out.assistant_reasons(_reasoning(item, path))
    elif kind in ("function_call", "custom_tool_call"):
        if kind == "function_call":
            arguments = optional(item, "arguments", str, path) or ""
        else:
            arguments = jsonio.dumps_text({INPUT_KEY: required(item, "input", str, path)})
        out.assistant_calls(required(item, "call_id", str, path), function_name(item, path), arguments)
    elif kind in ("function_call_output", "custom_tool_call_output"):
        out.tool_returns(required(item, "call_id", str, path), _content(item.get("output"), f"{path}output"))
    elif kind in ("additional_tools", "tool_search_output"):
        toolbox.add(required(item, "tools", list, path), f"{path}tools")
    elif kind.endswith(("_call", "_call_output")) or kind.startswith("mcp_"):
        out.leave_out(f"input.{kind}")  # a hosted tool's, from a turn that OpenAI served
    elif kind == "item_reference":
        advice = "send the item itself, as clients do when `store` is false"
        raise bad_field(path[:-1], f"refers to a stored item, but this server stores nothing: {advice}")
    else:
        raise bad_field(f"{path}type", "must be a message, reasoning, or a function or custom call or output")


def _read_message(item: JsonObject, path: str, out: Translation) -> None:
    role = item.get("role")
    if role not in ("user", "assistant", "system", "developer"):
        raise bad_field(f"{path}role", 'must be "user", "assistant", "system" or "developer"')
    content = _content(item.get("content"), f"{path}content")
    if role == "user":
        out.user_says(content)
    elif role != "assistant":
        out.instruct(content)
    elif any(part["type"] != "text" for part in content):
        raise bad_field(f"{path}content", "must hold only text in an assistant message")
    else:
        out.assistant_says("".join([part["text"] for part in content]))


def _reasoning(item: JsonObject, path: str) -> str:
    def texts(key: str) -> list[str]:
        parts = objects(optional(item, key, list, path) or [], path + key)
        return [required(part, "text", str, part_path) for part, part_path in parts]

    sealed = optional(item, "encrypted_content", str, path) or ""
    return "".join(texts("content")) or unseal(sealed) or "\n\n".join(texts("summary"))


def _content(parts: Any, param: str) -> Content:
    return [_part(part, path) for part, path in blocks_of(parts, param)]


def _part(part: JsonObject, path: str) -> JsonObject:
    kind = part.get("type")
    if kind in _TEXT_PARTS:
        return text_part(required(part, "text", str, path))
    if kind == "refusal":
        return text_part(required(part, "refusal", str, path))
    if kind != "input_image":
        raise bad_field(f"{path}type", "must be text or an image: send a file as its text or as page images")
    if not (url := optional(part, "image_url", str, path)):
        raise bad_field(f"{path}image_url", "is required: this server stores no files")
    detail = part.get("detail")
    return image_part(url, detail if detail in ("low", "high") else None)  # engines refuse "original"
