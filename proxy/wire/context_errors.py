"""The numbers in an engine's refusal of a request that does not fit the context."""

import re
from typing import NamedTuple

_CONTEXT = re.compile(
    r"(?:(?:context|allowed|model) (?:length|size)|max_(?:seq|input|model)_len|max_(?:num|total)_tokens)"
    r"(?:(?: is only| is| of)? \(?|=| must be <= )(\d+)"
)
_PROMPT = re.compile(
    r"(\d+) (?:input tokens|tokens from the input|in the messages)"
    r"|(?:input|prompt|request)(?: length|_len`)? \((?:length )?(\d+)|(?:resulted in|prompt has) (\d+)",
    re.IGNORECASE,
)
_OUTPUT = re.compile(r"(\d+) (?:output tokens|(?:tokens for|in) the completion)|too large: (\d+)")


class Sizes(NamedTuple):
    """In tokens. 0 stands for a number that the message does not give."""

    context: int
    prompt: int
    output: int


def read_sizes(message: str) -> Sizes:
    return Sizes(*(_number(pattern, message) for pattern in (_CONTEXT, _PROMPT, _OUTPUT)))


def _number(pattern: re.Pattern[str], message: str) -> int:
    match = pattern.search(message)
    return int(match[match.lastindex or 0]) if match else 0
