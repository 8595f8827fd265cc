"""The laws of repair, on the bytes of the wire."""

import json
from unittest import mock

from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.wire import frames
from tests.support import wire
from tests.support.offline import new_reply, relayed

TOOLS = {**wire.ASK, "tools": [wire.tool("write", text="string", size="integer")]}
WORDS = [
    " the",
    "cache",
    ".\n",
    " 重试",
    "🌊",
    " <",
    "[",
    "`",
    '"',
    "\\",
    "\t",
    "\u2028",
    "/",
    "{",
    "}",
    " 12",
]
MARKERS = ["</think>", "<think>", "<|im_end|>", "[EOS]", "<|tool_call_end|>", "<|tool_calls_section_begin|>"]

prose = st.lists(st.sampled_from(WORDS), max_size=25).map("".join)
messy = st.lists(st.sampled_from(WORDS * 3 + MARKERS), max_size=25).map("".join)
arguments = st.builds(
    lambda text, size, ascii_only: json.dumps({"text": text, "size": size}, ensure_ascii=ascii_only),
    messy,
    st.sampled_from([3, "4", "x"]),
    st.booleans(),
)
calls = arguments.map(lambda text: wire.kimi_call("write", text))
outputs = st.tuples(messy, st.sampled_from(["", "</think>"]), messy, st.just("") | calls, prose).map("".join)
requests = st.sampled_from(
    [
        TOOLS,
        wire.ASK,
        {**TOOLS, "request_id": "r1", "chat_template_kwargs": {"thinking": False}},
        {**TOOLS, "include_reasoning": False},
        {**TOOLS, "nvext": {"extra_fields": ["worker_id"]}},
        {**wire.ASK, "response_format": {"type": "json_object"}},
    ]
)


def cut(data, rng, longest):
    pieces = []
    while data:
        size = rng.randint(1, longest)
        pieces.append(data[:size])
        data = data[size:]
    return pieces


def events(deltas, finish="stop", ascii_only=False):
    return [
        *(wire.chunk(delta, ascii_only=ascii_only) for delta in deltas),
        wire.chunk({}, finish),
        wire.DONE,
    ]


def contents(text, rng):
    return [{"content": piece} for piece in cut(text, rng, 6)]


def parsed_call(text, rng):
    opening = {"index": 0, "id": "call_1", "type": "function", "function": {"name": "write", "arguments": ""}}
    rest = [{"index": 0, "function": {"arguments": piece}} for piece in cut(text, rng, 6)]
    return [{"tool_calls": [entry]} for entry in [opening, *rest]]


def without_lanes(*args, **options):
    with mock.patch("proxy.relay.choice.find", return_value=None):
        return relayed(*args, **options)


@given(outputs, requests, st.sampled_from(["stop", "length"]), st.randoms(use_true_random=True))
def test_chunking_is_invisible(text, request, finish, rng):
    whole = new_reply(request, "kimi-k2.5")[0].whole(json.dumps(wire.completion(text, finish)).encode())
    sent = events(contents(text, rng), finish)
    assert wire.fold(relayed(sent, request, "kimi-k2.5")) == wire.fold(whole)
    assert wire.fold(relayed(cut(b"".join(sent), rng, 90), request, "kimi-k2.5")) == wire.fold(whole)


@settings(max_examples=200)
@given(
    outputs,
    requests,
    st.booleans(),
    st.sampled_from(["reasoning_content", "both"]),
    st.randoms(use_true_random=True),
)
def test_the_fast_lane_equals_the_general_path_on_broken_markup(text, request, ascii_only, field, rng):
    sent = events(contents(text, rng), ascii_only=ascii_only)
    fast, general = (
        run(sent, request, "kimi-k2.5", reasoning_field=field, worker_id=3)
        for run in (relayed, without_lanes)
    )
    assert wire.documents(fast) == wire.documents(general)


@given(prose, arguments, st.booleans(), st.randoms(use_true_random=True))
def test_the_fast_lane_equals_the_general_path_behind_parsers(thought, text, ascii_only, rng):
    deltas = [{"reasoning": piece} for piece in cut(thought, rng, 6)] + parsed_call(text, rng)
    sent = events(deltas, ascii_only=ascii_only)
    fast, general = (run(sent, TOOLS, "kimi-k2.5", parsers=True) for run in (relayed, without_lanes))
    assert wire.documents(fast) == wire.documents(general)


@given(prose, prose, st.none() | messy, st.booleans(), st.randoms(use_true_random=True))
def test_correct_traffic_is_byte_identical(thought, answer, argument, ascii_only, rng):
    deltas = [{"reasoning_content": piece} for piece in cut(thought, rng, 6)] + contents(answer, rng)
    if argument is not None:
        deltas += parsed_call(json.dumps({"size": 12, "text": argument}), rng)
    sent = events(deltas, "stop" if argument is None else "tool_calls", ascii_only)
    sent.insert(rng.randrange(len(sent)), b": ping\n\n")
    for pieces in (sent, cut(b"".join(sent), rng, 90)):
        assert relayed(pieces, TOOLS, "kimi-k2.5", parsers=True) == b"".join(sent)


@given(prose, prose, st.integers(0, 40), st.randoms(use_true_random=True))
def test_no_text_is_lost_when_the_stream_breaks(thought, answer, kept, rng):
    deltas = contents(f"So{thought}</think>A{answer}", rng)[:kept]
    got = wire.fold(relayed([wire.chunk(delta) for delta in deltas], TOOLS, "kimi-k2.5"))
    assert got.reasoning + got.content == "".join(d["content"] for d in deltas).replace("</think>", "")


@given(st.lists(outputs, min_size=2, max_size=3), st.randoms(use_true_random=True))
def test_choices_do_not_touch_each_other(texts, rng):
    queues = [
        [*(wire.chunk(delta, index=index) for delta in contents(text, rng)), wire.chunk({}, "stop", index)]
        for index, text in enumerate(texts)
    ]
    turns = [index for index, queue in enumerate(queues) for _ in queue]
    rng.shuffle(turns)
    out = relayed([*(queues[index].pop(0) for index in turns), wire.DONE], TOOLS, "kimi-k2.5")
    for index, text in enumerate(texts):
        assert wire.fold(out, index) == wire.fold(relayed(wire.stream(text), TOOLS, "kimi-k2.5"))


def test_ordinary_tokens_are_not_parsed():
    code = ["def", " f", "(x", "):\\n", " return", " x", " <", " 3"] * 20
    opening, closing = wire.kimi_call("write", '{"text": "@"}').split("@")
    sent = wire.stream(*[" word"] * 200, "</think>", *[" word"] * 200, opening, *code, closing)
    with mock.patch("proxy.wire.frames.decode", wraps=frames.decode) as decode:
        out = relayed(sent, TOOLS, "kimi-k2.5")
    assert wire.fold(out).calls == [["write", '{"text": "' + "".join(code) + '"}']]
    assert decode.call_count < 20


def test_markup_that_comes_to_nothing_is_not_parsed():
    header = "functions.write:0"
    opening, closing = wire.kimi_call("write", "{}").split(header)
    sent = wire.stream("So", " then", "</think>", opening, *header, closing)
    with mock.patch("proxy.wire.frames.decode", wraps=frames.decode) as decode:
        out = relayed(sent, TOOLS, "kimi-k2.5")
    assert wire.fold(out).calls == [["write", "{}"]]
    assert decode.call_count < len(header) / 2


def test_an_unknown_field_outlives_the_markup_beside_it():
    tokens = ["So", " then", "</think>", *wire.kimi_call("write", "{}")]
    sent = [wire.chunk({"content": token}).replace(b"{", b'{"shard":7,', 1) for token in tokens]
    out = relayed([*sent, wire.chunk({}, "stop"), wire.DONE], TOOLS, "kimi-k2.5")
    assert out.count(b'"shard":7') == len(tokens)
