"""For an engine that answers 400 to any field it does not know, as TensorRT-LLM does."""

from collections.abc import Set
from typing import Any

from proxy.catalog.dialects import Accepted
from proxy.rewrites.draft import Draft
from proxy.rewrites.optional_fields import NO_LOSS
from proxy.wire.fields import optional, put, remove
from proxy.wire.jsonio import JsonObject

_HONOURED_BY = {
    "parallel_tool_calls": "call_shape",
    "separate_reasoning": "reasoning",
    "include_reasoning": "reasoning",
}
_NESTED = {
    "stream_options": frozenset({"include_usage", "continuous_usage_stats"}),
    "response_format": frozenset({"type", "schema", "json_schema", "regex", "ebnf", "format"}),
    "tool_choice": frozenset({"type", "function"}),
}
_TOOL = frozenset({"type", "function"})


def strict_chat(draft: Draft) -> bool:
    accepted = draft.target.dialect.accepted
    return accepted is not None and _fit(draft, accepted.chat, accepted)


def strict_completion(draft: Draft) -> bool:
    accepted = draft.target.dialect.accepted
    return accepted is not None and _fit(draft, accepted.completion, accepted)


def _fit(draft: Draft, allowed: Set[str], accepted: Accepted) -> bool:
    body, changed = draft.body, False
    for theirs, ours in accepted.renamed.items():
        if theirs in body:
            put(body, (ours,), body.pop(theirs))
            changed = True
    if draft.options.disable_fixer:
        unread = [key for key, fixer in _HONOURED_BY.items() if fixer in draft.options.disable_fixer]
        draft.dropped += [key for key in unread if body.get(key) is False and key not in allowed]
    changed |= _keep(body, allowed, "", draft.dropped)
    changed |= _remove_refused_combinations(body, draft.dropped)
    changed |= _unwrap_schema(body)
    for key, keys in _NESTED.items():
        changed |= _keep(body.get(key), keys, f"{key}.", draft.dropped)
    for tool in body.get("tools", ()):
        if tool.get("function"):
            changed |= _keep(tool, _TOOL, "tools[].", draft.dropped)
            changed |= _keep(tool["function"], accepted.function, "tools[].function.", draft.dropped)
    if optional(body, "stream_options", dict) is not None:  # there, usage is on unless it is turned off
        changed |= put(body, ("stream_options", "include_usage"), False)
    if draft.target.model:
        changed |= put(body, ("model",), draft.target.model)
    return changed


def _keep(source: Any, allowed: Set[str], parent: str, dropped: list[str]) -> bool:
    """Removes nulls and unknown keys, and notes those that meant something."""
    if type(source) is not dict:
        return False
    refused = [key for key, value in source.items() if value is None or key not in allowed]
    for key in refused:
        if source.pop(key) is not None and NO_LOSS.isdisjoint((key, parent + key)):
            dropped.append(parent + key)
    return bool(refused)


def _unwrap_schema(body: JsonObject) -> bool:
    """Older releases compile OpenAI's wrapper as the schema, and then anything fits. All take it bare."""
    shape = body.get("response_format")
    if type(shape) is not dict or shape.get("type") != "json_schema":
        return False
    wrapper = shape.get("json_schema")
    if type(wrapper) is not dict or type(wrapper.get("schema")) is not dict:
        return False
    body["response_format"] = {"type": "json", "schema": wrapper["schema"]}
    return True


def _remove_refused_combinations(body: JsonObject, dropped: list[str]) -> bool:
    changed = False
    if "max_completion_tokens" in body:
        changed |= remove(body, "max_tokens")
    if not body.get("stream"):
        changed |= remove(body, "stream_options")
    if not body.get("tools"):
        changed |= remove(body, "tools") | remove(body, "tool_choice")
    if "top_logprobs" in body and not body.get("logprobs"):
        if body.pop("top_logprobs"):
            dropped.append("top_logprobs")
        changed = True
    return changed
