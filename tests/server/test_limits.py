"""Each limit refuses quickly and names itself, and real use stays below all of them."""

import asyncio
import gzip
import json

import pytest

from proxy.wire import jsonio
from tests.support import sockets, wire

HEAD = b"POST /v1/chat/completions HTTP/1.1\r\nhost: x\r\n"


def nested(levels):
    return b'{"messages":[],"extra":%b%b}' % (b"[" * (levels - 1), b"]" * (levels - 1))


@pytest.mark.parametrize("expect", [b"", b"expect: 100-continue\r\n"])
async def test_a_declared_size_is_refused_before_the_body_comes(proxy, expect):
    assert await sockets.status_of(proxy.url, HEAD + expect + b"content-length: 999999999\r\n\r\n") == 413


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/embeddings"])
@pytest.mark.parametrize("form", ["plain", "chunked", "gzip"])
@pytest.mark.parametrize("size", [5001, 8 << 20])
async def test_a_large_body_is_refused_however_it_is_sent(engine, start_proxy, path, form, size):
    proxy = await start_proxy(max_body_bytes=5000)
    body = b" " * size
    options = {
        "plain": {"data": body},
        "chunked": {"data": body, "chunked": True},
        "gzip": {"data": gzip.compress(body, 1), "headers": {"content-encoding": "gzip"}},
    }
    async with proxy.post(path, **options[form]) as response:
        assert (response.status, (await response.json())["error"]["code"]) == (413, "request_too_large")
    assert not [asked for asked in engine.asked if asked.path == path]


async def test_a_prompt_of_millions_of_tokens_passes(engine, proxy):
    messages = [{"role": "user", "content": "word " * 2_000_000}]
    assert (await proxy.chat(messages=messages, request_id="r")).status == 200
    assert engine.generations[0].json["messages"] == messages


@pytest.mark.parametrize("awkward", [b"", b'"s":"\\ud800",', b'"n":123456789012345678901234567890,'])
@pytest.mark.parametrize("levels", [jsonio.MOST_DEPTH, jsonio.MOST_DEPTH + 1, 900, 100_000])
async def test_nesting_has_one_limit(proxy, levels, awkward):
    body = b'{"request_id":"r",' + awkward + nested(levels)[1:]
    async with proxy.post(data=body) as response:
        assert response.status == (200 if levels <= jsonio.MOST_DEPTH else 400)
        assert response.status == 200 or "nested" in (await response.json())["error"]["message"]


@pytest.mark.parametrize(
    "definition",
    [
        {"$ref": "#/$defs/a"},
        {"anyOf": [{"$ref": "#/$defs/a"}] * 8},
        {"allOf": [{"$ref": "#/$defs/a"}, {"$ref": "#"}]},
    ],
)
async def test_a_schema_whose_references_loop_leaves_the_call_as_it_is(engine, start_proxy, definition):
    parameters = {"type": "object", "properties": {"x": {"$ref": "#/$defs/a"}}, "$defs": {"a": definition}}
    tool = {"type": "function", "function": {"name": "f", "parameters": parameters}}
    engine.says(wire.kimi_call("f", '{"x": "1"}'))
    proxy = await start_proxy(profile="kimi-k2")
    assert wire.fold((await proxy.chat(tools=[tool])).data).calls == [["f", '{"x": "1"}']]


async def test_an_endless_event_ends_the_stream(engine, start_proxy):
    @engine.on_chat
    async def answer(asked):
        asked.begin()
        await asked.send(wire.chunk({"content": "a"}), b"data: " + b"x" * 5000)
        await asked.hung_up()

    proxy = await start_proxy(max_event_bytes=4096)
    assert "too large" in wire.error_of((await proxy.chat(stream=True)).data)["message"]


async def test_held_text_is_released_at_its_limit(engine, start_proxy):
    text = '["' + "x" * 500  # a constrained answer, or the start of the reasoning

    @engine.on_chat
    async def answer(asked):
        asked.begin()
        await asked.send(*(wire.chunk({"content": text[at : at + 60]}) for at in range(0, len(text), 60)))
        await asked.hung_up()

    proxy = await start_proxy(profile="kimi-k2.5", max_held_chars=100)
    request = {**wire.ASK, "stream": True, "response_format": {"type": "json_object"}}
    async with proxy.post(json=request) as response:
        released = wire.fold(await response.content.readuntil(b"\n\n")).reasoning
    assert released == text[:120]


async def test_requests_beyond_the_limit_get_a_429_until_one_ends(engine, start_proxy):
    go = asyncio.Event()

    @engine.on_chat
    async def answer(asked):
        await go.wait()
        asked.reply(wire.completion("ok"))

    proxy = await start_proxy(max_concurrent_requests=2)
    running = [asyncio.create_task(proxy.chat()) for _ in range(2)]
    await sockets.until(lambda: len(engine.generations) == 2)
    refused = await proxy.chat()
    assert (refused.status, refused.headers["retry-after"]) == (429, "1")
    assert json.loads(refused.data)["error"]["type"] == "rate_limit_error"
    go.set()
    assert [(await each).status for each in [*running, proxy.chat()]] == [200, 200, 200]


@pytest.mark.parametrize("earlier_requests", [0, 1])
async def test_slow_headers_end_the_connection(start_proxy, earlier_requests):
    proxy = await start_proxy(header_timeout_secs=0.2)
    reader, writer = await sockets.connect(proxy.url)
    for _ in range(earlier_requests):
        writer.write(sockets.post(wire.ASK))
        await reader.readuntil(b"}}")
    writer.write(HEAD)
    assert (await reader.read()).startswith(b"HTTP/1.1 408")
    writer.close()


async def test_the_header_limit_spares_long_replies_and_idle_connections(engine, start_proxy):
    @engine.on_chat
    async def answer(asked):
        await asyncio.sleep(0.6)
        asked.reply(wire.completion("ok"))

    proxy = await start_proxy(header_timeout_secs=0.4)
    reader, writer = await sockets.connect(proxy.url)
    writer.write(sockets.post(wire.ASK))
    await reader.readuntil(b"}}")
    await asyncio.sleep(0.6)
    writer.write(b"GET /livez HTTP/1.1\r\nhost: x\r\n\r\n")
    assert b" 200 " in await reader.readline()
    writer.close()


async def test_a_slow_body_gets_a_408(start_proxy):
    proxy = await start_proxy(body_timeout_secs=0.05)
    assert await sockets.status_of(proxy.url, sockets.post(wire.ASK)[:-1]) == 408


async def test_broken_http_gets_a_400_that_quotes_nothing(proxy, logs):
    reader, writer = await sockets.connect(proxy.url)
    writer.write(HEAD + b"authorization: Bearer " + b"secret" * 2000 + b"\r\n\r\n")
    reply = await reader.read()
    writer.close()
    assert b" 400 " in reply
    assert b"secret" not in reply
    assert "secret" not in str(logs)


async def test_two_thousand_streams_run_at_once(engine, proxy):
    count, everyone = 2000, asyncio.Event()
    arrived = 0

    @engine.on_chat
    async def answer(asked):
        nonlocal arrived
        asked.begin()
        await asked.send(wire.chunk({"content": asked.json["user"]}))
        arrived += 1
        if arrived == count:
            everyone.set()
        await everyone.wait()
        await asked.send(wire.chunk({}, "stop"), wire.DONE)
        asked.end()

    replies = await asyncio.gather(*(proxy.chat(stream=True, user=str(number)) for number in range(count)))
    assert [wire.fold(reply.data).content for reply in replies] == [str(number) for number in range(count)]


def of_size(size, **fields):
    return {"messages": [{"role": "user", "content": "x" * size}], **fields}


@pytest.mark.parametrize("size", [2000, 2 << 20])
async def test_bodies_in_memory_have_a_limit_together(engine, start_proxy, size):
    proxy = await start_proxy(max_buffered_bytes=size // 2 * 3)
    waiting, go = asyncio.Event(), asyncio.Event()

    @engine.on_chat
    async def slowly(asked):
        waiting.set()
        await go.wait()
        asked.reply(wire.completion("ok"))

    first = asyncio.create_task(proxy.chat(**of_size(size)))
    await waiting.wait()
    async with proxy.post(json=of_size(size)) as refused:
        assert (refused.status, refused.headers["retry-after"]) == (429, "1")
    go.set()
    assert (await first).status == 200
    assert (await proxy.chat(**of_size(2 * size))).status == 200  # alone, and nothing is left counted


async def test_a_running_stream_holds_no_share_of_that_limit(engine, start_proxy):
    proxy = await start_proxy(max_buffered_bytes=3000, keep_alive_secs=0.05)

    @engine.on_chat
    async def endless(asked):
        if not asked.json.get("stream"):
            return asked.reply(wire.completion("ok"))
        asked.begin()
        await asked.send(wire.chunk({"content": "One"}))
        return await asked.hung_up()

    async with proxy.post(json=of_size(2000, stream=True)) as running:
        await running.content.readuntil(b"One")
        await running.content.readuntil(b"keep-alive")
        assert (await proxy.chat(**of_size(2000))).status == 200
