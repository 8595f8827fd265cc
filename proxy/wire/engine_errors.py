"""The engines' flat, nested and bare error bodies, read as one ApiError."""

import re
from typing import Any, NamedTuple

from proxy.wire import jsonio
from proxy.wire.errors import ApiError
from proxy.wire.jsonio import JsonObject

CONTEXT_LENGTH_EXCEEDED = "context_length_exceeded"  # the code that agents compact their history on

_OVERLONG = re.compile(
    r"maximum context length|context[ _]length[ _]exceeded|exceeds the available context"
    r"|longer than the (model's context|maximum model) length|exceeds the maximum allowed length"
    r"|(prompt|input)[ _](token )?len(gth)?\b.{0,120}\bexceed|prompt is too long"
    r"|context length is only|`?default_max_tokens`? (\(-?\d+\) )?(must|should) be greater than 0"
    r"|max_tokens must be at least 1, got 0\b",  # vLLM has lowered the limit to the room that is left
    re.IGNORECASE,
)
# Pydantic's messages go on to quote the request.
_QUOTED_INPUT = re.compile(r""",? ?(['"]input['"]:|input_value=).*""", re.DOTALL)
_LONGEST_MESSAGE = 2000
_UNMET = {
    "tool_choice": "The model did not make the call that `tool_choice` demands.",
    "strict_tool": "The model's arguments do not fit the schema of a strict tool.",
    "answer_schema": "The model's answer does not fit the strict schema.",
}
_UNCHECKED = (
    "The model's output cannot be checked against its strict schema, which is invalid, too large or too"
    " costly. Simplify it, or do not make it strict."
)
_GRAMMAR_OPTIONS = {
    "sglang": "its `--grammar-backend`",
    "vllm": "its `--structured-outputs-config`",
    "trtllm": "that `guided_decoding_backend` is set",
}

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


def unreachable() -> ApiError:
    return ApiError(503, "The engine is not reachable.", code="engine_unreachable")


def broken_reply(problem: str = "ended before it was complete") -> ApiError:
    return ApiError(502, f"The engine's reply {problem}.", code="engine_reply_broken")


def unmet(guarantee: str, engine: str) -> ApiError:
    if guarantee == "checked_schema":  # another try would most likely end the same way
        return ApiError(400, _UNCHECKED, code="strict_schema_unchecked")
    if guarantee not in _UNMET:
        return broken_call()
    advice = _GRAMMAR_OPTIONS.get(engine, "that it enforces `response_format`")
    message = f"{_UNMET[guarantee]} If this happens often, the engine may ignore constraints: check {advice}."
    return ApiError(502, message, code=f"{guarantee}_unmet")


def broken_call() -> ApiError:
    return ApiError(502, "The model wrote a tool call that cannot be read.", code="tool_call_unreadable")


def went_idle(timeout_secs: float) -> ApiError:
    return ApiError(504, f"The engine sent no output for {timeout_secs:g} s.", code="engine_idle_timeout")


def is_error(doc: JsonObject) -> bool:
    return doc.get("object") == "error" or ("error" in doc and bool(doc["error"]))


def from_body(status: int, body: bytes) -> ApiError:
    try:
        doc = jsonio.loads(body)
    except ValueError:
        doc = body.decode(errors="replace").strip()
    return from_doc(doc if isinstance(doc, dict) else {"error": doc}, status)


def from_doc(doc: JsonObject, status: int | None = None) -> ApiError:
    """`status` is None for an error that came inside a 200."""
    found = doc.get("error") or doc
    fields = found if isinstance(found, dict) else {"message": found}
    code, param = fields.get("code"), fields.get("param")
    if status is None:
        status = code if type(code) is int and 400 <= code < 600 else 502
    message = _message(fields.get("message") or fields.get("detail")) or f"The engine answered {status}."
    if _OVERLONG.search(message):
        status, code = 400, CONTEXT_LENGTH_EXCEEDED
        if "exceed max_num_tokens" in message:
            message += " TensorRT-LLM takes longer prompts with `enable_chunked_prefill: true`."
    return ApiError(
        status,
        message,
        param=param if isinstance(param, str) else None,
        code=code if isinstance(code, str) else None,
        from_engine=True,
    )


def _message(value: Any) -> str:
    text = value if isinstance(value, str) else jsonio.dumps_text(value) if value else ""
    return _QUOTED_INPUT.sub("", text[:_LONGEST_MESSAGE])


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
