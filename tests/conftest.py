"""The real proxy in front of a scripted engine, on real sockets and the event loop that it ships with."""

import asyncio
import contextlib
import io
import sys
from typing import NamedTuple

import aiohttp
import hypothesis
import pytest
import structlog
import uvloop

from proxy import cli
from proxy.config import Config
from proxy.server.run import running
from proxy.telemetry import logs as proxy_logs
from tests.support import wire
from tests.support.engine import Engine

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_asyncio_loop_factories():
    return {"uvloop": uvloop.new_event_loop}


class Proxy:
    def __init__(self, url, http):
        self.url, self.http = url, http

    def get(self, path, **options):
        return self.http.get(self.url + path, **options)

    def post(self, path="/v1/chat/completions", **options):
        return self.http.post(self.url + path, **options)

    async def chat(self, headers=None, **fields):
        """The response, with its whole body in `data`."""
        async with self.post(json={**wire.ASK, **fields}, headers=headers) as response:
            response.data = await response.read()
            return response


@pytest.fixture
async def engine():
    engine = Engine()
    await engine.start()
    yield engine
    await engine.stop()


@pytest.fixture
async def start_proxy(engine):
    """Starts a proxy with these settings. By default it knows a generic model on SGLang with no parsers."""
    async with contextlib.AsyncExitStack() as stack:

        async def start(**settings):
            known = {"engine": "sglang", "profile": "generic", "engine_parsers": "off"}
            config = Config(**{"upstream": engine.url, "listen": "127.0.0.1:0", **known, **settings})
            url = await stack.enter_async_context(running(config))
            http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
            return Proxy(url, await stack.enter_async_context(http))

        yield start


@pytest.fixture
async def proxy(start_proxy):
    return await start_proxy()


@pytest.fixture
def logs():
    with structlog.testing.capture_logs() as lines:
        yield lines


class Ran(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def tokenmend(capsys, monkeypatch, logs):
    """The command, in a thread, so that a scripted engine on this loop can answer it."""
    monkeypatch.setattr(proxy_logs, "configure", lambda config: None)  # it is global
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.delenv("TOKENMEND_API_KEY", raising=False)

    async def run(*argv, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        capsys.readouterr()
        code = await asyncio.to_thread(cli.main, [str(word) for word in argv])
        return Ran(code, *capsys.readouterr())

    return run
