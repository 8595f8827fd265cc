"""/health_generate proves generation at the least cost, and no health reply gives anything away."""

import asyncio

import pytest

from proxy.server import activity
from tests.support import sockets, wire

STREAM = {**wire.ASK, "stream": True}


async def health(proxy, path="/health_generate", **options):
    async with proxy.get(path, **options) as response:
        assert await response.json() == {"status": "ok" if response.status == 200 else "unavailable"}
        return response.status


def probes(engine):
    return [asked for asked in engine.generations if asked.json.get("max_tokens") == 1]


def hold_streams(engine, *events, probe=None):
    """Streams send these events and stay open. A probe gets a token, unless `probe` handles it."""

    @engine.on_chat
    async def answer(asked):
        if asked.json.get("stream"):
            asked.begin()
            await asked.send(*events)
            await asked.hung_up()
        elif probe:
            await probe(asked)
        else:
            asked.reply(wire.completion("a"))


async def test_an_idle_engine_gets_a_one_token_probe_with_its_key(engine, start_proxy):
    proxy = await start_proxy(upstream_api_key="engine-key", api_key=("client-key",))
    assert await health(proxy) == 200
    (probe,) = probes(engine)
    assert (probe.json["model"], probe.headers["authorization"]) == ("m", "Bearer engine-key")


@pytest.mark.parametrize("stream", [True, False])
async def test_a_recent_token_spares_the_probe_for_ten_seconds(engine, proxy, monkeypatch, stream):
    await proxy.chat(stream=stream)
    assert (await health(proxy), len(probes(engine))) == (200, 0)
    monkeypatch.setattr(activity, "_RECENT_SECS", 0)
    assert (await health(proxy), len(probes(engine))) == (200, 1)


@pytest.mark.parametrize(
    ("events", "probed"),
    [
        ([wire.chunk({"content": "a"})], 0),
        ([wire.chunk({"reasoning_content": "a"})], 0),
        ([b": ping\n\n", wire.chunk({"role": "assistant", "content": ""})], 1),
    ],
)
async def test_only_real_tokens_of_a_running_stream_count(engine, proxy, events, probed):
    hold_streams(engine, *events)
    async with proxy.post(json=STREAM):
        assert (await health(proxy), len(probes(engine))) == (200, probed)


async def test_callers_share_one_probe_outside_the_concurrency_limit(engine, start_proxy):
    go = asyncio.Event()

    async def slow(asked):
        await go.wait()
        asked.reply(wire.completion("a"))

    hold_streams(engine, wire.chunk({"role": "assistant"}), probe=slow)
    proxy = await start_proxy(max_concurrent_requests=1, health_generate_timeout_secs=60)
    async with proxy.post(json=STREAM):
        callers = [await sockets.connect(proxy.url) for _ in range(5)]
        for _, writer in callers:
            writer.write(b"GET /health_generate HTTP/1.1\r\nhost: x\r\n\r\n")
        await sockets.until(lambda: probes(engine))
        await health(proxy, "/livez")
        callers.pop(0)[1].close()  # the one that started it
        await health(proxy, "/livez")
        go.set()
        for reader, writer in callers:
            assert b" 200 " in await reader.readline()
            writer.close()
    assert len(probes(engine)) == 1


async def test_a_probe_that_gets_no_token_in_time_fails_and_is_aborted(engine, start_proxy, logs):
    aborted = asyncio.Event()

    async def hang(asked):
        await asked.hung_up()
        aborted.set()

    engine.on_chat(hang)
    proxy = await start_proxy(health_generate_timeout_secs=0.3)
    assert await health(proxy) == 503
    await asyncio.wait_for(aborted.wait(), 10)
    assert [line["cause"] for line in logs if line["event"] == "health_probe_failed"] == [
        "No token within 0.3 s."
    ]


@pytest.mark.parametrize(
    ("status", "body", "verdict"),
    [
        (500, {"error": "CUDA error"}, 503),
        (200, {"error": "CUDA error"}, 503),
        (200, b"<html>", 503),
        (401, {"error": "Unauthorized"}, 503),
        (429, {"error": "slow down"}, 200),
        (503, {"message": "The request queue is full."}, 200),
    ],
)
async def test_a_failing_engine_is_down_and_a_busy_one_is_not(engine, proxy, status, body, verdict):
    @engine.on_chat
    async def answer(asked):
        asked.reply(body, status)

    assert await health(proxy) == verdict


async def test_a_probe_that_queues_behind_running_streams_is_not_a_failure(engine, start_proxy):
    hold_streams(engine, wire.chunk({"content": "a"}), probe=lambda asked: asked.hung_up())
    proxy = await start_proxy(health_generate_timeout_secs=600)
    asking = asyncio.create_task(health(proxy))
    await sockets.until(lambda: probes(engine))
    async with proxy.post(json=STREAM):
        assert await asking == 200


async def test_an_engine_too_busy_for_its_cheap_check_is_ready_while_it_generates(engine, proxy):
    await proxy.chat()
    engine.routes["/ready"] = lambda asked: asked.hung_up()
    assert await health(proxy, "/readyz") == 200


async def test_an_engine_that_is_not_ready_leaves_the_proxy_alive(engine, proxy):
    async def draining(asked):
        asked.reply({"error": "exiting"}, 503)

    await proxy.chat()
    engine.routes["/ready"] = draining
    paths = ("/readyz", "/health", "/livez", "/health_generate")
    assert [await health(proxy, path) for path in paths] == [503, 503, 200, 200]
