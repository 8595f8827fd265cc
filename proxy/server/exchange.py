"""One request to the engine, and its reply on the way to the client."""

import asyncio

from proxy.capture.trace import Trace
from proxy.engines.transport import Headers, Receiver
from proxy.request.record import Record
from proxy.server import headers as header_rules
from proxy.server.response_writer import ResponseWriter
from proxy.wire.errors import ApiError


class RawExchange:
    """Relays bytes as they come. The transport calls it, and the handler sleeps until `ended` is done."""

    __slots__ = ("ended", "freed_prompt", "headers", "record", "writer")

    def __init__(self, writer: ResponseWriter, record: Record) -> None:
        self.writer = writer
        self.record = record
        self.headers: Headers = []  # the engine's, as far as they cross
        self.freed_prompt = False
        self.ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    @property
    def complete(self) -> bool:
        """Whether the client has been sent all that it will get."""
        return self.writer.ended

    @property
    def token_events(self) -> int:
        return self.record.token_events

    def tick(self, most_silent_ticks: int) -> None:
        """Called at a steady pace while the exchange runs."""

    def on_head(self, status: int, headers: Headers) -> None:
        self.record.status = status
        length = dict(headers).get("content-length")
        crossing = header_rules.crossing(headers, header_rules.RELAYED_RESPONSE)
        self.writer.open(status, crossing, None if length is None else int(length))
        self.writer.send()

    def on_body(self, data: bytes) -> None:
        if data and not self.ended.done():
            self.writer.write(data)

    def on_end(self, error: ApiError | None) -> None:
        if self.ended.done():
            return
        if error:
            self.record.error = error
            self.writer.cut()
        else:
            self.writer.send(last=True)
        self.ended.set_result(None)


class Tap:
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
