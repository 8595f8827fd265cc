"""A field has its effect, or the caller gets a 400 that names it.

SGLang and vLLM ignore a field that they do not know. TensorRT-LLM refuses it, so there it is removed.
"""

from collections.abc import Set
from typing import Any

from proxy.catalog.dialects import NEEDS_BACKEND, Accepted
from proxy.catalog.request_fields import ENGINE_FIELDS, is_neutral
from proxy.rewrites.constraints import FIELDS
from proxy.rewrites.draft import Draft
from proxy.rewrites.optional_fields import NO_LOSS
from proxy.wire.errors import ApiError, bad_field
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
KEEPS_STOP = ("include_stop_str_in_output", "no_stop_trim")


def strict_fields(draft: Draft, chat: bool = True) -> bool:
    changed, accepted = _check(draft, chat), draft.target.dialect.accepted
    return (accepted and _fit(draft, accepted.chat if chat else accepted.completion, accepted)) or changed


def _check(draft: Draft, chat: bool) -> bool:
    """Refuses what the engine would ignore, and respells the one field that engines only name differently."""
    body, turn, dialect = draft.body, draft.turn, draft.target.dialect
    if dialect.ignores_constraints and (turn.constraint or turn.forces_call):
        param = min(FIELDS.intersection(draft.given)) if turn.constraint else "tool_choice"
        raise ApiError(400, NEEDS_BACKEND, param=param, code="engine_needs_grammar_backend")
    if dialect.acts_on is None:
        return False
    for name in ENGINE_FIELDS.intersection(draft.given):
        # A continued message implies that no new turn is opened.
        is_implied = name == "add_generation_prompt" and turn.continues
        is_read = name in (dialect.acts_on.chat if chat else dialect.acts_on.completion)
        if not (is_read or is_implied or is_neutral(name, body.get(name), chat)):
            where = "this route of the engine" if dialect.renders_prompt else "the engine's gRPC service"
            message = f"`{name}` would have no effect, because {where} ({dialect.name}) does not take it."
            raise ApiError(400, message, param=name, code="unsupported_parameter")
    changed = False
    for name in KEEPS_STOP:
        if name in body and dialect.keeps_stop_field not in (None, name) and body[name] is True:
            body[dialect.keeps_stop_field], changed = body.pop(name), True
    return changed


def _fit(draft: Draft, allowed: Set[str], accepted: Accepted) -> bool:
    body = draft.body
    for key, fixer in _HONOURED_BY.items() if draft.options.disable_fixer else ():
        if fixer in draft.options.disable_fixer and body.get(key) is False:
            raise bad_field(key, f"cannot be false on this engine while the fixer `{fixer}` is disabled")
    changed = _keep(body, allowed, "", draft.dropped)
    changed |= _remove_refused_combinations(body)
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
        if source.pop(key) and NO_LOSS.isdisjoint((key, parent + key)):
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


def _remove_refused_combinations(body: JsonObject) -> bool:
    changed = False
    if "max_completion_tokens" in body:
        changed |= remove(body, "max_tokens")
    if not body.get("stream"):
        changed |= remove(body, "stream_options")
    if not body.get("tools"):
        changed |= remove(body, "tools") | remove(body, "tool_choice")
    if "top_logprobs" in body and not body.get("logprobs"):
        if body.pop("top_logprobs"):
            raise bad_field("top_logprobs", "needs `logprobs` to be true")
        changed = True
    return changed
