"""Observe mode: the client gets the engine's bytes, and the fixers work on a copy that is thrown away."""

from collections.abc import Callable

import structlog

from proxy.capture.trace import Transcript
from proxy.engines.transport import Headers
from proxy.relay.reply import Reply
from proxy.request.record import Record
from proxy.server.exchange import RawExchange
from proxy.server.response_writer import ResponseWriter
from proxy.wire import engine_errors
from proxy.wire.errors import ApiError

log = structlog.get_logger()


class ObservedExchange(RawExchange):
    def __init__(
        self, writer: ResponseWriter, record: Record, reply: Reply, repaired: Transcript | None
    ) -> None:
        super().__init__(writer, record)
        self._reply = reply
        self._repaired = repaired
        self._readable = False
        self._body: list[bytes] | None = None  # for a reply that is not an event stream

    @property
    def complete(self) -> bool:
        return self._reply.ended or super().complete

    @property
    def token_events(self) -> int:
        return self._reply.token_events

    def on_head(self, status: int, headers: Headers) -> None:
        super().on_head(status, headers)
        named = dict(headers)
        self._readable = named.get("content-encoding", "identity") == "identity"
        if status != 200 or not self.record.stream or "json" in named.get("content-type", ""):
            self._body = []

    def on_body(self, data: bytes) -> None:
        super().on_body(data)
        if self._body is not None:
            self._body.append(data)
        else:
            self._rehearse(lambda: self._reply.feed(data))

    def on_end(self, error: ApiError | None) -> None:
        if not self.ended.done():
            self._rehearse(lambda: self._finish(error))
        super().on_end(error)

    def _finish(self, error: ApiError | None) -> bytes:
        if self._body is None or error:
            return self._reply.close(error)
        body = b"".join(self._body)
        if self.record.status != 200:
            raise engine_errors.from_body(self.record.status or 0, body)
        return self._reply.whole_as_stream(body) if self.record.stream else self._reply.whole(body)

    def _rehearse(self, step: Callable[[], bytes]) -> None:
        """Nothing that goes wrong here may reach the client."""
        if not self._readable:
            return
        try:
            out = step()
        except ApiError as error:
            self.record.error = error
        except Exception:
            log.exception("observation_failed", request_id=self.record.request_id)
            self._readable = False
        else:
            if self._repaired:
                self._repaired.add(out)
