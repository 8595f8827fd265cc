"""Keeps long prompts from exhausting memory: a tokenizer takes about a hundred bytes for each character."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from proxy.engines.grpc.model import Model
from proxy.wire.engine_errors import CONTEXT_LENGTH_EXCEEDED
from proxy.wire.errors import ApiError

T = TypeVar("T")

_LONG, _HUGE = 64 << 10, 1 << 20
# A pool for each size, so that a prompt waits only behind its like. Their threads start on first use.
_LONG_POOL, _HUGE_POOL = ThreadPoolExecutor(3), ThreadPoolExecutor(1)
_NOT_ALWAYS_TEXT = ("image_url", "reasoning_content", "reasoning")  # templates drop old reasoning


async def in_thread(request_bytes: int, work: Callable[..., T], *arguments: Any) -> T:
    pool = _HUGE_POOL if request_bytes > _HUGE else _LONG_POOL if request_bytes > _LONG else None
    return await asyncio.get_running_loop().run_in_executor(pool, work, *arguments)


def refuse_hopeless(model: Model, source: Any, param: str) -> None:
    """Raises ApiError if the text in `source` fills the context twice over, without tokenizing all of it."""
    texts = list(_strings(source))
    chars, limit = sum(map(len, texts)), 2 * model.context_length
    if chars <= max(_HUGE, 4 * limit):
        return
    read = tokens = 0
    for piece in (text[at : at + _LONG] for text in texts for at in range(0, len(text), _LONG)):
        read, tokens = read + len(piece), tokens + len(model.prompter.tokenizer.encode(piece))
        if tokens > limit:
            raise too_long(model, f"{tokens * chars // read} tokens, by estimate", param)


def too_long(model: Model, length: str, param: str) -> ApiError:
    message = f"The prompt has {length}, and the model's maximum context length is {model.context_length}."
    return ApiError(400, message, param=param, code=CONTEXT_LENGTH_EXCEEDED)


def _strings(source: Any) -> Iterator[str]:
    pending = [source]
    while pending:
        value = pending.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, list):
            pending += value
        elif isinstance(value, dict):
            pending += [item for key, item in value.items() if key not in _NOT_ALWAYS_TEXT]
