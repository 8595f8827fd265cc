"""Where a request's prompt first differs from the previous turn's, and so misses a prefix cache.

It compares the requests that the engine got, and over gRPC their prompts too. No API names a conversation, so
the previous turn is found by its messages: see `_kinship`.
"""

from array import array
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import zip_longest
from operator import eq
from typing import Any, NamedTuple

from proxy.capture.answers import json_object
from proxy.capture.entries import bytes_of
from proxy.capture.inspector.request_diff import excerpt
from proxy.capture.marks import shared_start
from proxy.wire import jsonio
from proxy.wire.jsonio import JsonObject

# What a template may print ahead of the messages, or a cache is kept apart by.
_AHEAD = ("model", "cache_salt", "tools", "chat_template_kwargs", "reasoning_effort")
_NOT_PRINTED = ("cache_control",)
_REPLY_OPENER_CHARS = 100  # a prompt ends by opening the reply, which the next one may spell otherwise
_ONE_STEP = 2  # a call and its result, which any two conversations may share
_MOST_MESSAGES = 2000  # of each request, for finding its conversation


class _Messages(NamedTuple):
    """A hash of each message that is not a system message."""

    all: "array[int]"
    replies: "array[int]"  # the assistant's
    setup: tuple[int, int]  # of its first message, whatever that is, and of its tools and switches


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
        ranks = [
            (rank, each) for each in lines if each < number and (rank := _kinship(known[each], own, counts))
        ]
        return max(ranks)[1] if ranks else None


def has_history(entry: JsonObject) -> bool:
    """Whether there was a previous turn, and this request could be compared with it."""
    return any(message.get("role") == "assistant" for message in _sent(entry).get("messages", ()))


def compare(previous: JsonObject, entry: JsonObject) -> JsonObject:
    """Both are capture entries."""
    before, after = _sent(previous), _sent(entry)
    breaks = [_new_order(before.get("tools"), after.get("tools"))]
    breaks += [
        _first(key, before.get(key), after.get(key)) for key in _AHEAD if key != "tools" or not breaks[0]
    ]
    olds, news = before["messages"], after["messages"]
    kept = len(olds)
    for at, (old, new) in enumerate(zip_longest(olds, news[: len(olds)])):
        if found := _first(f"messages[{at}]", old, new):
            breaks.append({**found, "role": (new or old).get("role")})
            kept = at
            break
    old_text, new_text = ("".join(_texts(messages)) for messages in (olds, news))
    if prompts := _prompts(previous, entry):  # they are what the engine caches, so they decide
        old_text, new_text = prompts
        is_kept = new_text.startswith(old_text[:-_REPLY_OPENER_CHARS]) and not any(breaks)
        if new_text.startswith(old_text) or is_kept:
            breaks, kept = [], len(olds)
        elif not any(breaks):
            breaks = [{"path": "prompt", **excerpt(old_text, new_text[: len(old_text)])}]
    return {
        "request_id": previous["request_id"],
        "messages_before": len(olds),
        "messages_now": len(news),
        "messages_kept": kept,
        "share_kept": shared_start(old_text, new_text) / max(len(old_text), 1),
        "by_prompt": bool(prompts),
        "prompt_tokens": previous["prompt_tokens"],
        "breaks": [found for found in breaks if found],
    }


def _prompts(*entries: JsonObject) -> list[str]:
    kept = [entry["prompt"] for entry in entries]
    return [each["text"] for each in kept] if all(each and not each["cut"] for each in kept) else []


def _texts(value: Any) -> Iterator[str]:
    """The strings of messages, in about the order in which a template prints them."""
    if isinstance(value, dict):
        keys = sorted(
            value.keys() - _NOT_PRINTED, key=lambda key: (key != "role", "reasoning" not in key, key)
        )
        value = [value[key] for key in keys]
    if isinstance(value, list):
        for item in value:
            yield from _texts(item)
    elif isinstance(value, str):
        yield value


def _new_order(before: Any, after: Any) -> JsonObject | None:
    """Of the same tools."""
    old, new = (
        [_tool_name(tool) for tool in tools] if type(tools) is list else [] for tools in (before, after)
    )
    if old == new or sorted(old) != sorted(new):
        return None
    sides = {"before": ["", ", ".join(old), ""], "after": ["", ", ".join(new), ""]}
    return {"path": "tools", "offset": 0, **sides, "why": "The same tools come in another order."}


def _tool_name(tool: Any) -> str:
    match tool:
        case {"function": {"name": str(name)}}:
            return name
    return ""


def _sent(entry: JsonObject) -> JsonObject:
    """The engine's request, or an empty one where that is not Chat's or was not kept whole."""
    is_as_it_came = entry["api"] == "chat" and (entry["observed"] or not entry["rewritten"])
    kept = entry["request" if is_as_it_came else "rewritten"]
    body = (json_object(bytes_of(kept)) if kept and not kept["cut"] else None) or {}
    messages = body.get("messages")
    return body if isinstance(messages, list) and all(isinstance(each, dict) for each in messages) else {}


def _messages(body: JsonObject) -> _Messages:
    messages = body.get("messages", [])
    setup = hash(jsonio.dumps(messages[:1])), hash(jsonio.dumps([body.get(key) for key in _AHEAD]))
    found = _Messages(array("q"), array("q"), setup)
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


def _kinship(earlier: _Messages, own: _Messages, counts: Counter[int]) -> tuple[int, ...]:
    """The greater, the likelier that `earlier` is the turn before. Empty for another conversation.

    Conversations share messages, such as a `git status` call, so their number counts last. The turn before
    begins as this one does, and ends where this one's last reply begins. Failing that, as when a message was
    edited, it is the shorter one that begins alike for longest. Two agents may be given one task, and then
    only their setup tells them apart.
    """
    shared = (Counter(earlier.all) & counts).total()
    if not shared or shared * 2 < len(earlier.all):
        return ()
    if earlier.all[-1] not in counts and not any(each in counts for each in earlier.replies):
        return ()
    alike = shared_start(earlier.all, own.all)
    last_reply = len(own.all) - 1 - own.all[::-1].index(own.replies[-1])
    leads_here = last_reply > 0 and earlier.all[-1] == own.all[last_reply - 1]
    is_shorter = len(earlier.replies) < len(own.replies)
    if not (alike or (shared > _ONE_STEP and (leads_here or is_shorter))):
        return ()
    setup = sum(map(eq, earlier.setup, own.setup))
    return alike > 0, leads_here, alike * is_shorter, alike == len(earlier.all), setup, shared


def _first(path: str, before: Any, after: Any) -> JsonObject | None:
    return next(_differences(path, before, after), None)


def _differences(path: str, before: Any, after: Any) -> Iterator[JsonObject]:
    """Null counts as absent."""
    if isinstance(before, dict) and isinstance(after, dict):
        # Templates print a tool as JSON, so there the order of keys counts.
        if path.startswith("tools") and before.keys() == after.keys() and list(before) != list(after):
            yield {"path": path, **excerpt(before, after)}
        for key in sorted(before | after, key=lambda key: key != "role"):
            if key not in _NOT_PRINTED:
                yield from _differences(f"{path}.{key}", before.get(key), after.get(key))
    elif isinstance(before, list) and isinstance(after, list):
        for at, (old, new) in enumerate(zip_longest(before, after)):
            yield from _differences(f"{path}[{at}]", old, new)
    elif before != after:
        yield {"path": path, **excerpt(before, after)}
