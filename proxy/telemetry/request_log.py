"""The one log line of a request. A field with nothing to say is left out."""

from typing import Any

import structlog

from proxy.request.record import Record

log = structlog.get_logger()

_LONGEST_VALUE = 200  # for what the caller wrote
_TOKEN_COUNTS = ("prompt_tokens", "completion_tokens")


def log_request(record: Record) -> None:
    fields: dict[str, Any] = {
        "request_id": record.request_id,
        "path": record.path[:_LONGEST_VALUE],
        "stream": record.stream,
        "duration_ms": _millis(record.duration_secs or 0),
        "rewrites": record.rewrites,
        "repairs": record.named_repairs() if record.repairs else {},
    }
    if record.outcome:
        fields["outcome"] = record.outcome
    if record.model:
        fields["model"] = record.model
    if record.client:
        fields["client"] = record.client
    if record.first_token_secs is not None:
        fields["ttft_ms"] = _millis(record.first_token_secs)
    if record.status:
        fields["status"] = record.status
    if record.engine_id:
        fields["engine_request_id"] = record.engine_id
    if record.response_id:
        fields["response_id"] = record.response_id
    if record.finish_reasons:
        fields["finish_reasons"] = record.finish_reasons
    if record.dropped:
        fields["dropped_fields"] = record.dropped
    if record.message_hashes:
        fields["message_hashes"] = record.message_hashes
    if record.guidance:
        fields["guidance"] = record.guidance
    if record.call_checks:
        fields["call_checks"] = record.call_checks
    if record.doubts:
        fields["doubts"] = record.doubts
    if record.unrepaired:
        fields["unrepaired"] = record.unrepaired
    if record.was_tried_again():
        fields["attempts"] = [f"{attempt.cause}:{attempt.outcome}" for attempt in record.attempts]
    if record.observed:
        fields["observed"] = record.observed
    if record.client_left:
        fields["client_left"] = record.client_left
    if record.traceparent:
        fields["traceparent"] = record.traceparent[:_LONGEST_VALUE]
    if record.usage:
        fields |= {kind: count for kind in _TOKEN_COUNTS if (count := record.tokens(kind))}
        if (cached := record.cached_tokens()) is not None:
            fields["cached_tokens"] = cached
    if error := record.error:
        fields["error"] = f"The engine answered {error.status}." if error.from_engine else error.message
    write = log.warning if record.dropped or (error and error.status >= 500) else log.info
    write("request", **fields)


def _millis(secs: float) -> float:
    return int(secs * 10_000) / 10
