"""One attempt at the engine, and its reply on the way to the client."""

import asyncio
from dataclasses import dataclass

from proxy.capture.trace import Trace
from proxy.engines.transport import Headers, Receiver
from proxy.relay.reader import ReplyReader
from proxy.request.record import Record
from proxy.server import headers as header_rules
from proxy.server.response_writer import ResponseWriter
from proxy.wire.errors import ApiError


@dataclass(slots=True)
class Outcome:
    """How an attempt ended."""

    error: ApiError | None
    engine_status: int  # 0 if the engine sent no response
    engine_began: bool  # it sent more than comments and errors; known only of a reply that is repaired
    response_opened: bool  # the client has its status, so an error can no longer be one


class RawExchange:
    """Relays bytes as they come. The transport calls it, and the handler sleeps until `ended` is done."""

    __slots__ = ("_error", "_status", "ended", "freed_prompt", "headers", "record", "writer")

    def __init__(self, writer: ResponseWriter, record: Record) -> None:
        self.writer = writer
        self.record = record
        self.headers: Headers = []  # those of the engine's that the client may see
        self.freed_prompt = False
        self._status = 0
        self._error: ApiError | None = None
        self.ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    @property
    def complete(self) -> bool:
        """Whether the client has been sent all that it will get."""
        return self.writer.ended

    @property
    def token_events(self) -> int:
        return self.record.token_events

    @property
    def began(self) -> bool:
        return False

    @property
    def error(self) -> ApiError | None:
        return self._error

    @property
    def whole_reader(self) -> ReplyReader | None:
        """The reader, if the client gets nothing until the engine's reply is complete."""
        return None

    def outcome(self) -> Outcome:
        return Outcome(self.error, self._status, self.began, self.writer.opened)

    def tick(self, most_silent_ticks: int) -> None:
        """Called at a steady pace while the exchange runs."""

    def on_head(self, status: int, headers: Headers) -> None:
        self.record.status = self._status = status
        length = dict(headers).get("content-length")
        crossing = header_rules.crossing(headers, header_rules.RELAYED_RESPONSE)
        self.writer.open(status, crossing, None if length is None else int(length))
        self.writer.send()

    def on_body(self, data: bytes) -> None:
        if data and not self.ended.done():
            self.writer.write(data)

    def on_end(self, error: ApiError | None) -> None:
        """The one ending of every kind of exchange. They differ in `_finish`."""
        if not self.ended.done():
            self._finish(error)
            self.ended.set_result(None)

    def _finish(self, error: ApiError | None) -> None:
        if error:
            self._error = error
            self.writer.cut()
        else:
            self.writer.send(last=True)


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
