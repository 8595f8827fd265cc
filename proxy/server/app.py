"""One process's server: its parts put together, its timer and its drain."""

import asyncio
import socket
import ssl
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

import structlog

from proxy.capture.trace import Trace
from proxy.catalog.target import Target
from proxy.config import Config
from proxy.engines.upstream import Upstream
from proxy.server.activity import Activity
from proxy.server.api_handler import ApiHandler
from proxy.server.connections import BACKLOG, Clients, Listeners
from proxy.server.engine_client import EngineClient
from proxy.server.forwarding import Forwarder
from proxy.server.health import Health, Scrape
from proxy.server.reloading import Loaded
from proxy.server.router import BeginSpans, Route, Router
from proxy.server.storing import StoreAccess
from proxy.store import Store
from proxy.telemetry.metrics.board import Board
from proxy.telemetry.metrics.series import LOOP_LAG, STORE_FAILURES

log = structlog.get_logger()

_POLL_SECS = 0.02
_LAST_WORDS_SECS = 1.0
# A reply that began before the drain left its connection open, and the next request may follow at once.
_NEXT_REQUEST_SECS = 0.5


class App:
    def __init__(
        self,
        loaded: Loaded,
        board: Board,
        store: Store | None,
        worker: int,
        keep_trace: Callable[[Trace], None] | None,
        begin_spans: BeginSpans | None,
    ) -> None:
        self._loaded = loaded
        self._store = store
        self._worker = worker
        self._begin_spans = begin_spans
        self._upstream = Upstream(loaded.config)
        self._activity = Activity(loaded.config, board, worker)
        router, scrape = self._handlers(self._loaded, keep_trace)
        self._clients = Clients(router.handle)
        self._scrapers = Clients(scrape.answer)

    def target(self) -> Target | None:
        return self._upstream.target

    def reload(self, loaded: Loaded, keep_trace: Callable[[Trace], None] | None) -> None:
        """New requests get new handlers. Those that run keep theirs, and with them their settings."""
        self._activity.configure(loaded.config)
        router, scrape = self._handlers(loaded, keep_trace)
        self._clients.answer, self._scrapers.answer = router.handle, scrape.answer

    def _handlers(self, loaded: Loaded, keep_trace: Callable[[Trace], None] | None) -> tuple[Router, Scrape]:
        config, access, upstream, activity = loaded.config, loaded.access, self._upstream, self._activity
        upstream.configure(
            config, access.engine_key, _about_model(config) != _about_model(self._loaded.config)
        )
        self._loaded, self._config = loaded, config
        self._health = health = Health(config, upstream, access, activity)
        scrape = Scrape(config, upstream, access, health, activity.board)
        open_routes: dict[str, Route] = {
            "/livez": health.live,
            "/readyz": health.ready,
            "/health": health.ready,
            "/health_generate": health.generating,
            "/metrics": scrape.answer,
            "/api/hello": health.live,  # Claude Code's check of its connection
        }
        engine_client = EngineClient(upstream, access, activity)
        store = None if config.observe else self._store
        storing = StoreAccess(store, activity.sheet, config.max_body_bytes) if store else None
        api_handler = ApiHandler(config, engine_client, storing)
        forwarder = Forwarder(config, engine_client)
        router = Router(open_routes, access, activity, api_handler, forwarder, keep_trace, self._begin_spans)
        return router, scrape

    @asynccontextmanager
    async def serving(self, listeners: Listeners) -> AsyncIterator[None]:
        """On the way out, requests that still run get an error and a well-formed end."""
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self._upstream.transport.close)
            stack.callback(lambda: self._health.close())
            for chore in (self._upstream.watch(), self._keep_time()):
                stack.callback(asyncio.create_task(chore).cancel)
            if store := self._store:
                stack.push_async_callback(store.close)
                count_failure = partial(self._activity.sheet.add, (STORE_FAILURES.name,))
                stack.callback(asyncio.create_task(store.watch(count_failure)).cancel)
            stack.push_async_callback(self._hang_up)
            stack.callback((await self._accept(self._clients, listeners.main[self._worker])).close)
            if listeners.metrics:
                stack.callback((await self._accept(self._scrapers, listeners.metrics)).close)
            yield

    async def drain(self) -> None:
        """Fails readiness, and returns once no worker has a request or the time is up.

        New requests are still served, because routers learn of the drain some seconds late.
        """
        self._activity.draining = True
        log.info("draining", requests=self._activity.board.in_flight())
        deadline = time.monotonic() + self._config.drain_timeout_secs
        while not self._is_idle():
            if not await _until(self._is_idle, deadline - time.monotonic()):
                log.warning("drain_timed_out", requests=self._activity.board.in_flight())
                return
            await asyncio.sleep(min(_NEXT_REQUEST_SECS, deadline - time.monotonic()))

    async def _accept(self, clients: Clients, listener: socket.socket) -> asyncio.Server:
        tls = self._loaded.tls if clients is self._clients else None
        if tls:
            tls.sni_callback = self._use_current_certificate
        handshake_secs = self._config.header_timeout_secs if tls else None
        return await asyncio.get_running_loop().create_server(
            clients, sock=listener, backlog=BACKLOG, ssl=tls, ssl_handshake_timeout=handshake_secs
        )

    def _use_current_certificate(self, connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        if self._loaded.tls:
            connection.context = self._loaded.tls

    async def _hang_up(self) -> None:
        self._activity.interrupt()
        await _until(lambda: not self._activity.exchanges and self._clients.all_sent(), _LAST_WORDS_SECS)
        for clients in (self._clients, self._scrapers):
            clients.pre_shutdown()
            await clients.shutdown(_POLL_SECS)

    def _is_idle(self) -> bool:
        return not self._activity.board.in_flight() and self._clients.all_sent()

    async def _keep_time(self) -> None:
        activity = self._activity
        while True:
            due = time.monotonic() + activity.tick_secs
            await asyncio.sleep(activity.tick_secs)
            LOOP_LAG.observe(activity.sheet, max(time.monotonic() - due, 0))
            try:
                activity.tick()
                self._clients.drop_slow(self._config.header_timeout_secs)
                self._scrapers.drop_slow(self._config.header_timeout_secs)
            except Exception:
                log.exception("tick_failed")


def _about_model(config: Config) -> tuple[object, ...]:
    """The settings that discovery reads, of those that a reload can change."""
    return config.profile, config.engine_parsers, config.model_alias, config.profiles


async def _until(condition: Callable[[], bool], timeout_secs: float) -> bool:
    deadline = time.monotonic() + timeout_secs
    while not (met := condition()) and time.monotonic() < deadline:  # noqa: ASYNC110
        await asyncio.sleep(_POLL_SECS)
    return met
