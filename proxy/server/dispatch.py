"""The routes that the proxy reads: a request is rewritten and its reply repaired, or both only observed."""

import asyncio
from dataclasses import dataclass, replace

import structlog
from aiohttp import web

from proxy.apis.base import Api
from proxy.config import Config
from proxy.engines.transport import EngineRequest
from proxy.errors import ApiError
from proxy.guidance import refusal
from proxy.guidance.rewrite import SENT
from proxy.record import Record
from proxy.relay.reply import Reply
from proxy.rewrites import Prepared
from proxy.server import headers
from proxy.server.bodies import json_response
from proxy.server.courier import Courier
from proxy.server.exchange import Exchange
from proxy.server.generation import Generation
from proxy.server.intake import parse_object, take_in
from proxy.server.observation import Observation
from proxy.trace import Trace, Transcript

log = structlog.get_logger()

_THREAD_ABOVE_BYTES = 1 << 20  # a thread gives way to running streams every few milliseconds


@dataclass(slots=True)
class Job:
    request: web.BaseRequest
    record: Record
    api: Api
    trace: Trace | None


class Dispatcher:
    def __init__(self, config: Config, courier: Courier) -> None:
        self._config = config
        self._unguided = replace(config, guided_calls="off")
        self._courier = courier

    async def generate(self, job: Job) -> web.StreamResponse:
        raw = await self._courier.read_body(job.request, job.record)
        if job.trace:
            job.trace.request = raw
        if self._config.observe:
            return await self._observe(job, raw)
        if job.api.count_body:
            return json_response(200, job.api.count_body(await self._count_tokens(job, raw)))

        sent, generation = self._attempt(job, raw, *await self._take_in(job, raw, self._config))
        del raw  # so that `let_go` frees it
        try:
            return await self._courier.run(job.request, generation, sent, job.trace)
        except ApiError as error:
            if sent.fallback is None or not generation.may_have_refused_grammar(error):
                raise
            blamed = refusal.names_grammar(error)
        return await self._without_grammar(job, sent, blamed)

    async def _take_in(self, job: Job, raw: bytes, config: Config) -> tuple[Prepared, bytes, Reply]:
        target = self._courier.upstream.target
        if target is None:
            parse_object(raw)  # the caller's own mistake is named first
            target = await self._courier.discover(job.request)
        arguments = (raw, job.request.headers.get("X-Request-Id"), job.api, target, config, job.record)
        large = len(raw) > _THREAD_ABOVE_BYTES
        taken = await asyncio.to_thread(take_in, *arguments) if large else take_in(*arguments)
        if job.trace:
            job.trace.target, job.trace.prepared = target, taken[0]
        return taken

    def _engine_request(self, job: Job, prepared: Prepared, body: bytes) -> EngineRequest:
        sent_headers = self._courier.headers(job.request, headers.READ_REQUEST)
        sent_headers.append(("content-type", "application/json"))
        if prepared.engine_id:
            sent_headers.append(("x-request-id", prepared.engine_id))
        query = job.request.rel_url.raw_query_string if job.api.native else ""
        path = f"{job.api.engine_path}?{query}" if query else job.api.engine_path
        return EngineRequest("POST", path, sent_headers, body, prepared)

    def _attempt(
        self, job: Job, raw: bytes, prepared: Prepared, body: bytes, reply: Reply
    ) -> tuple[EngineRequest, Generation]:
        sent = self._engine_request(job, prepared, body)
        if prepared.guidance:
            job.record.guidance = prepared.guidance
            sent.fallback = raw if prepared.guidance in SENT else None
        outlet = self._courier.outlet(job.request, job.trace.to_client if job.trace else None)
        return sent, Generation(outlet, job.record, reply, None if job.trace else sent)

    async def _without_grammar(self, job: Job, first: EngineRequest, blamed: bool) -> web.StreamResponse:
        """The grammar counts as refused if the error named it, or if the engine takes the request now."""
        assert first.fallback is not None
        job.record.error, job.record.answered = None, False
        if job.trace:
            job.trace.from_engine = Transcript()
        sent, generation = self._attempt(job, b"", *await self._take_in(job, first.fallback, self._unguided))
        first.let_go()
        try:
            return await self._courier.run(job.request, generation, sent, job.trace)
        finally:
            if blamed or generation.began:
                job.record.guidance = "refused"

    async def _count_tokens(self, job: Job, raw: bytes) -> int:
        prepared, body, _ = await self._take_in(job, raw, self._unguided)
        sent, target = self._engine_request(job, prepared, body), await self._courier.discover(job.request)
        job.record.status = 200
        return await self._courier.upstream.transport.count_tokens(sent, target)

    async def _observe(self, job: Job, raw: bytes) -> web.StreamResponse:
        request, record, trace = job.request, job.record, job.trace
        reply = None
        try:
            # The engine answers the other APIs in their own shapes, which the fixers do not read.
            if job.api.native:
                _, _, reply = await self._take_in(job, raw, self._config)
        except ApiError as error:
            log.info("not_observed", request_id=record.request_id, cause=error.message)
        except Exception:
            log.exception("observation_failed", request_id=record.request_id)
        record.observed, record.engine_id = True, None
        if trace:
            trace.observed = True
        outlet = self._courier.outlet(request)
        repaired = trace.to_client if trace else None
        exchange = Observation(outlet, record, reply, repaired) if reply else Exchange(outlet, record)
        return await self._courier.run(
            request, exchange, self._courier.as_it_came(request, record, raw), trace
        )
