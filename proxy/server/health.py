"""Health routes. Their replies reveal no address, model or engine error."""

from collections.abc import Awaitable, Callable

from aiohttp import web

from proxy.engines.upstream import Upstream
from proxy.server.bodies import json_response

Probe = Callable[[], Awaitable[web.Response]]


class Health:
    def __init__(self, upstream: Upstream) -> None:
        self._upstream = upstream

    def routes(self) -> dict[str, Probe]:
        return {"/livez": self.live, "/health": self.ready, "/readyz": self.ready}

    async def live(self) -> web.Response:
        return _answer(ok=True)

    async def ready(self) -> web.Response:
        return _answer(await self._upstream.healthy())


def _answer(ok: bool) -> web.Response:
    return json_response(200, b'{"status":"ok"}') if ok else json_response(503, b'{"status":"unavailable"}')
