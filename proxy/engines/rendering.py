"""The engine as a renderer of conversations: /tokenize takes messages, and /detokenize gives the text."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from proxy.prompts.learning.rendering import Refused, chat_body
from proxy.prompts.learning.sandbox import WALL_SECS
from proxy.wire.jsonio import JsonObject

# GET when the body is None, else POST. It returns the JSON of a 200, else None, and raises when the engine
# is unreachable or wants a key.
Fetch = Callable[[str, JsonObject | None], Awaitable[Any]]


class EngineRender:
    """A Render for a thread. Make it on the loop, where its requests run."""

    def __init__(self, fetch: Fetch, model: str | None) -> None:
        self._fetch = fetch
        self._model = {"model": model} if model else {}
        self._loop = asyncio.get_running_loop()

    def __call__(
        self, messages: list[JsonObject], tools: list[JsonObject], options: JsonObject
    ) -> str | Refused:
        return asyncio.run_coroutine_threadsafe(self.ask(messages, tools, options), self._loop).result(
            WALL_SECS
        )

    async def ask(
        self, messages: list[JsonObject], tools: list[JsonObject], options: JsonObject
    ) -> str | Refused:
        counted = await self._fetch("/tokenize", self._model | chat_body(messages, tools, options))
        tokens = counted.get("tokens") if isinstance(counted, dict) else None
        if not isinstance(tokens, list):
            return Refused("/tokenize refused it")
        decoded = await self._fetch(
            "/detokenize", {**self._model, "tokens": tokens, "skip_special_tokens": False}
        )
        # SGLang's key, and vLLM's.
        text = decoded.get("text", decoded.get("prompt")) if isinstance(decoded, dict) else None
        return text if isinstance(text, str) else Refused("/detokenize gave no text")
