"""The one log line of a request. A field with nothing to say is left out."""

from itertools import compress
from operator import attrgetter
from typing import Any

import structlog

from proxy.record import Record

log = structlog.get_logger()

_LONGEST_VALUE = 200  # for what the caller wrote
_TOKEN_COUNTS = ("prompt_tokens", "completion_tokens")
_OPTIONAL = {  # a field, and the record's name for it
    "status": "status",
    "engine_request_id": "engine_id",
    "response_id": "response_id",
    "finish_reasons": "finish_reasons",
    "dropped_fields": "dropped",
    "message_hashes": "message_hashes",
    "guidance": "guidance",
    "call_checks": "call_checks",
    "observed": "observed",
    "client_left": "client_left",
}
_OPTIONAL_NAMES = tuple(_OPTIONAL)
_read_optional = attrgetter(*_OPTIONAL.values())


def log_request(record: Record) -> None:
    fields: dict[str, Any] = {
        "request_id": record.request_id,
        "path": record.path[:_LONGEST_VALUE],
        "stream": record.stream,
        "duration_ms": _millis(record.duration_secs or 0),
        "rewrites": record.rewrites,
        "repairs": record.named_repairs() if record.repairs else {},
    }
    if record.first_token_secs is not None:
        fields["ttft_ms"] = _millis(record.first_token_secs)
    values = _read_optional(record)
    for place in compress(range(len(values)), values):
        fields[_OPTIONAL_NAMES[place]] = values[place]
    if record.traceparent:
        fields["traceparent"] = record.traceparent[:_LONGEST_VALUE]
    if record.usage:
        fields |= {kind: count for kind in _TOKEN_COUNTS if (count := record.tokens(kind))}
    if error := record.error:
        fields["error"] = f"The engine answered {error.status}." if error.from_engine else error.message
    write = log.warning if record.dropped or (error and error.status >= 500) else log.info
    write("request", **fields)


def _millis(secs: float) -> float:
    return int(secs * 10_000) / 10
