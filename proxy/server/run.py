"""Starts and stops the server."""

import asyncio
import signal
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

import structlog
import uvloop
from aiohttp import web

from proxy import __version__
from proxy.config import Config
from proxy.engines.upstream import Upstream
from proxy.server.gateway import Gateway

log = structlog.get_logger()

_BACKLOG = 4096


def serve(config: Config) -> int:
    """Serves until SIGTERM or SIGINT. Raises OSError when it cannot listen."""
    uvloop.run(_serve(config))
    return 0


@asynccontextmanager
async def running(config: Config) -> AsyncIterator[str]:
    """The proxy on the current event loop. Yields its base URL."""
    async with AsyncExitStack() as stack:
        upstream = Upstream(config)
        stack.push_async_callback(upstream.transport.close)
        server = web.Server(Gateway(config, upstream).handle, handler_cancellation=True, access_log=None)
        runner = web.ServerRunner(server)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, *config.listen_address, backlog=_BACKLOG).start()
        stack.callback(asyncio.create_task(upstream.watch()).cancel)
        host, port = runner.addresses[0][:2]
        yield f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


async def _serve(config: Config) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with running(config) as url:
        log.info("listening", url=url, version=__version__)
        await stop.wait()
