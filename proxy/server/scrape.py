"""/metrics: the proxy's series, then the engine's, so that the engine's scrapers keep working."""

import asyncio
import re
from contextlib import suppress

from aiohttp import web

from proxy.config import Config
from proxy.engines.collect import collect
from proxy.engines.transport import EngineRequest
from proxy.engines.upstream import Upstream
from proxy.server.access import Access
from proxy.server.health import Health
from proxy.telemetry.metrics.board import Board
from proxy.wire.errors import ApiError

_ENGINE_SECS = 3.0  # a stuck engine must not cost the scrape that would show it
_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_PROMETHEUS_TEXT = re.compile(rb"\s*(# |[a-zA-Z_:][\w:]*(\{.*\})? +([-+]?[\d.]|NaN|[-+]Inf))")


class Scrape:
    def __init__(
        self, config: Config, upstream: Upstream, access: Access, health: Health, board: Board
    ) -> None:
        self._config = config
        self._upstream = upstream
        self._access = access
        self._health = health
        self._board = board

    async def answer(self, request: web.BaseRequest) -> web.Response:
        from proxy.telemetry.metrics.exposition import render  # prometheus-client would slow the start

        if request.rel_url.path.rstrip("/") != "/metrics":  # the metrics port serves nothing else
            return web.Response(status=404)
        up, theirs = await asyncio.gather(self._engine_is_up(), self._engine_series(request))
        ours = render(self._board, up, self._config.observe)
        return web.Response(body=ours + theirs, headers={"content-type": _CONTENT_TYPE})

    async def _engine_is_up(self) -> bool:
        with suppress(TimeoutError):
            return await asyncio.wait_for(self._health.engine_is_up(), _ENGINE_SECS)
        return False

    async def _engine_series(self, request: web.BaseRequest) -> bytes:
        target = self._upstream.target
        if target is None or self._config.speaks_grpc:
            return b""
        path = target.dialect.metrics_path
        authorization = self._access.for_engine(request)
        asked = EngineRequest("GET", path, [("authorization", authorization)] if authorization else [])
        with suppress(ApiError, TimeoutError):
            async with asyncio.timeout(_ENGINE_SECS):
                status, body = await collect(self._upstream.transport, asked)
                if status in (307, 308):  # `trtllm-serve disaggregated` has it behind a trailing slash
                    asked.path += "/"
                    status, body = await collect(self._upstream.transport, asked)
            if status == 200 and _PROMETHEUS_TEXT.match(body):
                return body.rstrip().removesuffix(b"# EOF").rstrip() + b"\n"
        return b""
