"""One attempt at the engine, and its reply on the way to a sink. Every body that is held is counted here."""

import asyncio
from collections.abc import Callable

import structlog

from proxy.capture.trace import Trace
from proxy.engines.transport import Headers
from proxy.relay.fast_lane import FastLane
from proxy.server.bodies import Bodies
from proxy.server.sinks import RawSink
from proxy.wire.errors import ApiError
from proxy.wire.large_json import LARGE_BYTES
from proxy.wire.secrets import MaskedReply

log = structlog.get_logger()


class Exchange:
    """The transport calls it, and the handler sleeps until `ended` is done."""

    __slots__ = (
        "_bodies",
        "_counted",
        "_held",
        "_lane",
        "_parsing",
        "_trace",
        "active_at",
        "ended",
        "is_timed",
        "masked",
        "on_began",
        "sink",
        "status",
        "token_events",
        "writer",
    )

    def __init__(self, sink: RawSink, bodies: Bodies, trace: Trace | None = None) -> None:
        self.sink = sink
        self.writer = sink.writer
        self.status = 0  # the engine's; 0 until it sends a response
        self.token_events = sink.record.token_events  # when they were last looked at
        self.active_at = 0.0  # the last look that found new ones, or none due
        self.is_timed = False  # by the idle timeout, even before its first output
        self.on_began: Callable[[], None] | None = None  # called once, soon after the reply has begun
        self.masked: MaskedReply | None = None  # set if the engine has a key of its own
        self.ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._bodies = bodies
        self._trace = trace
        self._lane: FastLane | None = None
        self._held = self._counted = 0  # bytes of a reply that waits in memory
        self._parsing: asyncio.Task[None] | None = None

    @property
    def holds_large_reply(self) -> bool:
        return self._held > LARGE_BYTES

    def on_head(self, status: int, headers: Headers) -> None:
        self.status = status
        if self._trace:
            self._trace.engine_status = status
        if self.masked and status >= 400:
            headers = [(name, self.masked.mask.over_text(value)) for name, value in headers]
        self.sink.on_head(status, headers)

    def on_body(self, data: bytes) -> None:
        lane = self._lane
        if lane is not None and (out := lane.relay(data)) is not None:
            if out:
                self.writer.write(out)
            return
        if self.masked:
            data = self.masked.feed(self.status, data)
        self._take(data)
        if self.masked and self.masked.held:  # the next data goes on with that line
            self._lane = None

    def _take(self, data: bytes) -> None:
        if self.ended.done():
            return
        sink = self.sink
        if self._trace:
            self._trace.from_engine.add(data)
        if sink.holds_body and not self._count(len(data)):
            return
        sink.on_body(data)
        if sink.has_enough:
            self._end(None)
        elif not self._trace:
            self._lane = sink.lane

    def on_end(self, error: ApiError | None) -> None:
        if self.masked:
            if rest := self.masked.rest():
                self._take(rest)
            if error:
                self.masked.mask.over_error(error)
        if error is None and self.holds_large_reply and not (self._parsing or self.ended.done()):
            self._parsing = asyncio.create_task(self._parse_and_end())
        else:
            self._end(error)

    def tick(self, most_silent_ticks: int) -> None:
        """Called at a steady pace while the exchange runs."""
        if self.on_began and self.sink.began:
            on_began, self.on_began = self.on_began, None
            on_began()
        self.sink.tick(most_silent_ticks)
        if self.sink.has_enough:
            self._end(None)

    def close(self) -> None:
        self.on_began = None
        if self._parsing:
            self._parsing.cancel()
            self._parsing = None

    def _count(self, size: int) -> bool:
        """Whether the sink should still be given the data."""
        self._held += size
        if self._held > self._bodies.uncounted_reply_bytes:
            uncounted, self._counted = self._held - self._counted, self._held
            try:
                self._bodies.hold_reply(self.sink.record, uncounted, self._held)
            except ApiError as error:
                if not self.sink.stop_holding():
                    self._end(error.with_traceback(None))
                    return False
        return True

    async def _parse_and_end(self) -> None:
        try:
            await self._bodies.in_turn(self.sink.parse_ahead)
        except Exception:
            log.exception("relay_failed", request_id=self.sink.record.request_id)
            self._end(ApiError(500, "The proxy failed while relaying the reply."))
        else:
            self._end(None)

    def _end(self, error: ApiError | None) -> None:
        self._lane = None
        if not self.ended.done():
            self.sink.finish(error)
            self.ended.set_result(None)
