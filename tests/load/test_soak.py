"""Mixed requests with random disconnects and engine cuts leave nothing behind."""

import asyncio
import json
import os
import random
import re
import subprocess
import sys
from collections import Counter

import aiohttp
import pytest

from tests import command
from tests.conftest import Proxy
from tests.support import sockets, wire
from tests.support.metrics import scrape

ROUNDS, REQUESTS_PER_ROUND, CLIENTS = 10, 10_000, 50
PIECES = ["so", " far", "</think>", *["a <", " b"] * 4, *wire.kimi_call("f", '{"n": "1"}').partition("1")]
SCHEMA = wire.tool("f", n="integer")["function"]["parameters"]
FATES = {"ok": 70, "client leaves": 8, "client leaves in prefill": 4, "engine cut": 6, "engine quits": 4}
FATES |= {"engine refuses": 4, "bad request": 4}
PIECE_IN_REPLY = re.compile(rb'"name": ?"f"')


def request_for(dice, fate):
    """A route and a body. The prompt tells the engine what to do."""
    prompt = f"[{fate}] " + "x" * dice.choice([10, 10, 1000, 50_000])
    messages = 5 if fate == "bad request" else [{"role": "user", "content": prompt}]
    # Schemas vary, so that a cache with no bound would grow. One with a bound is full after two rounds.
    schema = {**SCHEMA, "description": str(dice.random())}
    function = {"name": "f", "parameters": schema, "strict": dice.random() < 0.5}
    bodies = {
        "/v1/chat/completions": {"messages": messages, "tools": [{"type": "function", "function": function}]},
        "/v1/messages": {
            "messages": messages,
            "max_tokens": 99,
            "tools": [{"name": "f", "input_schema": schema}],
        },
        "/v1/responses": {"input": messages, "tools": [{"type": "function", **function}]},
    }
    path = dice.choice(list(bodies))
    return path, {"model": "m", "stream": dice.random() < 0.7, **bodies[path]}


def script(engine, dice):
    @engine.on_chat
    async def answer(asked):
        engine.asked.clear()
        fate = re.search(rb"\[([a-z ]+)\] x", asked.body)[1].decode()
        events = wire.stream(*PIECES, usage=True)
        if fate == "engine refuses":
            asked.reply({"error": "no"}, 500)
        elif fate == "ok" and asked.json.get("stream"):
            await asked.stream(events)
        elif fate == "ok":
            asked.reply(wire.completion("".join(PIECES)))
        else:
            if fate != "client leaves in prefill":
                asked.begin()
                await asked.send(*events[: dice.randrange(1, len(PIECES))])
            if fate == "engine quits":
                asked.end()
            elif fate == "engine cut":
                asked.writer.transport.abort()
            else:
                await asked.hung_up()


async def ask(proxy, dice):
    (fate,) = dice.choices(list(FATES), list(FATES.values()))
    path, body = request_for(dice, fate)
    if fate.startswith("client leaves"):
        _, writer = await sockets.connect(proxy.url)
        writer.write(sockets.post(body, path))
        await asyncio.sleep(dice.random() / 10)
        dice.choice([writer.close, writer.transport.abort])()
        return fate
    async with proxy.post(path, json=body) as response:
        reply = await response.read()
    if fate == "ok":
        assert response.status == 200
        assert PIECE_IN_REPLY.search(reply)
        assert b"<|" not in reply
    else:
        assert b"error" in reply
    return fate


@pytest.mark.timeout(3600)
async def test_soak(engine, tmp_path):
    dice, fates, samples = random.Random(1), Counter(), []
    script(engine, dice)
    log = tmp_path / "log"
    with log.open("wb") as errors:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors, "cwd": command.ROOT}
        small_store = os.environ | {"STORE_BYTES": str(1 << 20)}  # so that it is full after two rounds
        watched = await asyncio.create_subprocess_exec(
            sys.executable, "-m", "tests.load.watched", engine.url, env=small_store, **pipes
        )
    url = (await watched.stdout.readline()).decode().strip()

    async def sample(after_secs):
        await asyncio.sleep(after_secs)
        watched.stdin.write(b"\n")
        return json.loads(await watched.stdout.readline())

    async def at_rest():
        """Once the pool has let go of idle connections. The one that polls the models lapses for moments."""
        return max([await sample(4), await sample(1)], key=lambda held: held["files"])

    async def ask_many(proxy):
        for _ in range(REQUESTS_PER_ROUND // CLIENTS):
            fates[await ask(proxy, dice)] += 1

    try:
        fresh = await at_rest()
        for _ in range(ROUNDS):
            async with aiohttp.ClientSession() as http:
                await asyncio.gather(*(ask_many(Proxy(url, http)) for _ in range(CLIENTS)))
                await Proxy(url, http).get("/metrics")
            samples.append(await at_rest())
            print(fates.total(), samples[-1])
        async with aiohttp.ClientSession() as http:
            assert (await scrape(Proxy(url, http))).total("requests_in_flight") == 0
    finally:
        watched.kill()
        await watched.wait()

    print(dict(fates))
    warm, last = samples[1], samples[-1]
    assert (last["files"], last["tasks"]) == (fresh["files"], fresh["tasks"])
    assert last["rss_mb"] < warm["rss_mb"] * 1.05
    assert last["objects"] < warm["objects"] + 2000
    assert last["blocks"] < warm["blocks"] + 10_000  # strings and bytes too
    assert b'"level":"error"' not in log.read_bytes()
