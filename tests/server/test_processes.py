"""Signals and workers, with the real command."""

import asyncio
import contextlib
import json
import signal
import socket
import subprocess

import aiohttp
import psutil
import pytest

from tests import command
from tests.conftest import Proxy
from tests.support import sockets, wire
from tests.support.metrics import scrape

STREAM = {**wire.ASK, "stream": True}


@pytest.fixture
async def serve(engine, tmp_path):
    """Each request opens a new connection, so that requests spread over the workers."""
    async with contextlib.AsyncExitStack() as stack:

        async def start(*flags):
            serving = command.serving(
                tmp_path / "log", "--upstream", engine.url, "--profile", "kimi-k2", *flags
            )
            served = await asyncio.to_thread(stack.enter_context, serving)
            http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True))
            return served, Proxy(served.url, await stack.enter_async_context(http))

        yield start


@pytest.fixture
def go(engine):
    """Streams stop in the middle until this is set."""
    go = asyncio.Event()

    @engine.on_chat
    async def answer(asked):
        if not asked.json.get("stream"):
            asked.reply(wire.completion("ok"))
            return
        asked.begin()
        await asked.send(wire.chunk({"content": "a"}), wire.chunk({"content": " <"}))
        await go.wait()
        await asked.send(wire.chunk({"content": " b"}, "stop"), wire.DONE)
        asked.end()

    return go


def logged(served, event):
    return [record for record in served.records() if record["event"] == event]


async def exit_status(served):
    return await asyncio.to_thread(served.process.wait, 30)


@pytest.mark.parametrize("workers", [1, 3])
async def test_sigterm_fails_readiness_and_lets_streams_finish(serve, go, workers):
    served, proxy = await serve("--workers", str(workers))
    async with proxy.post(json=STREAM) as response:
        served.process.terminate()
        await sockets.until(lambda: len(logged(served, "draining")) == workers)
        served.process.terminate()  # systemd and the supervisor may both send it
        for _ in range(8):
            paths = ("/readyz", "/health", "/livez", "/health_generate")
            assert [(await proxy.get(path)).status for path in paths] == [503, 503, 200, 200]
        late = await proxy.chat()
        assert (late.status, late.headers["connection"]) == (200, "close")
        go.set()
        assert wire.fold(await response.read()) == wire.Answer(content="a < b", finish="stop")
    assert await exit_status(served) == 0


@pytest.mark.parametrize(
    ("number", "flags"),
    [
        (signal.SIGTERM, ["--drain-timeout-secs", "0.1"]),
        (signal.SIGINT, []),
        (signal.SIGINT, ["--workers", "2"]),
    ],
)
async def test_a_stream_that_is_cut_short_gets_its_held_text_and_an_error(serve, go, number, flags):
    served, proxy = await serve(*flags)
    async with proxy.post(json={**STREAM, "tools": [wire.tool("f")]}) as response:
        served.process.send_signal(number)
        body = await response.read()
    assert (wire.fold(body).content, wire.error_of(body)["code"]) == ("a <", "shutting_down")
    assert await exit_status(served) == 0


async def test_workers_share_metrics_health_and_the_limit(engine, serve, go):
    served, proxy = await serve("--workers", "3", "--max-concurrent-requests", "1")
    for number in range(1, 13):
        await proxy.chat()
        await sockets.until(lambda count=number: len(logged(served, "request")) == count)
        assert (await proxy.get("/health_generate")).status == 200
        assert (await scrape(proxy)).total("requests_total") == number
    assert len(engine.generations) == 12
    async with proxy.post(json=STREAM):
        assert {(await proxy.chat()).status for _ in range(8)} == {429}


async def test_dead_workers_are_replaced_and_their_counts_stay(serve, go):
    served, proxy = await serve("--workers", "2")
    for _ in range(6):
        await proxy.chat()
    await sockets.until(lambda: len(logged(served, "request")) == 6)
    async with proxy.post(json=STREAM):
        workers = psutil.Process(served.process.pid).children()
        for worker in workers:
            worker.kill()
        await sockets.until(lambda: len(logged(served, "worker_died")) == 2)
    assert {(await proxy.chat()).status for _ in range(8)} == {200}
    await sockets.until(lambda: len(logged(served, "request")) == 14)
    samples = await scrape(proxy)
    names = ("requests_total", "worker_restarts_total", "requests_in_flight")
    assert [samples.total(name) for name in names] == [14, 2, 0]


async def test_workers_end_when_their_supervisor_is_killed(serve):
    served, _ = await serve("--workers", "2")
    await sockets.until(lambda: len(logged(served, "engine_found")) == 2)
    served.process.kill()
    await sockets.until(lambda: command.status_of(f"{served.url}/livez") is None, 30)
    assert len(logged(served, "draining")) == 2


async def test_one_capture_and_one_inspector_cover_every_worker(serve, tmp_path):
    port, capture = sockets.free_port(), tmp_path / "capture.jsonl"
    served, proxy = await serve("--workers", "3", "--capture-file", str(capture), "--debug-port", str(port))
    ids = [f"request-{number:02}" for number in range(12)]
    for request_id in ids:
        await proxy.chat(request_id=request_id)
    await sockets.until(lambda: capture.exists() and capture.read_bytes().count(b"\n") == len(ids))
    listing = await (await proxy.http.get(f"http://127.0.0.1:{port}/api/requests")).text()
    assert [request_id for request_id in ids if request_id in listing] == ids
    served.process.terminate()
    assert await exit_status(served) == 0
    assert sorted(json.loads(line)["request_id"] for line in capture.read_bytes().splitlines()) == ids


@pytest.mark.parametrize(("flag", "status"), [("--listen", 1), ("--debug-port", 2)])
def test_workers_do_not_start_on_a_port_in_use(flag, status):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        flags = {"--listen": "0", flag: str(taken.getsockname()[1]), "--upstream": "http://127.0.0.1:1"}
        argv = [*command.TOKENMEND, "serve", "--workers", "2", *sum(flags.items(), ())]
        ended = subprocess.run(argv, cwd=command.ROOT, capture_output=True, text=True, timeout=60)
    assert (ended.returncode, "in use" in ended.stderr) == (status, True)


async def test_a_drain_serves_the_request_that_follows_its_last_on_a_kept_connection(serve, go):
    served, _ = await serve()
    async with aiohttp.ClientSession() as http:
        proxy = Proxy(served.url, http)
        async with proxy.post(json=STREAM) as running:
            served.process.send_signal(signal.SIGTERM)
            await sockets.until(lambda: logged(served, "draining"))
            go.set()
            await running.read()
        await asyncio.sleep(0.1)
        async with proxy.post(json=wire.ASK) as following:
            assert (following.status, following.headers["connection"]) == (200, "close")
    assert await asyncio.to_thread(served.process.wait, 30) == 0
