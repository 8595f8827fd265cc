"""Observe mode: the client gets the engine's bytes, and the fixers work on a copy that is thrown away."""

from collections.abc import Callable

import structlog

from proxy.capture.as_chat import CONVERTERS
from proxy.capture.trace import Transcript
from proxy.engines.transport import Headers
from proxy.relay.reader import ReplyReader
from proxy.relay.reply import Reply
from proxy.request.record import Record
from proxy.server.exchange import RawExchange
from proxy.server.response_writer import ResponseWriter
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
        self._reader = ReplyReader(reply, record.stream)
        # The engine answers Messages and Responses in their own shapes, and the fixers read Chat's.
        self._as_chat = None if reply.api.native else CONVERTERS[reply.api.name](literal=False)

    @property
    def complete(self) -> bool:
        return self._reply.ended or super().complete

    @property
    def token_events(self) -> int:
        return self._reply.token_events

    @property
    def error(self) -> ApiError | None:
        return self._error or self._reply.error

    def on_head(self, status: int, headers: Headers) -> None:
        super().on_head(status, headers)
        named = dict(headers)
        self._readable = named.get("content-encoding", "identity") == "identity"
        self._reader.head(status, named.get("content-type", ""))

    def on_body(self, data: bytes) -> None:
        super().on_body(data)
        self._repair_copy(lambda: self._feed(data))

    def _finish(self, error: ApiError | None) -> None:
        self._repair_copy(lambda: self._end(error))
        super()._finish(error)

    def _feed(self, data: bytes) -> bytes:
        is_stream = self._reader.held is None
        return self._reader.feed(self._as_chat.feed(data) if self._as_chat and is_stream else data)

    def _end(self, error: ApiError | None) -> bytes:
        if self._as_chat and self._reader.held and self._status == 200:
            self._reader.held = [self._as_chat.whole(b"".join(self._reader.held))]
        return self._reader.end(error)

    def _repair_copy(self, step: Callable[[], bytes]) -> None:
        """Nothing that goes wrong here may reach the client."""
        if not self._readable:
            return
        try:
            out = step()
        except ApiError as error:
            self._error = error.with_traceback(None)
        except Exception:
            log.exception("observation_failed", request_id=self.record.request_id)
            self._readable = False
        else:
            if self._repaired:
                self._repaired.add(out)
