"""Asks an engine how long a prompt is."""

from collections.abc import Awaitable, Callable

from proxy import engine_errors, jsonio
from proxy.engines.target import Target
from proxy.jsonio import JsonObject

Ask = Callable[[str, JsonObject], Awaitable[tuple[int, bytes]]]  # a POST: its status and body


async def count_prompt_tokens(ask: Ask, target: Target, body: JsonObject) -> int:
    status, reply = await ask("/v1/chat/completions", {**body, "max_tokens": 1, "stream": False})
    if status != 200:
        raise engine_errors.from_body(status, reply)
    return int(jsonio.loads(reply)["usage"]["prompt_tokens"])
