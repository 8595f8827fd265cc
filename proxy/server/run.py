"""Starts and stops the server. SIGTERM drains it; SIGINT stops it at once."""

import asyncio
import gc
import os
import signal
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import structlog
import uvloop

from proxy import __version__
from proxy.capture import tracing
from proxy.config import Config, credentials
from proxy.server.app import App
from proxy.server.listeners import Listeners, listen
from proxy.server.supervisor import STOP_SIGNALS, Child, Supervisor
from proxy.settings.schema import SettingsError
from proxy.telemetry.metrics.board import Board
from proxy.telemetry.metrics.series import WORKER_RESTARTS

log = structlog.get_logger()

# Requests make few cycles, and by default a long history would start a collection every 700 objects.
_GC_THRESHOLD = 100_000
# While a thread reads a large request, each token waits this long for the interpreter, several times over.
_SWITCH_SECS = 0.0005


def serve(config: Config) -> int:
    """Serves until it is told to stop. Raises OSError when it cannot listen, or SettingsError."""
    _check(config)
    listeners = listen(config, config.workers)
    log.info("listening", url=listeners.url, version=__version__, workers=config.workers)
    tune_interpreter()
    if config.workers > 1:
        return _supervise(config, listeners)
    uvloop.run(_work(config, listeners, Board(), 0, None))
    return 0


@asynccontextmanager
async def running(config: Config) -> AsyncIterator[str]:
    """The proxy on the current event loop, whatever `workers` says. Yields its base URL."""
    _check(config)
    async with tracing.keeping(config, None) as keep_trace:
        app = App(config, Board(), 0, keep_trace)
        listeners = listen(config, workers=1)
        async with app.serving(listeners):
            yield listeners.url


def tune_interpreter() -> None:
    gc.freeze()  # what was imported is never scanned again, so forked workers keep sharing its pages
    gc.set_threshold(_GC_THRESHOLD)
    sys.setswitchinterval(_SWITCH_SECS)


def _check(config: Config) -> None:
    """Mistakes show before anything is bound or forked."""
    if config.observe and config.speaks_grpc:
        raise SettingsError("observe needs an HTTP engine: over gRPC there is no unchanged reply to pass on")
    credentials.serving_tls(config)
    credentials.engine_tls(config)
    credentials.admin_keys(config)
    open_to_others = not credentials.client_keys(config) and config.listen_address[0] in ("0.0.0.0", "::")
    if credentials.engine_key(config) and open_to_others:
        log.warning("no_client_key", detail="Whoever reaches this port uses the engine's key. Set --api-key.")


async def _work(
    config: Config, listeners: Listeners, board: Board, worker: int, pipe: socket.socket | None
) -> None:
    draining, stopped = asyncio.Event(), asyncio.Event()
    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGTERM, draining.set)
    loop.add_signal_handler(signal.SIGINT, stopped.set)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)

    async def drain() -> None:
        await draining.wait()
        await app.drain()
        stopped.set()

    async def watch_supervisor(parent: int) -> None:
        while os.getppid() == parent:  # noqa: ASYNC110
            await asyncio.sleep(1)
        draining.set()

    async with tracing.keeping(config, pipe) as keep_trace:
        app = App(config, board, worker, keep_trace)
        async with app.serving(listeners):
            chores = [drain(), *([watch_supervisor(os.getppid())] if config.workers > 1 else [])]
            tasks = [asyncio.create_task(chore) for chore in chores]
            await stopped.wait()
            for task in tasks:
                task.cancel()


def _supervise(config: Config, listeners: Listeners) -> int:
    board = Board(config.workers)
    pipes = [socket.socketpair() for _ in listeners.main] if tracing.wants_traces(config) else []
    shared = [listeners.metrics] if listeners.metrics else []

    def worker(number: int) -> Child:
        pipe = pipes[number][0] if pipes else None

        def died() -> None:
            sheet = board.sheet(number)
            sheet.set_in_flight(0)
            sheet.add((WORKER_RESTARTS.name,))

        sockets = [listeners.main[number], *shared, *([pipe] if pipe else [])]
        return Child(lambda: uvloop.run(_work(config, listeners, board, number, pipe)), sockets, died)

    children = [worker(number) for number in range(config.workers)]
    if ends := [end for _, end in pipes]:
        # It keeps the stop signals blocked, and ends after the last worker.
        children.append(Child(lambda: uvloop.run(tracing.record_from(ends, config)), ends))
    return Supervisor(children).run()
