"""Stop strings end the answer and the generation, and never the reasoning."""

import asyncio
import json
import random

import pytest

from proxy.catalog.dialects import GENERIC, SGLANG
from proxy.catalog.profiles import FAMILIES
from proxy.catalog.target import Target
from proxy.config import Config
from proxy.events import Finish, Text
from proxy.rewrites import prepare_chat
from proxy.wire.errors import ApiError
from tests.fixers.harness import cut, play
from tests.support import wire
from tests.support.offline import new_reply

PIECES = ["END is", " last.", "</think>", "1. fig", " E", "ND", " more"]
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def prepared(profile="kimi-k2.5", dialect=SGLANG, off=(), parsers=False, **fields):
    target = Target(dialect, FAMILIES[profile], splits_reasoning=parsers, parses_calls=parsers)
    body = json.loads(json.dumps({**wire.ASK, "stop": ["END"], **fields}))
    return prepare_chat(body, target, Config(upstream="http://engine", disable_fixer=off), None)


@pytest.fixture
async def kimi(start_proxy):
    return await start_proxy(profile="kimi-k2.5")


def never_ends(engine, *choices):
    """The event is set once the proxy has hung up."""
    hung_up = asyncio.Event()

    @engine.on_chat
    async def answer(asked):
        assert "stop" not in asked.json
        counts = asked.json.get("stream_options", {}).get("continuous_usage_stats")
        asked.begin()
        for index, pieces in enumerate(choices):
            for count, piece in enumerate(pieces, 1):
                extra = {"usage": {"prompt_tokens": 9, "completion_tokens": count}} if counts else {}
                await asked.send(wire.chunk({"content": piece}, index=index, **extra))
        await asked.hung_up()
        hung_up.set()

    return hung_up


@pytest.mark.parametrize(
    ("options", "left"),
    [
        ({}, None),
        ({"profile": "gpt-oss"}, None),
        ({"profile": "generic", "parsers": True}, None),
        ({"stop": ["END", "</think>"]}, ["</think>"]),
        ({"profile": "generic"}, ["END"]),
        ({"profile": "qwen3-instruct"}, ["END"]),
        ({"chat_template_kwargs": {"thinking": False}}, ["END"]),
        ({"off": ("reasoning",)}, ["END"]),
        ({"profile": "qwen3-instruct", "tools": [wire.tool("tides")]}, None),
    ],
)
def test_what_the_engine_is_left_with(options, left):
    assert prepared(**options).body.get("stop") == left


@pytest.mark.parametrize("stop", [[7], ["END"] * 65, ["END" * 400]])
def test_what_the_proxy_cannot_match_is_not_left_to_stop_the_reasoning(stop):
    with pytest.raises(ApiError) as raised:
        prepared(stop=stop)
    assert (raised.value.status, raised.value.param) == (400, "stop")


def test_a_whole_reply_is_streamed_only_where_nothing_is_lost_by_it():
    assert prepared().body["stream"] is True
    assert "stream" not in prepared(dialect=GENERIC).body
    assert "stream" not in prepared(parsers=True, tools=[wire.tool("tides")]).body


def test_the_answer_ends_at_the_first_match_however_it_is_cut():
    rng = random.Random(0)
    for _ in range(200):
        reasoning, answer, *stops = ("".join(rng.choices("ab", k=size)) for size in (8, 8, 3, 4))
        keep = rng.random() < 0.5
        turn = prepared(stop=stops, include_stop_str_in_output=keep).turn
        events = [Text(f"{reasoning}</think>{answer}"), Finish("length")]
        reply = play(turn, cut(events, [rng.randint(1, 30)]))
        expected = answer, "length"
        for end in range(len(answer), 0, -1):
            for stop in stops:
                if answer[:end].endswith(stop):
                    expected = answer[: end if keep else end - len(stop)], "stop"
        assert (reply.reasoning, reply.content, reply.finish) == (reasoning, *expected)


@both_ways
async def test_the_generation_is_ended_with_true_usage(engine, kimi, stream):
    hung_up = never_ends(engine, PIECES, ["</think>", "ENDs"])
    usage = {"stream_options": {"include_usage": True}} if stream else {}
    data = (await kimi.chat(stop="END", n=2, stream=stream, **usage)).data
    assert wire.fold(data) == wire.Answer("END is last.", "1. fig ", [], "stop")
    assert wire.fold(data, 1) == wire.Answer(finish="stop")
    docs = wire.documents(data) if stream else [json.loads(data)]
    counts = [doc["usage"] for doc in docs if doc.get("usage")]
    assert counts == [{"prompt_tokens": 9, "completion_tokens": 8, "total_tokens": 17}]
    await hung_up.wait()


@both_ways
async def test_messages_names_the_match(engine, kimi, stream):
    never_ends(engine, PIECES)
    request = {**wire.ASK, "max_tokens": 99, "stop_sequences": ["!", "END"], "stream": stream}
    async with kimi.post("/v1/messages", json={**request, "thinking": {"type": "enabled"}}) as response:
        last = wire.documents(await response.read())[-2] if stream else await response.json()
    ending = last.get("delta", last)
    assert (ending["stop_reason"], ending["stop_sequence"]) == ("stop_sequence", "END")
    assert (last["usage"]["input_tokens"], last["usage"]["output_tokens"]) == (9, 6)


@both_ways
async def test_a_reply_without_a_match_is_whole(engine, kimi, stream):
    engine.says(*PIECES[:5], finish="length")
    data = (await kimi.chat(stop="END", stream=stream)).data
    assert wire.fold(data) == wire.Answer("END is last.", "1. fig E", [], "length")


@both_ways
async def test_an_engine_that_does_not_stream_is_cut_too(engine, kimi, stream):
    engine.routes["/v1/chat/completions"] = wire.completion("".join(PIECES), "length")
    data = (await kimi.chat(stop="END", stream=stream)).data
    assert wire.fold(data) == wire.Answer("END is last.", "1. fig ", [], "stop")


@pytest.mark.parametrize(
    ("ending", "status"), [([], 502), ([wire.event({"error": {"message": "no", "code": 400}})], 400)]
)
async def test_a_failed_stream_fails_the_whole_reply(engine, kimi, ending, status):
    engine.streams([wire.chunk({"content": "Hm"}), *ending])
    assert (await kimi.chat(stop="END")).status == status


@both_ways
async def test_they_hold_in_a_second_try(engine, start_proxy, stream):
    proxy = await start_proxy(profile="kimi-k2.5", recover=("empty_turn",))

    @engine.on_chat
    async def answer(asked):
        is_second = asked.json["messages"][-1]["role"] == "assistant"
        await asked.stream(wire.stream(*(PIECES[3:] if is_second else PIECES[:2]), usage=not stream))

    data = (await proxy.chat(stop="END", stream=stream)).data
    assert wire.fold(data) == wire.Answer("END is last.", "1. fig ", [], "stop")


WIPE = wire.tool("wipe", path="string", dry_run="boolean")
CUT = "<tool_call>\n<function=wipe>\n<parameter=path>\n/data\n</parameter>"
REST = "\n\n<parameter=dry_run>\ntrue\n</parameter>\n</function>\n</tool_call>"


@both_ways
@pytest.mark.parametrize(("profile", "lead"), [("qwen3.5", "Hm.</think>"), ("qwen3-coder", "")])
async def test_a_call_that_a_stop_string_cuts_is_not_finished(engine, start_proxy, stream, profile, lead):
    engine.says(lead, CUT, REST)
    response = await (await start_proxy(profile=profile)).chat(tools=[WIPE], stop="\n\n", stream=stream)
    answer = wire.fold(response.data)
    assert (answer.calls, answer.finish) == ([["wipe", '{"path": "/data"']], "length")


async def test_nor_is_one_that_the_engine_cut_at_a_stop_string(engine, start_proxy):
    reply = wire.completion(CUT)
    reply["choices"][0]["matched_stop"] = "\n\n"
    engine.routes["/v1/chat/completions"] = reply
    proxy = await start_proxy(profile="qwen3-coder", disable_fixer=("reasoning",))
    assert wire.fold((await proxy.chat(tools=[WIPE], stop="\n\n")).data).finish == "length"


async def test_a_folded_reply_keeps_the_engines_calls_and_logprobs(engine, kimi):
    head = {"index": 0, "id": "c1", "type": "function", "function": {"name": "wipe", "arguments": ""}}
    pieces = [{"index": 0, "function": {"arguments": text}} for text in ('{"path": "', "a", "b", "c", '"}')]
    words = [
        {"index": 0, "delta": {"content": text}, "logprobs": {"content": [{"token": text}]}} for text in "xyz"
    ]
    events = wire.stream(*({"tool_calls": [each]} for each in (head, *pieces)), finish="tool_calls")
    engine.streams([*(wire.event({**wire.HEADER, "choices": [word]}) for word in words), *events])
    data = (await kimi.chat(tools=[WIPE], stop="END")).data
    assert wire.fold(data) == wire.Answer("xyz", "", [["wipe", '{"path": "abc"}']], "tool_calls")
    assert [each["token"] for each in json.loads(data)["choices"][0]["logprobs"]["content"]] == [*"xyz"]


async def test_an_engine_that_counts_only_at_its_end_is_read_that_far(engine, start_proxy):
    engine.says(*PIECES)
    proxy = await start_proxy(profile="kimi-k2.5", engine="generic")
    data = (await proxy.chat(stop="END", stream=True, stream_options={"include_usage": True})).data
    assert wire.fold(data) == wire.Answer("END is last.", "1. fig ", [], "stop")
    assert [doc["usage"] for doc in wire.documents(data) if doc.get("usage")] == [wire.USAGE]


@both_ways
def test_tokens_stay_on_the_fast_lane(stream):
    fields = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
    reply, _ = new_reply({**wire.ASK, "stop": "END", **fields}, "kimi-k2.5")
    if not stream:
        reply.output.fold()
    words = [f" word{number}" for number in range(200)]
    out, fast = b"", 0
    for count, piece in enumerate([*words, "</think>", *words, "END"], 1):
        event = wire.chunk({"content": piece}, usage={"prompt_tokens": 9, "completion_tokens": count})
        quick = reply.lane.relay(event) if reply.lane else None
        fast += quick is not None
        out += reply.feed(event) if quick is None else quick
    assert wire.fold(out) == wire.Answer("".join(words), "".join(words), [], "stop")
    assert (fast > 380, out.count(b'"usage"'), b'"completion_tokens":402' in out) == (True, 1, True)
