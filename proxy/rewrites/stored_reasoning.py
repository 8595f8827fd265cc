"""Gives a tool loop back the reasoning that its client dropped.

A turn's reasoning is stored under the model or adapter, every message before the turn, and its first call.
The digest is of the messages as the client sent them, and ignores what clients move from step to step, such
as `cache_control`. It need not be cryptographic: to aim at one, a caller must know the conversation.
"""

from typing import Any

import orjson
from xxhash import xxh3_128

from proxy.request.recall import MOST_KEYS, REASONING, Recall
from proxy.rewrites.draft import Draft
from proxy.rewrites.history import reasoning_of
from proxy.rewrites.optional_fields import RESTORED
from proxy.wire import jsonio
from proxy.wire.jsonio import JsonObject

# Who asks, and who answers: an adapter is named in `model`, or in a field of the engine's own.
_PARTIES = ("user", "safety_identifier", "prompt_cache_key", "cache_salt", "lora_path", "lora_request")
_RANDOM_CHARS = 9  # Mistral's ids are the shortest


class _OwnReasoningError(Exception):
    """The client keeps reasoning in a message's content."""


def restore_reasoning(draft: Draft, recall: Recall) -> None:
    """For a tool loop, before any rewrite. A client that sends reasoning has chosen what to send."""
    target, history, body = draft.target, draft.history, draft.body
    family = target.family
    may_reason = family.reasoning or family.channels or target.splits_reasoning or not family.calls
    if not may_reason:
        return
    if draft.turn.thinking is False and not family.reasons(False):
        return
    if RESTORED in draft.changes.refused_fields or RESTORED in target.unknown_fields:
        return
    if any(map(reasoning_of, history.with_reasoning)):
        return
    try:
        model = body.get("model") or target.model
        digest = xxh3_128(jsonio.dumps([target.model, model, *map(body.get, _PARTIES)]))
        turns = _read(body["messages"], digest, REASONING + recall.caller)
    except (_OwnReasoningError, RecursionError):  # the latter gets its 400 when the body is written
        return
    is_plain = not draft.turn.reasoning_inline and body.get("n") in (None, 1)
    if recall.may_keep and draft.turn.allows_calls and is_plain:
        recall.conversation = digest
        recall.shows_ids = not (draft.reply_forms and draft.reply_forms.legacy)
    texts = recall.get("reasoning", tuple(turns)[:MOST_KEYS]) if turns else []
    restored = []
    for turn, text in zip(turns.values(), texts, strict=False):
        if text:
            turn["reasoning_content"] = text.decode("utf-8", "replace")
            restored.append(turn)
    if restored:
        history.with_reasoning += restored
        draft.rewrites.append("stored_reasoning")


def keep_reasoning(recall: Recall) -> None:
    """Once the reply has its finish reason."""
    attempts, digest, recall.conversation = recall.attempts, recall.conversation, None
    calls = [call for attempt in attempts for call in attempt.calls if not call.is_text]
    if not (digest and calls and all(attempt.is_whole for attempt in attempts)):
        return
    if reasoning := "".join(attempt.reasoning for attempt in attempts):
        call = calls[0]
        mark = _random_id(recall.call_ids.get(call.start.id, call.start.id)) if recall.shows_ids else None
        digest.update(mark or _spelled({"name": call.name, "arguments": call.arguments}))
        recall.keep(REASONING + recall.caller + digest.digest(), reasoning.encode(errors="replace"))


def _read(messages: list[JsonObject], digest: xxh3_128, prefix: bytes) -> dict[bytes, JsonObject]:
    """The turns with calls, by their keys. It runs over hundreds of messages, so it calls little."""
    turns, update = {}, digest.update
    for message in messages:
        role, content = message["role"], message.get("content")
        if type(content) is not str:
            content = "".join(map(_part_text, content)) if content else ""
        if role == "tool":
            update(content.encode("utf-8", "surrogatepass"))
            continue
        if role == "assistant":
            if content.startswith("<think"):
                raise _OwnReasoningError
            if calls := message.get("tool_calls"):
                mark = _random_id(calls[0].get("id"))
                update(mark or _spelled(calls[0].get("function")))
                turns[prefix + digest.digest()] = message
                if mark:  # it stands for the whole turn
                    continue
                if len(calls) > 1:
                    update(jsonio.dumps([call.get("function") for call in calls[1:]]))
        update(f"\0{role}\0{content}\0".encode("utf-8", "surrogatepass"))
    return turns


def _part_text(part: Any) -> str:
    if type(part) is not dict:
        return str(part)
    if part.get("type") in ("thinking", "reasoning"):
        raise _OwnReasoningError
    if type(text := part.get("text")) is str:
        return text
    return jsonio.dumps_text(part | {"cache_control": None})


def _random_id(call_id: object) -> bytes | None:
    """Such an id tells two samples of one conversation apart. Kimi's are counted, and do not."""
    if type(call_id) is str and len(call_id) >= _RANDOM_CHARS and call_id[-_RANDOM_CHARS:].isalnum():
        return call_id.encode("utf-8", "surrogatepass")
    return None


def _spelled(function: Any) -> bytes:
    """In one spelling, since clients parse arguments and write them again in their own way."""
    try:
        call = [function["name"], orjson.loads(function["arguments"])]
        return orjson.dumps(call, option=orjson.OPT_SORT_KEYS)
    except (KeyError, TypeError, ValueError):
        return jsonio.dumps(function)
