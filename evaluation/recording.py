"""A server between the proxies and the engine that has each distinct request generated only once.

So every arm repairs the same first attempt, also at a temperature, and a run resumes where it stopped.
"""

import asyncio
import json
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from aiohttp import ClientSession, web
from aiohttp.test_utils import TestServer

from evaluation.replies import Reply, read_stream

_VERSION = 1
_NO_EFFECT_ON_TEXT = ("rid", "request_id", "user", "stream_options")


class Recording:
    def __init__(self, path: Path, upstream: str, session: ClientSession) -> None:
        self.attempts: dict[str, list[Reply]] = defaultdict(list)  # by the request's `user` field
        self._path = path
        self._upstream = upstream
        self._session = session
        self._streams = _load(path)
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[str]:
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", self._answer)
        async with TestServer(app) as server:
            yield f"http://{server.host}:{server.port}"

    async def _answer(self, request: web.Request) -> web.Response:
        body = await request.json() if request.can_read_body else None
        if not body or not body.get("stream"):
            return await self._forward(request, body)
        key = _key(body)
        async with self._locks[key]:
            if key not in self._streams:
                response = await self._forward(request, body)
                if read_stream(response.text or "").finish is None:
                    self.attempts[body.get("user")].append(Reply())
                    return response  # not kept, so that the next run asks again
                self._keep(body, response.text or "")
        self.attempts[body.get("user")].append(read_stream(self._streams[key]))
        return web.Response(text=self._streams[key], content_type="text/event-stream")

    async def _forward(self, request: web.Request, body: Any) -> web.Response:
        async with self._session.request(request.method, self._upstream + request.path_qs, json=body) as got:
            return web.Response(status=got.status, body=await got.read(), content_type=got.content_type)

    def _keep(self, body: dict[str, Any], stream: str) -> None:
        self._streams[_key(body)] = stream
        with self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps({"version": _VERSION, "request": body, "stream": stream}) + "\n")


def _key(body: dict[str, Any]) -> str:
    """Only the top level is sorted: the order of a schema's keys is part of the prompt."""
    return json.dumps({name: body[name] for name in sorted(body) if name not in _NO_EFFECT_ON_TEXT})


def _load(path: Path) -> dict[str, str]:
    path.touch()
    stored = path.read_bytes()
    whole = stored.rfind(b"\n") + 1
    with path.open("r+b") as file:
        file.truncate(whole)  # a run that was killed may have left half a line
    rows = [json.loads(line) for line in stored[:whole].splitlines()]
    if any(row["version"] != _VERSION for row in rows):
        raise SystemExit(f"{path} is from another release. Move it away to start again.")
    return {_key(row["request"]): row["stream"] for row in rows}
