"""An exchange whose reply goes through the fixers."""

import structlog

from proxy.engines.transport import EngineRequest, Headers
from proxy.relay.fast_lane import FastLane
from proxy.relay.reader import ReplyReader
from proxy.relay.reply import Reply
from proxy.relay.stopping_reader import StoppingReader, open_reader
from proxy.request.record import Record
from proxy.server import headers as header_rules
from proxy.server.exchange import RawExchange
from proxy.server.response_writer import ResponseWriter
from proxy.wire.errors import ApiError

log = structlog.get_logger()

# Without x-accel-buffering, an nginx ingress would hold tokens back.
_STREAM_HEADERS = [("content-type", "text/event-stream; charset=utf-8"), ("x-accel-buffering", "no")]
_JSON_HEADERS = [("content-type", "application/json")]


class RepairedExchange(RawExchange):
    """Until the first event or keep-alive is out, an error is still an HTTP status."""

    __slots__ = ("_lane", "_reader", "_recovers", "_reply", "_request")

    def __init__(
        self, writer: ResponseWriter, record: Record, reply: Reply, request: EngineRequest | None
    ) -> None:
        """`request` is emptied once the reply has begun, so that a stream does not keep its prompt."""
        super().__init__(writer, record)
        self._reply = reply
        self._request = request
        self._recovers = reply.may_be_tried_again
        self._reader = open_reader(reply, record.stream)
        self._lane: FastLane | None = None

    @property
    def token_events(self) -> int:
        return self._reply.token_events

    @property
    def began(self) -> bool:
        return self._reply.began

    @property
    def error(self) -> ApiError | None:
        return self._error or self._reply.error

    @property
    def whole_reader(self) -> ReplyReader | None:
        return None if self.record.stream else self._reader

    def tick(self, most_silent_ticks: int) -> None:
        if self._request and self._reply.began:
            self._request.let_go()
            self._request, self.freed_prompt = None, not self._reply.may_be_tried_again
        self._reply.catch_up()
        if self._recovers:
            self._stop_loop()
        self.writer.silent_ticks += 1
        if self.record.stream and self.writer.silent_ticks >= most_silent_ticks:
            if self._reply.ended:  # the engine has said [DONE], and does not end its response
                self.on_end(None)
            else:
                self._send(self._reply.keep_alive())

    def on_head(self, status: int, headers: Headers) -> None:
        self._status = status
        self.headers = header_rules.crossing(headers, header_rules.READ_RESPONSE)
        self._reader.head(status, dict(headers).get("content-type", ""))

    def on_body(self, data: bytes) -> None:
        lane = self._lane
        if lane is not None and (out := lane.relay(data)) is not None:
            if out:
                self.writer.write(out)
        elif type(self._reader) is StoppingReader:
            self._send(self._reader.feed(data))
            if self._reply.error or self._reader.has_enough:
                self.on_end(None)
            elif self._recovers:
                self._stop_loop()
        elif self._reader.held is not None:
            self._reader.feed(data)
        else:
            self._send(self._reply.feed(data))
            self._lane = self._reply.lane if self.writer.opened else None
            if self._reply.error:
                self.on_end(None)
            elif self._recovers:
                self._stop_loop()

    def conclude(self, ending: bytes) -> None:
        """Ends the client's reply, which this attempt began and then set aside."""
        if not self.writer.opened:
            streamed = self.record.stream
            self._open(_STREAM_HEADERS if streamed else _JSON_HEADERS, None if streamed else len(ending))
        self.writer.send(ending, last=True)
        self.record.answered = self.complete

    def _stop_loop(self) -> None:
        if (out := self._reply.stop_loop()) is not None:
            self._send(out)
            self.on_end(None)

    def _finish(self, error: ApiError | None) -> None:
        self._lane = None
        try:
            if not self._reply.ended:
                self._send_rest(error)
        except Exception:
            log.exception("relay_failed", request_id=self.record.request_id)
            super()._finish(ApiError(500, "The proxy failed while relaying the reply."))

    def _send_rest(self, error: ApiError | None) -> None:
        try:
            out = self._reader.end(error)
        except ApiError as failure:
            error = failure.with_traceback(None)  # which would make a reference cycle
            out = self._reply.close(error)
        if error or self.record.stream:
            self._send(out)
        elif not self._reply.set_aside:
            self._open(_JSON_HEADERS, len(out))
            self.writer.send(out, last=True)

    def _send(self, out: bytes) -> None:
        if not out and not self._reply.is_final:
            return
        if not self.writer.opened:
            if self._reply.error and not (self.record.stream and self._reply.began):
                return  # the error becomes an HTTP status, or the cause of another attempt
            self._open(_STREAM_HEADERS)
        self.writer.send(out, self._reply.is_final)

    def _open(self, own: Headers, length: int | None = None) -> None:
        self.record.status = 200
        ids = [(name, self.record.request_id) for name in self._reply.api.id_headers]
        self.writer.open(200, [*self.headers, *own, *ids], length)
