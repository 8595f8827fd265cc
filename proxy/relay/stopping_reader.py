"""Reads the response to a request whose stop strings the proxy applies."""

from contextlib import suppress

from proxy.relay.early_stop import EarlyStop
from proxy.relay.reader import ReplyReader
from proxy.relay.reply import Reply, is_complete
from proxy.wire import engine_errors, large_json, sse
from proxy.wire.assembly import Assembly
from proxy.wire.errors import ApiError


def open_reader(reply: Reply, stream: bool) -> ReplyReader:
    stopper = reply.early_stop()
    return StoppingReader(reply, stream, stopper) if stopper else ReplyReader(reply, stream)


class StoppingReader(ReplyReader):
    """The engine may have been asked for a stream although the client was not."""

    __slots__ = ("_assembly", "_has_body", "_splitter", "_stopper")

    def __init__(self, reply: Reply, stream: bool, stopper: EarlyStop) -> None:
        super().__init__(reply, stream)
        self._stopper = stopper
        self._splitter = sse.Splitter()
        self._assembly: Assembly | None = None
        self._has_body = False

    @property
    def has_enough(self) -> bool:
        """Whether the engine's work should be ended."""
        return self._stopper.ended or self._overflowed

    @property
    def _overflowed(self) -> bool:
        return len(self._splitter.partial) > self._stopper.config.max_event_bytes

    def head(self, status: int, content_type: str) -> None:
        super().head(status, content_type)
        if status == 200 and not self._stream and "event-stream" in content_type:
            self._assembly = Assembly()

    def feed(self, data: bytes) -> bytes:
        if self.held is not None and self._assembly is None:
            return super().feed(data)
        return self._pass_on(self._splitter.feed(data))

    def parse_ahead(self) -> None:
        if not (self._overflowed or self._splitter.partial):
            with suppress(ApiError):  # `end` reports it
                self._complete_body()

    def end(self, error: ApiError | None = None) -> bytes:
        if self._overflowed:
            return super().end(engine_errors.broken_reply("has an event that is too large"))
        last = self._splitter.flush()
        out = self._pass_on([last + b"\n\n"]) if is_complete(last) else b""
        if not (error or self._has_body):
            self._complete_body()
        return out + super().end(error)

    def _complete_body(self) -> None:
        if self._assembly:
            self.held = [self._assembly.body(self._stopper.expected_choices)]
            self._assembly = None
        elif self.held:
            self.held = [b"".join(self.held)]  # frees the pieces
            self.held = [self._stopper.whole(self.held[0])]
        self._has_body = True
        if self.held and len(self.held[0]) > large_json.LARGE_BYTES:
            super().parse_ahead()  # which leaves the logprobs as bytes

    def _pass_on(self, events: list[bytes]) -> bytes:
        data = b"".join(map(self._stopper.event, events))
        if self._assembly:
            self._assembly.feed(data)
            return b""
        return super().feed(data) if data else b""
