"""The heaviest loads that the default limits accept, with the proxy's memory capped at the chart's limit.

Like a cgroup's, the cap is on resident memory, and passing it kills the proxy. An rlimit would also count
what is only reserved, and orjson reserves up to 16 times the size of a long string that it writes.
Each load prints its peak and the longest wait for /livez; only memory is asserted.
"""

import asyncio
import contextlib
import itertools
import json
import re
import subprocess
import sys
import threading
import time
from collections import Counter
from pathlib import Path

import aiohttp
import psutil
import pytest

from proxy.config import Config
from tests import command
from tests.conftest import Proxy
from tests.support import wire
from tests.support.metrics import scrape

MIB = 1 << 20
CAP, WITH_ROOM_TO_SPARE = 2048 * MIB, 1400 * MIB
CHAT = "/v1/chat/completions"
TOP = {"token": " word", "bytes": [32, 119, 111, 114, 100], "logprob": -1.2345678806304932}
TOKEN = TOP | {"top_logprobs": [TOP] * 20}

pytestmark = pytest.mark.timeout(600)


def kill_beyond_cap(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        watched = psutil.Process(process.pid)
        while watched.memory_info().rss < CAP:
            time.sleep(0.02)
        process.kill()


@pytest.fixture
async def proxy(engine):
    """Nobody reads its log."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    process = subprocess.Popen(  # noqa: ASYNC220
        [sys.executable, "-m", "tests.load.watched", engine.url], cwd=command.ROOT, **pipes
    )
    threading.Thread(target=kill_beyond_cap, args=[process], daemon=True).start()
    url = (await asyncio.to_thread(process.stdout.readline)).decode().strip()
    waits = [0.0]

    async def time_liveness(proxy):
        while True:
            began = time.monotonic()
            async with proxy.get("/livez"):
                waits.append(time.monotonic() - began)
            await asyncio.sleep(0.02)

    with process:
        try:
            async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
                proxy = Proxy(url, http)
                timing = asyncio.create_task(time_liveness(proxy))
                yield proxy
                assert not timing.done()
                timing.cancel()
            status = await asyncio.to_thread(Path(f"/proc/{process.pid}/status").read_text)
        finally:
            process.kill()
    peak, shared = (int(re.search(rf"{name}:\s*(\d+)", status)[1]) << 10 for name in ("VmHWM", "RssShmem"))
    print(f" peak {peak // MIB} MiB, store {shared // MIB} MiB, longest /livez {max(waits):.2f} s")
    assert shared < Config.store_max_bytes + MIB
    assert peak - shared < WITH_ROOM_TO_SPARE


def encoded(**fields):
    return json.dumps({**wire.ASK, "stream": True, **fields}, ensure_ascii=False).encode()


def prompt(size):
    return encoded(request_id="r", messages=[{"role": "user", "content": "x" * size + "\U0001f680"}])


def token_ids(size):
    return b'{"model":"m","stream":true,"prompt":[%b1]}' % (b"12345," * (size // 6))


def functions(count, owner="", **more):
    def schema(number):
        field = {"anyOf": [{"type": "string"}, {"type": "null"}], "description": f"Of {owner} {number}."}
        return {"type": "object", "properties": {f"field_{each}": field for each in range(8)}}

    return [{"name": f"tool_{number}", "parameters": schema(number), **more} for number in range(count)]


def with_tools(offered, **fields):
    return encoded(tools=[{"type": "function", "function": each} for each in offered], **fields)


async def hold(engine, proxy, bodies, path=CHAT, begins=True, fails_first=False, meanwhile=None):
    """Sends each body once the one before is at the engine or refused. A held one counts as 200."""
    arrived, statuses = asyncio.Queue(), Counter()
    attempts = itertools.count()

    async def keep(asked):
        asked.body = b""
        if fails_first and next(attempts) % 2 == 0:
            await asked.stream(wire.stream("Hm</think>"))
            return
        if begins:
            asked.begin()
            await asked.send(wire.chunk({"content": "word"}))
        arrived.put_nowait(200)
        await asked.hung_up()

    async def ask(body):
        with contextlib.suppress(aiohttp.ClientError):  # refused while it was being sent
            async with proxy.post(path, data=body) as response:
                if response.status != 200:
                    return arrived.put_nowait(response.status)
                await response.read()
        return arrived.put_nowait(429)

    engine.routes[CHAT] = engine.routes["/v1/completions"] = keep
    asking = []
    for body in bodies:
        asking.append(asyncio.create_task(ask(body)))
        statuses[await arrived.get()] += 1
    if meanwhile:
        await meanwhile()
    for task in asking:
        task.cancel()
    await asyncio.wait(asking)
    print(dict(statuses), end="")
    return statuses


@pytest.mark.parametrize("path", [CHAT, "/v1/responses"])
async def test_streams_with_the_same_tools(engine, proxy, path):
    flat = [{"type": "function", **each} for each in functions(500)]
    body = with_tools(functions(500)) if path == CHAT else encoded(messages=None, input="Hi", tools=flat)
    assert await hold(engine, proxy, [body] * 600, path) == {200: 600}


async def test_streams_with_tools_of_their_own(engine, proxy):
    statuses = await hold(engine, proxy, (with_tools(functions(500, owner)) for owner in range(300)))
    assert statuses.keys() == {200, 429}


@pytest.mark.parametrize(("make", "path"), [(prompt, CHAT), (token_ids, "/v1/completions")])
async def test_queued_prompts(engine, proxy, make, path):
    statuses = await hold(engine, proxy, [make(4 * MIB)] * 110, path, begins=False)
    assert statuses.keys() == {200, 429}
    assert statuses[200] > 80


async def test_prompts_that_are_kept_for_a_second_try_give_way_to_new_requests(engine, proxy):
    assert await hold(engine, proxy, [prompt(4 * MIB)] * 110) == {200: 110}


async def test_second_attempts_with_the_same_tools(engine, proxy):
    body = with_tools(functions(500))
    assert await hold(engine, proxy, [body] * 600, fails_first=True) == {200: 600}


async def test_the_largest_bodies(engine, proxy):
    tiny_values = encoded(extra=0).replace(b": 0", b":[%b{}]" % (b"{}," * (40 * MIB)))
    assert await hold(engine, proxy, [tiny_values], begins=False) == {413: 1}
    largest = encoded(request_id="r", messages=[{"role": "user", "content": "x" * (127 * MIB)}])
    assert (await hold(engine, proxy, [largest] * 4, begins=False)).keys() == {200, 429}


async def test_the_largest_body_with_an_emoji(engine, proxy):
    """Parsed, each of its characters takes four bytes."""
    assert await hold(engine, proxy, [prompt(127 * MIB)] * 2, begins=False) == {200: 1, 429: 1}


async def test_schemas_that_are_costly_to_compile(engine, proxy):
    engine.says("</think>", wire.kimi_call("form", '{"f0": "a"}'))
    for number in range(120):
        patterns = [rf"^\p{{L}}{{1,16}}-{number}-{each}$" for each in range(400 if number % 2 else 4)]
        fields = {f"f{at}": {"type": "string", "pattern": each} for at, each in enumerate(patterns)}
        form = {"name": "form", "parameters": {"type": "object", "properties": fields}}
        strict = functions(500, number, strict=True) if number % 6 == 0 else []
        async with proxy.post(data=with_tools([form, *strict])) as response:
            assert b'"tool_calls"' in await response.read()


def answer_with_logprobs(engine, tokens):
    entry = json.dumps(TOKEN).encode()
    logprobs = b'{"content":[%b]}' % b",".join([entry] * tokens)
    message = b'{"role":"assistant","content":"Hm</think>Six"}'
    choice = b'{"index":0,"message":%b,"logprobs":%b,"finish_reason":"stop"}' % (message, logprobs)
    reply = b'{"choices":[%b]}' % choice

    @engine.on_chat
    async def answer(asked):
        asked.reply(reply)

    return logprobs


async def test_the_largest_reply_beside_queued_prompts(engine, proxy):
    async def ask():
        assert 240 * MIB < len(answer_with_logprobs(engine, 142_000)) < 256 * MIB
        assert (await proxy.chat(logprobs=True)).status == 200

    assert await hold(engine, proxy, [prompt(4 * MIB)] * 63, begins=False, meanwhile=ask) == {200: 63}


async def test_the_largest_reply_beside_a_full_store(engine, proxy):
    """Both halves of the store are filled several times over, while one conversation goes on."""

    async def respond(**fields):
        async with proxy.post("/v1/responses", json={"model": "m", **fields}) as response:
            engine.asked.clear()
            assert response.status == 200
            return (await response.json())["id"]

    engine.says("</think>Well.")
    unused, going_on = await respond(input="Hi"), None
    for number in range(600):
        if number % 10 == 0:
            engine.says("</think>Well.")
            going_on = await respond(input="Go on.", previous_response_id=going_on)
            engine.says(" ".join(map(str, range(20_000))) + "</think>Well.")
        await respond(input="x" * 400_000)
    async with proxy.get(f"/v1/responses/{unused}") as response:
        assert response.status == 404
    await test_the_largest_reply_beside_queued_prompts(engine, proxy)


@pytest.mark.parametrize("engine_streams", [False, True])
async def test_the_largest_reply_with_stop_strings(engine, proxy, engine_streams):
    if engine_streams:
        choice = {"index": 0, "delta": {"content": "word "}, "logprobs": {"content": [TOKEN] * 20}}
        engine.streams([wire.event({"choices": [choice]})] * 7000 + wire.stream("</think>Six"))
    else:
        answer_with_logprobs(engine, 140_000)
    response = await proxy.chat(logprobs=True, stop="x")
    assert b'"content":"Si"' in response.data
    assert response.data.count(b"top_logprobs") == 140_000


async def test_whole_replies_with_logprobs(engine, proxy):
    logprobs = answer_with_logprobs(engine, 32_768)

    async def ask():
        response = await proxy.chat(logprobs=True)
        assert response.status != 200 or (logprobs in response.data and b"</think>" not in response.data)
        return response.status

    statuses = Counter(await asyncio.gather(*(ask() for _ in range(12))))
    print(dict(statuses), end="")
    assert statuses.keys() <= {200, 429}
    assert statuses[200] >= 6


async def test_a_log_that_nobody_reads(proxy):
    for _ in range(5000):
        assert (await proxy.chat()).status == 200
    await asyncio.sleep(1)
    assert (await scrape(proxy)).total("log_lines_dropped_total") > 0
