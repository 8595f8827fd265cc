"""Rewrites of the history. Each depends only on earlier messages, so the engine's prefix cache survives."""

import hashlib
import json
import re
from typing import Any

import orjson

from proxy.rewrites.draft import Draft
from proxy.rewrites.history import INSTRUCTION_ROLES, calls_of, is_text, reasoning_of, turns
from proxy.wire import jsonio
from proxy.wire.fields import assign, optional, put
from proxy.wire.jsonio import JsonObject

_MISTRAL_ID = re.compile(r"[A-Za-z0-9]{9}")
_RAW_ARGUMENTS_KEY = "raw_arguments"


def call_ids(draft: Draft) -> bool:
    """`call_1` becomes `functions.read:0` for Kimi, which imitates the ids that it sees."""
    style, calls = draft.target.family.call_ids, draft.history.calls
    if style == "opaque" or not calls:
        return False
    ids = _kimi_ids(calls) if style == "kimi" else _mistral_ids(calls)
    changed = False
    for call, call_id in zip(calls, ids, strict=True):
        if call.get("id") != call_id:
            call["id"] = call_id
            changed = True
    if changed:
        for result, call in draft.history.results:
            result["tool_call_id"] = call["id"]
    return changed


def _kimi_ids(calls: list[JsonObject]) -> list[str]:
    return [f"functions.{call['function']['name']}:{number}" for number, call in enumerate(calls)]


def _mistral_ids(calls: list[JsonObject]) -> list[str]:
    ids: dict[str, None] = {}
    for number, call in enumerate(calls):
        call_id = call.get("id") or ""
        while call_id in ids or not _MISTRAL_ID.fullmatch(call_id):
            call_id = hashlib.sha256(f"{number}:{call_id!a}".encode()).hexdigest()[:9]
        ids[call_id] = None
    return list(ids)


def tool_names(draft: Draft) -> bool:
    """A tool message gets the name of its call: the one with its id, or else the one in its position."""
    if not draft.target.family.names_tool_results:
        return False
    changed, pairs = False, [*draft.history.results]
    for replies, rest in turns(draft.body["messages"]) if draft.history.has_unordered_results else ():
        pairs += zip((each for each in rest if each["role"] == "tool"), calls_of(replies), strict=False)
    for result, call in pairs:
        if not result.get("name") and (name := call["function"]["name"]):
            result["name"] = name
            changed = True
    return changed


def reasoning_parts(draft: Draft) -> bool:
    """LiteLLM's `thinking` parts, which engines refuse, become the message's reasoning."""
    changed = False
    for message in draft.body["messages"]:
        if message["role"] != "assistant" or type(parts := message.get("content")) is not list:
            continue
        if not (thoughts := list(filter(_is_reasoning, parts))):
            continue
        message["content"], changed = [part for part in parts if not _is_reasoning(part)] or "", True
        text, own = "".join(map(_reasoning_text, thoughts)), reasoning_of(message)
        if text not in own:  # a client may send it both ways
            message.pop("reasoning", None)
            message["reasoning_content"] = text if own in text else f"{own}\n\n{text}"
            draft.history.with_reasoning.append(message)
    return changed


def _is_reasoning(part: Any) -> bool:
    return type(part) is dict and part.get("type") in ("thinking", "redacted_thinking", "reasoning")


def _reasoning_text(part: JsonObject) -> str:
    said = part.get(part["type"]) or part.get("text")
    if type(said) is list:  # as Mistral writes it
        return "".join(each["text"] for each in said if is_text(each))
    return said if type(said) is str else ""


def keep_reasoning(draft: Draft) -> bool:
    """Moonshot's `keep: "all"` and Z.ai's `clear_thinking` set the kwarg that this template reads."""
    if type(asked := draft.body.get("thinking")) is not dict:
        return False
    clears = False if asked.get("keep") == "all" else optional(asked, "clear_thinking", bool, "thinking.")
    if clears is None:
        return False
    changed = False
    for key, keeps in draft.target.family.keep_reasoning.items():
        changed |= put(draft.body, ("chat_template_kwargs", key), keeps != clears)
    return changed


def null_content(draft: Draft) -> bool:
    """Null content beside calls becomes "", which a template cannot print as `None`."""
    for message in draft.history.without_content:
        message["content"] = ""
    return bool(draft.history.without_content)


def preambles(draft: Draft) -> bool:
    """A Harmony preamble that a client sends back in its wrapper becomes plain text."""
    marks = draft.target.family.addressed
    if marks is None:
        return False
    changed = False
    for message in draft.body["messages"]:
        if message["role"] != "assistant":
            continue
        content = message.get("content")
        places = [(part, "text") for part in content] if type(content) is list else [(message, "content")]
        for holder, key in places:
            if type(holder) is dict and type(text := holder.get(key)) is str and marks.preamble_open in text:
                holder[key], changed = marks.unwrapped(text), True
    return changed


def call_arguments(draft: Draft) -> bool:
    """Engines refuse a history whose arguments are not the text of a JSON object, on every later turn."""
    changed = False
    for call in draft.history.calls:
        function = call["function"]
        arguments = function.get("arguments")
        try:
            if type(orjson.loads(arguments)) is dict:
                continue
        except orjson.JSONDecodeError:
            pass
        changed |= assign(function, "arguments", _as_object_text(arguments))
    return changed


def _as_object_text(arguments: Any) -> str:
    text = arguments if isinstance(arguments, str) else jsonio.dumps_text(arguments)
    if text.strip() in ("", "null"):
        return "{}"
    value = _parse(text)
    if isinstance(value, dict):
        return text
    if isinstance(value, str) and isinstance(_parse(value), dict):  # encoded twice
        return value
    return jsonio.dumps_text({_RAW_ARGUMENTS_KEY: text})


def _parse(text: str) -> Any:
    """As engines do, so a byte order mark is refused. Numbers are not needed, and may be of any length."""
    try:
        return json.loads(text, parse_int=len)
    except (ValueError, RecursionError):
        return None


def system_messages(draft: Draft) -> bool:
    """Leading system and developer messages become one system message: many templates allow no more."""
    messages = draft.body["messages"]
    count = 0
    for message in messages:
        if message["role"] not in INSTRUCTION_ROLES or message.get("tools"):
            break
        count += 1
    if count == 0:
        return False
    if count == 1:
        return assign(messages[0], "role", "system")
    content = join_contents([message["content"] for message in messages[:count] if message.get("content")])
    messages[:count] = [messages[0] | {"role": "system", "content": content}]
    return True


def join_contents(contents: list[Any]) -> str | list[Any]:
    if all(isinstance(content, str) for content in contents):
        return "\n\n".join(contents)
    parts: list[Any] = []
    for content in contents:
        if parts:
            parts.append({"type": "text", "text": "\n\n"})
        parts += as_parts(content)
    return parts


def as_parts(content: str | list[Any]) -> list[Any]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def image_urls(draft: Draft) -> bool:
    """`"image_url": "data:…"` becomes `"image_url": {"url": "data:…"}`."""
    changed = False
    for parts in draft.history.part_lists:
        for part in parts:
            if type(part) is dict and part.get("type") == "image_url" and type(part.get("image_url")) is str:
                part["image_url"], changed = {"url": part["image_url"]}, True
    return changed


def history_reasoning(draft: Draft) -> bool:
    """Past reasoning is also sent under the name that this engine reads."""
    name = draft.target.dialect.history_reasoning_field
    changed = False
    for message in draft.history.with_reasoning:
        if not message.get(name) and (text := reasoning_of(message)):
            message[name], changed = text, True
    return changed
