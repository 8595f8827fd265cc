"""Starts and stops the server. SIGTERM drains it; SIGINT stops it at once; SIGHUP reloads it."""

import asyncio
import gc
import os
import signal
import socket
import sys
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

import structlog
import uvloop

from proxy import __version__
from proxy.capture import tracing
from proxy.config import Config, credentials
from proxy.server.app import App
from proxy.server.connections import Listeners, listen
from proxy.server.reloading import POLL_SECS, Loaded, Reloader, load
from proxy.server.supervisor import STOP_SIGNALS, Child, Supervisor
from proxy.store import Store, open_store
from proxy.telemetry.metrics.board import Board, Sheet
from proxy.telemetry.metrics.series import WORKER_RESTARTS
from proxy.telemetry.span_export import exporting
from proxy.wire.operator_input import SettingsError

log = structlog.get_logger()

_Apply = Callable[[Loaded], Coroutine[Any, Any, None]]

# Requests make few cycles, and by default a long history would start a collection every 700 objects.
_GC_THRESHOLD = 100_000
# While a thread reads a large request, each token waits this long for the interpreter, several times over.
_SWITCH_SECS = 0.0005


def serve(reloader: Reloader) -> int:
    """Serves until it is told to stop. Raises OSError when it cannot listen, or SettingsError."""
    config = reloader.loaded.config
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGHUP})  # until there is a handler, it would kill
    credentials.engine_tls(config)  # mistakes show before anything is bound or forked
    store = open_store(config)
    listeners = listen(config, config.workers)
    log.info("listening", url=listeners.url, version=__version__, workers=config.workers)
    if reloader.is_failing:
        log.warning("started_on_last_good")
    reloader.save()
    tune_interpreter()
    if config.workers > 1:
        return _supervise(reloader, listeners, store)
    uvloop.run(_work(reloader, listeners, Board(2), store, 0, None))
    return 0


@asynccontextmanager
async def running(config: Config) -> AsyncIterator[str]:
    """The proxy on the current event loop, whatever `workers` says. Yields its base URL. It never reloads."""
    loaded = load(config)
    async with AsyncExitStack() as stack:
        sink = tracing.TraceSink(stack, None)
        app = App(loaded, Board(), open_store(config), 0, await sink.configure(config), begin_spans=None)
        sink.target = app.target
        listeners = listen(config, workers=1)
        async with app.serving(listeners):
            yield listeners.url


def tune_interpreter() -> None:
    gc.freeze()  # what was imported is never scanned again, so forked workers keep sharing its pages
    gc.set_threshold(_GC_THRESHOLD)
    sys.setswitchinterval(_SWITCH_SECS)


async def _work(
    reloader: Reloader,
    listeners: Listeners,
    board: Board,
    store: Store | None,
    worker: int,
    pipe: socket.socket | None,
) -> None:
    config = reloader.loaded.config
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

    async def apply(loaded: Loaded) -> None:
        app.reload(loaded, await sink.configure(loaded.config))

    async with AsyncExitStack() as stack:
        spans, sink = stack.enter_context(exporting()), tracing.TraceSink(stack, pipe)
        keep_trace = await sink.configure(config)
        app = App(reloader.loaded, board, store, worker, keep_trace, spans.begin if spans else None)
        sink.target = app.target
        async with app.serving(listeners):
            chores = [drain(), _follow(reloader, apply, None if pipe else board.sheet(config.workers))]
            chores += [watch_supervisor(os.getppid())] if pipe else []
            tasks = [asyncio.create_task(chore) for chore in chores]
            await stopped.wait()
            for task in tasks:
                task.cancel()


async def _record(reloader: Reloader, pipes: list[socket.socket], at_start: bool) -> None:
    async def apply(loaded: Loaded) -> None:
        await sink.configure(loaded.config)

    async with AsyncExitStack() as stack:
        sink = tracing.TraceSink(stack, None)
        try:
            await apply(reloader.loaded)
        except SettingsError as error:
            if at_start:
                raise
            log.error("reload_failed", cause=str(error))  # a port that is taken must not end a live server
        stack.callback(asyncio.create_task(_follow(reloader, apply, None)).cancel)
        await tracing.record_from(pipes, sink)


async def _follow(reloader: Reloader, apply: _Apply, sheet: Sheet | None) -> None:
    """Reloads on SIGHUP. The one process that has a sheet for it also watches the files."""
    loop, asked = asyncio.get_running_loop(), asyncio.Event()
    loop.add_signal_handler(signal.SIGHUP, asked.set)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGHUP})

    def apply_on_loop(loaded: Loaded) -> None:
        asyncio.run_coroutine_threadsafe(apply(loaded), loop).result()

    while True:
        with suppress(TimeoutError):
            await asyncio.wait_for(asked.wait(), POLL_SECS if sheet else None)
        was_asked = asked.is_set()
        asked.clear()
        # In a thread, since a file may be on a disk that hangs.
        if was_asked or (reloader.has_files and await asyncio.to_thread(reloader.is_due)):
            await asyncio.to_thread(reloader.reload, sheet, apply_on_loop, was_asked)


def _supervise(reloader: Reloader, listeners: Listeners, store: Store | None) -> int:
    config = reloader.loaded.config
    board = Board(config.workers + 1)
    own_sheet = board.sheet(config.workers)
    pipes = [socket.socketpair() for _ in listeners.main]
    shared = [listeners.metrics] if listeners.metrics else []

    def worker(number: int) -> Child:
        pipe = pipes[number][0]

        def died() -> None:
            sheet = board.sheet(number)
            sheet.set_in_flight(0)
            sheet.add((WORKER_RESTARTS.name,))

        sockets = [listeners.main[number], *shared, pipe]
        return Child(
            lambda: uvloop.run(_work(reloader, listeners, board, store, number, pipe)), sockets, died
        )

    def reload(asked: bool) -> bool:
        """The supervisor reloads first, so that a worker which it starts later has the new settings."""
        return (asked or reloader.is_due()) and reloader.reload(own_sheet, lambda loaded: None, asked)

    ends = [end for _, end in pipes]
    # It keeps the stop signals blocked, and ends after the last worker.
    recorder = Child(lambda: uvloop.run(_record(reloader, ends, reloader.loaded.config is config)), ends)
    recorder.is_wanted = lambda: tracing.wants_traces(reloader.loaded.config)
    return Supervisor([*map(worker, range(config.workers)), recorder], reload).run()
