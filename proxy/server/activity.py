"""The requests that are running: how many there may be, their keep-alives, and when a token last went by."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from proxy.config import Config
from proxy.engines.transport import Flow
from proxy.request.record import Record
from proxy.server.bodies import Bodies
from proxy.server.exchange import Exchange
from proxy.telemetry.logs import OUTPUT
from proxy.telemetry.metrics.board import Board
from proxy.telemetry.metrics.series import LOG_LINES_DROPPED, count_request
from proxy.wire import engine_errors
from proxy.wire.errors import ApiError

_LONGEST_TICK_SECS = 0.5
_RECENT_SECS = 10.0


class Activity:
    def __init__(self, config: Config, board: Board, worker: int) -> None:
        self.board = board
        self.sheet = board.sheet(worker)
        self.bodies = Bodies(config)
        self.draining = False
        self.exchanges: dict[Exchange, Flow] = {}
        self._requests = 0
        self._looked_at = time.monotonic()
        self.configure(config)

    def configure(self, config: Config) -> None:
        self.bodies.configure(config)
        self.tick_secs = min(_LONGEST_TICK_SECS, config.keep_alive_secs / 4, config.header_timeout_secs / 4)
        self._most_silent_ticks = int(config.keep_alive_secs / self.tick_secs)
        self._most_requests = config.max_concurrent_requests
        self._idle_timeout_secs = config.engine_idle_timeout_secs

    def begin(self) -> None:
        self._requests += 1
        self.sheet.set_in_flight(self._requests)

    def check_capacity(self) -> None:
        if self.board.in_flight() > self._most_requests:
            message = f"The proxy is at its limit of {self._most_requests} concurrent requests."
            raise ApiError(429, message, code="too_many_requests")

    @contextmanager
    def uncounted(self) -> Iterator[None]:
        """While a refused request waits, it must not take the place of one that would be served."""
        self._requests -= 1
        self.sheet.set_in_flight(self._requests)
        try:
            yield
        finally:
            self._requests += 1  # `end` follows at once, and tells the other workers

    def end(self, record: Record) -> None:
        self._requests -= 1
        self.sheet.set_in_flight(self._requests)
        self.bodies.release(record)
        count_request(self.sheet, record)

    def forget(self, exchange: Exchange) -> None:
        exchange.sink.record.token_events = events = exchange.sink.token_events
        del self.exchanges[exchange]
        if events > exchange.token_events:
            self.sheet.note_token(self._looked_at)

    def tick(self) -> None:
        if dropped := OUTPUT.catch_up():
            self.sheet.add((LOG_LINES_DROPPED.name,), dropped)
        self._look_for_tokens()
        for exchange, flow in list(self.exchanges.items()):
            if exchange.active_at == self._looked_at:
                flow.tick()
            elif self._idle_timeout_secs:
                self._end_if_idle(exchange)
            exchange.tick(self._most_silent_ticks)

    def relayed_token_recently(self) -> bool:
        """In any worker."""
        self._look_for_tokens()
        last = self.board.last_token_at()
        return last > 0 and time.monotonic() - last <= _RECENT_SECS

    def interrupt(self) -> None:
        """Gives each running exchange a well-formed end."""
        for exchange in list(self.exchanges):
            exchange.on_end(ApiError(503, "The server is shutting down.", code="shutting_down"))

    def _end_if_idle(self, exchange: Exchange) -> None:
        """Our keep-alives hide a hung engine from the client's own timeout."""
        is_due = exchange.is_timed or (exchange.token_events and exchange.sink.began)
        # While the client does not read, neither does the proxy, so the silence is not the engine's.
        if not (is_due and exchange.active_at) or exchange.writer.backed_up:
            exchange.active_at = self._looked_at
        elif self._looked_at - exchange.active_at >= self._idle_timeout_secs:
            exchange.on_end(engine_errors.went_idle(self._idle_timeout_secs))

    def _look_for_tokens(self) -> None:
        """Comparing counts now and then spares each token a look at the clock."""
        now, has_new = time.monotonic(), False
        for exchange in self.exchanges:
            if (events := exchange.sink.token_events) != exchange.token_events:
                exchange.token_events, exchange.active_at, has_new = events, now, True
        if has_new:
            self.sheet.note_token(self._looked_at)
        self._looked_at = now
