"""An engine's reply, one frame at a time. A reply that is not streamed is a single frame."""

from dataclasses import dataclass
from typing import Any

from proxy.events import CallArgs, CallFragment, CallStart, Event, Finish, Reasoning, Text
from proxy.wire import jsonio
from proxy.wire.jsonio import JsonObject


@dataclass(slots=True)
class Part:
    """One choice's share of a frame."""

    index: int
    choice: JsonObject
    message: JsonObject  # the choice's `delta` or `message`
    sent: list[Event]  # by the engine
    fixed: list[Event]  # for the client


@dataclass(slots=True)
class Frame:
    raw: bytes  # empty for a frame that the proxy made
    doc: JsonObject | None  # None for a comment, or for data that is no JSON object
    parts: list[Part]


def decode(raw: bytes, doc: JsonObject) -> Frame:
    """Reads a Chat or Completions chunk or reply. What has an unexpected type is passed over, not lost."""
    choices = doc.get("choices")
    parts: list[Part] = []
    for choice in choices if type(choices) is list else ():
        if type(choice) is not dict:
            continue
        message = choice.get("delta")
        if type(message) is not dict and type(message := choice.get("message")) is not dict:
            message = {}

        events: list[Event] = []
        if (reasoning := message.get("reasoning_content") or message.get("reasoning")) and type(
            reasoning
        ) is str:
            events.append(Reasoning(reasoning))
        if (text := message.get("content") or choice.get("text")) and type(text) is str:
            events.append(Text(text))
        if message.get("tool_calls"):
            streamed = message is choice.get("delta")
            for at, entry in enumerate(call_entries(message)):
                events.append(_fragment(entry, entry.get("index") if streamed else at))
        if (reason := choice.get("finish_reason")) and type(reason) is str:
            events.append(Finish(reason))

        index = choice.get("index")
        parts.append(Part(index if type(index) is int else len(parts), choice, message, events, events))
    return Frame(raw, doc, parts)


def call_entries(message: JsonObject) -> list[JsonObject]:
    entries = message.get("tool_calls")
    return [entry for entry in entries if isinstance(entry, dict)] if isinstance(entries, list) else []


def as_delta(events: list[Event]) -> list[Event]:
    """The events as one Chat delta holds them: reasoning, text, a fragment for each call, the finish."""
    if not events or (len(events) == 1 and type(events[0]) in (Text, Reasoning)):
        return events
    reasoning, text, finish = "", "", None
    calls: dict[int | None, CallFragment] = {}
    for event in events:
        if isinstance(event, Text):
            text += event.text
        elif isinstance(event, Reasoning):
            reasoning += event.text
        elif isinstance(event, CallStart):
            calls[event.index] = CallFragment(event.index, event.id, event.name, "")
        elif isinstance(event, CallArgs):
            calls.setdefault(event.index, CallFragment(event.index, None, None, "")).text += event.text
        elif isinstance(event, CallFragment):
            call = calls.setdefault(event.index, CallFragment(event.index, None, None, ""))
            call.id, call.name, call.text = (
                call.id or event.id,
                call.name or event.name,
                call.text + event.text,
            )
        elif isinstance(event, Finish) and event.reason:
            finish = event
    delta: list[Event] = [Reasoning(reasoning)] if reasoning else []
    if text:
        delta.append(Text(text))
    delta += calls.values()
    if finish:
        delta.append(finish)
    return delta


def _fragment(entry: JsonObject, index: Any) -> CallFragment:
    function = entry.get("function")
    if not isinstance(function, dict):
        function = {}
    arguments = function.get("arguments")
    if not isinstance(arguments, str):
        arguments = "" if arguments is None else jsonio.dumps_text(arguments)
    return CallFragment(
        index if type(index) is int else None,
        _string(entry.get("id")),
        _string(function.get("name")),
        arguments,
    )


def _string(value: Any) -> str | None:
    return value if value and isinstance(value, str) else None
