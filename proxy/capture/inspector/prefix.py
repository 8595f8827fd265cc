"""Where a request's prompt first differs from the previous turn's, and so misses a prefix cache.

It compares the requests that the engine got. No API names a conversation, so the previous turn is the earlier
request that shares the most messages with this one.
"""

from array import array
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import zip_longest
from typing import Any, NamedTuple

from proxy.capture.answers import json_object
from proxy.capture.entries import bytes_of
from proxy.wire import jsonio
from proxy.wire.jsonio import JsonObject

# What a template may print ahead of the messages, or a cache is kept apart by.
_AHEAD = ("model", "cache_salt", "tools", "chat_template_kwargs", "reasoning_effort")
_NOT_PRINTED = ("cache_control",)
_CONTEXT_CHARS = 120
_MOST_MESSAGES = 2000  # of each request, for finding its conversation


class _Messages(NamedTuple):
    """A hash of each message that is not a system message."""

    all: "array[int]"
    replies: "array[int]"  # the assistant's
    opening: int  # of its first message, whatever that is


class Conversations:
    """Remembers the messages of the ring's lines, so that each line is read for them once."""

    def __init__(self) -> None:
        self._known: dict[int, _Messages] = {}

    def previous_turn(self, number: int, lines: Mapping[int, bytes]) -> int | None:
        known = self._known
        self._known = known = {each: known[each] for each in lines if each in known}
        for each, line in lines.items():
            if each <= number and each not in known:
                entry = jsonio.loads(line)
                # What the engine refused is not in its cache.
                known[each] = _messages(_sent(entry) if entry["engine_status"] == 200 else {})
        own = _messages(_sent(jsonio.loads(lines[number])))
        if not own.replies:
            return None
        counts = Counter(own.all)
        # Two agents may be given one task, and then only the system message tells their first turns apart.
        scores = [
            (_shared(known[each], counts), known[each].opening == own.opening, each)
            for each in lines
            if each < number
        ]
        score, _, best = max(scores, default=(0, False, 0))
        return best if score else None


def has_history(entry: JsonObject) -> bool:
    """Whether there was a previous turn, and this request could be compared with it."""
    return any(message.get("role") == "assistant" for message in _sent(entry).get("messages", ()))


def compare(previous: JsonObject, entry: JsonObject) -> JsonObject:
    """Both are capture entries."""
    before, after = _sent(previous), _sent(entry)
    breaks = [_first(key, before.get(key), after.get(key)) for key in _AHEAD]
    olds, news = before["messages"], after["messages"]
    kept = len(olds)
    for at, (old, new) in enumerate(zip_longest(olds, news[: len(olds)])):
        if found := _first(f"messages[{at}]", old, new):
            breaks.append({**found, "role": (new or old).get("role")})
            kept = at
            break
    sizes = [len(jsonio.dumps(message)) for message in olds]
    return {
        "request_id": previous["request_id"],
        "messages_before": len(olds),
        "messages_now": len(news),
        "messages_kept": kept,
        "share_kept": sum(sizes[:kept]) / sum(sizes),
        "breaks": [found for found in breaks if found],
    }


def _sent(entry: JsonObject) -> JsonObject:
    """The engine's request, or an empty one where that is not Chat's or was not kept whole."""
    is_as_it_came = entry["api"] == "chat" and (entry["observed"] or not entry["rewritten"])
    kept = entry["request" if is_as_it_came else "rewritten"]
    body = (json_object(bytes_of(kept)) if kept and not kept["cut"] else None) or {}
    messages = body.get("messages")
    return body if isinstance(messages, list) and all(isinstance(each, dict) for each in messages) else {}


def _messages(body: JsonObject) -> _Messages:
    messages = body.get("messages", [])
    found = _Messages(array("q"), array("q"), hash(jsonio.dumps(messages[:1])))
    for message in messages[-_MOST_MESSAGES:]:
        role, calls = message.get("role"), message.get("tool_calls")
        if role in ("system", "developer"):
            continue
        # Without ids and reasoning, which clients change from turn to turn.
        made = [call.get("function") for call in calls if type(call) is dict] if type(calls) is list else []
        found.all.append(hash(jsonio.dumps([role, _printed(message.get("content")) or None, made])))
        if role == "assistant":
            found.replies.append(found.all[-1])
    return found


def _printed(content: Any) -> Any:
    if not isinstance(content, list):
        return content
    return [part.get("text", part) if isinstance(part, dict) else part for part in content]


def _shared(earlier: _Messages, counts: Counter[int]) -> int:
    """0 for another conversation, even if it opens with the same words."""
    shared = (Counter(earlier.all) & counts).total()
    if not shared or shared * 2 < len(earlier.all):
        return 0
    return shared if earlier.all[-1] in counts or any(each in counts for each in earlier.replies) else 0


def _first(path: str, before: Any, after: Any) -> JsonObject | None:
    return next(_differences(path, before, after), None)


def _differences(path: str, before: Any, after: Any) -> Iterator[JsonObject]:
    """Null counts as absent."""
    if isinstance(before, dict) and isinstance(after, dict):
        # Templates print a tool as JSON, so there the order of keys counts.
        if path.startswith("tools") and before.keys() == after.keys() and list(before) != list(after):
            yield _excerpt(path, before, after)
        for key in sorted(before | after, key=lambda key: key != "role"):
            if key not in _NOT_PRINTED:
                yield from _differences(f"{path}.{key}", before.get(key), after.get(key))
    elif isinstance(before, list) and isinstance(after, list):
        for at, (old, new) in enumerate(zip_longest(before, after)):
            yield from _differences(f"{path}[{at}]", old, new)
    elif before != after:
        yield _excerpt(path, before, after)


def _excerpt(path: str, before: Any, after: Any) -> JsonObject:
    """Each side is the text that both share, the part that differs, and what follows that."""
    old, new = (
        "" if each is None else each if isinstance(each, str) else jsonio.dumps_text(each)
        for each in (before, after)
    )
    start = _shared_chars(old, new)
    tail = _shared_chars(old[start:][::-1], new[start:][::-1])
    lead = ("…" if start > _CONTEXT_CHARS else "") + old[max(start - _CONTEXT_CHARS, 0) : start]

    def side(value: Any, text: str) -> list[str] | None:
        own, rest = text[start : len(text) - tail], text[len(text) - tail :]
        return None if value is None else [lead, _clipped(own), _clipped(rest)]

    return {"path": path, "offset": start, "before": side(before, old), "after": side(after, new)}


def _shared_chars(old: str, new: str) -> int:
    shortest = min(len(old), len(new))
    return next((at for at in range(shortest) if old[at] != new[at]), shortest)


def _clipped(text: str) -> str:
    return text if len(text) <= _CONTEXT_CHARS else f"{text[:_CONTEXT_CHARS]}…"
