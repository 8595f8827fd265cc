"""Each repair of arguments, in every way that a call can arrive. `json` and `ast` say what the text means."""

import ast
import json
import random

import pytest

from proxy.catalog.profiles import FAMILIES
from proxy.events import CallArgs, CallFragment, Finish, Text
from proxy.request.turn import Turn
from tests.fixers.harness import chain_for, cut, play

PROPERTIES = {"s": {"type": "string"}, "n": {"type": "int"}, "v": {}}
TOOLS = {"get-it": {"type": "dict", "properties": PROPERTIES, "required": ["s"]}, "other": {}}
FORMS = {
    "generic": None,
    "kimi-k2": "<|tool_calls_section_begin|><|tool_call_begin|>functions.NAME:0"
    "<|tool_call_argument_begin|>BODY<|tool_call_end|><|tool_calls_section_end|>",
    "deepseek-v3": "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>NAME\n```json\nBODY\n```"
    "<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
    "mistral": "[TOOL_CALLS]NAME[ARGS]BODY",
    "gpt-oss": "<|channel|>commentary to=functions.NAME<|message|>BODY<|call|>",
    "qwen3-instruct": '<tool_call>\n{"name": "NAME", "arguments": BODY}\n</tool_call>',
    "qwen3-coder": '<tool_call>\n{"name": "NAME", "arguments": BODY}\n</tool_call>',
    "llama3": '<|python_tag|>{"name": "NAME", "parameters": BODY}',
}
UNENCLOSED = [family for family, form in FORMS.items() if "BODY}" not in (form or "")]
WORDS = ["a", "it's", '"', "\\", "\n", "é", "}", "],", "None", "</tool_call>", "<|tool_call_end|>", "\x00"]


def reply_to(family, arguments, name="get-it", reason="stop"):
    if FORMS[family]:
        events = [Text(FORMS[family].replace("NAME", name).replace("BODY", arguments))]
    else:
        events = [CallFragment(0, "a", name, ""), CallFragment(0, None, None, arguments)]
    turn = Turn(FAMILIES[family], TOOLS)
    whole, pieces = (play(turn, cut([*events, Finish(reason)], sizes)) for sizes in ([9999], [1, 1, 3]))
    assert (whole, whole.repairs) == (pieces, pieces.repairs), (family, arguments)
    return whole


def assert_means(family, text, value, name="get-it"):
    reply = reply_to(family, text, name)
    assert (reply.content, reply.finish, len(reply.calls)) == ("", "tool_calls", 1), (family, text, reply)
    assert (reply.calls[0][0], json.loads(reply.calls[0][1])) == ("get-it", value), (family, text)


def some_value(rng, depth):
    roll = rng.random() if depth else 1
    if roll < 0.25:
        return {rng.choice(WORDS): some_value(rng, depth - 1) for _ in range(rng.randint(0, 2))}
    if roll < 0.5:
        return rng.choice([list, tuple])(some_value(rng, depth - 1) for _ in range(rng.randint(0, 2)))
    return rng.choice([None, True, False, -3, 1.5e-9, "".join(rng.choices(WORDS, k=3))])


@pytest.mark.parametrize("family", FORMS)
def test_a_python_literal_means_what_python_reads(family):
    for seed in range(15):
        rng = random.Random(seed)
        text = repr({"v": some_value(rng, 3), "s": "".join(rng.choices(WORDS, k=3))})
        assert_means(family, text, json.loads(json.dumps(ast.literal_eval(text))))


@pytest.mark.parametrize("family", FORMS)
def test_damaged_json_means_what_it_did_before(family):
    for seed in range(3):
        rng = random.Random(seed)
        text = json.dumps({"v": some_value(rng, 2), "s": rng.choice(WORDS)}, indent=rng.choice([None, 1]))
        damaged = [text + "}", text + "]", text + text, text[:-1] + ",}", f"[{text}]"]
        damaged += [f'{{"arguments": {text}}}', json.dumps({"input": text}), text.replace("null", "None")]
        if family in UNENCLOSED:
            damaged += [text[1:], text[:-1]]
        for each in damaged:
            assert_means(family, each, json.loads(text))


@pytest.mark.parametrize("family", FORMS)
def test_stray_backslashes_types_and_names(family):
    assert_means(family, r'{"s": "D:\Work\users", "n": "2"}', {"s": r"D:\Work\users", "n": 2})
    assert_means(family, '{"s": [1, {"a": 2}]}', {"s": '[1, {"a": 2}]'})
    assert_means(family, '{"s": "a"}', {"s": "a"}, name="Get_It")


@pytest.mark.parametrize("family", FORMS)
@pytest.mark.parametrize(
    "text",
    [
        r'{"s": "C:\Work\temp"}',
        r"{'s': 'C:\Work\temp'}",
        '{"s": "a"}{"s": "b"}',
        '[{"s": "a"}, {"s": "b"}]',
        '{"s": north}',
        "{'s': 'a', 'v': (1)}",
        "{'s': 'a', 'v': {1, 2}}",
        '{"s": "a", "v": [,]}',
        '{"input": "a"}',
        '{"input": {"n": 1}}',
        '{"input": {"s": "a"}, "n": 1}',
    ],
)
def test_what_has_no_single_reading_stays(family, text):
    reply = reply_to(family, text)
    assert (reply.calls, reply.content) == ([["get-it", text]], "")


def test_a_cut_call_is_never_completed():
    text = '{"s": "a", "v": [{"b": true}, 12], "n": 345}'
    for size in range(1, len(text)):
        assert reply_to("generic", text[:size], reason="length").calls[0][1] == text[:size]
    for short in ('{"s": "a", "n": 34', '{"s": "a",', '{"s": "a", "v": [', '{"v": true', '{"s": "a'):
        assert reply_to("generic", short).calls[0][1] == short


@pytest.mark.parametrize("schema", [{}, {"properties": PROPERTIES, "additionalProperties": True}])
def test_a_tool_that_takes_any_key_keeps_a_wrapper(schema):
    text = '{"input": {"s": "a"}}'
    reply = play(Turn(FAMILIES["generic"], {"f": schema}), [CallFragment(0, "a", "f", text), Finish("stop")])
    assert reply.calls == [["f", text]]


@pytest.mark.parametrize("family", [family for family in FORMS if family not in ("generic", "gpt-oss")])
def test_native_markup_inside_the_engines_arguments(family):
    for name, is_read in (("get-it", True), ("other", False)):
        text = FORMS[family].replace("NAME", name).replace("BODY", '{"s": "a"}')
        reply = play(Turn(FAMILIES[family], TOOLS), [CallFragment(0, "a", "get-it", text), Finish("stop")])
        assert (reply.calls[0][1] == '{"s": "a"}') == is_read


def test_correct_arguments_stream_and_keep_their_lane():
    chain, repairs = chain_for(Turn(FAMILIES["generic"], TOOLS))
    fragment = CallFragment(0, None, None, '{"n": 1, "s": "a\\n')
    assert chain.feed([CallFragment(0, "a", "get-it", ""), fragment])[-1] == CallArgs(0, fragment.text)
    assert chain.lane(fragment).passes_escapes
    assert not repairs
