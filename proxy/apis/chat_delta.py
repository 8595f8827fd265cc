"""Writes repaired events into a Chat choice, touching only the keys whose value changed."""

from proxy.wire.events import CallFragment, Event, Finish, Reasoning, Text
from proxy.wire.frames import Part, call_entries
from proxy.wire.jsonio import JsonObject

REASONING_KEYS = {
    "reasoning_content": ("reasoning_content",),
    "reasoning": ("reasoning",),
    "both": ("reasoning_content", "reasoning"),
}
_Channels = tuple[str, str, list[CallFragment], str | None]
_NOTHING: _Channels = ("", "", [], None)
_CHOICE_FRAME = frozenset({"index", "delta"})


def reasoning_keys_in(part: Part) -> tuple[str, ...]:
    return tuple(key for key in REASONING_KEYS["both"] if part.message.get(key))


def wire_fault(part: Part, reasoning_keys: tuple[str, ...]) -> tuple[str, str] | None:
    """The fixer and kind of a fault in how the choice is spelled, which its events do not show."""
    message = part.message
    if part.sent and isinstance(part.sent[0], Reasoning) and not all(map(message.get, reasoning_keys)):
        return "reasoning", "field_name"
    if message.get("tool_calls") and not all(map(_well_formed, call_entries(message))):
        return "call_shape", "field_type"
    return None


def patch(part: Part, delta: list[Event], reasoning_keys: tuple[str, ...], streamed: bool) -> None:
    """`delta` is the part's fixed events, as one delta holds them."""
    reasoning, text, calls, reason = _channels(delta) if delta else _NOTHING
    sent_reasoning, sent_text, sent_calls, _ = _channels(part.sent)
    message = part.message

    if reasoning or sent_reasoning:
        for key in REASONING_KEYS["both"]:
            if reasoning and key in reasoning_keys:
                message[key] = reasoning
            elif message.get(key):
                del message[key]
    if text != sent_text:
        message["content"] = text or None
    if not calls:
        if sent_calls:
            del message["tool_calls"]
    elif calls != sent_calls or not all(map(_well_formed, call_entries(message))):
        entries = call_entries(message) if sent_calls else ()
        originals = {entry["id"]: entry for entry in entries if isinstance(entry.get("id"), str)}
        message["tool_calls"] = [_entry(call, originals.get(call.id, {}), streamed) for call in calls]
    if message:
        part.choice["delta" if streamed else "message"] = message
    if reason or "finish_reason" in part.choice:
        part.choice["finish_reason"] = reason


def says_nothing(part: Part) -> bool:
    return not any(part.message.values()) and is_null_beyond(part.choice, _CHOICE_FRAME)


def is_null_beyond(fields: JsonObject, known: frozenset[str]) -> bool:
    for key, value in fields.items():  # noqa: SIM110 (a generator costs three times as much)
        if value is not None and key not in known:
            return False
    return True


def _channels(delta: list[Event]) -> _Channels:
    reasoning, text, calls, reason = "", "", [], None
    for event in delta:
        if isinstance(event, Text):
            text = event.text
        elif isinstance(event, Reasoning):
            reasoning = event.text
        elif isinstance(event, CallFragment):
            calls.append(event)
        elif isinstance(event, Finish):
            reason = event.reason
    return reasoning, text, calls, reason


def _well_formed(entry: JsonObject) -> bool:
    function = entry.get("function")
    if not isinstance(function, dict):
        return True
    typed = entry.get("type") == "function" or not function.get("name")
    return typed and isinstance(function.get("arguments"), str | None)


def _entry(call: CallFragment, original: JsonObject, streamed: bool) -> JsonObject:
    position = {"index": call.index} if streamed or "index" in original else {}
    if call.name is None:
        return {**position, "function": {"arguments": call.text}}
    function = {"name": call.name, "arguments": call.text}
    return {**original, **position, "id": call.id, "type": "function", "function": function}
