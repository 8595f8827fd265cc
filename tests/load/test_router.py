"""The real smg router over two sidecars, one of which is drained under load."""

import asyncio
import contextlib
import subprocess

import aiohttp

from tests import command
from tests.conftest import Proxy
from tests.support import sockets, wire
from tests.support.engine import Engine

PIECES = ["hm", "</think>", *["word "] * 20, wire.kimi_call("f", '{"n": "1"}')]
ANSWER = wire.Answer("hm", "word " * 20, [["f", '{"n": 1}']], "tool_calls")
CLIENTS, MOST_REQUESTS_EACH = 16, 200


async def start_pod(stack, log):
    engine = Engine()
    await engine.start()
    stack.push_async_callback(engine.stop)
    engine.routes["/v1/models"] = {
        "object": "list",
        "data": [{"id": "m", "object": "model", "owned_by": "sglang"}],
    }
    engine.routes["/model_info"] = engine.routes["/server_info"] = {
        "model_path": "m",
        "served_model_name": "m",
    }
    engine.running = 0

    @engine.on_chat
    async def answer(asked):
        engine.running += 1
        asked.begin()
        for event in wire.stream(*PIECES):
            await asked.send(event)
            await asyncio.sleep(0.03)
        asked.end()
        engine.running -= 1

    serving = command.serving(log, "--upstream", engine.url, "--profile", "kimi-k2.5")
    return engine, await asyncio.to_thread(stack.enter_context, serving)


async def start_router(stack, log, workers):
    port = sockets.free_port()
    flags = f"""--host 127.0.0.1 --port {port}
        --prometheus-host 127.0.0.1 --prometheus-port {sockets.free_port()}
        --policy round_robin --disable-tokenizer-autoload --health-check-interval-secs 1
        --health-failure-threshold 1 --health-success-threshold 1"""
    argv = ["smg", "launch", *flags.split(), *workers]
    output = stack.enter_context(log.open("wb"))
    router = await asyncio.create_subprocess_exec(*argv, stdout=output, stderr=subprocess.STDOUT)
    stack.push_async_callback(router.wait)
    stack.callback(router.kill)
    url = f"http://127.0.0.1:{port}"
    await asyncio.to_thread(command.eventually, lambda: command.status_of(f"{url}/readiness") == 200, 90)
    return Proxy(url, await stack.enter_async_context(aiohttp.ClientSession()))


async def test_a_drain_under_load_breaks_no_stream(tmp_path):
    async with contextlib.AsyncExitStack() as stack:
        (leaving, drained), (staying, kept) = [await start_pod(stack, tmp_path / name) for name in "ab"]
        router = await start_router(stack, tmp_path / "router", ["--worker-urls", drained.url, kept.url])
        replies, enough = [], asyncio.Event()

        async def ask_again_and_again():
            for _ in range(MOST_REQUESTS_EACH):
                replies.append(await router.chat(stream=True, tools=[wire.tool("f", n="integer")]))
                if enough.is_set():
                    return

        async with asyncio.TaskGroup() as load:
            for _ in range(CLIENTS):
                load.create_task(ask_again_and_again())
            await sockets.until(lambda: len(leaving.generations) > 30 and leaving.running > 2, 60)
            drained.process.terminate()
            assert await asyncio.to_thread(drained.process.wait, 60) == 0
            served = len(staying.generations)
            await sockets.until(lambda: len(staying.generations) > served + 50, 60)
            enough.set()

    (drain,) = [record for record in drained.records() if record["event"] == "draining"]
    print(f"{len(replies)} streams; {drain['requests']} ran on the drained pod at SIGTERM")
    assert drain["requests"] > 0
    assert [wire.fold(reply.data) for reply in replies] == [ANSWER] * len(replies)
    streams = [asked for asked in leaving.generations + staying.generations if asked.json.get("stream")]
    assert len(streams) == len(replies)  # none was generated twice
