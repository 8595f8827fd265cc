"""Tiny generations that show a launch option which no route reports, and which a 200 would hide.

Only proof counts. An engine that fails, takes too long or answers oddly is taken to be set up rightly.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from proxy.catalog.dialects import HARMONY_CALL_TOKEN, NEEDS_BACKEND, NEEDS_HARMONY_PARSER, VLLM
from proxy.catalog.target import Target
from proxy.engines.transport import EngineRequest, Headers, Transport, collect
from proxy.request.options import REWRITE_NAMES, Options
from proxy.rewrites import prepare_chat
from proxy.wire import jsonio
from proxy.wire.errors import ApiError
from proxy.wire.jsonio import JsonObject

_SECS = 10.0
_AS_WRITTEN = Options(disable_rewrite=REWRITE_NAMES)
_DICTATED = "7391 7391 7391 7391"
_DICTATED_TOKENS = 3
_CALL_TOKENS = 128  # room for a thought at low effort, and a call
_PING = {"type": "function", "function": {"name": "ping", "description": "Pings.", "parameters": {}}}

Ask = Callable[[str, JsonObject], Awaitable[Any]]


async def with_missing_options(target: Target, transport: Transport, authorization: str | None) -> Target:
    """The target, with what its engine has been shown unable to do."""
    if target.has_other_owner:  # one reply from a gateway says nothing of the other engines behind it
        return target
    headers: Headers = [("content-type", "application/json")]
    headers += [("authorization", authorization)] if authorization else []

    async def ask(question: str, fields: JsonObject) -> Any:
        body = {"model": target.model or "default", "messages": [{"role": "user", "content": question}]}
        draft = prepare_chat(body | fields, target, _AS_WRITTEN, None)
        async with asyncio.timeout(_SECS):
            sent = EngineRequest("POST", "/v1/chat/completions", headers, None, draft)
            return jsonio.loads((await collect(transport, sent))[1])

    dialect = target.dialect
    try:
        if dialect.needs_grammar_backend and await _ignores_constraints(ask, target):
            dialect = replace(dialect, ignores_constraints=True, takes_structural_tag=False)
            return replace(target, dialect=dialect, warnings=(*target.warnings, NEEDS_BACKEND))
        if dialect.rewrites_harmony(target.family) and await _discards_calls(ask):
            dialect = replace(dialect, discards_calls=True)
            warnings = (*target.warnings, NEEDS_HARMONY_PARSER)
            return replace(target, dialect=dialect, parses_calls=False, warnings=warnings)
        is_vllms_grpc = dialect.name == VLLM.name and not dialect.renders_prompt
        if is_vllms_grpc and target.family.reasoning and await _ignores_constraints(ask, target):
            return replace(target, dialect=replace(dialect, defers_grammar=True))
    except (ApiError, TimeoutError, ValueError, LookupError, TypeError, AttributeError):
        pass
    return target


async def _ignores_constraints(ask: Ask, target: Target) -> bool:
    """At the start of the reasoning. TensorRT-LLM's reasoning parser holds no structural tag back."""
    dictated = _DICTATED
    if target.family.prompt == "harmony":  # its header comes first, and the engine does not show that
        dictated = "<|channel|>analysis<|message|>" + dictated
    limit = _DICTATED_TOKENS * (1 if dictated == _DICTATED else 2)
    tag = {"type": "structural_tag", "format": {"type": "const_string", "value": dictated}}
    fields = {"max_tokens": limit, "response_format": tag, "skip_special_tokens": False}
    if target.family.reasoning and not target.dialect.renders_prompt:
        fields["chat_template_kwargs"] = target.family.switch.kwargs(True)
    reply = await ask("Describe the sea.", fields)
    choice = reply["choices"][0]
    if (choice["finish_reason"], reply["usage"]["completion_tokens"]) != ("length", limit):
        return False  # not the generation that was asked for
    said = [choice["message"].get(key) or "" for key in ("content", "reasoning_content", "reasoning")]
    return any(text.strip() not in dictated for text in said)


async def _discards_calls(ask: Ask) -> bool:
    fields = {"max_tokens": _CALL_TOKENS, "temperature": 0, "reasoning_effort": "low", "tools": [_PING]}
    choice = (await ask("Call the tool ping now.", fields))["choices"][0]
    message = choice["message"]
    is_empty = not (message.get("tool_calls") or message.get("content"))
    return is_empty and choice.get("stop_reason") == HARMONY_CALL_TOKEN
