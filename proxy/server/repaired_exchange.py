"""An exchange whose reply goes through the fixers."""

import structlog

from proxy.engines.transport import EngineRequest, Headers
from proxy.guidance import refusal
from proxy.relay.fast_lane import FastLane
from proxy.relay.reply import Reply
from proxy.request.record import Record
from proxy.server import headers as header_rules
from proxy.server.exchange import RawExchange
from proxy.server.response_writer import ResponseWriter
from proxy.wire import engine_errors
from proxy.wire.errors import ApiError

log = structlog.get_logger()

# Without the second, an nginx ingress would hold tokens back.
_STREAM_HEADERS = [("content-type", "text/event-stream; charset=utf-8"), ("x-accel-buffering", "no")]
_JSON_HEADERS = [("content-type", "application/json")]


class RepairedExchange(RawExchange):
    """Until the first event or keep-alive is out, an error is still an HTTP status."""

    __slots__ = ("_body", "_lane", "_reply", "_request", "_status")

    def __init__(
        self, writer: ResponseWriter, record: Record, reply: Reply, request: EngineRequest | None
    ) -> None:
        """`request` is emptied once the reply has begun, so that a stream does not keep its prompt."""
        super().__init__(writer, record)
        self._reply = reply
        self._request = request
        self._status = 0
        self._body: list[bytes] | None = []  # None once it is known to be an event stream
        self._lane: FastLane | None = None

    @property
    def token_events(self) -> int:
        return self._reply.token_events

    @property
    def began(self) -> bool:
        return self._reply.began

    def may_have_refused_grammar(self, error: ApiError) -> bool:
        return not self.began and refusal.may_refuse_grammar(error, self._status, self.record.stream)

    def tick(self, most_silent_ticks: int) -> None:
        if self._request and self._reply.began:
            self._request.let_go()
            self._request, self.freed_prompt = None, True
        self._reply.catch_up()
        self.writer.silent_ticks += 1
        if self.record.stream and self.writer.silent_ticks >= most_silent_ticks:
            if self._reply.ended:  # the engine has said [DONE], and does not end its response
                self.on_end(None)
            else:
                self._send(self._reply.keep_alive())

    def on_head(self, status: int, headers: Headers) -> None:
        self._status = status
        self.headers = header_rules.crossing(headers, header_rules.READ_RESPONSE)
        if status == 200 and self.record.stream and "json" not in dict(headers).get("content-type", ""):
            self._body = None

    def on_body(self, data: bytes) -> None:
        lane = self._lane
        if lane is not None and (out := lane.relay(data)) is not None:
            if out:
                self.writer.write(out)
        elif self._body is not None:
            self._body.append(data)
        else:
            self._send(self._reply.feed(data))
            self._lane = self._reply.lane if self.writer.opened else None
            if self.record.error:
                self.on_end(None)

    def on_end(self, error: ApiError | None) -> None:
        if self.ended.done():
            return
        self._lane = None
        try:
            if not self._reply.ended:
                self._finish(error)
        except Exception:
            log.exception("relay_failed", request_id=self.record.request_id)
            super().on_end(ApiError(500, "The proxy failed while relaying the reply."))
            return
        self.ended.set_result(None)

    def _finish(self, error: ApiError | None) -> None:
        if self._body is not None and error is None:
            try:
                return self._send_whole(b"".join(self._body))
            except ApiError as failure:
                error = failure
        return self._send(self._reply.close(error))

    def _send_whole(self, body: bytes) -> None:
        if self._status != 200:
            raise engine_errors.from_body(self._status, body)
        if self.record.stream:
            self._send(self._reply.whole_as_stream(body))
        else:
            body = self._reply.whole(body)
            self._open(_JSON_HEADERS, len(body))
            self.writer.send(body, last=True)

    def _send(self, out: bytes) -> None:
        if not out and not self._reply.ended:
            return
        if not self.writer.opened:
            if self.record.error and not (self.record.stream and self._reply.began):
                return  # the engine_client raises it
            self._open(_STREAM_HEADERS)
        self.writer.send(out, self._reply.ended)

    def _open(self, own: Headers, length: int | None = None) -> None:
        self.record.status = 200
        ids = [(name, self.record.request_id) for name in self._reply.api.id_headers]
        self.writer.open(200, [*self.headers, *own, *ids], length)
