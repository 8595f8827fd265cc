"""The routes that the proxy reads: a request is rewritten and its reply repaired, or both only observed."""

import asyncio
from dataclasses import dataclass, replace

import structlog
from aiohttp import web

from proxy.apis.base import Api
from proxy.capture.trace import Trace, Transcript
from proxy.config import Config
from proxy.engines.transport import EngineRequest
from proxy.guidance import refusal
from proxy.relay.intake import parse_object, take_in
from proxy.relay.reply import Reply
from proxy.request.record import Record
from proxy.rewrites import Prepared
from proxy.rewrites.guided_calls import SENT
from proxy.server import headers
from proxy.server.bodies import json_response
from proxy.server.engine_client import EngineClient
from proxy.server.exchange import RawExchange
from proxy.server.observed_exchange import ObservedExchange
from proxy.server.repaired_exchange import RepairedExchange
from proxy.wire.errors import ApiError

log = structlog.get_logger()

_THREAD_ABOVE_BYTES = 1 << 20  # a thread gives way to running streams every few milliseconds


@dataclass(slots=True)
class ClientRequest:
    request: web.BaseRequest
    record: Record
    api: Api
    trace: Trace | None


class ApiHandler:
    def __init__(self, config: Config, engine_client: EngineClient) -> None:
        self._config = config
        self._unguided = replace(config, guided_calls="off")
        self._engine_client = engine_client

    async def generate(self, asked: ClientRequest) -> web.StreamResponse:
        raw = await self._engine_client.read_body(asked.request, asked.record)
        if asked.trace:
            asked.trace.request = raw
        if self._config.observe:
            return await self._observe(asked, raw)
        if asked.api.count_body:
            return json_response(200, asked.api.count_body(await self._count_tokens(asked, raw)))

        sent, generation = self._attempt(asked, raw, *await self._take_in(asked, raw, self._config))
        del raw  # so that `let_go` frees it
        try:
            return await self._engine_client.run(asked.request, generation, sent, asked.trace)
        except ApiError as error:
            if sent.fallback is None or not generation.may_have_refused_grammar(error):
                raise
            blamed = refusal.names_grammar(error)
        return await self._without_grammar(asked, sent, blamed)

    async def _take_in(
        self, asked: ClientRequest, raw: bytes, config: Config
    ) -> tuple[Prepared, bytes, Reply]:
        target = self._engine_client.upstream.target
        if target is None:
            parse_object(raw)  # the caller's own mistake is named first
            target = await self._engine_client.discover(asked.request)
        arguments = (raw, asked.request.headers.get("X-Request-Id"), asked.api, target, config, asked.record)
        large = len(raw) > _THREAD_ABOVE_BYTES
        taken = await asyncio.to_thread(take_in, *arguments) if large else take_in(*arguments)
        if asked.trace:
            asked.trace.target, asked.trace.prepared = target, taken[0]
        return taken

    def _engine_request(self, asked: ClientRequest, prepared: Prepared, body: bytes) -> EngineRequest:
        sent_headers = self._engine_client.headers(asked.request, headers.READ_REQUEST)
        sent_headers.append(("content-type", "application/json"))
        if prepared.engine_id:
            sent_headers.append(("x-request-id", prepared.engine_id))
        query = asked.request.rel_url.raw_query_string if asked.api.native else ""
        path = f"{asked.api.engine_path}?{query}" if query else asked.api.engine_path
        return EngineRequest("POST", path, sent_headers, body, prepared)

    def _attempt(
        self, asked: ClientRequest, raw: bytes, prepared: Prepared, body: bytes, reply: Reply
    ) -> tuple[EngineRequest, RepairedExchange]:
        sent = self._engine_request(asked, prepared, body)
        if prepared.guidance:
            asked.record.guidance = prepared.guidance
            sent.fallback = raw if prepared.guidance in SENT else None
        writer = self._engine_client.writer(asked.request, asked.trace.to_client if asked.trace else None)
        return sent, RepairedExchange(writer, asked.record, reply, None if asked.trace else sent)

    async def _without_grammar(
        self, asked: ClientRequest, first: EngineRequest, blamed: bool
    ) -> web.StreamResponse:
        """The grammar counts as refused if the error named it, or if the engine takes the request now."""
        assert first.fallback is not None
        asked.record.error, asked.record.answered = None, False
        if asked.trace:
            asked.trace.from_engine = Transcript()
        sent, generation = self._attempt(
            asked, b"", *await self._take_in(asked, first.fallback, self._unguided)
        )
        first.let_go()
        try:
            return await self._engine_client.run(asked.request, generation, sent, asked.trace)
        finally:
            if blamed or generation.began:
                asked.record.guidance = "refused"

    async def _count_tokens(self, asked: ClientRequest, raw: bytes) -> int:
        prepared, body, _ = await self._take_in(asked, raw, self._unguided)
        sent, target = (
            self._engine_request(asked, prepared, body),
            await self._engine_client.discover(asked.request),
        )
        asked.record.status = 200
        return await self._engine_client.upstream.transport.count_tokens(sent, target)

    async def _observe(self, asked: ClientRequest, raw: bytes) -> web.StreamResponse:
        request, record, trace = asked.request, asked.record, asked.trace
        reply = None
        try:
            # The engine answers the other APIs in their own shapes, which the fixers do not read.
            if asked.api.native:
                _, _, reply = await self._take_in(asked, raw, self._config)
        except ApiError as error:
            log.info("not_observed", request_id=record.request_id, cause=error.message)
        except Exception:
            log.exception("observation_failed", request_id=record.request_id)
        record.observed, record.engine_id = True, None
        if trace:
            trace.observed = True
        writer = self._engine_client.writer(request)
        repaired = trace.to_client if trace else None
        exchange = ObservedExchange(writer, record, reply, repaired) if reply else RawExchange(writer, record)
        return await self._engine_client.run(
            request, exchange, self._engine_client.as_it_came(request, record, raw), trace
        )
