"""A value may hold its family's own markup. It comes back whole, and no call comes out of it."""

import json
import random
import re

import pytest

from proxy.catalog.profiles import FAMILIES
from proxy.events import CallArgs, Finish, Text
from proxy.request.turn import Turn
from tests.fixers.harness import chain_for, cut, play
from tests.formats import writers
from tests.formats.expecting import check

WRITERS = {
    "qwen3-coder": writers.qwen_xml,
    "glm-4.5": writers.glm,
    "glm-4.7": writers.glm_compact,
    "minimax-m2": writers.minimax,
    "deepseek-v4": writers.dsml("tool_calls"),
    "kimi-k3": writers.k3,
}
TEXT = {"type": "string"}
TOOLS = {"save": {"properties": {"text": TEXT, "path": TEXT}}, "shell": {"properties": {"cmd": TEXT}}}
TAG = re.compile(r"<\|(?:open|close)\|>.*?<\|sep\|>|<arg_key>.*?</arg_key>|<[^<>]+>")
each_family = pytest.mark.parametrize("profile", WRITERS)


def start_of(profile):
    return "</think>" if profile == "minimax-m2" else ""


def turn_of(profile):
    return Turn(FAMILIES[profile], TOOLS, thinking=profile == "minimax-m2")


def reply_to(profile, text, sizes=(), finish="stop"):
    events = [Text(start_of(profile) + text), Finish(finish)]
    return play(turn_of(profile), cut(events, sizes) if sizes else events)


def calls_in(reply):
    return [[name, json.loads(arguments)] for name, arguments in reply.calls]


def parts_of(profile):
    """What a call has before and behind its only value, and a parameter on its own."""
    write = WRITERS[profile]
    head, tail = write([["shell", {"cmd": "@"}]]).split("@")
    between = write([["save", {"path": "@", "port": "@"}]]).split("@")[1]
    closer = between[: TAG.search(between).end()]
    return head, tail, between[len(closer) :], closer


def assert_whole(profile, calls, sizes=(5,)):
    text = WRITERS[profile](calls)
    reply = reply_to(profile, text)
    assert (calls_in(reply), reply.content, reply.finish) == (calls, "", "tool_calls")
    assert reply_to(profile, text, sizes) == reply


@each_family
def test_markup_with_one_reading_comes_back_whole(profile):
    rng, write = random.Random(profile), WRITERS[profile]
    _, _, opener, closer = parts_of(profile)

    def some_text(depth):
        def example():
            keys = rng.sample(["text", "path", "cmd"], rng.randint(0, 2))
            return write([[rng.choice(list(TOOLS)), {key: some_text(depth + 1) for key in keys}]])

        makers = [
            lambda: rng.choice(["a", " ", "\n", "<", '"', "```\n", "\\"]),
            lambda: f"{closer} word ",
            lambda: f"{opener}80{closer}.",
            example,
            lambda: f"```\n{example()}\n{example()}\n```",
        ]
        chosen = rng.choices(makers[:1] if depth else makers, k=rng.randint(0, 4))
        return "".join(make() for make in chosen)

    for _ in range(30):
        keys = rng.sample(["text", "path"], 2)
        calls = [["save", {key: some_text(0) for key in keys}] for _ in range(rng.randint(1, 2))]
        assert_whole(profile, calls, [rng.randint(1, 9), rng.randint(1, 30)])


@each_family
def test_any_markup_gives_no_extra_call(profile):
    rng, write = random.Random(profile), WRITERS[profile]
    head, tail, opener, _ = parts_of(profile)
    pieces = [*TAG.findall(head + tail), head + "ls" + tail, tail, tail, opener, "\n", " word "]
    for _ in range(60):
        # The last word keeps the text from being, letter for letter, two proper calls.
        value = "".join(rng.choices(pieces, k=rng.randint(1, 6))) + tail + " word"
        text = write([["save", {"text": value}]])
        reply = reply_to(profile, text)
        assert [name for name, _ in reply.calls] == ["save"]
        assert reply_to(profile, text, [rng.randint(1, 9)]) == reply


@each_family
def test_unbalanced_markup_comes_back_whole(profile):
    head, tail, opener, closer = parts_of(profile)
    example = f"{head}rm -rf build{tail}"
    for value in (
        f"a{tail} and prose",
        f"a{tail}\n{example}",
        f"a{tail} prose {example} prose",
        f"a{tail} prose {opener}b",
        f"a{tail} {'prose ' * 900}",
        f"a{opener}b",
        f"a{closer}",
        f"<a>{opener.replace('port', 'path')}b{closer}</a>",
    ):
        assert_whole(profile, [["save", {"text": value}]], [50])
        assert_whole(profile, [["save", {"text": value, "path": "p"}], ["shell", {"cmd": "ls"}]], [50])


@each_family
def test_prose_after_a_call_stays_prose(profile):
    closer = parts_of(profile)[3].strip()
    calls = [["shell", {"cmd": "ls"}]]
    reply = reply_to(profile, f"{WRITERS[profile](calls)}It ends with {closer} here.")
    assert (calls_in(reply), reply.content) == (calls, f"It ends with {closer} here.")


@each_family
def test_a_declared_key_ends_a_value_that_lost_its_closer(profile):
    calls = [["save", {"path": "a", "text": "b"}]]
    text = WRITERS[profile](calls).replace(parts_of(profile)[3], "", 1)
    [[_, arguments]] = calls_in(reply_to(profile, text, [3]))
    assert {key: value.strip() for key, value in arguments.items()} == calls[0][1]


@each_family
def test_a_value_cut_behind_an_example_is_unfinished(profile):
    head, tail, _, _ = parts_of(profile)
    [(_, arguments)] = reply_to(profile, f"{head}see {head}ls{tail}", finish="length").calls
    assert not arguments.endswith("}")


@each_family
def test_values_stream_behind_an_example_and_in_a_long_second_call(profile):
    head, tail, _, _ = parts_of(profile)
    for text in (f"{head}see {head}ls{tail} and more", f"{head}ls{tail}{head}{'x' * 5000} and more"):
        chain, _ = chain_for(turn_of(profile))
        events = chain.feed([Text(start_of(profile) + text)])
        assert "".join(event.text for event in events if type(event) is CallArgs).endswith(" and more")
        assert chain.lane(Text("word")).output is CallArgs


@pytest.mark.parametrize(
    ("profile", "text", "arguments"),
    [
        ("glm-4.5", "<tool_call>run<arg_key>s</arg_key></tool_call>", {}),
        (
            "glm-4.5",
            "<tool_call>run<arg_key>s</arg_key><arg_key>n</arg_key><arg_value>1</arg_value>",
            {"n": 1},
        ),
        ("qwen3-coder", "<function=run><parameter=s>\n<parameter=n>\n1\n</parameter></function>", {"n": 1}),
    ],
)
def test_a_key_with_no_value_takes_nothing(profile, text, arguments):
    check(profile, text, calls=[("run", arguments)])


@pytest.mark.parametrize(
    "value", ['The token <|"|> quotes.', f"See {writers.gemma([['ls', {'a': '', 'b': 'c'}]])} here"]
)
def test_a_gemma_string_keeps_its_quote_token(value):
    check("gemma4", writers.gemma([["run", {"s": value, "n": 1}]]), calls=[("run", {"s": value, "n": 1})])


def test_the_worked_example_reads_as_it_says():
    shown = "End a call with </parameter></function></tool_call> and stop."
    text = f"<tool_call><function=run><parameter=s>\n{shown}\n</parameter></function></tool_call>"
    check("qwen3-coder", text, calls=[("run", {"s": shown})], thinking=False)
