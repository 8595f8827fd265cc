"""One span for each request and each attempt, with no prompt, output or error message in it.

Only `exporting` imports this module, and only when the OTEL_* variables ask for spans.
"""

from collections.abc import Mapping
from typing import Any

from opentelemetry import propagate, trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.trace import Span, SpanKind, StatusCode

from proxy import __version__
from proxy.request.record import Record

_OPERATIONS = {"chat": "chat", "messages": "chat", "responses": "chat", "completions": "text_completion"}
_TOKENS = {"gen_ai.usage.input_tokens": "prompt_tokens", "gen_ai.usage.output_tokens": "completion_tokens"}
_LONGEST_VALUE = 200  # for what the caller or the engine wrote


class Spans:
    def __init__(self, provider: TracerProvider) -> None:
        self._tracer = provider.get_tracer("tokenmend", __version__)

    def begin(self, record: Record, headers: Mapping[str, str]) -> "RequestSpans":
        return RequestSpans(self._tracer, record, headers)


class RequestSpans:
    def __init__(self, tracer: trace.Tracer, record: Record, headers: Mapping[str, str]) -> None:
        self._tracer = tracer
        self._operation = _OPERATIONS.get(record.api)
        parent, began = propagate.extract(headers), _nanos(record, 0)
        self._span = tracer.start_span(
            self._operation or record.api, parent, SpanKind.SERVER, start_time=began
        )
        self._context = trace.set_span_in_context(self._span, parent)
        self._attempts: list[Span] = []

    def begin_attempt(self, engine: str | None, model: str | None) -> dict[str, str]:
        """The headers that make the engine's spans children of the attempt's."""
        span = self._tracer.start_span("attempt", self._context, SpanKind.CLIENT)
        self._attempts.append(span)
        if self._operation:
            known = {"gen_ai.provider.name": engine, "gen_ai.request.model": model}
            for each in (self._span, span):
                each.set_attributes(_present(known | {"gen_ai.operation.name": self._operation}))
            self._span.update_name(f"{self._operation} {model}" if model else self._operation)
        headers: dict[str, str] = {}
        propagate.inject(headers, trace.set_span_in_context(span, self._context))
        return headers

    def end(self, record: Record) -> None:
        for span, attempt in zip(self._attempts, record.attempts, strict=False):
            span.set_attributes(
                _present({"tokenmend.cause": attempt.cause, "tokenmend.outcome": attempt.outcome})
            )
            if attempt.outcome == "error":
                span.set_status(StatusCode.ERROR)
            span.end(_nanos(record, attempt.end_secs) if attempt.end_secs else None)
        if self._span.is_recording():
            self._span.set_attributes(_attributes(record))
            if record.error and record.error.status >= 500:
                self._span.set_status(StatusCode.ERROR)
        self._span.end()


def _attributes(record: Record) -> dict[str, Any]:
    return _present(
        {
            "http.response.status_code": record.status,
            "http.route": None if record.api == "forwarded" else record.path,
            "error.type": record.error and str(record.error.status),
            "gen_ai.response.id": record.response_id and record.response_id[:_LONGEST_VALUE],
            "gen_ai.response.finish_reasons": record.finish_reasons or None,
            **{name: record.tokens(kind) for name, kind in _TOKENS.items()},
            "gen_ai.usage.cache_read.input_tokens": record.cached_tokens(),
            "tokenmend.request_id": record.request_id,
            "tokenmend.stream": record.stream,
            "tokenmend.time_to_first_token": record.first_token_secs,
            "tokenmend.client_left": record.client_left or None,
            "tokenmend.rewrites": record.rewrites or None,
            "tokenmend.repairs": list(record.named_repairs()) or None,
            "tokenmend.unrepaired": list(record.unrepaired) or None,
            "tokenmend.guidance": record.guidance,
        }
    )


def _present(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}


def _nanos(record: Record, secs: float) -> int:
    return int((record.received_at + secs) * 1e9)
