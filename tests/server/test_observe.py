"""Observe mode changes nothing, and counts what the proxy would have done."""

import json

import pytest

from proxy.relay.reply import Reply
from proxy.wire.operator_input import SettingsError
from tests.capture import traffic
from tests.support import wire
from tests.support.metrics import scrape

PIECES = ["hm", "</think>", wire.kimi_call("f", '{"n": "1"}')]
REQUEST = {
    **wire.ASK,
    "request_id": "r",
    "tools": [wire.tool("f", n="integer")],
    "thinking": {"type": "enabled"},
}


def changes(samples):
    names = ("tokenmend_repairs_total", "tokenmend_rewrites_total")
    return [sample for sample in samples.all if sample.name in names and sample.value]


@pytest.mark.parametrize("stream", [True, False])
async def test_both_directions_keep_their_bytes_and_the_counts_are_the_real_ones(engine, start_proxy, stream):
    engine.says(*PIECES)
    body = json.dumps({**REQUEST, "stream": stream}, indent=1).encode()
    whole = json.dumps(wire.completion("".join(PIECES))).encode()
    observer, repairer = [await start_proxy(profile="kimi-k2.5", observe=on) for on in (True, False)]

    async with observer.post(data=body, headers={"X-Request-Id": "mine"}) as response:
        assert await response.read() == (b"".join(wire.stream(*PIECES)) if stream else whole)
    assert (engine.generations[0].body, engine.generations[0].headers["x-request-id"]) == (body, "mine")
    await (await repairer.post(data=body)).read()
    observed = await scrape(observer)
    assert changes(observed) == changes(await scrape(repairer)) != []
    assert observed.total("build_info", mode="observe") == 1


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("api", ["messages", "responses"])
async def test_repairs_are_counted_on_the_engines_own_routes(engine, start_proxy, api, stream):
    engine.says(traffic.REASONING, "</think>", traffic.CALL)
    body = traffic.session(api, 0, stream=stream, thinking={"type": "adaptive"})
    # With nothing to repair, a proxy encodes the reply as an engine with no parsers would.
    unparsed = await traffic.ask(await start_proxy(profile="generic"), api, "a", body)

    async def answer(asked):
        await asked.stream([unparsed.data]) if stream else asked.reply(unparsed.data)

    engine.routes[traffic.PATHS[api]] = answer
    observer, repairer = [await start_proxy(profile="kimi-k2.5", observe=on) for on in (True, False)]
    assert (await traffic.ask(observer, api, "a", body)).data == unparsed.data
    await traffic.ask(repairer, api, "a", body)
    observed = await scrape(observer)
    assert changes(observed) == changes(await scrape(repairer))
    assert observed.total("repairs_total", fixer="coercion") == 2


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/messages", "/v1/responses"])
@pytest.mark.parametrize("body", [b"{", b'{"messages": 5}', json.dumps(wire.ASK).encode()])
async def test_the_engine_judges_every_request_and_its_errors_keep_their_shape(
    engine, start_proxy, path, body
):
    async def refuse(asked):
        asked.reply(b"engine says no", 422)

    engine.routes[path] = refuse
    proxy = await start_proxy(observe=True)
    async with proxy.post(path, data=body) as response:
        assert (response.status, await response.read()) == (422, b"engine says no")
    assert [asked.body for asked in engine.asked if asked.path == path] == [body]


async def test_a_stream_without_a_finish_gets_no_error_event(engine, start_proxy):
    engine.streams([wire.chunk({"content": "a <"})])
    proxy = await start_proxy(observe=True, profile="kimi-k2")
    assert (await proxy.chat(stream=True)).data == wire.chunk({"content": "a <"})
    assert (await scrape(proxy)).total("engine_errors_total", kind="broken_reply") == 1


async def test_a_bug_in_the_rehearsal_never_reaches_the_client(start_proxy, monkeypatch):
    monkeypatch.setattr(Reply, "feed", lambda *_: 1 / 0)
    proxy = await start_proxy(observe=True)
    assert (await proxy.chat(stream=True)).data == b"".join(wire.stream("ok"))


async def test_grpc_cannot_be_observed(start_proxy):
    with pytest.raises(SettingsError, match="needs an HTTP engine"):
        await start_proxy(observe=True, upstream="grpc://127.0.0.1:1")
