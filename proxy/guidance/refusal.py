"""Which errors may be an engine's refusal of a grammar, made before it generated anything."""

import re

from proxy.wire.engine_errors import CONTEXT_LENGTH_EXCEEDED
from proxy.wire.errors import ApiError

_BAD_REQUEST = (400, 422)
_ABOUT_GRAMMAR = re.compile(
    r"grammar|structural.?tag|structured.output|response_format|guided.decoding|json.schema", re.IGNORECASE
)


def names_grammar(error: ApiError) -> bool:
    return _ABOUT_GRAMMAR.search(f"{error.param} {error.message}") is not None


def may_refuse_grammar(error: ApiError, http_status: int, streamed: bool) -> bool:
    """For an error that came before any output. `http_status` is 200 if it was in the body of a success."""
    if not error.from_engine or error.code == CONTEXT_LENGTH_EXCEEDED:
        return False
    if names_grammar(error):
        # Without a stream, a server error may have come at any point of the generation.
        return error.status in _BAD_REQUEST or (streamed and http_status == 200)
    return http_status in _BAD_REQUEST and error.param is None
