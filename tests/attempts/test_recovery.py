"""--recover through the running proxy."""

import asyncio
import json
from dataclasses import replace

import anthropic
import openai
import pytest

from proxy.catalog.profiles import FAMILIES
from proxy.engines.upstream import Upstream
from tests.support import wire
from tests.support.metrics import scrape
from tests.support.offline import recovered
from tests.support.work import lines_run

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": CITY}}]
OBAN, LEITH, WRONG = {"city": "Oban"}, {"city": "Leith"}, {"town": "Leith"}
USAGE = {"stream_options": {"include_usage": True}}
LOOP = ["Let me check again. "] * 300

both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@pytest.fixture
def start(start_proxy):
    def start(profile="qwen3-instruct", **settings):
        return start_proxy(profile=profile, **{"recover": ("invalid_call", "empty_turn", "loop"), **settings})

    return start


def calls(*arguments):
    bodies = [json.dumps({"name": "weather", "arguments": each}) for each in arguments]
    return "\n".join(f"<tool_call>\n{body}\n</tool_call>" for body in bodies)


def says(text, finish="stop"):
    async def answer(asked):
        if not asked.json.get("stream"):
            asked.reply(wire.completion(text, finish))
            return
        pieces = [text[at : at + 3] for at in range(0, len(text), 3)]
        await asked.stream(wire.stream(*pieces, finish=finish, usage="stream_options" in asked.json))

    return answer


async def fails(asked):
    asked.reply({"error": {"message": "Out of memory."}}, 500)


async def breaks_off(asked):
    asked.begin()
    await asked.send(wire.chunk({"role": "assistant"}))
    asked.writer.close()


def never_ends(pieces, left=None):
    async def answer(asked):
        asked.begin()
        await asked.send(*wire.stream(*pieces)[:-2])
        await asked.hung_up()
        if left:
            left.set()

    return answer


def in_turn(engine, *answers):
    remaining = iter(answers)
    # Discovery probes TensorRT-LLM first.
    engine.on_chat(lambda asked: (fails if b"the sea" in asked.body else next(remaining))(asked))


def arguments_of(response):
    return [json.loads(text) for _, text in wire.fold(response.data).calls]


def documents(response):
    return [json.loads(response.data)] if response.data.startswith(b"{") else wire.documents(response.data)


@both_ways
async def test_only_the_invalid_call_is_replaced(engine, start, logs, stream):
    proxy = await start()
    in_turn(engine, says("Looking.\n" + calls(OBAN, WRONG, {"city": "Ayr"})), says(calls(OBAN, LEITH)))
    response = await proxy.chat(tools=TOOLS, stream=stream, max_tokens=100, **USAGE)
    assert arguments_of(response) == [OBAN, LEITH, {"city": "Ayr"}]
    answer = wire.fold(response.data)
    assert (answer.content.strip(), answer.finish) == ("Looking.", "tool_calls")
    usages = [doc["usage"] for doc in documents(response) if doc.get("usage")]
    assert usages == [{"prompt_tokens": 11, "completion_tokens": 14, "total_tokens": 25}]
    second = engine.generations[1].json
    assert (second["max_tokens"], second["continue_final_message"]) == (93, True)
    assert second["messages"][-1]["content"].strip() == "Looking."
    assert '"Oban"' in json.dumps(second["response_format"])
    assert (await scrape(proxy)).total("attempts_total", cause="invalid_call", outcome="ok") == 1
    (line,) = [line for line in logs if line["event"] == "request" and "attempts" in line]
    assert (line["attempts"], line["call_checks"]) == (
        ["first:invalid_call", "invalid_call:ok"],
        {"valid": 3},
    )


@pytest.mark.parametrize(("note", "leads"), [("Oban", True), ("Oban " * 500, False)], ids=["short", "long"])
async def test_a_call_of_another_tool_leads_up_to_the_invalid_one(engine, start, note, leads):
    noted = calls({"text": note}).replace("weather", "note") + "\n"
    in_turn(engine, says(noted + calls(WRONG)), says(noted * leads + calls(LEITH)))
    response = await (await start()).chat(tools=[*TOOLS, wire.tool("note", text="string")])
    assert arguments_of(response) == [{"text": note}, LEITH]
    assert ("note" in json.dumps(engine.generations[1].json["response_format"])) == leads


@both_ways
@pytest.mark.parametrize(
    "second",
    [
        fails,
        breaks_off,
        says(calls({"place": "Leith"})),
        says(calls(OBAN)),
        says(calls(LEITH)[:-16], "length"),
    ],
    ids=["refused", "broken", "invalid", "copy", "cut"],
)
async def test_a_second_try_that_is_no_better_leaves_the_first(engine, start, stream, second):
    in_turn(engine, says(calls(OBAN, WRONG)), second)
    response = await (await start()).chat(tools=TOOLS, stream=stream)
    assert (response.status, arguments_of(response)) == (200, [OBAN, WRONG])
    assert wire.fold(response.data).finish == "tool_calls"
    assert b"error" not in response.data
    assert response.data.count(wire.DONE) == stream


@pytest.mark.parametrize(
    ("finish", "fields"), [("length", {}), ("stop", {"max_tokens": 7}), ("stop", {"n": 2})]
)
async def test_there_is_no_second_try_without_tokens_or_for_several_choices(engine, start, finish, fields):
    in_turn(engine, says(calls(WRONG), finish))
    assert arguments_of(await (await start()).chat(tools=TOOLS, **fields)) == [WRONG]
    assert len(engine.generations) == 1


async def test_a_valid_call_that_the_engine_parsed_keeps_its_bytes(engine, start):
    head = {"index": 0, "id": "call_1", "type": "function", "function": {"name": "weather", "arguments": ""}}
    pieces = [{"index": 0, "function": {"arguments": text}} for text in ('{"city": "', "Ob", "an", '"}')]
    events = wire.stream(
        "So", ".", *({"tool_calls": [each]} for each in (head, *pieces)), finish="tool_calls"
    )
    engine.streams(events)
    assert (await (await start(engine_parsers="on")).chat(tools=TOOLS, stream=True)).data == b"".join(events)


@pytest.mark.parametrize("most", [200, 4_000_000])
async def test_a_long_call_arrives_whole(engine, start, most):
    long = {"city": "Llanfair " * 150}
    in_turn(engine, says(calls(long, OBAN)))
    response = await (await start(max_held_chars=most)).chat(tools=TOOLS, stream=True)
    assert arguments_of(response) == [long, OBAN]


@pytest.mark.parametrize(("name", "field"), [("trtllm", "response_format"), ("generic", "tool_choice")])
async def test_an_engine_that_cannot_continue_gets_the_request_with_a_constraint(engine, start, name, field):
    in_turn(engine, says("Looking.\n" + calls(WRONG)), says(calls(LEITH)))
    assert arguments_of(await (await start(engine=name)).chat(tools=TOOLS)) == [LEITH]
    second = engine.generations[-1].json
    assert second["messages"] == wire.ASK["messages"]
    assert "weather" in json.dumps(second[field])


@both_ways
@pytest.mark.parametrize(
    ("name", "message"),
    [("sglang", {"content": "The clock.</think>"}), ("vllm", {"content": "", "reasoning": "The clock."})],
)
async def test_reasoning_alone_is_continued(engine, start, logs, stream, name, message):
    in_turn(engine, says("The clock."), says("It is six, or a little later than that."))
    response = await (await start("kimi-k2.5", engine=name)).chat(stream=stream, **USAGE)
    assert wire.fold(response.data) == wire.Answer(
        "The clock.", "It is six, or a little later than that.", [], "stop"
    )
    assert response.data.count(b'"assistant"') == 1
    assert [doc["usage"]["completion_tokens"] for doc in documents(response) if doc.get("usage")] == [14]
    second = engine.generations[1].json
    assert (second["messages"][-1], second["add_generation_prompt"]) == (
        {"role": "assistant", **message},
        False,
    )
    assert not any("unrepaired" in line for line in logs)


@both_ways
@pytest.mark.parametrize("second", [fails, breaks_off, says("")], ids=["refused", "broken", "empty"])
async def test_a_turn_that_stays_empty_ends_as_it_did(engine, start, stream, second):
    in_turn(engine, says("The clock."), second)
    response = await (await start("kimi-k2.5")).chat(stream=stream)
    assert wire.fold(response.data) == wire.Answer("The clock.", "", [], "stop")
    assert b"error" not in response.data


async def test_an_engine_that_cannot_continue_is_asked_without_reasoning(engine, start):
    in_turn(engine, says("The clock."), says("Six."))
    response = await (await start("kimi-k2.5", engine="trtllm")).chat()
    assert wire.fold(response.data).content == "Six."
    assert engine.generations[-1].json["chat_template_kwargs"]["thinking"] is False


@both_ways
async def test_messages_joins_three_attempts(engine, start, stream):
    proxy = await start("qwen3")
    in_turn(engine, says("<think>Hm.</think>"), says("Looking." + calls(WRONG)), says(calls(LEITH)))
    request = {**wire.ASK, "max_tokens": 2000, "tools": [{"name": "weather", "input_schema": CITY}]}
    request["thinking"] = {"type": "enabled", "budget_tokens": 1024}
    async with anthropic.AsyncAnthropic(base_url=proxy.url, api_key="unused") as client:
        if stream:
            async with client.messages.stream(**request) as events:
                message = await events.get_final_message()
        else:
            message = await client.messages.create(**request)
    thought, text, call = message.content
    assert (thought.thinking, text.text, call.input) == ("Hm.", "Looking.", LEITH)
    assert (message.stop_reason, message.usage.input_tokens, message.usage.output_tokens) == (
        "tool_use",
        11,
        21,
    )


@both_ways
async def test_responses_gets_the_mended_call(engine, start, stream):
    proxy = await start()
    in_turn(engine, says(calls(WRONG)), says(calls(LEITH)))
    request = {
        "model": "m",
        "input": "Go.",
        "tools": [{"type": "function", "name": "weather", "parameters": CITY}],
    }
    async with openai.AsyncOpenAI(base_url=f"{proxy.url}/v1", api_key="unused") as client:
        if stream:
            async with client.responses.stream(**request) as events:
                response = await events.get_final_response()
        else:
            response = await client.responses.create(**request)
    assert [json.loads(item.arguments) for item in response.output] == [LEITH]
    assert (response.status, response.usage.output_tokens) == ("completed", 14)


@both_ways
async def test_a_loop_in_reasoning_is_left_out_of_the_next_prompt(engine, start, stream):
    in_turn(engine, never_ends(LOOP) if stream else says("".join(LOOP), "length"), says("Six."))
    answer = wire.fold((await (await start("kimi-k2.5", keep_alive_secs=0.1)).chat(stream=stream)).data)
    assert (answer.content, answer.finish) == ("Six.", "stop")
    assert engine.generations[1].json["messages"][-1]["content"] == "Let me check again. </think>"


@pytest.mark.parametrize("pieces", [LOOP, [calls(OBAN)[:-14], *["    "] * 1200]], ids=["answer", "arguments"])
async def test_a_loop_elsewhere_ends_as_length(engine, start, pieces):
    left = asyncio.Event()
    in_turn(engine, never_ends(pieces, left))
    response = await (await start(keep_alive_secs=0.1)).chat(tools=TOOLS, stream=True, **USAGE)
    await left.wait()
    assert (wire.fold(response.data).finish, len(engine.generations)) == ("length", 1)
    assert not [doc for doc in documents(response) if doc.get("usage")]


async def test_after_a_stopped_loop_responses_has_no_usage_and_messages_the_prompts_size(engine, start):
    engine.routes["/tokenize"] = {"count": 11}
    in_turn(engine, never_ends(LOOP), never_ends(LOOP))
    proxy = await start(keep_alive_secs=0.1)
    async with proxy.post("/v1/responses", json={"model": "m", "input": "Go.", "stream": True}) as response:
        assert wire.documents(await response.read())[-1]["response"]["usage"] is None
    async with proxy.post("/v1/messages", json={**wire.ASK, "max_tokens": 9000, "stream": True}) as response:
        usage = wire.documents(await response.read())[-2]["usage"]
    assert (usage["input_tokens"], usage["output_tokens"]) == (11, 0)


async def test_an_estimate_bounds_the_next_attempt_and_is_no_usage(engine, start):
    in_turn(engine, never_ends(LOOP), says("Six."))
    response = await (await start("kimi-k2.5", keep_alive_secs=0.1)).chat(
        stream=True, max_tokens=9000, **USAGE
    )
    assert wire.fold(response.data).content == "Six."
    assert 0 < engine.generations[1].json["max_tokens"] <= 9000 - len(LOOP) // 2
    assert not [doc for doc in documents(response) if doc.get("usage")]


async def test_keep_alives_go_out_during_a_second_try_and_a_disconnect_ends_it(engine, start):
    left = asyncio.Event()
    in_turn(engine, says(calls(WRONG)), never_ends([calls(LEITH)[:-16]], left))
    proxy = await start(keep_alive_secs=0.04)
    async with proxy.post(json={**wire.ASK, "tools": TOOLS, "stream": True}) as response:
        async for line in response.content:
            assert b"weather" not in line
            if line.startswith(b":") and len(engine.generations) == 2:
                break
        response.close()
    await left.wait()


async def test_a_capture_keeps_each_attempt_and_replays(engine, start, tmp_path, tokenmend):
    path = tmp_path / "capture.jsonl"
    in_turn(engine, says(calls(WRONG)), says(calls(LEITH)))
    await (await start(capture_file=path)).chat(tools=TOOLS)
    while not path.read_text().endswith("\n"):  # noqa: ASYNC110 (another thread writes it)
        await asyncio.sleep(0.01)
    entry = json.loads(path.read_text())
    first, second = entry["attempts"]
    assert first["from_engine"] == entry["from_engine"]
    assert "town" in first["from_engine"]["text"]
    assert "structural_tag" in second["request"]["text"]
    assert "structural_tag" not in first["request"]["text"]
    replayed = await tokenmend("replay", path)
    assert (replayed.code, "town" in replayed.out) == (0, True)


@both_ways
@pytest.mark.parametrize("first", [calls(WRONG), "<think>Hm."], ids=["invalid_call", "empty_turn"])
async def test_a_second_try_that_never_answers_is_ended(engine, start, stream, first):
    in_turn(engine, says(first), lambda asked: asked.hung_up())
    proxy = await start("qwen3", engine_idle_timeout_secs=0.1, keep_alive_secs=0.1)
    response = await proxy.chat(tools=TOOLS, stream=stream)
    assert (response.status, len(engine.generations)) == (200, 2)
    assert wire.fold(response.data).finish in ("stop", "tool_calls")


async def test_a_second_try_that_the_engine_aborts_leaves_the_first(engine, start):
    in_turn(engine, says("The clock."), says("It is s", "abort"))
    request = {**wire.ASK, "max_tokens": 2000, "thinking": {"type": "adaptive"}}
    async with (await start("kimi-k2.5")).post("/v1/messages", json=request) as response:
        message = await response.json()
    assert [block["type"] for block in message["content"]] == ["thinking"]


async def test_a_second_try_keeps_the_profile_of_the_first(engine, start, monkeypatch):
    upstreams, configure = [], Upstream.configure
    monkeypatch.setattr(Upstream, "configure", lambda self, *a: (upstreams.append(self), configure(self, *a)))

    async def changes_profile(asked):
        upstreams[0].target = replace(upstreams[0].target, family=FAMILIES["kimi-k2"])
        await says(calls(WRONG))(asked)

    in_turn(engine, changes_profile, says(calls(LEITH)))
    assert arguments_of(await (await start()).chat(tools=TOOLS)) == [LEITH]


async def test_a_refused_second_try_is_changed_like_any_other(engine, start):
    async def too_long(asked):
        asked.reply({"error": {"message": "max_tokens=93 exceeds the context"}}, 400)

    in_turn(engine, says(calls(WRONG)), too_long, says(calls(LEITH)))
    assert arguments_of(await (await start()).chat(tools=TOOLS, max_tokens=100)) == [LEITH]
    assert "max_tokens" not in engine.generations[2].json


def test_mending_many_calls_takes_linear_work():
    def mend(count):
        wrong, right = ([{key: str(number)} for number in range(count)] for key in ("town", "city"))
        texts = calls(*wrong), calls(*right)
        answer = recovered({"tools": TOOLS}, "qwen3-instruct", *texts, recover=("invalid_call",))
        assert [json.loads(text) for _, text in answer.calls] == right

    mend(2)
    assert lines_run(mend, 200) < 2.1 * lines_run(mend, 100)
