"""Errors in Anthropic's shape."""

from proxy.wire import jsonio
from proxy.wire.context_errors import read_sizes
from proxy.wire.engine_errors import CONTEXT_LENGTH_EXCEEDED
from proxy.wire.errors import ApiError

_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    408: "timeout_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
    529: "overloaded_error",
}


def error_body(error: ApiError) -> bytes:
    kind = _TYPES.get(error.status, "invalid_request_error" if error.status < 500 else "api_error")
    message = _too_long(error.message) if error.code == CONTEXT_LENGTH_EXCEEDED else error.message
    return jsonio.dumps({"type": "error", "error": {"type": kind, "message": message}})


def _too_long(message: str) -> str:
    """Agents know these words, and read from the numbers how far to compact or to lower `max_tokens`."""
    limit, prompt, output = read_sizes(message)
    if prompt > limit > 0:
        message = f"{prompt} tokens > {limit} maximum"
    elif prompt and prompt + output > limit > 0:
        message = f"input length and `max_tokens` exceed context limit: {prompt} + {output} > {limit}"
    return message if message.startswith("prompt is too long") else f"prompt is too long: {message}"
