"""What a request may keep in memory, and for how long an engine may be silent or wrong."""

import asyncio
import gzip
import json

import pytest

from proxy.engines import upstream
from proxy.request.record import Record
from proxy.server import api_handler, bodies
from tests.support import wire
from tests.support.metrics import scrape


@pytest.fixture
def quick_rechecks(monkeypatch):
    monkeypatch.setattr(upstream, "_RETRY_SECS", 0.01)
    monkeypatch.setattr(upstream, "_RECHECK_SECS", 0.01)


async def until_content_is(proxy, content):
    while True:
        response = await proxy.chat(stream=True)
        if response.status == 200 and wire.fold(response.data).content == content:
            return
        await asyncio.sleep(0.01)


def test_equal_schemas_are_kept_and_counted_once(monkeypatch):
    monkeypatch.setattr(bodies, "_MOST_UNSHARED_BYTES", 0)
    schemas, records = bodies.ToolSchemas(), [Record("chat", "/", "id") for _ in range(2)]
    first, second = ({"f": {"title": "x" * 9000}, "g": {"const": own}} for own in (1, True))
    schemas.keep(records[0], first, 1)
    alone = schemas.size
    schemas.keep(records[1], second, 1)
    assert first["f"] is second["f"]
    assert second["g"]["const"] is True
    assert 9000 < alone < schemas.size < alone + 2000
    for record in records:
        schemas.release(record)
    assert schemas.size == 0


def test_the_schemas_of_an_earlier_attempt_are_shared_and_counted():
    schemas, record = bodies.ToolSchemas(), Record("chat", "/", "id")
    attempts = [{"f": {"title": "x" * 9000}} for _ in range(3)]
    for tools in attempts:
        schemas.keep(record, tools, 1)
    assert attempts[0]["f"] is attempts[1]["f"]
    assert schemas.size > 9000
    schemas.release(record)
    assert schemas.size == 0


async def test_slow_schemas_are_fitted_in_a_thread(engine, start_proxy, monkeypatch):
    monkeypatch.setattr(api_handler, "_LOOP_SECS", -1)
    tool = wire.tool("f", fitted_in_a_thread="integer")
    tool["function"]["strict"] = True
    assert (await (await start_proxy(profile="kimi-k2")).chat(tools=[tool])).status == 200
    assert "fitted_in_a_thread" in json.dumps(engine.generations[0].json["response_format"])


@pytest.mark.parametrize(("most", "status"), [(4 << 20, 200), (1 << 20, 502)])
async def test_a_large_whole_reply_is_repaired_up_to_its_limit(engine, start_proxy, most, status):
    reply = wire.completion("Hm</think>Six")
    reply["choices"][0]["logprobs"] = logprobs = {"content": [{"token": "]" * 1000}] * 1500}
    engine.routes["/v1/chat/completions"] = reply
    response = await (await start_proxy(profile="kimi-k2.5", max_reply_bytes=most)).chat()
    assert response.status == status
    if status == 200:
        (choice,) = json.loads(response.data)["choices"]
        assert (choice["message"]["content"], choice["logprobs"]) == ("Six", logprobs)


async def test_the_idle_timeout_runs_from_the_first_output(engine, start_proxy):
    @engine.on_chat
    async def hang(asked):
        asked.begin()
        await asked.send(wire.chunk({"role": "assistant"}))
        await asyncio.sleep(0.15)
        await asked.send(wire.chunk({"content": "half"}))
        await asked.hung_up()

    proxy = await start_proxy(engine_idle_timeout_secs=0.05, keep_alive_secs=0.04)
    data = (await proxy.chat(stream=True)).data
    assert data.index(b"half") < data.index(b"engine_idle_timeout")
    assert (await scrape(proxy)).total("engine_errors_total", kind="idle_timeout") == 1


@pytest.mark.parametrize("stream", [True, False])
async def test_a_compressed_reply_is_read(engine, proxy, stream):
    plain = b"".join(wire.stream("ok")) if stream else json.dumps(wire.completion("ok")).encode()

    @engine.on_chat
    async def compress(asked):
        kind = "text/event-stream" if stream else "application/json"
        asked.reply(gzip.compress(plain), content_type=kind, content_encoding="gzip")

    assert (await proxy.chat(stream=stream)).data == plain
    assert engine.generations[0].headers["accept-encoding"] == "identity"


async def test_a_comment_may_hold_the_word_data(engine, start_proxy):
    engine.streams([b": data: hi\n" + event for event in wire.stream("Hm</think>Six")])
    data = (await (await start_proxy(profile="kimi-k2.5")).chat(stream=True)).data
    assert wire.fold(data.replace(b": data: hi\n", b"")).content == "Six"


@pytest.mark.parametrize("status", [404, 429, 500, 200])
async def test_the_profile_follows_the_list_of_models(engine, start_proxy, quick_rechecks, status):
    async def at_first(asked):
        asked.reply({"data": [{"id": "meta-llama/Llama-3.3-70B-Instruct"}]}, status)

    engine.routes["/v1/models"] = at_first
    engine.says("Hm</think>Six")
    proxy = await start_proxy(profile="auto")
    is_up = status in (200, 404)
    assert (await proxy.chat()).status == (200 if is_up else 503)
    async with proxy.get("/readyz") as ready:
        assert ready.status == (200 if is_up else 503)
    engine.routes["/v1/models"] = {"data": [{"id": "moonshotai/Kimi-K2.5"}]}
    await asyncio.wait_for(until_content_is(proxy, "Six"), 10)


async def test_waiting_requests_share_one_discovery(engine, start_proxy):
    async def slowly_refuse(asked):
        await asyncio.sleep(0.3)
        asked.reply({}, 503)

    engine.routes["/v1/models"] = slowly_refuse
    proxy = await start_proxy(profile="auto")
    assert {each.status for each in await asyncio.gather(*(proxy.chat() for _ in range(8)))} == {503}
    assert len(engine.asked) < 4


@pytest.mark.parametrize("shape", ["whole", "stream", "stream_stopped_early"])
async def test_a_large_reply_with_stop_strings_keeps_its_logprobs(engine, start_proxy, shape):
    logprobs = {"content": [{"token": "]" * 1000}] * 750}
    if shape == "whole":
        reply = wire.completion("Hm</think>Six")
        reply["choices"][0]["logprobs"] = {"content": logprobs["content"] * 2}
        engine.routes["/v1/chat/completions"] = reply
    else:
        piece = wire.event({"choices": [{"index": 0, "delta": {"content": "Hm"}, "logprobs": logprobs}]})
        engine.streams([piece, piece, *wire.stream("</think>Si" if shape == "stream" else "</think>Six")])
    response = await (await start_proxy(profile="kimi-k2.5")).chat(stop="x", logprobs=True)
    (choice,) = json.loads(response.data)["choices"]
    assert choice["message"]["content"] == "Si"
    assert choice["logprobs"] == {"content": logprobs["content"] * 2}


async def test_the_reply_limit_holds_when_a_stream_is_answered_whole(engine, start_proxy):
    engine.routes["/v1/chat/completions"] = wire.completion("w" * 300_000)
    response = await (await start_proxy(max_reply_bytes=100_000)).chat(stream=True)
    assert (response.status, b"larger than 100000" in response.data) == (502, True)


async def test_an_observed_reply_beyond_the_limit_is_relayed_and_not_held(engine, start_proxy, logs):
    engine.routes["/v1/chat/completions"] = wire.completion("<think>Hm.</think>" + "w" * 300_000)
    response = await (await start_proxy(profile="qwen3", observe=True, max_reply_bytes=100_000)).chat()
    assert wire.fold(response.data).content.endswith("w" * 300_000)
    assert not any(line.get("repairs") for line in logs)
