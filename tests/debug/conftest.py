import asyncio
import io
import sys
from typing import NamedTuple

import pytest

from proxy import cli
from proxy import logs as proxy_logs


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


@pytest.fixture
def inspected(start_proxy, logs):
    """Starts a Kimi proxy whose `inspector` is the page's URL."""

    async def start(**settings):
        proxy = await start_proxy(**{"debug_port": 0, "profile": "kimi-k2.5", **settings})
        proxy.inspector = [line["url"] for line in logs if line["event"] == "inspector_listening"][-1]
        return proxy

    return start
