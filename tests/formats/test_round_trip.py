"""Random replies, written in each family's format and cut at random, come back as they were meant."""

import json
import random

import pytest

from proxy.catalog.profiles import FAMILIES
from proxy.events import CallArgs, Finish, Reasoning, Text
from proxy.formats.shapes.nested import NestedCalls
from proxy.request.turn import Turn
from proxy.schemas.types import type_of
from tests.fixers.harness import chain_for, cut, play
from tests.formats.writers import FORMATS, reasons, rounds

each_format = pytest.mark.parametrize(
    ("profile", "layout", "write", "stop"), FORMATS, ids=[f[0] for f in FORMATS]
)

WORDS = [
    *"\"'\\\n\t <>{}[](),:=&;|",
    "true",
    "null",
    "12",
    "&amp;",
    "潮🌊",
    "\x01",
    "<b>",
    "```",
    "to=",
    "\\n",
]
TYPES = {"s": "string", "t-t": "string", "n": "number", "b": "boolean", "l": "array", "o": "object"}
SCHEMA = {"properties": {key: {"type": kind} for key, kind in TYPES.items()}}
TOOLS = {"run": SCHEMA, "seed-bank.find": SCHEMA}


def some_value(rng, kind, depth=0):
    def inner():
        return some_value(rng, rng.choice([*TYPES.values(), "null"][: 7 if depth < 2 else 4]), depth + 1)

    return {
        "string": lambda: "".join(rng.choices(WORDS, k=rng.choice([0, 1, 3, 8, 60]))),
        "number": lambda: rng.choice([0, -3, 0.75, 1e-7, 10**30]),
        "boolean": lambda: rng.random() < 0.5,
        "null": lambda: None,
        "array": lambda: [inner() for _ in range(rng.randint(0, 3))],
        "object": lambda: {key: inner() for key in rng.sample(list(TYPES), rng.randint(0, 3))},
    }[kind]()


def some_call(rng):
    keys = rng.sample(list(TYPES), rng.randint(0, 4))
    return [rng.choice(list(TOOLS)), {key: some_value(rng, TYPES[key]) for key in keys}]


def schema_of(value):
    if isinstance(value, dict):
        return {"type": "object", "properties": {key: schema_of(each) for key, each in value.items()}}
    return {"type": type_of(value), "prefixItems": list(map(schema_of, value if type(value) is list else []))}


def some_prose(rng):
    return "x{}x.".format(
        "".join(rng.choices([word for word in WORDS if word != "```"], k=rng.randint(0, 8)))
    )


def test_every_profile_is_covered():
    assert {each[0] for each in FORMATS} == set(FAMILIES) - {"generic"}


@each_format
def test_a_reply_is_read_back(profile, layout, write, stop):
    rng = random.Random(profile)
    for _ in range(rounds(profile, 25)):
        thought, answer = some_prose(rng) if reasons(layout) else "", rng.choice(["", some_prose(rng)])
        calls = [some_call(rng) for _ in range(rng.randint(0, 3))]
        tools = TOOLS
        if isinstance(FAMILIES[profile].calls, NestedCalls):  # only the schema types its inner values
            calls = list(dict(calls).items())
            tools, calls = TOOLS | {name: schema_of(args) for name, args in calls}, list(map(list, calls))
        text = layout.format(thought, answer, write(calls) if calls else "") + rng.choice(["", stop])
        events = cut([Text(text or stop), Finish("stop")], [rng.randint(1, 12) for _ in range(5)])
        reply = play(Turn(FAMILIES[profile], tools, thinking=True), events)
        assert (reply.reasoning, reply.content) == (thought, answer), text
        assert [[name, json.loads(arguments)] for name, arguments in reply.calls] == calls, text
        assert reply.finish == ("tool_calls" if calls else "stop")


@each_format
def test_a_cut_call_is_never_made_whole(profile, layout, write, stop):
    arguments = {"s": "rm -r /tmp/x", "n": 125, "l": ["a", 1]}
    text = layout.format("Hm.", "", write([["run", arguments]]))
    for size in range(1, len(text), 4 // rounds(profile, 4)):
        reply = play(Turn(FAMILIES[profile], TOOLS, thinking=True), [Text(text[:size]), Finish("length")])
        assert reply.finish == "length"
        for _, written in reply.calls:
            try:
                assert json.loads(written) == arguments, text[:size]
            except ValueError:
                assert "rm -r" in written or "rm -r" not in text[:size]


@each_format
def test_long_text_streams_and_has_a_lane(profile, layout, write, stop):
    long = "word " * 60
    text = layout.format(long + "\0", long + "\0.", write([["run", {"n": 1, "s": long + "MIDDLE"}]]))
    *pieces, _ = text.replace("MIDDLE", "\0").split("\0")
    outputs = [Reasoning, Text, CallArgs][-len(pieces) :]
    chain, _ = chain_for(Turn(FAMILIES[profile], TOOLS, thinking=True))
    for piece, output in zip(pieces, outputs, strict=True):
        assert "".join(event.text for event in chain.feed([Text(piece)]) if type(event) is output).endswith(
            long
        )
        lane = chain.lane(Text("word"))
        assert lane.output is output
        assert not {stop[0] for stop in lane.stops} & set("the cache, 1.，")


@pytest.mark.parametrize("profile", ["qwen3", "qwen3-coder", "llama4", "gpt-oss"])
def test_a_megabyte_argument_is_never_held(profile):
    _, layout, write, _ = next(each for each in FORMATS if each[0] == profile)
    arguments = {"s": 'if a < b: print("潮")\n' * 50_000}
    events = cut([Text(layout.format("Hm.", "", write([["run", arguments]]))), Finish("stop")], [4001])
    reply = play(Turn(FAMILIES[profile], TOOLS), events, max_held_chars=8192)
    assert json.loads(reply.calls[0][1]) == arguments
    assert "overflow" not in {kind for _, kind in reply.repairs}
