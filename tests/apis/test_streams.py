"""What holds for the replies of both APIs."""

import json
import re
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.fixers.call_gate import LONGEST_WAITING
from proxy.schemas.validation import is_json
from proxy.wire import frames
from proxy.wire.errors import ApiError
from tests.apis.reading import Seen, call, events_of, messages, said
from tests.support import wire
from tests.support.offline import new_reply

WORDS = [" the", "cache", ".\n", " 重试", "🌊", " <", '"', "\\", "\t", "\u2028", "%d", "{", "}", " 12"]
prose = st.lists(st.sampled_from(WORDS), max_size=20).map("".join)
arguments = st.builds(
    lambda text, size, ascii_only: json.dumps({"text": text, "size": size}, ensure_ascii=ascii_only),
    prose,
    st.sampled_from([3, "4", -1.5e-7, [True, None]]),
    st.booleans(),
)
calls = st.just("") | arguments.map(lambda text: wire.kimi_call("write", text))
patches = st.just("") | prose.map(lambda text: wire.kimi_call("patch", json.dumps({"input": text})))
outputs = st.tuples(prose, st.sampled_from(["", "</think>"]), prose, calls, prose, patches, calls).map(
    "".join
)


def cut(text, rng):
    pieces = []
    while text:
        size = rng.randint(1, 7)
        pieces.append(text[:size])
        text = text[size:]
    return pieces


def thought(text):
    return {"reasoning_content": text}


LONG_START = '{"text": "' + "a" * LONGEST_WAITING
SHAPES = {
    "text, call, text": (
        said("One", call(0, '{"size": 1}', "write"), "Two"),
        Seen([("text", "One"), ("write", '{"size": 1}'), ("text", "Two")], "stop"),
    ),
    "reasoning after text": (
        said(thought("a"), "b", thought("c"), "d"),
        Seen([("reasoning", "a"), ("text", "b"), ("reasoning", "c"), ("text", "d")], "stop"),
    ),
    "calls that interleave": (
        said(call(0, '{"text": "a', "write"), call(1, '{"text"', "write"), call(0, 'b"}'), call(1, ': "c"}')),
        Seen([("write", '{"text": "ab"}'), ("write", '{"text": "c"}')], "stop"),
    ),
    "text inside a call": (
        said(call(0, '{"text": "a', "write"), "One", call(0, "b"), "Two", call(0, '"}')),
        Seen([("write", '{"text": "ab"}'), ("text", "OneTwo")], "stop"),
    ),
    "a call with no arguments first": (
        said(call(0, "", "write"), call(1, '{"size": 1}', "write")),
        Seen([("write", "{}"), ("write", '{"size": 1}')], "stop"),
    ),
    "a call cut by length": (
        said("One", call(0, LONG_START, "write"), finish="length"),
        Seen([("text", "One"), ("write", LONG_START)], "length"),
    ),
    "death inside a call": (
        said(thought("a"), call(0, LONG_START, "write"))[:-3],
        Seen([("reasoning", "a"), ("write", LONG_START)], "failed"),
    ),
    "an error event": (
        [*said("One")[:-3], wire.event({"error": {"message": "Out of memory", "code": 500}})],
        Seen([("text", "One")], "failed"),
    ),
    "an abort": (said("One", finish="abort"), Seen([("text", "One")], "failed")),
    "nothing": (said(), Seen([], "stop")),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_blocks_come_one_at_a_time(api, shape):
    events, expected = SHAPES[shape]
    body = api.stream(events, parsers=True)
    assert api.read(body) == expected
    api.accumulate(body)


def test_a_long_second_call_streams_once_the_first_is_complete(api):
    reply, _ = new_reply({**api.ask, "stream": True}, parsers=True, api=api.api)
    reply.feed(wire.chunk(call(0, '{"size": 1}', "write")))
    assert b"early" in reply.feed(wire.chunk(call(1, LONG_START + "early", "write")))


@settings(max_examples=40)
@given(st.lists(arguments, max_size=3), prose, st.randoms(use_true_random=True), st.floats(0, 1.5))
def test_any_interleaving_is_read_by_the_sdk(api, texts, text, rng, share):
    sources = [
        [call(n, "", "write"), *(call(n, piece) for piece in cut(t, rng))] for n, t in enumerate(texts)
    ]
    deltas = [source.pop(0) for source in sources]
    sources += [cut(text, rng), [thought(piece) for piece in cut(text, rng)]]
    while sources := [source for source in sources if source]:
        deltas.append(rng.choice(sources).pop(0))
    events = said(*deltas)
    events = events[: int(len(events) * share) + 1]  # the engine may die
    chat = {**wire.ASK, "stream": True, "tools": [wire.tool("write", text="string", size="integer")]}
    reply, _ = new_reply(chat, parsers=True)
    expected = wire.fold(b"".join(map(reply.feed, events)) + reply.close())

    body = api.stream(events, parsers=True)
    blocks = api.read(body).blocks
    if api.api.name == "messages" and not all(is_json(arguments) for _, arguments in expected.calls):
        assert api.read(body).end in ("failed", "length")  # and a broken call may be text
        return
    assert "".join(text for kind, text in blocks if kind == "text") == expected.content
    assert "".join(text for kind, text in blocks if kind == "reasoning") == expected.reasoning
    assert [list(block) for block in blocks if block[0] == "write"] == expected.calls
    api.accumulate(body)


def parsed(seen):
    def value(text):
        try:
            return json.loads(text) if text.startswith("{") else text
        except ValueError:
            return text

    return [(kind, text if kind in ("text", "reasoning") else value(text)) for kind, text in seen.blocks]


@settings(max_examples=60)
@given(outputs, st.randoms(use_true_random=True))
def test_streaming_is_invisible(api, output, rng):
    streamed = api.read(api.stream(said(*cut(output, rng)), "kimi-k2.5"))
    whole = api.read_whole(api.whole(wire.completion(output), "kimi-k2.5"))
    assert parsed(streamed) == parsed(whole)


@settings(max_examples=100)
@given(outputs, st.randoms(use_true_random=True), st.booleans())
def test_the_fast_lane_gives_the_same_bytes(api, output, rng, ascii_only):
    events = [wire.chunk({"content": piece}, ascii_only=ascii_only) for piece in cut(output, rng)]
    events = [event for sent in events for event in ([sent, None] if rng.random() < 0.1 else [sent])]

    def documents():
        reply, _ = new_reply({**api.ask, "stream": True}, "kimi-k2.5", api=api.api)
        body = b"".join(
            reply.feed(event) if event else reply.output.keep_alive() for event in events + said()[1:]
        )
        return events_of(
            re.sub(rb'_[0-9a-f]{24}"|(?<=_at":)[0-9]+', lambda m: b'"' if m[0][-1:] == b'"' else b"0", body)
        )

    quick = documents()
    with mock.patch("proxy.relay.choice.find", return_value=None):
        assert documents() == quick


@pytest.mark.parametrize(
    "before",
    [
        "",
        "Hm.</think>",
        "Hm." + wire.kimi_call("write", '{"text": "\0').partition("\0")[0],
        call(0, '{"text": "', "write"),
        call(0, '{"input": "', "patch"),
    ],
    ids=["reasoning", "text", "markup arguments", "parsed arguments", "custom input"],
)
def test_ordinary_tokens_take_the_fast_lane(api, before):
    words = [f" word{number}" for number in range(300)]
    rest = words if isinstance(before, str) else [call(0, piece) for piece in (*words, '"}')]
    events = said(before, *rest, finish="length")
    with mock.patch("proxy.wire.frames.decode", wraps=frames.decode) as decode:
        body = api.stream(events, "kimi-k2.5")
    assert decode.call_count < 12
    assert "".join(words[1:]) in api.read(body).blocks[-1][1]


def test_hidden_reasoning_takes_the_fast_lane():
    events = said(*(f" word{number}" for number in range(300)), "</think>", "Noon", ".")
    with mock.patch("proxy.wire.frames.decode", wraps=frames.decode) as decode:
        body = messages.stream(events, "kimi-k2.5", request={"thinking": None}, messages_reasoning="asked")
    assert decode.call_count < 12
    assert messages.read(body).blocks == [("text", "Noon.")]


@pytest.mark.parametrize(
    "events", [said("One"), [], [wire.event({"error": "No."})]], ids=["ok", "death", "error"]
)
def test_a_keep_alive_may_come_first(api, events):
    reply, _ = new_reply({**api.ask, "stream": True}, api=api.api)
    body = (
        reply.output.keep_alive()
        + reply.output.keep_alive()
        + b"".join(map(reply.feed, events))
        + reply.close()
    )
    assert api.read(body) == (Seen([("text", "One")], "stop") if len(events) > 1 else Seen([], "failed"))
    api.accumulate(body)


def test_the_request_id_names_the_reply(api):
    assert api.whole(wire.completion("One"), request={"request_id": "r1"})["id"] == "r1"


def test_a_whole_reply_needs_no_finish_reason(api):
    assert api.read_whole(api.whole(wire.completion("One", None))) == Seen([("text", "One")], "stop")


@pytest.mark.parametrize(
    "completion", [wire.completion("One", "abort"), {"choices": []}], ids=["abort", "empty"]
)
def test_a_whole_reply_that_failed_is_an_error(api, completion):
    with pytest.raises(ApiError) as raised:
        api.whole(completion)
    assert raised.value.status == 502


@pytest.mark.parametrize(
    "output", ['{"text": 7, "size": "4"}', wire.kimi_call("write", '{"text": 7, "size": "4"}')]
)
def test_a_forced_call_is_coerced_in_either_form(api, output):
    request = {"tool_choice": {"type": "tool" if "max_tokens" in api.ask else "function", "name": "write"}}
    streamed = api.read(api.stream(said(*output), "kimi-k2", request=request))
    whole = api.read_whole(api.whole(wire.completion(output), "kimi-k2", request=request))
    assert parsed(streamed) == parsed(whole) == [("write", {"text": "7", "size": 4})]
