"""One request to the engine, and its reply on the way to the client."""

from aiohttp import web

from proxy import engine_errors
from proxy.engines.transport import EngineRequest, Headers, Transport
from proxy.errors import ApiError
from proxy.record import Record
from proxy.relay.reply import Reply
from proxy.server import headers as header_rules
from proxy.server.outlet import Outlet

_STREAM_HEADERS = [
    ("content-type", "text/event-stream; charset=utf-8"),
    ("x-accel-buffering", "no"),  # an nginx ingress would otherwise hold tokens back
]


class _Exchange:
    def __init__(self, request: web.BaseRequest, record: Record) -> None:
        self._outlet = Outlet(request)
        self._record = record
        self._error: ApiError | None = None

    def on_head(self, status: int, headers: Headers) -> None:
        raise NotImplementedError

    def on_body(self, data: bytes) -> None:
        raise NotImplementedError

    def on_end(self, error: ApiError | None) -> None:
        raise NotImplementedError

    def _open(self, status: int, headers: Headers) -> None:
        self._record.status = status
        self._outlet.open(web.StreamResponse(status=status, headers=headers))

    async def _run(self, transport: Transport, request: EngineRequest) -> web.StreamResponse | None:
        """However this ends, cancellation included, the engine's work ends with it."""
        flow = transport.send(request, self)
        try:
            await self._outlet.run(flow)
        finally:
            flow.close()
        return self._outlet.response


class Forwarding(_Exchange):
    """Relays bytes that the proxy does not read."""

    async def run(self, transport: Transport, request: EngineRequest) -> web.StreamResponse:
        response = await self._run(transport, request)
        if response is None:
            raise self._error or engine_errors.broken_reply()
        return response

    def on_head(self, status: int, headers: Headers) -> None:
        self._open(status, header_rules.crossing(headers, header_rules.RELAYED_RESPONSE))

    def on_body(self, data: bytes) -> None:
        self._outlet.write(data)

    def on_end(self, error: ApiError | None) -> None:
        self._error = self._record.error = error
        if error and self._outlet.response is not None:
            self._outlet.cut()
        else:
            self._outlet.end()


class Generation(_Exchange):
    """Relays a reply through the fixers. Until the first event is out, an error is still an HTTP status."""

    def __init__(self, request: web.BaseRequest, record: Record, reply: Reply) -> None:
        super().__init__(request, record)
        self._reply = reply
        self._status = 0
        self._body: list[bytes] | None = []  # None once it is known to be an event stream
        self._streaming = False
        self.headers: Headers = []  # the engine's, as far as they cross

    async def run(self, transport: Transport, request: EngineRequest) -> web.StreamResponse:
        """Raises ApiError when nothing has been sent."""
        response = await self._run(transport, request)
        if response is not None:
            return response
        if self._error:
            raise self._error
        body = self._reply.whole(b"".join(self._body or ()))
        return web.Response(body=body, headers=self._response_headers([("content-type", "application/json")]))

    def on_head(self, status: int, headers: Headers) -> None:
        self._status = status
        self.headers = header_rules.crossing(headers, header_rules.READ_RESPONSE)
        is_json = any(name == "content-type" and "json" in value for name, value in headers)
        if status == 200 and self._record.stream and not is_json:
            self._body = None

    def on_body(self, data: bytes) -> None:
        if self._body is not None:
            self._body.append(data)
            return
        out = self._reply.feed(data)
        if self._streaming and not self._reply.ended:
            if out:
                self._outlet.write(out)
        else:
            self._send_at_edge(out)

    def on_end(self, error: ApiError | None) -> None:
        try:
            self._finish(error)
        except ApiError as failure:
            self._error = failure
            self._send_at_edge(self._reply.close(failure))
        self._outlet.end()

    def _finish(self, error: ApiError | None) -> None:
        if self._body is None:
            self._send_at_edge(self._reply.close(error))
        elif error:
            raise error
        elif self._status != 200:
            raise engine_errors.from_body(self._status, b"".join(self._body))
        elif self._record.stream:
            self._send_at_edge(self._reply.whole_as_stream(b"".join(self._body)))

    def _send_at_edge(self, out: bytes) -> None:
        """Output before the head is out, or at the end."""
        error = self._record.error if self._reply.ended else None
        if error and not self._streaming and not self._reply.began:
            self._error = error
        elif out:
            self._send(out)
        if error:
            self._outlet.end()

    def _send(self, out: bytes) -> None:
        if not self._streaming:
            self._streaming = True
            self._open(200, self._response_headers(_STREAM_HEADERS))
        self._outlet.write(out)

    def _response_headers(self, own: Headers) -> Headers:
        return [*self.headers, *own, ("x-request-id", self._record.request_id)]
