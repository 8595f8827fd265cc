"""Clients and engines that leave, stall, go silent or fail."""

import asyncio
import json

import pytest

from proxy.apis.chat import ChatEncoder
from proxy.fixers.leaks import Leaks
from tests.support import sockets, wire
from tests.support.metrics import scrape

STREAM = {**wire.ASK, "stream": True}
KIMI_CALL = {"tools": [wire.tool("f", x="string")], "stream": True}


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("phase", ["prefill", "head", "decode"])
async def test_a_client_that_leaves_ends_the_engines_request(engine, proxy, logs, phase, stream):
    reached, ended = asyncio.Event(), asyncio.Event()

    @engine.on_chat
    async def answer(asked):
        if phase != "prefill":
            asked.begin()
        if phase == "decode":
            await asked.send(wire.chunk({"content": "a"}))
        reached.set()
        await asked.hung_up()
        ended.set()

    _, writer = await sockets.connect(proxy.url)
    writer.write(sockets.post({**wire.ASK, "stream": stream}))
    await reached.wait()
    writer.close()
    await asyncio.wait_for(ended.wait(), 10)
    assert [line.get("client_left") for line in logs if line["event"] == "request"] == [True]
    assert (await scrape(proxy)).total("requests_total", status="499") == 1


async def test_a_client_that_hangs_up_after_the_last_event_has_not_left(engine, proxy, logs):
    @engine.on_chat
    async def answer(asked):
        asked.begin()
        await asked.send(*wire.stream("a"))
        await asked.hung_up()

    reader, writer = await sockets.connect(proxy.url)
    writer.write(sockets.post(STREAM))
    await reader.readuntil(wire.DONE)
    writer.close()
    await sockets.until(lambda: any(line["event"] == "request" for line in logs))
    assert (await scrape(proxy)).total("requests_total", status="200") == 1


@pytest.mark.parametrize("ending", ["reset", "close", "end", "done", "half an event", "error event"])
async def test_an_engine_that_stops_early_gives_the_held_text_then_an_error(engine, start_proxy, ending):
    seen = asyncio.Event()
    tails = {
        "done": wire.DONE,
        "half an event": wire.chunk({"content": "x"})[:40],
        "error event": wire.event({"error": {"message": "out of memory", "code": 500}}),
    }

    @engine.on_chat
    async def answer(asked):
        asked.begin()
        await asked.send(wire.chunk({"role": "assistant"}), wire.chunk({"content": "value <|tool"}))
        await seen.wait()
        if ending in ("reset", "close"):
            (asked.writer.transport.abort if ending == "reset" else asked.writer.close)()
            return
        await asked.send(*[tails[ending]] if ending in tails else [])
        asked.end()

    proxy = await start_proxy(profile="kimi-k2")
    async with proxy.post(json={**wire.ASK, **KIMI_CALL}) as response:
        seen.set()
        body = await response.read()  # raises unless the HTTP response is complete
    assert wire.fold(body) == wire.Answer(content="value <|tool")
    assert wire.error_of(body)["type"] == "server_error"


@pytest.mark.parametrize("stream", [True, False])
async def test_an_engine_that_dies_before_it_answers_is_a_502_and_is_not_asked_again(engine, proxy, stream):
    await proxy.chat()

    @engine.on_chat
    async def die(asked):
        asked.writer.transport.abort()

    response = await proxy.chat(stream=stream)
    assert (response.status, json.loads(response.data)["error"]["code"]) == (502, "engine_reply_broken")
    assert len(engine.generations) == 2


async def test_a_pooled_connection_that_the_engine_closed_costs_no_request(engine, proxy):
    for _ in range(20):
        assert (await proxy.chat()).status == 200
        engine.generations[-1].writer.close()
    assert len(engine.generations) == 20


async def test_an_error_in_the_first_event_is_a_status(engine, proxy):
    engine.streams([wire.event({"error": {"message": "bad top_k", "code": 400}}), wire.DONE])
    response = await proxy.chat(stream=True)
    assert (response.status, json.loads(response.data)["error"]["message"]) == (400, "bad top_k")


@pytest.mark.parametrize(
    "body",
    [
        {"object": "error", "message": "no", "type": "BadRequestError", "code": 400},
        {"error": {"message": "no", "code": 400}},
        {"error": "no"},
        {"detail": "no"},
        b"no",
    ],
)
async def test_error_bodies_become_one_shape_and_keep_their_headers(engine, proxy, body):
    @engine.on_chat
    async def refuse(asked):
        asked.reply(body, 400, retry_after=7)

    response = await proxy.chat()
    expected = {"message": "no", "type": "invalid_request_error", "param": None, "code": None}
    assert (response.status, json.loads(response.data)) == (400, {"error": expected})
    assert response.headers["retry-after"] == "7"


async def test_an_overlong_prompt_gets_the_code_that_clients_compact_on(engine, proxy):
    @engine.on_chat
    async def refuse(asked):
        asked.reply({"message": "The input (9 tokens) is longer than the model's context length (8)."}, 400)

    assert json.loads((await proxy.chat()).data)["error"]["code"] == "context_length_exceeded"


async def test_a_fixer_that_throws_is_counted_and_the_stream_goes_on(engine, start_proxy, monkeypatch):
    monkeypatch.setattr(Leaks, "feed", lambda *_: 1 / 0)
    engine.says("a", " b", " c")
    proxy = await start_proxy(profile="kimi-k2")
    assert wire.fold((await proxy.chat(stream=True)).data) == wire.Answer(content="a b c", finish="stop")
    assert (await scrape(proxy)).total("repairs_total", kind="fixer_failed") == 1


@pytest.mark.parametrize("stream", [True, False])
async def test_a_bug_in_an_encoder_is_a_500_and_no_hang(proxy, monkeypatch, stream):
    for method in ("frame", "whole", "end"):
        monkeypatch.setattr(ChatEncoder, method, lambda *_: 1 / 0)
    assert (await proxy.chat(stream=stream)).status == 500


@pytest.mark.parametrize("phase", ["prefill", "held"])
async def test_a_silent_stream_gets_keep_alives(engine, start_proxy, phase):
    go = asyncio.Event()

    @engine.on_chat
    async def answer(asked):
        if phase == "prefill":
            await go.wait()
        asked.begin()
        await asked.send(wire.chunk({"content": "<|tool_calls"}))
        await go.wait()
        await asked.send(wire.chunk({}, "stop"), wire.DONE)
        asked.end()

    proxy = await start_proxy(profile="kimi-k2", keep_alive_secs=0.04)
    async with proxy.post(json={**wire.ASK, **KIMI_CALL}) as response:
        assert await response.content.readexactly(28) == b": keep-alive\n\n" * 2
        go.set()
        assert wire.fold(await response.content.read()).content == "<|tool_calls"


async def test_a_refusal_after_a_keep_alive_is_an_error_event(engine, start_proxy):
    go = asyncio.Event()

    @engine.on_chat
    async def refuse(asked):
        await go.wait()
        asked.reply({"error": "no"}, 400)

    proxy = await start_proxy(keep_alive_secs=0.02)
    async with proxy.post(json=STREAM) as response:
        go.set()
        assert wire.error_of(await response.read())["message"] == "no"


async def test_an_engine_that_never_ends_its_response_after_done_does_not_hold_the_client(
    engine, start_proxy
):
    @engine.on_chat
    async def answer(asked):
        asked.begin()
        await asked.send(b"".join(wire.stream("a")))
        await asked.hung_up()

    proxy = await start_proxy(keep_alive_secs=0.04)
    assert (await proxy.chat(stream=True)).data.endswith(wire.DONE)


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/generate"])
async def test_a_stalled_client_pauses_the_engine(engine, proxy, path):
    piece, most = wire.chunk({"content": "x" * 65536}), 1024
    sent, stalled = 0, asyncio.Event()

    async def flood(asked):
        nonlocal sent
        asked.begin()
        while sent < most and not stalled.is_set():
            sent += 1
            try:
                await asyncio.wait_for(asked.send(piece), 0.5)
            except TimeoutError:
                stalled.set()
        stalled.set()
        await asked.send(wire.chunk({}, "stop"), wire.DONE)
        asked.end()

    engine.routes[path] = flood
    async with proxy.post(path, json=STREAM) as response:
        await stalled.wait()
        assert sent < most // 2  # what the kernel's socket buffers hold
        assert len(wire.fold(await response.read()).content) == sent * 65536


async def test_relayed_bytes_that_break_off_do_not_look_complete(engine, proxy):
    async def die(asked):
        asked.begin()
        await asked.send(b"half")
        asked.writer.close()

    engine.routes["/generate"] = die
    reader, writer = await sockets.connect(proxy.url)
    writer.write(sockets.post({}, "/generate"))
    assert (await reader.read()).endswith(b"4\r\nhalf\r\n")
    writer.close()
