"""What becomes of an engine's reply: it is relayed as it came, repaired, or relayed beside a trial repair."""

from collections.abc import Callable

import structlog

from proxy.capture.trace import Transcript
from proxy.engines.transport import Headers
from proxy.relay.fast_lane import FastLane
from proxy.relay.intake import ReplyReader
from proxy.relay.reply import Reply
from proxy.request.record import Record
from proxy.server import headers as header_rules
from proxy.server.response_writer import ResponseWriter
from proxy.wire.errors import ApiError

log = structlog.get_logger()

# Without x-accel-buffering, an nginx ingress would hold tokens back.
_STREAM_HEADERS = [("content-type", "text/event-stream; charset=utf-8"), ("x-accel-buffering", "no")]
_JSON_HEADERS = [("content-type", "application/json")]


class RawSink:
    """Relays bytes as they come."""

    __slots__ = ("_error", "has_enough", "headers", "holds_body", "lane", "record", "writer")

    def __init__(self, writer: ResponseWriter, record: Record) -> None:
        self.writer = writer
        self.record = record
        self.headers: Headers = []  # those of the engine's that go with an error
        self.holds_body = False  # the reply stays in memory until it is complete
        self.has_enough = False  # the engine's work should be ended
        self.lane: FastLane | None = None  # may be offered the next data first, and its output written
        self._error: ApiError | None = None

    @property
    def complete(self) -> bool:
        """Whether the client has been sent all that it will get."""
        return self.writer.ended

    @property
    def token_events(self) -> int:
        return self.record.token_events

    @property
    def began(self) -> bool:
        """Whether the engine has sent more than comments and errors. It is known only of a repaired reply."""
        return False

    @property
    def error(self) -> ApiError | None:
        return self._error

    def on_head(self, status: int, headers: Headers) -> None:
        self.record.status = status
        length = dict(headers).get("content-length")
        crossing = header_rules.crossing(headers, header_rules.RELAYED_RESPONSE)
        self.writer.open(status, crossing, None if length is None else int(length))
        self.writer.send()

    def on_body(self, data: bytes) -> None:
        if data:
            self.writer.write(data)

    def tick(self, most_silent_ticks: int) -> None:
        """Called at a steady pace."""

    def stop_holding(self) -> bool:
        """The held body has passed a limit. Says whether the reply can go on without it."""
        return False

    def parse_ahead(self) -> None:
        """The slow part of `finish` for a large held body. A thread runs it."""

    def finish(self, error: ApiError | None) -> None:
        if error:
            self._error = error
            self.writer.cut()
        else:
            self.writer.send(last=True)


class _ReadingSink(RawSink):
    __slots__ = ("_reader", "_reply")

    def __init__(self, writer: ResponseWriter, record: Record, reply: Reply) -> None:
        super().__init__(writer, record)
        self._reply = reply
        self._reader = ReplyReader(reply, record.stream)

    @property
    def token_events(self) -> int:
        return self._reply.token_events

    @property
    def error(self) -> ApiError | None:
        return self._error or self._reply.error

    def _read_head(self, status: int, content_type: str) -> None:
        self._reader.head(status, content_type)
        self.holds_body = self._reader.held is not None or not self.record.stream


class RepairedSink(_ReadingSink):
    """Until the first event or keep-alive is out, an error is still an HTTP status."""

    __slots__ = ()

    @property
    def began(self) -> bool:
        return self._reply.began

    def on_head(self, status: int, headers: Headers) -> None:
        self.headers = header_rules.crossing(headers, header_rules.READ_RESPONSE)
        self._read_head(status, dict(headers).get("content-type", ""))

    def on_body(self, data: bytes) -> None:
        reply = self._reply
        if self._reader.held is not None:
            self._reader.held.append(data)
            return
        self._send(reply.feed(data))
        self.lane = reply.lane if self.writer.opened else None
        self.has_enough = reply.ended and (reply.abandoned or reply.error is not None)

    def tick(self, most_silent_ticks: int) -> None:
        self.writer.silent_ticks += 1
        if self.record.stream and self.writer.silent_ticks >= most_silent_ticks:
            if self._reply.ended:  # the engine has said [DONE], and does not end its response
                self.has_enough = True
            else:
                self._send(self._reply.output.keep_alive())

    def parse_ahead(self) -> None:
        if self._reader.held and not self.record.stream:
            self._reader.parse_ahead()

    def finish(self, error: ApiError | None) -> None:
        try:
            if not self._reply.ended:
                self._send(self._rest(error))
        except Exception:
            log.exception("relay_failed", request_id=self.record.request_id)
            super().finish(ApiError(500, "The proxy failed while relaying the reply."))

    def conclude(self, ending: Callable[[], bytes]) -> None:
        """Ends the client's reply, which no attempt has ended."""
        try:
            self._write(ending(), last=True)
        except ApiError as error:
            self._error = error.with_traceback(None)
        self._error = self._error or self._reply.output.error
        self.record.answered = self.complete

    def _rest(self, error: ApiError | None) -> bytes:
        try:
            return self._reader.end(error)
        except ApiError as failure:
            return self._reply.close(failure.with_traceback(None))  # which would make a reference cycle

    def _send(self, out: bytes) -> None:
        reply = self._reply
        if not out and not reply.is_final:
            return
        if reply.error and not self.writer.opened and not (self.record.stream and reply.began):
            return  # the error becomes an HTTP status, or the cause of another attempt
        self._write(out, reply.is_final)

    def _write(self, out: bytes, last: bool) -> None:
        if not self.writer.opened:
            record = self.record
            record.status = 200
            own, length = (_STREAM_HEADERS, None) if record.stream else (_JSON_HEADERS, len(out))
            ids = [(name, record.request_id) for name in self._reply.api.id_headers]
            self.writer.open(200, [*self.headers, *own, *ids], length)
        if self.record.finish_reasons and not last and self.writer.before_end:
            self.writer.before_end()  # a client may go on, or hang up, as soon as it has the finish reason
        self.writer.send(out, last)


class ObservedSink(_ReadingSink):
    """The client gets the engine's bytes, and the fixers work on a copy that is thrown away."""

    __slots__ = ("_as_chat", "_is_readable", "_is_success", "_repaired")

    def __init__(
        self, writer: ResponseWriter, record: Record, reply: Reply, repaired: Transcript | None
    ) -> None:
        from proxy.capture.as_chat import CONVERTERS  # only observe mode pays for it

        super().__init__(writer, record, reply)
        self._repaired = repaired
        self._is_readable = self._is_success = False
        # The engine answers Messages and Responses in their own shapes, and the fixers read Chat's.
        self._as_chat = None if reply.api.native else CONVERTERS[reply.api.name](literal=False)

    @property
    def complete(self) -> bool:
        return self._reply.ended or super().complete

    def on_head(self, status: int, headers: Headers) -> None:
        super().on_head(status, headers)
        named = dict(headers)
        self._is_success = status == 200
        self._is_readable = named.get("content-encoding", "identity") == "identity"
        if self._is_readable:
            self._read_head(status, named.get("content-type", ""))

    def on_body(self, data: bytes) -> None:
        super().on_body(data)
        self._repair_copy(lambda: self._feed(data))

    def stop_holding(self) -> bool:
        self._is_readable = self.holds_body = False
        self._reader.held = []
        return True

    def finish(self, error: ApiError | None) -> None:
        self._repair_copy(lambda: self._end(error))
        super().finish(error)

    def _feed(self, data: bytes) -> bytes:
        is_stream = self._reader.held is None
        return self._reader.feed(self._as_chat.feed(data) if self._as_chat and is_stream else data)

    def _end(self, error: ApiError | None) -> bytes:
        if self._as_chat and self._reader.held and self._is_success:
            self._reader.held = [self._as_chat.whole(b"".join(self._reader.held))]
        return self._reader.end(error)

    def _repair_copy(self, step: Callable[[], bytes]) -> None:
        """Nothing that goes wrong here may reach the client."""
        if not self._is_readable:
            return
        try:
            out = step()
        except ApiError as error:
            self._error = error.with_traceback(None)
        except Exception:
            log.exception("observation_failed", request_id=self.record.request_id)
            self._is_readable = False
        else:
            if self._repaired:
                self._repaired.add(out)
