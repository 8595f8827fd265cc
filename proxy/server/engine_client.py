"""Takes a request to the engine, with the headers and key that may cross, and sees its exchange through."""

from typing import cast

from aiohttp import web

from proxy.capture.trace import Trace, Transcript
from proxy.catalog.target import Target
from proxy.engines.transport import EngineRequest, Headers
from proxy.engines.upstream import Upstream
from proxy.request.record import Record
from proxy.server import headers, paths
from proxy.server.access import Access
from proxy.server.activity import Activity
from proxy.server.connections import ClientConnection
from proxy.server.exchange import RawExchange, Tap
from proxy.server.response_writer import ResponseWriter, TracedWriter


class EngineClient:
    def __init__(self, upstream: Upstream, access: Access, activity: Activity) -> None:
        self.upstream = upstream
        self.read_body = activity.bodies.read
        self._access = access
        self._activity = activity

    async def discover(self, request: web.BaseRequest) -> Target:
        return await self.upstream.discover(self._access.for_engine(request))

    def headers(self, request: web.BaseRequest, dropped: frozenset[str]) -> Headers:
        if self._access.engine_key:
            dropped |= headers.KEYS
        crossing = headers.crossing(request.headers.items(), dropped)
        passed_on = not self._access.engine_key and "Authorization" in request.headers
        if not passed_on and (authorization := self._access.for_engine(request)):
            crossing.append(("authorization", authorization))
        return crossing

    def as_it_came(self, request: web.BaseRequest, record: Record, body: bytes) -> EngineRequest:
        path = paths.encoded(record.path, request.rel_url.raw_query_string)
        return EngineRequest(request.method, path, self.headers(request, headers.RELAYED_REQUEST), body)

    def writer(self, request: web.BaseRequest, transcript: Transcript | None = None) -> ResponseWriter:
        closing = self._activity.draining
        return (
            ResponseWriter(request, closing)
            if transcript is None
            else TracedWriter(request, closing, transcript)
        )

    async def run(
        self, request: web.BaseRequest, exchange: RawExchange, sent: EngineRequest, trace: Trace | None = None
    ) -> web.StreamResponse:
        """However this ends, the engine's work ends too. Raises ApiError when nothing has been sent."""
        client, record = cast(ClientConnection, request.protocol), exchange.record
        flow = self.upstream.transport.send(sent, Tap(exchange, trace) if trace else exchange)
        self._activity.exchanges[exchange] = 0
        try:
            client.throttle(flow)
            await exchange.ended
        finally:
            client.throttle(None)
            flow.close()
            record.answered = exchange.complete
            self._activity.forget(exchange)
        if record.error and not exchange.writer.opened:
            if record.error.code == "engine_unreachable":
                self.upstream.forget()
            record.error.headers = exchange.headers
            raise record.error
        return exchange.writer.response
