"""Spans, as a collector gets them."""

import asyncio
import contextlib

import aiohttp
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from proxy.telemetry.span_export import exporting
from tests import command
from tests.conftest import Proxy
from tests.support import sockets

TRACE, PARENT = "ab" * 16, "cd" * 8


async def test_a_request_and_its_attempt_are_exported_with_no_content(tmp_path, engine, aiohttp_server):
    bodies = []

    async def collect(request):
        bodies.append(await request.read())
        return web.Response()

    def spans():
        batches = [
            each for body in bodies for each in ExportTraceServiceRequest.FromString(body).resource_spans
        ]
        return {span.name: span for batch in batches for scope in batch.scope_spans for span in scope.spans}

    (app := web.Application()).router.add_post("/v1/traces", collect)
    collector = await aiohttp_server(app, host="127.0.0.1")
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": str(collector.make_url("")), "OTEL_BSP_SCHEDULE_DELAY": "50"}
    engine.says("SECRET</think>SECRET")
    with contextlib.ExitStack() as stack:
        serving = command.serving(
            tmp_path / "log", "--upstream", engine.url, "--profile", "kimi-k2.5", env=env
        )
        served = await asyncio.to_thread(stack.enter_context, serving)
        async with aiohttp.ClientSession() as http:
            headers = {"traceparent": f"00-{TRACE}-{PARENT}-01"}
            await Proxy(served.url, http).chat(headers, messages=[{"role": "user", "content": "SECRET"}])
        await sockets.until(lambda: len(spans()) == 2, 30)

    found = spans()
    attempt, (request,) = found.pop("attempt"), found.values()
    assert (request.trace_id.hex(), request.parent_span_id.hex()) == (TRACE, PARENT)
    assert attempt.parent_span_id == request.span_id
    assert engine.generations[-1].headers["traceparent"].split("-")[1:3] == [TRACE, attempt.span_id.hex()]
    attributes = {each.key: each.value for each in request.attributes}
    assert attributes["gen_ai.operation.name"].string_value == "chat"
    assert [each.string_value for each in attributes["tokenmend.repairs"].array_value.values] == [
        "reasoning.split"
    ]
    assert b"SECRET" not in b"".join(bodies)


def test_spans_are_off_unless_asked_for_and_a_mistake_costs_only_them(monkeypatch, logs):
    def made(**variables):
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(f"OTEL_{name}", value)
            with exporting() as spans:
                return spans

    assert made() is made(SDK_DISABLED="true", TRACES_EXPORTER="otlp") is None
    assert logs == []
    assert made(TRACES_EXPORTER="zipkin") is None
    assert [line["event"] for line in logs] == ["spans_not_exported"]
