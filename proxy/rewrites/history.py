"""One pass over the messages: it checks their types, and notes what the rewrites need to visit.

Agents resend hundreds of messages on every turn, so the checks are inline and paths are built only for errors.
"""

import hashlib
from dataclasses import dataclass, field
from typing import Any

from proxy.errors import bad_field
from proxy.jsonio import JsonObject
from proxy.rewrites.fields import optional, wrong_type

_HASH_DIGITS = 12


@dataclass(slots=True)
class History:
    """Its lists hold the body's own objects, so a change to one is a change to the request."""

    calls: list[JsonObject] = field(default_factory=list)  # function calls, in order
    results: list[tuple[JsonObject, JsonObject]] = field(default_factory=list)  # a tool message, its call
    without_content: list[JsonObject] = field(default_factory=list)  # assistant messages with calls only
    with_reasoning: list[JsonObject] = field(default_factory=list)
    part_lists: list[list[Any]] = field(default_factory=list)  # each content that is an array
    declared_tools: list[tuple[str, list[Any]]] = field(default_factory=list)  # a message's own, by path


def read_history(messages: list[Any]) -> History:
    history = History()
    # For each id, the calls of the latest turn that used it. Results take them in order.
    awaited: dict[str | None, list[JsonObject]] = {}
    for index, message in enumerate(messages):
        if type(message) is not dict:
            raise wrong_type(f"messages[{index}]", dict)
        content = message.get("content")
        if type(content) is not str and content is not None:
            if type(content) is not list:
                raise bad_field(f"messages[{index}].content", "must be a string or an array")
            history.part_lists.append(content)
        role = message.get("role")
        if role == "tool":
            call_id = message.get("tool_call_id")
            if type(call_id) is not str and call_id is not None:
                raise wrong_type(f"messages[{index}].tool_call_id", str)
            if calls := awaited.get(call_id):
                history.results.append((message, calls.pop(0) if len(calls) > 1 else calls[0]))
        elif role == "assistant":
            if "reasoning_content" in message or "reasoning" in message:
                history.with_reasoning.append(message)
            if (calls := message.get("tool_calls")) is not None:
                awaited.update(_read_calls(calls, index, history.calls))
                if content is None and calls:
                    history.without_content.append(message)
        elif type(role) is not str:
            raise wrong_type(f"messages[{index}].role", str)
        elif "tools" in message and (tools := optional(message, "tools", list, f"messages[{index}].")):
            history.declared_tools.append((f"messages[{index}].tools", tools))
    return history


def _read_calls(calls: Any, index: int, found: list[JsonObject]) -> dict[str | None, list[JsonObject]]:
    """Adds one message's function calls to `found`, and returns them by id."""
    if type(calls) is not list:
        raise wrong_type(f"messages[{index}].tool_calls", list)
    by_id: dict[str | None, list[JsonObject]] = {}
    position = -1
    for call in calls:
        position += 1  # noqa: SIM113 - most lists hold one call, and enumerate costs more than the loop
        if type(call) is not dict:
            raise wrong_type(f"messages[{index}].tool_calls[{position}]", dict)
        function, call_id = call.get("function"), call.get("id")
        if type(function) is not dict:
            if function is None and call.get("type") not in (None, "function"):
                continue  # a custom tool's call
            raise wrong_type(f"messages[{index}].tool_calls[{position}].function", dict)
        if type(function.get("name")) is not str:
            raise wrong_type(f"messages[{index}].tool_calls[{position}].function.name", str)
        if type(call_id) is not str and call_id is not None:
            raise wrong_type(f"messages[{index}].tool_calls[{position}].id", str)
        found.append(call)
        if call_id in by_id:
            by_id[call_id].append(call)
        else:
            by_id[call_id] = [call]
    return by_id


def hash_message(message: JsonObject) -> str:
    """The start of sha256(role + NUL + text), where text parts are joined with nothing between them."""
    content = message.get("content") or ""
    text = content if isinstance(content, str) else "".join(map(_part_text, content))
    data = f"{message['role']}\0{text}".encode("utf-8", "surrogatepass")
    return hashlib.sha256(data).hexdigest()[:_HASH_DIGITS]


def _part_text(part: Any) -> str:
    text = part.get("text") if isinstance(part, dict) else part
    return text if isinstance(text, str) else ""
