"""Sets up the OpenTelemetry SDK from its standard variables. Without them, nothing of it is imported."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import TYPE_CHECKING

import structlog

from proxy import __version__

if TYPE_CHECKING:
    from proxy.telemetry.spans import Spans

log = structlog.get_logger()

_EXPORTERS = {
    "http/protobuf": "opentelemetry.exporter.otlp.proto.http.trace_exporter",
    "grpc": "opentelemetry.exporter.otlp.proto.grpc.trace_exporter",
}


@contextmanager
def exporting() -> Iterator["Spans | None"]:
    """Use it after the fork, since the exporter has a thread. A mistake costs the spans, never the proxy."""
    exporter = _variable("OTEL_TRACES_EXPORTER") or ("otlp" if _otlp("ENDPOINT") else "none")
    if exporter == "none" or _variable("OTEL_SDK_DISABLED") == "true":
        yield None
        return
    protocol = _otlp("PROTOCOL") or "http/protobuf"
    try:
        if exporter != "otlp" or protocol not in _EXPORTERS:
            raise ValueError("spans go out only over OTLP, as http/protobuf or grpc")
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        from proxy.telemetry.spans import Spans

        ours = Resource.create({"service.name": "tokenmend", "service.version": __version__})
        provider = TracerProvider(
            resource=ours.merge(OTELResourceDetector().detect()), shutdown_on_exit=False
        )
        provider.add_span_processor(
            BatchSpanProcessor(import_module(_EXPORTERS[protocol]).OTLPSpanExporter())
        )
    except (ImportError, ValueError) as error:
        cause = "install tokenmend's otel extra" if isinstance(error, ImportError) else str(error)
        log.warning("spans_not_exported", cause=cause)
    else:
        try:
            yield Spans(provider)
        finally:
            provider.shutdown()
        return
    yield None


def _otlp(name: str) -> str:
    return _variable(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or _variable(f"OTEL_EXPORTER_OTLP_{name}")


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip().lower()
