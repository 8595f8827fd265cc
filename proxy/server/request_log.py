"""The one log line of a request. A field with nothing to say is left out."""

from typing import Any

import structlog

from proxy.record import Record

log = structlog.get_logger()

_LONGEST_VALUE = 200  # for what the caller wrote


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
    for name, value in (
        ("status", record.status),
        ("engine_request_id", record.engine_id),
        ("response_id", record.response_id),
        ("traceparent", record.traceparent and record.traceparent[:_LONGEST_VALUE]),
        ("prompt_tokens", record.usage and record.tokens("prompt_tokens")),
        ("completion_tokens", record.usage and record.tokens("completion_tokens")),
        ("finish_reasons", record.finish_reasons),
        ("dropped_fields", record.dropped),
        ("message_hashes", record.message_hashes),
        ("guidance", record.guidance),
        ("call_checks", record.call_checks),
        ("observed", record.observed),
        ("client_left", record.client_left),
    ):
        if value:
            fields[name] = value
    if error := record.error:
        fields["error"] = f"The engine answered {error.status}." if error.from_engine else error.message
    write = log.warning if record.dropped or (error and error.status >= 500) else log.info
    write("request", **fields)


def _millis(secs: float) -> float:
    return int(secs * 10_000) / 10
