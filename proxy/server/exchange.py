"""One request to the engine, and its reply on the way to the client."""

import asyncio

from proxy.engines.transport import EngineRequest, Headers, Receiver, Transport
from proxy.errors import ApiError
from proxy.record import Record
from proxy.server import headers as header_rules
from proxy.server.connections import ClientConnection
from proxy.server.outlet import Outlet
from proxy.trace import Trace


class Exchange:
    """Relays bytes as they come. The handler sleeps in `run` until the end: the transport calls the rest."""

    __slots__ = ("_ended", "headers", "outlet", "record")

    def __init__(self, outlet: Outlet, record: Record) -> None:
        self.outlet = outlet
        self.record = record
        self.headers: Headers = []  # the engine's, as far as they cross
        self._ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def run(
        self, transport: Transport, request: EngineRequest, client: ClientConnection, trace: Trace | None
    ) -> None:
        """However this ends, the engine's work ends too. Raises ApiError when nothing has been sent."""
        flow = transport.send(request, _Tap(self, trace) if trace else self)
        client.throttle(flow)
        try:
            await self._ended
        finally:
            client.throttle(None)
            flow.close()
        if not self.outlet.opened and self.record.error:
            raise self.record.error

    @property
    def complete(self) -> bool:
        """Whether the client has been sent all that it will get."""
        return self.outlet.ended

    @property
    def token_events(self) -> int:
        return self.record.token_events

    def tick(self, most_silent_ticks: int) -> None:
        """Called at a steady pace while the exchange runs."""

    def on_head(self, status: int, headers: Headers) -> None:
        self.record.status = status
        length = dict(headers).get("content-length")
        crossing = header_rules.crossing(headers, header_rules.RELAYED_RESPONSE)
        self.outlet.open(status, crossing, None if length is None else int(length))
        self.outlet.send()

    def on_body(self, data: bytes) -> None:
        if data and not self._ended.done():
            self.outlet.write(data)

    def on_end(self, error: ApiError | None) -> None:
        if self._ended.done():
            return
        if error:
            self.record.error = error
            self.outlet.cut()
        else:
            self.outlet.send(last=True)
        self._ended.set_result(None)


class _Tap:
    """Copies what the engine sends into a trace."""

    def __init__(self, receiver: Receiver, trace: Trace) -> None:
        self._receiver = receiver
        self._trace = trace
        self.on_end = receiver.on_end

    def on_head(self, status: int, headers: Headers) -> None:
        self._trace.engine_status = status
        self._receiver.on_head(status, headers)

    def on_body(self, data: bytes) -> None:
        self._trace.from_engine.add(data)
        self._receiver.on_body(data)
