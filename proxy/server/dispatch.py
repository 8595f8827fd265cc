"""Sends an admitted request to the engine: rewritten, observed or as it came."""

import asyncio
from dataclasses import dataclass, replace
from typing import cast

import structlog
from aiohttp import web

from proxy.apis.base import Api
from proxy.config import Config
from proxy.engines.collect import collect
from proxy.engines.transport import EngineRequest, Headers
from proxy.engines.upstream import Upstream
from proxy.errors import ApiError
from proxy.guidance import refusal
from proxy.guidance.rewrite import SENT
from proxy.record import Record
from proxy.relay.reply import Reply
from proxy.rewrites import Prepared
from proxy.server import headers, paths
from proxy.server.access import Access
from proxy.server.activity import Activity
from proxy.server.bodies import json_response, read_body
from proxy.server.connections import ClientConnection
from proxy.server.exchange import Exchange
from proxy.server.generation import Generation
from proxy.server.intake import parse_object, take_in
from proxy.server.observation import Observation
from proxy.server.outlet import Outlet, TracedOutlet
from proxy.trace import Trace, Transcript

log = structlog.get_logger()

_THREAD_ABOVE_BYTES = 1 << 20  # a thread gives way to running streams every few milliseconds


@dataclass(slots=True)
class _Request(EngineRequest):
    fallback: bytes | None = None  # the client's body, while the engine may still refuse our grammar

    def let_go(self) -> None:
        EngineRequest.let_go(self)
        self.fallback = None


class _Attempt(Generation):
    def may_have_refused(self, error: ApiError) -> bool:
        return not self._reply.began and refusal.may_refuse_grammar(error, self._status, self.record.stream)


class Dispatcher:
    def __init__(self, config: Config, upstream: Upstream, access: Access, activity: Activity) -> None:
        self._config = config
        self._unguided = replace(config, guided_calls="off")
        self._upstream = upstream
        self._access = access
        self._activity = activity
        self._named_routes = {paths.canonical(path) for path in config.forward_route}

    async def generate(
        self, request: web.BaseRequest, record: Record, api: Api, trace: Trace | None
    ) -> web.StreamResponse:
        raw = await read_body(request, self._config)
        if trace:
            trace.request = raw
        if self._config.observe:
            return await self._observe(request, raw, record, api, trace)
        sent, reply = await self._prepare(request, raw, record, api, trace, guided=not api.count_body)
        del raw  # so that `let_go` frees it

        if api.count_body:
            target = await self._upstream.discover(self._access.for_engine(request))
            record.status = 200
            return json_response(
                200, api.count_body(await self._upstream.transport.count_tokens(sent, target))
            )
        generation = self._generation(request, record, reply, sent, trace)
        try:
            return await self._run(request, generation, sent, trace)
        except ApiError as error:
            if sent.fallback is None or not generation.may_have_refused(error):
                raise
            blamed = refusal.names_grammar(error)
        return await self._without_grammar(request, sent, record, api, trace, blamed)

    async def forward(self, request: web.BaseRequest, record: Record) -> web.StreamResponse:
        if not paths.may_forward(request.method, record.path, self._named_routes):
            message = (
                "This route is not forwarded to the engine. An operator can allow it with --forward-route."
            )
            raise ApiError(403, message, code="route_not_forwarded")
        sent = self._as_it_came(request, record, await read_body(request, self._config))
        if self._access.engine_key and record.path in paths.LAUNCH_INFO:
            return await self._without_key(sent, record, self._access.engine_key)
        return await self._run(
            request, Exchange(Outlet(request, self._activity.draining), record), sent, None
        )

    async def _prepare(
        self,
        request: web.BaseRequest,
        raw: bytes,
        record: Record,
        api: Api,
        trace: Trace | None,
        guided: bool,
    ) -> tuple[_Request, Reply]:
        prepared, body, reply = await self._take_in(request, raw, record, api, trace, guided)
        record.guidance = prepared.guidance or record.guidance
        sent_headers = self._headers(request, headers.READ_REQUEST)
        sent_headers.append(("content-type", "application/json"))
        if prepared.engine_id:
            sent_headers.append(("x-request-id", prepared.engine_id))
        query = request.rel_url.raw_query_string if api.native else ""
        path = f"{api.engine_path}?{query}" if query else api.engine_path
        fallback = raw if prepared.guidance in SENT else None
        return _Request("POST", path, sent_headers, body, prepared, fallback), reply

    def _generation(
        self, request: web.BaseRequest, record: Record, reply: Reply, sent: _Request, trace: Trace | None
    ) -> _Attempt:
        last = self._activity.draining
        outlet = TracedOutlet(request, last, trace.to_client) if trace else Outlet(request, last)
        return _Attempt(outlet, record, reply, None if trace else sent)

    async def _without_grammar(
        self,
        request: web.BaseRequest,
        first: _Request,
        record: Record,
        api: Api,
        trace: Trace | None,
        blamed: bool,
    ) -> web.StreamResponse:
        """The grammar counts as refused if the error named it, or if the engine takes the request now."""
        assert first.fallback is not None
        record.error, record.answered = None, False
        if trace:
            trace.from_engine = Transcript()
        sent, reply = await self._prepare(request, first.fallback, record, api, trace, guided=False)
        first.let_go()
        try:
            return await self._run(
                request, self._generation(request, record, reply, sent, trace), sent, trace
            )
        finally:
            if blamed or reply.began:
                record.guidance = "refused"

    async def _observe(
        self, request: web.BaseRequest, raw: bytes, record: Record, api: Api, trace: Trace | None
    ) -> web.StreamResponse:
        reply = None
        try:
            # The engine answers the other APIs in their own shapes, which the fixers do not read.
            if api.native:
                _, _, reply = await self._take_in(request, raw, record, api, trace, guided=True)
        except ApiError as error:
            log.info("not_observed", request_id=record.request_id, cause=error.message)
        except Exception:
            log.exception("observation_failed", request_id=record.request_id)
        record.observed, record.engine_id, record.guidance = True, None, None
        if trace:
            trace.observed = True
        outlet = Outlet(request, self._activity.draining)
        repaired = trace.to_client if trace else None
        exchange = Observation(outlet, record, reply, repaired) if reply else Exchange(outlet, record)
        return await self._run(request, exchange, self._as_it_came(request, record, raw), trace)

    async def _take_in(
        self,
        request: web.BaseRequest,
        raw: bytes,
        record: Record,
        api: Api,
        trace: Trace | None,
        guided: bool,
    ) -> tuple[Prepared, bytes, Reply]:
        target = self._upstream.target
        if target is None:
            parse_object(raw)  # the caller's own mistake is named first
            target = await self._upstream.discover(self._access.for_engine(request))
        config = self._config if guided else self._unguided
        arguments = (raw, request.headers.get("X-Request-Id"), api, target, config, record)
        large = len(raw) > _THREAD_ABOVE_BYTES
        taken = await asyncio.to_thread(take_in, *arguments) if large else take_in(*arguments)
        if trace:
            trace.target, trace.prepared = target, taken[0]
        return taken

    async def _run(
        self, request: web.BaseRequest, exchange: Exchange, sent: EngineRequest, trace: Trace | None
    ) -> web.StreamResponse:
        self._activity.exchanges[exchange] = 0
        try:
            await exchange.run(
                self._upstream.transport, sent, cast(ClientConnection, request.protocol), trace
            )
        except ApiError as error:
            if error.code == "engine_unreachable":
                self._upstream.forget()
            error.headers = exchange.headers
            raise
        finally:
            exchange.record.answered = exchange.complete
            self._activity.forget(exchange)
        return exchange.outlet.response

    async def _without_key(self, sent: EngineRequest, record: Record, key: str) -> web.Response:
        """An engine may list its own key among its launch arguments, and clients were not given that key."""
        sent.headers = [header for header in sent.headers if header[0] != "accept-encoding"]
        record.status, body = await collect(self._upstream.transport, sent)
        return json_response(record.status, body.replace(key.encode(), b"<hidden>"))

    def _as_it_came(self, request: web.BaseRequest, record: Record, body: bytes) -> EngineRequest:
        path = paths.encoded(record.path, request.rel_url.raw_query_string)
        return EngineRequest(request.method, path, self._headers(request, headers.RELAYED_REQUEST), body)

    def _headers(self, request: web.BaseRequest, dropped: frozenset[str]) -> Headers:
        if self._access.engine_key:
            dropped |= headers.KEYS
        crossing = headers.crossing(request.headers.items(), dropped)
        passed_on = not self._access.engine_key and "Authorization" in request.headers
        if not passed_on and (authorization := self._access.for_engine(request)):
            crossing.append(("authorization", authorization))
        return crossing
