"""Lowers a token limit that the engine refused because the prompt leaves no room for it."""

import re

from proxy.wire.engine_errors import read_sizes
from proxy.wire.errors import ApiError
from proxy.wire.jsonio import JsonObject

ENGINES_CHOICE = 0  # in place of a limit: Chat's default is the rest of the context

_KEYS = ("max_completion_tokens", "max_tokens")
_ABOUT_CONTEXT = re.compile(
    r"context|max_(model|seq)_len|max_total_tokens|maximum model length|supports at most|`inputs` tokens",
    re.IGNORECASE,
)
_NAMES_LIMIT = r"\bmax_(completion_|new_|output_)?tokens\b"


def lower_limit(error: ApiError, body: JsonObject) -> int | None:
    """The limit to ask with instead. None when the prompt alone is too long, or the error is another."""
    limit = next((body[key] for key in _KEYS if type(body.get(key)) is int), 0)
    message = error.message
    if limit <= 1 or not error.from_engine or error.status not in (400, 413, 422):
        return None
    if not (_ABOUT_CONTEXT.search(message) and re.search(rf"{_NAMES_LIMIT}|\b{limit}\b", message)):
        return None
    context, prompt, _ = read_sizes(message)
    if prompt >= context > 0:
        return None
    room = context - prompt
    # vLLM stops counting at the first token too many, so one too many is no measure of the prompt.
    if context and prompt and room < limit - 1 and "at least" not in message:
        return room
    if "messages" in body:
        return ENGINES_CHOICE
    return min(limit, context or limit) // 2  # a plain completion's default is 16 tokens


def set_limit(body: JsonObject, limit: int) -> None:
    for key in _KEYS:
        if type(body.get(key)) is not int:
            continue
        if limit == ENGINES_CHOICE:
            del body[key]
        else:
            body[key] = min(body[key], limit)
