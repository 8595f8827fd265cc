"""A tagged value streams once its type is certain, and means what it would have meant if it had been held."""

import ast
import json
import random

import pytest

from proxy.catalog.profiles import FAMILIES
from proxy.events import CallArgs, Finish, Text
from proxy.formats import values
from proxy.request.turn import Turn
from tests.fixers import laws
from tests.fixers.harness import chain_for, cut, is_object, play
from tests.formats.writers import glm_compact, qwen_xml

WRITERS = {"qwen3-coder": qwen_xml, "glm-4.5": glm_compact}
LONG = "x" * 300
CONTAINER = ["array", "object"]
SCALARS = [0, -12, 1.5e-7, True, False, None, "", "潮", 'a "b"\n\tc\\d', "it's <b>", "]}", "🌊" * 30]
NOISE = [*"[]{}(),:\"'\\ \n_x1", "True", "\\u00", '"""', ', "other": 1', "潮"]
each_family = pytest.mark.parametrize("profile", WRITERS)


def turn_of(profile, types):
    tools = {"run": {"properties": {"v": {"type": types}, "n": {"type": "integer"}}}}
    return Turn(FAMILIES[profile], tools, thinking=False)


def output_of(profile, text):
    return [Text(WRITERS[profile]([["run", {"v": text, "n": 7}]])), Finish("stop")]


def reply_to(profile, types, text, rng, **settings):
    turn, events = turn_of(profile, types), output_of(profile, text)
    reply = play(turn, events, **settings)
    assert play(turn, cut(events, laws.some_sizes(rng)), **settings) == reply, text
    return reply


def some_container(rng, depth=0):
    items = [
        some_container(rng, depth + 1) if depth < 2 and rng.random() < 0.3 else rng.choice(SCALARS)
        for _ in range(rng.randint(0, 4))
    ]
    return items if rng.random() < 0.5 else {f"k\n{at}": item for at, item in enumerate(items)}


def some_json(rng):
    style = rng.choice([{}, {"indent": 2}, {"separators": (",", ":")}])
    return json.dumps(some_container(rng), ensure_ascii=rng.random() < 0.3, **style)


def mangled(rng, text):
    for _ in range(rng.randint(1, 2)):
        at = rng.randint(0, len(text))
        text = text[:at] + rng.choice(["", *NOISE]) + text[at + rng.choice([0, 0, 1, 99]) :]
    return text


def streamed(profile, types, text):
    """The arguments that have gone out while the model is still writing the value."""
    chain, _ = chain_for(turn_of(profile, types))
    head = WRITERS[profile]([["run", {"v": "@"}]]).split("@")[0]
    events = [event for char in head + text for event in chain.feed([Text(char)])]
    return "".join(event.text for event in events if type(event) is CallArgs).removeprefix('{"v": ')


@each_family
def test_valid_json_passes_unchanged(profile):
    rng = random.Random(profile)
    for _ in range(100):
        text = some_json(rng)
        reply = reply_to(profile, CONTAINER, text, rng)
        assert reply.calls == [["run", f'{{"v": {text}, "n": 7}}']]
        assert {kind for _, kind in reply.repairs} == {"markup", "finish_reason"}


@each_family
def test_a_python_literal_is_repaired(profile):
    rng = random.Random(profile)
    for _ in range(100):
        items = [rng.choice([repr, lambda value: json.dumps(str(value))])(some_container(rng)) for _ in "abc"]
        text = f"[{rng.choice([',', ' ,  ']).join(items)}{rng.choice(['', ','])}]"
        reply = reply_to(profile, "array", text, rng)
        arguments = json.loads(reply.calls[0][1])
        assert arguments == {"v": json.loads(json.dumps(ast.literal_eval(text))), "n": 7}, text


@each_family
@pytest.mark.parametrize("types", ["array", CONTAINER, ["string", "null"], ["string", "number", "array"]])
def test_any_text_means_what_it_would_if_held_whole(profile, types, monkeypatch):
    rng = random.Random(f"{profile}{types}")
    for _ in range(100):
        text = rng.choice([some_json(rng)] * 3 + ["null", "None", " -1.5e3 ", "(1, 2)", "true"])
        text = mangled(rng, text) if rng.random() < 0.8 else text
        reply = reply_to(profile, types, text, rng)
        with monkeypatch.context() as patch:
            patch.setattr(values.RawValue, "_may_be_json", lambda _: True)
            patch.setattr(values.RawValue, "_starts_as_container", lambda _: False)
            held = play(turn_of(profile, types), output_of(profile, text))
        if reply.doubts:  # only text whose start has gone out as JSON, and that has no reading
            assert len(text) > 256
            assert type(json.loads(held.calls[0][1])["v"]) is str
        else:
            assert json.loads(reply.calls[0][1]) == json.loads(held.calls[0][1]), text
            assert (reply.content, reply.finish) == ("", "tool_calls")
        laws.a_lane_keeps_its_promise(rng, turn_of(profile, types), output_of(profile, text), {})


@each_family
def test_past_the_limit_a_call_is_right_or_unusable(profile):
    rng = random.Random(profile)
    for _ in range(150):
        valid = json.dumps([some_container(rng), "x" * rng.randint(0, 300), some_container(rng)])
        text = rng.choice([valid, mangled(rng, valid)])
        reply = reply_to(profile, "array", text, rng, max_held_chars=300)
        if text == valid:
            assert json.loads(reply.calls[0][1]) == {"v": json.loads(text), "n": 7}
        elif is_object(reply.calls[0][1]):
            unlimited = reply_to(profile, "array", text, rng).calls[0][1]
            assert json.loads(reply.calls[0][1]) in ({"v": text, "n": 7}, json.loads(unlimited)), text


@each_family
def test_a_cut_value_is_as_written_and_unfinished(profile):
    rng = random.Random(profile)
    head = WRITERS[profile]([["run", {"v": "@"}]]).split("@")[0]
    text = json.dumps([{"a": 'é\n"b"', "c": [1, True]}, 2.5])
    for size in range(1, len(text) + 1):
        events = cut([Text(head + text[:size]), Finish("length")], laws.some_sizes(rng))
        reply = play(turn_of(profile, "array"), events)
        assert (reply.calls, reply.finish) == ([["run", '{"v": ' + text[:size]]], "length")


@each_family
@pytest.mark.parametrize(
    ("types", "text", "sent"),
    [
        ("array", '[{"path": "a', ""),
        ("array", f'[{{"path": "{LONG}', f'[{{"path": "{LONG}'),
        ("object", f'{{"a": "{LONG}\\nc", "d', f'{{"a": "{LONG}\\nc", "d'),
        ("array", f"['{LONG}', 'b'", ""),
        (["string", "array"], '["a", "b"', ""),
        (["string", "null"], "T", '"T'),
        (["string", "null"], "null", ""),
        (["string", "null"], "null p", '"null p'),
    ],
)
def test_only_what_is_in_doubt_is_held(profile, types, text, sent):
    assert streamed(profile, types, text) == sent


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("[draft] notes", '"[draft] notes"'),
        ('["a", b]', r'"[\"a\", b]"'),
        ('[1], "x": 2', r'"[1], \"x\": 2"'),
        (r'["a", "D:\Work",]', r'["a", "D:\\Work"]'),
        (rf'["{LONG}", "D:\Work", True,]', rf'["{LONG}", "D:\\Work", true]'),
    ],
)
def test_text_where_a_list_is_due(text, value):
    assert reply_to("qwen3-coder", "array", text, random.Random(0)).calls == [
        ["run", f'{{"v": {value}, "n": 7}}']
    ]


@pytest.mark.parametrize("text", [f'["{LONG}", b]', f'["{LONG}"], "x": 2', f'["{LONG}", {{"a": 1'])
def test_a_long_list_that_has_streamed_and_is_none_is_in_doubt(text):
    assert reply_to("qwen3-coder", "array", text, random.Random(0)).doubts == ["no_object"]
