"""The one log line of a request."""

from typing import Any

import structlog

from proxy.record import Record

log = structlog.get_logger()

_LONGEST_VALUE = 200  # for what the caller wrote


def log_request(record: Record) -> None:
    error = record.error
    fields: dict[str, Any] = {
        "request_id": record.request_id,
        "engine_request_id": record.engine_id,
        "response_id": record.response_id,
        "traceparent": record.traceparent and record.traceparent[:_LONGEST_VALUE],
        "path": record.path[:_LONGEST_VALUE],
        "stream": record.stream,
        "status": record.status,
        "ttft_ms": _millis(record.first_token_secs),
        "duration_ms": _millis(record.duration_secs),
        "prompt_tokens": record.tokens("prompt_tokens"),
        "completion_tokens": record.tokens("completion_tokens"),
        "finish_reasons": record.finish_reasons or None,
        "rewrites": record.rewrites,
        "dropped_fields": record.dropped or None,
        "repairs": {f"{fixer}.{kind}": count for (fixer, kind), count in record.repairs.items()},
        "message_hashes": record.message_hashes,
        "guidance": record.guidance,
        "call_checks": record.call_checks or None,
        "observed": record.observed or None,
        "client_left": record.client_left or None,
        "error": error and (f"The engine answered {error.status}." if error.from_engine else error.message),
    }
    write = log.warning if record.dropped or (error and error.status >= 500) else log.info
    write("request", **{name: value for name, value in fields.items() if value is not None})


def _millis(secs: float | None) -> float | None:
    return None if secs is None else round(secs * 1000, 1)
