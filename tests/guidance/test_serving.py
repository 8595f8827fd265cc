"""Guided requests through the running proxy, and what happens when the engine refuses the grammar."""

import asyncio
import json

import pytest

from proxy.server import router
from tests.guidance.asking import PORT, tool, written
from tests.support import wire
from tests.support.metrics import scrape

CALL = written("kimi-k2", ("tides", {"port": "Oban"}))
NO_GRAMMAR = {"object": "error", "message": "Failed to compile structural_tag grammar: no", "code": 400}

both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@pytest.fixture
async def proxy(start_proxy):
    return await start_proxy(profile="kimi-k2")


def status(code, doc):
    async def answer(asked):
        asked.reply(doc, code)

    return answer


def events(*sent):
    return lambda asked: asked.stream([*sent, wire.DONE])


def refuses_grammars(engine, refuse):
    @engine.on_chat
    async def answer(asked):
        if "response_format" in asked.json:
            await refuse(asked)
        elif asked.json.get("stream"):
            await asked.stream(wire.stream(CALL))
        else:
            asked.reply(wire.completion(CALL))


async def outcomes(proxy):
    samples = (await scrape(proxy)).all
    return {
        s.labels["outcome"]: s.value for s in samples if s.name.endswith("guided_requests_total") and s.value
    }


@both_ways
async def test_a_guided_call_is_counted(engine, proxy, stream):
    engine.says(CALL)
    response = await proxy.chat(tools=[tool()], stream=stream)
    assert wire.fold(response.data).calls == [["tides", '{"port": "Oban"}']]
    assert engine.generations[0].json["response_format"]["type"] == "structural_tag"
    assert await outcomes(proxy) == {"guided": 1}
    assert (await scrape(proxy)).total("tool_calls_total", schema="valid") == 1


@pytest.mark.parametrize(
    ("stream", "refuse"),
    [
        (False, status(400, NO_GRAMMAR)),
        (True, status(400, NO_GRAMMAR)),
        (False, status(422, {"detail": "Extra inputs are not permitted"})),
        (True, events(wire.event({"error": NO_GRAMMAR}))),
        (True, events(wire.event({"error": {"message": "Grammar preprocessing timed out"}}))),
    ],
)
async def test_a_refused_grammar_is_taken_off_once(engine, proxy, logs, stream, refuse):
    refuses_grammars(engine, refuse)
    response = await proxy.chat(tools=[tool()], tool_choice="required", stream=stream, request_id="mine")
    assert (response.status, wire.fold(response.data).finish) == (200, "tool_calls")
    first, second = (asked.json for asked in engine.generations)
    assert (first["tool_choice"], second["tool_choice"]) == ("auto", "required")
    assert first["rid"] != second["rid"] == engine.generations[1].headers["x-request-id"]
    assert await outcomes(proxy) == {"refused": 1}
    (line,) = [line for line in logs if line.get("guidance")]
    assert (line["engine_request_id"], line["status"], line["call_checks"]) == (
        second["rid"],
        200,
        {"valid": 1},
    )
    assert "Oban" not in str(logs)


@pytest.mark.parametrize(
    ("stream", "fail"),
    [
        (False, status(400, {"message": "The input is longer than the model's context length."})),
        (False, status(400, {"error": {"message": "Must be positive.", "param": "temperature"}})),
        (False, status(429, {"message": "Busy."})),
        (False, status(401, {"message": "No key."})),
        (False, status(500, {"message": "The grammar rejected a token."})),
        (False, status(200, {"error": {"message": "The grammar rejected a token."}})),
        (True, events(wire.event({"error": {"message": "Aborted.", "code": 400}}))),
        (True, events(wire.chunk({"content": "<|tool"}), wire.event({"error": NO_GRAMMAR}))),
        (True, events()),
    ],
)
async def test_no_second_try_after_another_error_or_once_it_may_have_begun(engine, proxy, stream, fail):
    refuses_grammars(engine, fail)
    response = await proxy.chat(tools=[tool()], stream=stream)
    assert b'"error"' in response.data
    assert len(engine.generations) == 1
    assert await outcomes(proxy) == {"guided": 1}


async def test_an_error_that_stays_without_the_grammar_is_not_blamed_on_it(engine, proxy):
    engine.on_chat(status(400, {"message": "top_p must be in (0, 1]."}))
    response = await proxy.chat(tools=[tool()])
    assert (response.status, json.loads(response.data)["error"]["message"]) == (
        400,
        "top_p must be in (0, 1].",
    )
    assert len(engine.generations) == 2
    assert await outcomes(proxy) == {"guided": 1}


async def test_the_callers_own_grammar_is_never_taken_off(engine, proxy):
    refuses_grammars(engine, status(400, NO_GRAMMAR))
    response = await proxy.chat(tools=[tool()], response_format={"type": "structural_tag", "format": {}})
    assert (response.status, len(engine.generations)) == (400, 1)
    assert await outcomes(proxy) == {"caller_constraint": 1}


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        ("/v1/messages", {**wire.ASK, "max_tokens": 99, "tools": [{"input_schema": PORT}]}),
        (
            "/v1/responses",
            {"model": "m", "input": "Go.", "tools": [{"type": "function", "parameters": PORT}]},
        ),
    ],
)
@both_ways
async def test_the_other_apis_are_guided_and_fall_back(engine, proxy, path, fields, stream):
    refuses_grammars(engine, status(400, NO_GRAMMAR))
    tools = [fields["tools"][0] | {"name": "tides", "strict": True}]
    async with proxy.post(path, json=fields | {"tools": tools, "stream": stream}) as response:
        assert (response.status, "Oban" in await response.text()) == (200, True)
    assert await outcomes(proxy) == {"refused": 1}


async def test_counting_tokens_needs_no_grammar(engine, proxy):
    tools = [{"name": "tides", "input_schema": PORT, "strict": True}]
    async with proxy.post("/v1/messages/count_tokens", json={**wire.ASK, "tools": tools}) as response:
        assert response.status == 200
    assert not any(b"structural_tag" in asked.body for asked in engine.asked)
    assert await outcomes(proxy) == {}


async def test_observe_mode_sends_no_grammar_and_still_counts_violations(engine, start_proxy):
    proxy = await start_proxy(profile="kimi-k2", observe=True, guided_calls="always")
    engine.says(written("kimi-k2", ("tides", {})))
    await proxy.chat(tools=[tool()])
    assert engine.generations[0].json == {**wire.ASK, "tools": [tool()]}
    assert await outcomes(proxy) == {}
    assert (await scrape(proxy)).total("tool_calls_total", schema="invalid") == 1


@both_ways
async def test_the_record_lists_each_attempt_and_only_the_final_error(engine, proxy, monkeypatch, stream):
    ended = asyncio.Queue()
    monkeypatch.setattr(router, "log_request", ended.put_nowait)
    refuses_grammars(engine, status(400, NO_GRAMMAR))
    await proxy.chat(tools=[tool()], tool_choice="required", stream=stream)
    record = await ended.get()
    first, second = record.attempts
    assert (first.cause, first.outcome) == ("first", "error")
    assert (second.cause, second.outcome) == ("grammar_refused", "ok")
    assert first.start_secs <= first.end_secs <= second.start_secs <= second.end_secs
    assert record.error is None


async def test_an_engine_that_refuses_room_for_reasoning_gets_the_callers_constraint(engine, start_proxy):
    @engine.on_chat
    async def answer(asked):
        is_tag = asked.json["response_format"]["type"] == "structural_tag"
        asked.reply(*((NO_GRAMMAR, 400) if is_tag else (wire.completion('{"port": "Oban"}'), 200)))

    proxy = await start_proxy(profile="kimi-k2.5")
    response = await proxy.chat(response_format={"type": "json_object"})
    assert wire.fold(response.data).content == '{"port": "Oban"}'
    sent = [asked.json["response_format"]["type"] for asked in engine.generations]
    assert sent == ["structural_tag", "json_object"]
