"""Health routes and /metrics. No reply reveals an address, a model or an engine's error.

A busy engine is not dead: a full queue counts as alive, and so does a token in another stream.
"""

import asyncio
import re
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

import structlog
from aiohttp import web

from proxy.config import Config
from proxy.engines.transport import EngineRequest, collect
from proxy.engines.upstream import Upstream
from proxy.rewrites import prepare_chat
from proxy.server.access import Access
from proxy.server.activity import Activity
from proxy.server.bodies import json_response
from proxy.telemetry.metrics.board import Board
from proxy.wire import engine_errors, jsonio
from proxy.wire.errors import ApiError

log = structlog.get_logger()

_PATIENCE_SECS = 0.5  # under the kubelet's default timeout
_BUSY = re.compile(r"queue is full|overloaded|too many requests", re.IGNORECASE)

_ENGINE_SECS = 3.0  # a stuck engine must not cost the scrape that would show it
_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_PROMETHEUS_TEXT = re.compile(rb"\s*(# |[a-zA-Z_:][\w:]*(\{.*\})? +([-+]?[\d.]|NaN|[-+]Inf))")


class Health:
    def __init__(self, config: Config, upstream: Upstream, access: Access, activity: Activity) -> None:
        self._config = config
        self._upstream = upstream
        self._access = access
        self._activity = activity
        self._running: dict[str, asyncio.Task[bool]] = {}

    async def live(self, _: web.BaseRequest) -> web.Response:
        return _answer(ok=True)

    async def ready(self, _: web.BaseRequest) -> web.Response:
        return _answer(not self._activity.draining and await self.engine_is_up())

    async def generating(self, request: web.BaseRequest) -> web.Response:
        recent = self._activity.relayed_token_recently
        if recent():
            return _answer(ok=True)
        authorization = self._access.for_engine(request)
        probe = self._shared(f"probe {authorization}", lambda: self._probe(authorization))
        # A probe would queue behind other requests, and their tokens already show that the engine works.
        while not probe.done() and not recent():
            await asyncio.wait([probe], timeout=_PATIENCE_SECS)
        return _answer(recent() or probe.result())

    async def engine_is_up(self) -> bool:
        check = self._shared("check", self._upstream.healthy)
        await asyncio.wait([check], timeout=_PATIENCE_SECS)
        if not check.done() and self._activity.relayed_token_recently():
            return True  # too busy to answer
        return await asyncio.shield(check)

    def close(self) -> None:
        for task in self._running.values():
            task.cancel()

    def _shared(self, name: str, start: Callable[[], Coroutine[Any, Any, bool]]) -> asyncio.Task[bool]:
        if name not in self._running:
            self._running[name] = asyncio.create_task(start())
            self._running[name].add_done_callback(lambda _: self._running.pop(name))
        return self._running[name]

    async def _probe(self, authorization: str | None) -> bool:
        timeout_secs = self._config.health_generate_timeout_secs
        try:
            async with asyncio.timeout(timeout_secs):
                await self._generate_one_token(authorization)
        except TimeoutError:
            log.warning("health_probe_failed", cause=f"No token within {timeout_secs:g} s.")
            return False
        except ApiError as error:
            if error.status == 429 or (error.from_engine and _BUSY.search(error.message)):
                return True
            if self._access.mask:
                self._access.mask.over_error(error)
            # The prompt is our own, so only a refusal of the key could quote a secret.
            cause = "The engine wants a valid API key." if error.status in (401, 403) else error.message
            log.warning("health_probe_failed", status=error.status, cause=cause)
            return False
        return True

    async def _generate_one_token(self, authorization: str | None) -> None:
        target = await self._upstream.discover(authorization)
        question = {"model": target.model or "default", "messages": [{"role": "user", "content": "Hi"}]}
        draft = prepare_chat(
            {**question, **target.dialect.alone_fields, "max_tokens": 1}, target, self._config, None
        )
        headers = [("content-type", "application/json")]
        if authorization:
            headers.append(("authorization", authorization))
        request = EngineRequest("POST", "/v1/chat/completions", headers, draft=draft)
        status, body = await collect(self._upstream.transport, request)
        if status != 200 or not _has_choice(body):
            raise engine_errors.from_body(502 if status == 200 else status, body)


def _has_choice(body: bytes) -> bool:
    try:
        reply = jsonio.loads(body)
    except ValueError:
        return False
    return isinstance(reply, dict) and bool(reply.get("choices"))


def _answer(ok: bool) -> web.Response:
    return json_response(200, b'{"status":"ok"}') if ok else json_response(503, b'{"status":"unavailable"}')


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
