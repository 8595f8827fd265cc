import json

import pytest

from proxy.fixers.chain import Chain
from proxy.wire import sse
from tests.support import wire
from tests.support.offline import new_reply, relayed

TOOLS = {**wire.ASK, "tools": [wire.tool("write", size="integer")]}


def test_logprobs_and_unknown_fields_stay_on_a_frame_whose_text_is_held():
    choice = {"index": 0, "delta": {"content": "</th"}, "logprobs": {"content": [{"logprob": float("-inf")}]}}
    held = wire.event({**wire.HEADER, "choices": [choice], "vendor": 10**30})
    out = relayed([wire.chunk({"content": "a"}), held, *wire.stream("ink>b")[1:]], wire.ASK, "kimi-k2.5")
    kept = wire.documents(out)[1]
    assert (kept["vendor"], kept["choices"][0]["logprobs"]) == (10**30, choice["logprobs"])
    assert wire.fold(out) == wire.Answer("a", "b", [], "stop")


def test_a_lone_surrogate_in_repaired_text_survives():
    sent = [wire.chunk({"content": "a\ud83d"}, ascii_only=True), *wire.stream()[1:]]
    assert wire.fold(relayed(sent, wire.ASK, "kimi-k2.5")).reasoning == "a\ud83d"


@pytest.mark.parametrize("line_end", [b"\r\n", b"\r"])
def test_other_line_ends(line_end):
    sent = [event.replace(b"\n", line_end) for event in wire.stream("a", "b", "c")]
    assert relayed(sent, wire.ASK) == b"".join(sent)
    assert wire.fold(relayed(sent, wire.ASK, "kimi-k2.5")).reasoning == "abc"


def test_frames_that_cannot_be_read_pass():
    odd = [b"data: {nope\n\n", b"event: x\ndata: [1]\n\n", wire.event({"choices": [{"delta": 3}, None]})]
    sent = [*odd, *wire.stream("a")]
    assert relayed(sent, wire.ASK) == b"".join(sent)


def test_a_repeated_finish_is_dropped():
    sent = [wire.chunk({"content": "a"}, "stop"), wire.chunk({}, "stop"), wire.DONE]
    assert relayed(sent, wire.ASK) == sent[0] + wire.DONE


@pytest.mark.parametrize("tail", [[], [b"data: [DONE]"], [b'data: {"usage": {"prom']])
def test_a_finished_stream_always_ends_in_done(tail):
    sent = wire.stream("a")
    assert relayed(sent[:-1] + tail, wire.ASK) == b"".join(sent)


@pytest.mark.parametrize(
    ("field", "keys"),
    [
        ("reasoning_content", {"reasoning_content"}),
        ("reasoning", {"reasoning"}),
        ("both", {"reasoning", "reasoning_content"}),
    ],
)
@pytest.mark.parametrize("engine_key", ["reasoning", "reasoning_content"])
def test_reasoning_field(field, keys, engine_key):
    out = relayed(wire.stream(*[{engine_key: "hm"}] * 3), wire.ASK, parsers=True, reasoning_field=field)
    assert [doc["choices"][0]["delta"] for doc in wire.documents(out)[1:4]] == [dict.fromkeys(keys, "hm")] * 3


def test_a_call_gets_its_type_and_string_arguments_and_keeps_unknown_fields():
    call = {"index": 0, "id": "c", "function": {"name": "write", "arguments": {"size": 1}}, "extra": 1}
    out = relayed(wire.stream({"tool_calls": [call]}, finish="tool_calls"), TOOLS, parsers=True)
    function = {"name": "write", "arguments": '{"size":1}'}
    assert wire.documents(out)[1]["choices"][0]["delta"]["tool_calls"] == [
        {**call, "type": "function", "function": function}
    ]


def test_a_whole_reply_without_a_finish_reason_is_flushed():
    reply, _ = new_reply(wire.ASK, "kimi-k2.5")
    out = reply.whole(json.dumps(wire.completion("a</think>b <", None)).encode())
    assert wire.fold(out) == wire.Answer("a", "b <")


def test_a_fixer_that_throws_costs_only_the_repair(monkeypatch):
    feed = Chain.feed

    def fragile(chain, events):
        if any("boom" in getattr(event, "text", "") for event in events):
            raise KeyError("secret")
        return feed(chain, events)

    monkeypatch.setattr(Chain, "feed", fragile)
    reply, record = new_reply(wire.ASK, "kimi-k2.5")
    out = b"".join(map(reply.feed, wire.stream("hm</think>a <", "boom", " b", " c", "<|im_end|>")))
    assert wire.fold(out) == wire.Answer("hm", "a <boom b c<|im_end|>", [], "stop")
    assert record.repairs["chain", "fixer_failed"] == 1


def test_the_splitter_gives_the_same_events_however_it_is_fed():
    events = [b"data: a\n\n", b": c\r\n\r\n", "data: \u2028\ndata: 潮\n\n".encode()]
    splitter = sse.Splitter()
    assert [event for byte in b"".join(events) for event in splitter.feed(bytes([byte]))] == events
    assert splitter.feed(b"".join(events)) == events


def engine_call(arguments):
    return {"index": 0, "id": "a", "type": "function", "function": {"name": "write", "arguments": arguments}}


@pytest.mark.parametrize(
    ("limit", "arguments", "result", "finish"),
    [
        (7, '{"l": ["a"', '{"l": ["a"', "length"),
        (8, '{"l": ["a"', '{"l": ["a"]}', "tool_calls"),
        (7, '{"l": ["a"]}', '{"l": ["a"]}', "tool_calls"),
    ],
)
def test_usage_that_equals_the_limit_shows_a_cut(limit, arguments, result, finish):
    asked = {**TOOLS, "max_tokens": limit, "stream_options": {"include_usage": True}}
    calls = {"tool_calls": [engine_call(arguments)]}
    streamed = relayed(wire.stream(calls, finish="tool_calls", usage=True), asked)
    whole = new_reply({**TOOLS, "max_tokens": limit})[0].whole(
        json.dumps(wire.completion(calls, "tool_calls")).encode()
    )
    assert wire.fold(streamed) == wire.fold(whole) == wire.Answer(calls=[["write", result]], finish=finish)
    assert wire.documents(streamed)[-1]["usage"] == wire.USAGE


def test_a_finish_that_waits_for_usage_goes_out_without_it():
    asked = {**TOOLS, "max_tokens": 7, "stream_options": {"include_usage": True}}
    sent = wire.stream({"tool_calls": [engine_call('{"size": 1}')]}, finish="tool_calls")
    assert relayed(sent, asked) == relayed(sent[:-1], asked) == b"".join(sent)


def test_a_null_entry_of_tool_calls_is_dropped():
    sent = wire.stream({"tool_calls": [None]}, {"tool_calls": [None, engine_call("{}")]}, finish="tool_calls")
    assert wire.fold(relayed(sent, TOOLS)) == wire.Answer(calls=[["write", "{}"]], finish="tool_calls")
