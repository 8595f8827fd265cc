"""Asks an engine how long a prompt is. The number is always the engine's own."""

from collections.abc import Awaitable, Callable
from typing import Any

from proxy.catalog.target import Target
from proxy.wire import engine_errors, jsonio
from proxy.wire.jsonio import JsonObject

Ask = Callable[[str, JsonObject], Awaitable[tuple[int, bytes]]]  # a POST: its status and body

# A count must not stream, nor hand a cache to another worker or wait for one.
_LEFT_OUT = (
    *("stream", "stream_options", "max_tokens", "kv_transfer_params", "disaggregated_params"),
    *("bootstrap_host", "bootstrap_port", "bootstrap_room"),
)


async def count_prompt_tokens(ask: Ask, target: Target, body: JsonObject) -> int:
    """By /tokenize where that renders the same prompt, else from the usage of a one-token reply."""
    body = {key: value for key, value in body.items() if key not in _LEFT_OUT}
    if _tokenize_is_exact(target, body):
        status, reply = await ask("/tokenize", body)
        # Older versions take no messages there. Any other fault shows again below.
        if status == 200 and (count := _number(reply, "count")):
            return count
    status, reply = await ask(
        "/v1/chat/completions", {**body, **target.dialect.alone_fields, "max_tokens": 1}
    )
    if status != 200:
        raise engine_errors.from_body(status, reply)
    if count := _number(reply, "usage", "prompt_tokens"):
        return count
    raise engine_errors.broken_reply("has no count of the prompt's tokens")


def _tokenize_is_exact(target: Target, body: JsonObject) -> bool:
    if any(isinstance(message.get("content"), list) for message in body["messages"]):
        return False  # an image becomes tokens only on its way to the model
    if target.dialect.tokenizes == "template":
        return target.family.prompt != "harmony" and "reasoning_effort" not in body
    return target.dialect.tokenizes == "chat"


def _number(reply: bytes, *path: str) -> int | None:
    try:
        value: Any = jsonio.loads(reply)
        for key in path:
            value = value[key]
    except (ValueError, KeyError, TypeError):
        return None
    return value if type(value) is int and value > 0 else None
