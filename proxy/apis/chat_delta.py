"""Writes repaired events into a Chat choice, in the form that the request used. Only changed keys move."""

from proxy.apis.client_tools import whole_input
from proxy.events import CallFragment, Event, Finish, Reasoning, Text
from proxy.rewrites.tool_forms import ReplyForms
from proxy.wire.frames import Part, call_entries
from proxy.wire.jsonio import JsonObject

REASONING_KEYS = {
    "reasoning_content": ("reasoning_content",),
    "reasoning": ("reasoning",),
    "both": ("reasoning_content", "reasoning"),
}
_Channels = tuple[str, str, list[CallFragment], str | None]
_NOTHING: _Channels = ("", "", [], None)
_CHOICE_FRAME = frozenset({"index", "delta", "avg_decoded_tokens_per_iter"})


def reasoning_keys_in(part: Part) -> tuple[str, ...]:
    return tuple(key for key in REASONING_KEYS["both"] if part.message.get(key))


def wire_fault(part: Part, reasoning_keys: tuple[str, ...]) -> tuple[str, str] | None:
    """The fixer and kind of a fault in how the choice is spelled, which its events do not show."""
    message = part.message
    if part.sent and isinstance(part.sent[0], Reasoning) and not all(map(message.get, reasoning_keys)):
        return "reasoning", "field_name"
    if message.get("tool_calls") and not _well_formed(message["tool_calls"]):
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
        if message.get("tool_calls"):
            del message["tool_calls"]
    elif calls != sent_calls or not _well_formed(message["tool_calls"]):
        entries = call_entries(message) if sent_calls else ()
        originals = {entry["id"]: entry for entry in entries if isinstance(entry.get("id"), str)}
        message["tool_calls"] = [_entry(call, originals.get(call.id, {}), streamed) for call in calls]
    if message:
        part.choice["delta" if streamed else "message"] = message
    if reason or "finish_reason" in part.choice:
        part.choice["finish_reason"] = reason
    if reason and type(last := delta[-1]) is Finish and last.stop is not None:
        part.choice["matched_stop"] = last.stop
        if "stop_reason" in part.choice:  # vLLM's name for it
            part.choice["stop_reason"] = last.stop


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


def _well_formed(entries: object) -> bool:
    return isinstance(entries, list) and all(map(_is_entry, entries))


def _is_entry(entry: object) -> bool:
    if not isinstance(entry, dict):
        return False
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


class CallForms:
    def __init__(self, forms: ReplyForms) -> None:
        self._forms = forms
        # The arguments of each custom call, by choice and call index. They wait for the choice's end,
        # since only whole JSON shows what the input is, and Chat cannot take a piece back.
        self._held: dict[int, dict[int, list[str]]] = {}

    def patch(self, part: Part, streamed: bool) -> bool:
        """For a part whose repairs are written. Says whether it changed."""
        message = part.message
        entries = list(call_entries(message)) if message.get("tool_calls") else []
        if self._forms.legacy:
            return self._as_function_call(part, entries, streamed)
        held = self._held.setdefault(part.index, {})
        kept = [entry for at, entry in enumerate(entries) if self._hold(entry, at, held)]
        if not held:
            return False
        if not streamed or (part.fixed and type(part.fixed[-1]) is Finish):
            self._release(kept, self._held.pop(part.index), streamed)
        elif not entries:
            return False
        if kept:
            message["tool_calls"] = kept
            part.choice["delta" if streamed else "message"] = message
        else:
            del message["tool_calls"]
        return True

    def _as_function_call(self, part: Part, entries: list[JsonObject], streamed: bool) -> bool:
        ends_in_call = part.choice.get("finish_reason") == "tool_calls"
        if ends_in_call:
            part.choice["finish_reason"] = "function_call"
        if entries:
            del part.message["tool_calls"]
        first = [entry for entry in entries if not entry.get("index")] if streamed else entries[:1]
        if pieces := [_function(entry) for entry in first]:
            name = {"name": pieces[0]["name"]} if pieces[0].get("name") else {}
            part.message["function_call"] = name | {"arguments": "".join(map(_arguments, pieces))}
        return ends_in_call or bool(entries)

    def _hold(self, entry: JsonObject, position: int, held: dict[int, list[str]]) -> bool:
        """Whether the entry still has something to say."""
        function = _function(entry)
        index = entry["index"] if type(entry.get("index")) is int else position
        name = function.get("name")
        if index in held:
            held[index].append(_arguments(function))
            return False
        if isinstance(name, str) and name in self._forms.custom_tools:
            held[index] = [_arguments(function)]
            del entry["function"]
            entry |= {"index": index, "type": "custom", "custom": {"name": name, "input": ""}}
        return True

    def _release(self, entries: list[JsonObject], held: dict[int, list[str]], streamed: bool) -> None:
        begun_here = {entry["index"]: entry for entry in entries if entry.get("type") == "custom"}
        for index, arguments in held.items():
            entry = begun_here.get(index)
            if entry is None:
                entry = {"index": index, "custom": {}}
                entries.append(entry)
            entry["custom"]["input"] = whole_input("".join(arguments))
            if not streamed:
                del entry["index"]


def _function(entry: JsonObject) -> JsonObject:
    function = entry.get("function")
    return function if isinstance(function, dict) else {}


def _arguments(function: JsonObject) -> str:
    arguments = function.get("arguments")
    return arguments if isinstance(arguments, str) else ""
