"""The inspector's routes, on loopback only."""

import asyncio
import os
import re
import socket
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from importlib.resources import files
from itertools import count
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from proxy import __version__
from proxy.capture.inspector import prefix, views
from proxy.capture.tracing import DETECTED
from proxy.config import Config
from proxy.wire import jsonio
from proxy.wire.jsonio import JsonObject

_MOST_BYTES = 64 << 20
# Inside a JSON string these quotes would be escaped, so no request's text can spell it.
_TURNED_AWAY = b'"turned_away":true'
_HEAD_BYTES = 100

# Any port, since a port-forward may change it. Any other name could be a site that rebinds to loopback.
_LOCAL_HOST = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d{1,5})?", re.IGNORECASE)
_SCRIPTS = ("page", "parts", "list", "detail", "problems", "output", "request", "settings")
_FILES = {
    "/": ("page.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    **{f"/{name}.js": (f"{name}.js", "text/javascript") for name in _SCRIPTS},
}
_REQUEST = "/api/requests/{id:(?:[0-9a-f]{12}-)?[0-9]{1,18}}"  # a bare number is one of this run
_RUN_HEADER = "Tokenmend-Run"
_RESTARTED = "The proxy has restarted since this request."
_LEFT_THE_RING = "This request has left the ring: newer ones have taken its place."
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:;"
        " base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Ring:
    def __init__(self, most_lines: int, most_bytes: int = _MOST_BYTES) -> None:
        self.most_lines = most_lines
        self.run = os.urandom(6).hex()  # numbers start again with each ring, and with this they never repeat
        self._most_bytes = most_bytes
        self._bytes = 0
        self._numbers = count(1)
        self._turned_away: dict[int, None] = {}  # oldest first
        self.lines: dict[int, bytes] = {}  # oldest first; callers choose request ids, so those may repeat

    def add(self, line: bytes) -> None:
        number = next(self._numbers)
        self.lines[number] = line
        self._bytes += len(line)
        if _TURNED_AWAY in line[:_HEAD_BYTES]:
            self._turned_away[number] = None
        while len(self.lines) > self.most_lines or self._bytes > self._most_bytes:
            # A flood of 401s or 429s must not push out the requests that led up to it.
            is_flooded = len(self._turned_away) > max(self.most_lines // 2, 1)
            oldest = next(iter(self._turned_away if is_flooded else self.lines))
            self._turned_away.pop(oldest, None)
            self._bytes -= len(self.lines.pop(oldest))

    def id_of(self, number: int) -> str:
        return f"{self.run}-{number}"


@web.middleware
async def _guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    if not _LOCAL_HOST.fullmatch(request.headers.get("Host", "")):
        return web.Response(status=403, text="The inspector answers only as localhost or 127.0.0.1.\n")
    response = await handler(request)
    response.headers.update(_HEADERS)
    return response


async def _file(request: web.Request) -> web.Response:
    name, kind = _FILES[request.path]
    return web.Response(
        body=files(__package__).joinpath(name).read_bytes(), content_type=kind, charset="utf-8"
    )


class Inspector:
    def __init__(self, config: Config) -> None:
        self.config = config  # a reload replaces it
        self._ring = Ring(config.debug_requests)
        self._detected: tuple[bytes, float] | None = None  # the last line about discovery, and when it came
        self._conversations = prefix.Conversations()
        self._summaries: dict[int, JsonObject] = {}

    def add(self, line: bytes) -> None:
        if line.startswith(DETECTED):
            self._detected = line, time.monotonic()
        else:
            self._ring.most_lines = self.config.debug_requests
            self._ring.add(line)

    @asynccontextmanager
    async def serving(self, listener: socket.socket) -> AsyncIterator[str]:
        """Yields the page's URL."""
        app = web.Application(middlewares=[_guard])
        routes: dict[str, Handler] = {
            **dict.fromkeys(_FILES, _file),
            "/api/settings": self.settings,
            "/api/requests": self.listing,
            _REQUEST: self.detail,
            f"{_REQUEST}/capture": self.capture,
        }
        app.add_routes(web.get(*route) for route in routes.items())
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await runner.setup()
        try:
            await web.SockSite(runner, listener).start()
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            await runner.cleanup()

    async def settings(self, _: web.Request) -> web.Response:
        shown = {"version": __version__, "settings": views.settings(self.config), "detected": []}
        if found := self._detected:
            shown |= jsonio.loads(found[0]) | {"detected_secs_ago": time.monotonic() - found[1]}
        return _json(shown)

    async def listing(self, _: web.Request) -> web.Response:
        """A line is parsed when somebody first looks, and only once."""
        summaries = {}
        for number, line in list(self._ring.lines.items()):
            if (summary := self._summaries.get(number)) is None:
                summary = {"id": self._ring.id_of(number), "number": number, **views.summary(line)}
                await asyncio.sleep(0)  # streams may share this loop
            summaries[number] = summary
        self._summaries = summaries
        response = _json(list(reversed(summaries.values())))
        response.headers[_RUN_HEADER] = self._ring.run
        return response

    async def detail(self, request: web.Request) -> web.Response:
        return _json(await asyncio.to_thread(self._detail, self._number(request), dict(self._ring.lines)))

    async def capture(self, request: web.Request) -> web.Response:
        number = self._number(request)
        headers = {"Content-Disposition": f'attachment; filename="capture-{self._ring.id_of(number)}.jsonl"'}
        return web.Response(body=self._ring.lines[number], content_type="application/jsonl", headers=headers)

    def _detail(self, number: int, lines: dict[int, bytes]) -> JsonObject:
        shown = {"id": self._ring.id_of(number), **views.detail(lines[number], self.config)}
        shown["previous_turn"] = None
        with suppress(RecursionError):
            if earlier := self._conversations.previous_turn(number, lines):
                compared = prefix.compare(jsonio.loads(lines[earlier]), jsonio.loads(lines[number]))
                shown["previous_turn"] = {"id": self._ring.id_of(earlier), **compared}
        return shown

    def _number(self, request: web.Request) -> int:
        run, _, number = request.match_info["id"].rpartition("-")
        if run not in ("", self._ring.run):
            raise web.HTTPNotFound(text=_RESTARTED)
        if int(number) not in self._ring.lines:
            raise web.HTTPNotFound(text=_LEFT_THE_RING)
        return int(number)


def _json(value: Any) -> web.Response:
    return web.Response(body=jsonio.dumps(value), content_type="application/json")
