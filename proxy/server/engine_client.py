"""Takes a request to the engine, with the headers and key that may cross, and sees its exchange through."""

import asyncio
from functools import partial
from typing import cast

from aiohttp import web

from proxy.capture.trace import Trace, Transcript
from proxy.catalog.target import Target
from proxy.engines.transport import EngineRequest, Headers
from proxy.engines.upstream import Upstream
from proxy.request.record import FIRST_ATTEMPT, Attempt, Record, Traced
from proxy.server import headers, paths
from proxy.server.access import Access
from proxy.server.activity import Activity
from proxy.server.connections import ClientConnection
from proxy.server.exchange import Exchange
from proxy.server.response_writer import ResponseWriter, TracedWriter
from proxy.server.sinks import RawSink
from proxy.wire import large_json
from proxy.wire.secrets import MaskedReply


class EngineClient:
    def __init__(self, upstream: Upstream, access: Access, activity: Activity) -> None:
        self.upstream = upstream
        self.read_body = activity.bodies.read
        self.bodies = activity.bodies
        self.mask = access.mask
        self._access = access
        self._activity = activity

    async def discover(self, request: web.BaseRequest) -> Target:
        return await self.upstream.discover(self._access.for_engine(request))

    def headers(self, request: web.BaseRequest, dropped: frozenset[str]) -> Headers:
        if self._access.engine_key:
            dropped |= headers.KEYS | {"accept-encoding"}  # or a refusal could quote the key unseen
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
        self, request: web.BaseRequest, sink: RawSink, sent: EngineRequest, trace: Trace | None = None
    ) -> web.StreamResponse:
        """For a request that gets one attempt. Raises as `respond` does."""
        await self.attempt(request, Exchange(sink, self.bodies, trace), sent, FIRST_ATTEMPT)
        return respond(sink)

    async def attempt(
        self, request: web.BaseRequest, exchange: Exchange, sent: EngineRequest, cause: str
    ) -> None:
        """However this ends, the engine's work ends too."""
        client, sink = cast(ClientConnection, request.protocol), exchange.sink
        record = sink.record
        attempt = Attempt(cause, record.elapsed())
        if record.spans:
            self._trace_attempt(record.spans, sent)
        if self.mask:
            exchange.masked = MaskedReply(self.mask)
        flow = self.upstream.transport.send(sent, exchange)
        record.attempts.append(attempt)
        self._activity.exchanges[exchange] = flow
        try:
            client.throttle(flow)
            await exchange.ended
            if exchange.holds_large_reply:
                await request.writer.drain()  # it counts as buffered until the client has read it
        except asyncio.CancelledError:
            record.error = sink.error  # no attempt follows, so it is final
            attempt.outcome = None if sink.complete else "client_left"
            raise
        finally:
            client.throttle(None)
            flow.close()
            exchange.close()
            record.answered = sink.complete
            self._activity.forget(exchange)
            attempt.end_secs = record.elapsed()
            error = sink.error
            attempt.outcome = attempt.outcome or ("error" if error else "ok")
        if error and error.code == "engine_unreachable" and not sink.writer.opened:
            self.upstream.forget()

    def _trace_attempt(self, spans: Traced, sent: EngineRequest) -> None:
        target = (sent.draft and sent.draft.target) or self.upstream.target
        ours = spans.begin_attempt(target.dialect.name if target else None, target.model if target else None)
        sent.headers = [*(header for header in sent.headers if header[0] not in ours), *ours.items()]

    async def parse_again(self, sent: EngineRequest) -> None:
        """Only the bytes were kept, and the next attempt is planned from the fields that were refused."""
        if sent.draft and sent.body and not sent.draft.body:
            parse = partial(large_json.loads, sent.body)
            is_large = len(sent.body) > large_json.LARGE_BYTES
            sent.draft.body = await self.bodies.in_turn(parse) if is_large else parse()


def respond(sink: RawSink) -> web.StreamResponse:
    """Ends a request with its last attempt. Raises that attempt's error if nothing has been sent."""
    error = sink.record.error = sink.error
    if error and not sink.writer.opened:
        error.headers = sink.headers
        raise error
    return sink.writer.response
