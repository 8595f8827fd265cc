"""Workers share the embedded store, and replicas a server that may die."""

import asyncio
import subprocess
import sys

import aiohttp
import pytest
import redis

from proxy.config import Config
from proxy.store import Store
from proxy.wire.operator_input import SettingsError
from tests import command
from tests.conftest import Proxy
from tests.store.conftest import PASSWORD, RESPONSES, TOOL, respond, results, send, thoughts
from tests.store.test_reasoning import GO, chat_step
from tests.support import sockets
from tests.support.metrics import scrape


async def converse(proxies, steps):
    """Each step goes to the next proxy, as soon as the one before it has ended."""
    response = await respond(proxies[-1])
    for step in range(steps):
        proxy = proxies[step % len(proxies)]
        response = await respond(proxy, previous_response_id=response["id"], input=results(response))
    return response


async def test_workers_share_it(model, tmp_path):
    flags = ("--upstream", model.url, "--profile", "kimi-k2.5", "--workers", "2")
    flags += ("--engine", "sglang", "--engine-parsers", "off")
    served = await asyncio.to_thread((serving := command.serving(tmp_path / "log", *flags)).__enter__)
    try:
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True)) as http:
            await converse([Proxy(served.url, http)], 16)
        assert thoughts(model) == [f"Thought {number}." for number in range(1, 17)]
    finally:
        served.process.terminate()
        await asyncio.to_thread(served.process.wait, 30)
        serving.__exit__(None, None, None)


async def test_replicas_share_a_server_whose_entries_have_a_version_and_an_age(start, model, server):
    proxies = [await start(store_url=url) for url in (server.url, server.url.replace("redis", "valkey"))]
    await converse(proxies, 9)
    assert thoughts(model) == [f"Thought {number}." for number in range(1, 10)]
    await chat_step(proxies[1], await chat_step(proxies[0], [GO], stream=True))
    assert thoughts(model) == ["Thought 11."]
    with redis.Redis.from_url(server.url, protocol=2) as client:
        assert all(name.startswith(b"tokenmend:1:") and client.ttl(name) > 0 for name in client.scan_iter())


async def test_a_reply_ends_only_once_the_server_has_it(start, server):
    proxy = await start(store_url=server.url)
    with redis.Redis.from_url(server.url, protocol=2) as client:
        client.client_pause(150, all=False)
        await respond(proxy)
        assert client.dbsize() > 0


async def test_a_server_that_is_full_is_still_read(start, server, logs):
    proxy = await start(store_url=server.url + "?decode_responses=true")
    response = await respond(proxy)
    with redis.Redis.from_url(server.url, protocol=2) as client:
        client.config_set("maxmemory", 1)
    for _ in range(2):
        await respond(proxy, previous_response_id=response["id"], input=results(response))
    assert [line["event"] for line in logs if line["event"].startswith("store")] == ["store_refused"]


async def test_a_damaged_entry_is_a_miss(start, server):
    proxy = await start(store_url=server.url)
    response = await respond(proxy)
    with redis.Redis.from_url(server.url, protocol=2) as client:
        for name in client.scan_iter():
            client.set(name, b"\xff{")
    assert (await send(proxy, RESPONSES, {"previous_response_id": response["id"]}))[0] == 400


@pytest.mark.parametrize("fault", ["kill", "freeze"])
async def test_requests_go_on_when_the_server_fails_under_load(start, model, server, logs, fault):
    proxies = [await start(store_url=server.url) for _ in range(2)]
    stored = await respond(proxies[0])

    async def loop():
        history = [GO]
        for step in range(6):
            body = {"messages": history, "tools": [TOOL]}
            status, reply = await send(proxies[step % 2], "/v1/chat/completions", body)
            assert status == 200
            calls = reply["choices"][0]["message"]["tool_calls"]
            answers = [{"role": "tool", "tool_call_id": call["id"], "content": "x"} for call in calls]
            history = [*history, {"role": "assistant", "tool_calls": calls}, *answers]
            if len(model.generations) > 30:
                getattr(server, fault)()

    await asyncio.gather(*(loop() for _ in range(16)))
    assert not any(thoughts(model))
    status, body = await send(proxies[0], RESPONSES, {"previous_response_id": stored["id"]})
    assert (status, body["error"]["code"]) == (400, "previous_response_not_found")
    assert (await send(proxies[0], f"{RESPONSES}/{stored['id']}", method="DELETE"))[0] == 503
    assert (await scrape(proxies[0])).total("store_failures_total") > 0

    server.kill()
    server.start()
    await sockets.until(lambda: [line["event"] for line in logs].count("store_back") == 2)
    await converse(proxies, 2)
    assert [line["event"] for line in logs].count("store_away") == 2
    assert PASSWORD not in repr(logs)


@pytest.mark.parametrize(
    "url", ["http://:{}@127.0.0.1", "redis://:{}/x@127.0.0.1", "redis://127.0.0.1?{}=1", "{}"]
)
async def test_a_wrong_url_is_refused_and_not_quoted(url):
    with pytest.raises(SettingsError, match="store-url: must be redis://") as raised:
        Store(config := Config(upstream="http://127.0.0.1:1", store_url=url.format(PASSWORD)))
    assert PASSWORD not in f"{raised.value} {config!r}"


def test_the_servers_library_is_needed_only_when_it_is_configured():
    code = """
import sys; sys.modules["redis"] = None
from proxy.config import Config; from proxy.store import Store
Store(Config(upstream="")); print("embedded"); Store(Config(upstream="", store_url="redis://127.0.0.1"))
"""
    ran = subprocess.run([sys.executable, "-c", code], check=False, cwd=command.ROOT, capture_output=True)
    assert ran.stdout == b"embedded\n"
    assert b"pip install 'tokenmend[redis]'" in ran.stderr
