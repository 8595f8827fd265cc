"""The inspector's routes, on loopback only."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from importlib.resources import files
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from proxy import __version__
from proxy.capture.inspector import views
from proxy.capture.ring import Ring
from proxy.config import Config
from proxy.settings.schema import SettingsError
from proxy.wire import jsonio
from proxy.wire.jsonio import JsonObject

# Any port, since a port-forward may change it. Any other name could be a site that rebinds to loopback.
_LOCAL_HOST = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d{1,5})?", re.IGNORECASE)
_FILES = {
    "/": ("page.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
    "/detail.js": ("detail.js", "text/javascript"),
}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:;"
        " base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


@asynccontextmanager
async def inspecting(
    config: Config, ring: Ring, current: Callable[[], Config] | None = None
) -> AsyncIterator[str]:
    """Yields the page's URL. `current` gives the settings after a reload. Raises SettingsError."""
    routes = _Routes(current or (lambda: config), ring)
    app = web.Application(middlewares=[_guard])
    app.add_routes(
        [
            *(web.get(path, _file) for path in _FILES),
            web.get("/api/settings", routes.settings),
            web.get("/api/requests", routes.listing),
            web.get("/api/requests/{number:[0-9]{1,18}}", routes.detail),
            web.get("/api/requests/{number:[0-9]{1,18}}/capture", routes.capture),
        ]
    )
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, "127.0.0.1", config.debug_port).start()
        except OSError as error:
            reason = os.strerror(error.errno or 0)
            raise SettingsError(f"debug-port: cannot listen on {config.debug_port}: {reason}") from None
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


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


class _Routes:
    def __init__(self, current: Callable[[], Config], ring: Ring) -> None:
        self._current = current
        self._ring = ring
        self._summaries: dict[int, JsonObject] = {}

    async def settings(self, _: web.Request) -> web.Response:
        return _json({"version": __version__, "settings": views.settings(self._current())})

    async def listing(self, _: web.Request) -> web.Response:
        """A line is parsed when somebody first looks, and only once."""
        summaries = {}
        for number, line in list(self._ring.lines.items()):
            if (summary := self._summaries.get(number)) is None:
                summary = {"number": number, **views.summary(jsonio.loads(line))}
                await asyncio.sleep(0)  # streams may share this loop
            summaries[number] = summary
        self._summaries = summaries
        return _json(list(reversed(summaries.values())))

    async def detail(self, request: web.Request) -> web.Response:
        return _json(await asyncio.to_thread(views.detail, self._line(request), self._current()))

    async def capture(self, request: web.Request) -> web.Response:
        headers = {"Content-Disposition": 'attachment; filename="capture.jsonl"'}
        return web.Response(body=self._line(request), content_type="application/jsonl", headers=headers)

    def _line(self, request: web.Request) -> bytes:
        if (line := self._ring.lines.get(int(request.match_info["number"]))) is None:
            raise web.HTTPNotFound(text="Newer requests have taken this one's place.")
        return line


def _json(value: Any) -> web.Response:
    return web.Response(body=jsonio.dumps(value), content_type="application/json")
