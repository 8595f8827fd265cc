import json

import pytest

from proxy.catalog.profiles import FAMILIES, GENERIC
from proxy.events import CallFragment, Finish, Text
from proxy.request.turn import Turn
from tests.fixers.harness import cut, play

TOOLS = {"f": {"properties": {"s": {"type": "string"}, "n": {"type": "integer"}}}}
CUT = ['{"s": "rm -r bu', '{"n": "1', '{"n": 1, "s', '{"s": "a\\', '{"s": "\\u00', '{"s": "a\\"}', '{"s": ["']


def reply_to(turn, events, **settings):
    whole, by_character = (play(turn, cut(events, [size]), **settings) for size in (999, 1))
    assert (whole, whole.repairs) == (by_character, by_character.repairs)
    return whole


def engine_calls(*texts, reason="tool_calls", **settings):
    events = []
    for index, text in enumerate(texts):
        events += [CallFragment(index, f"id{index}", "f", ""), CallFragment(index, None, None, text)]
    return reply_to(Turn(GENERIC, TOOLS), [*events, Finish(reason)], **settings)


@pytest.mark.parametrize("reason", ["stop", "tool_calls", "content_filter"])
@pytest.mark.parametrize("text", [*CUT, "{'s': 'it\\'s", '{"n": None, "s": "it\'s'])
def test_a_call_that_the_engine_parsed(text, reason):
    reply = engine_calls(text, reason=reason)
    assert (reply.calls, reply.finish) == ([["f", text]], "length")
    assert reply.repairs == {("call_shape", "cut_call"): 1}


def test_a_whole_call_does_not_hide_a_cut_one():
    assert engine_calls(CUT[0], "{}").finish == engine_calls("{}", CUT[0]).finish == "length"


@pytest.mark.parametrize("reason", ["length", "abort", "error", None])
def test_a_limit_or_a_failure_is_kept(reason):
    reply = engine_calls(CUT[0], reason=reason)
    assert (reply.finish, dict(reply.repairs)) == (reason, {})


@pytest.mark.parametrize("text", ['{"s": "a\\\\"}', '{"s": "5" tall"}', "{'s': 'a'}", '{"s": "a"} "'])
def test_other_arguments_are_not_cut(text):
    assert engine_calls(text).finish == "tool_calls"


def test_it_obeys_the_off_switch():
    reply = engine_calls(CUT[0], disable_fixer=("call_shape",))
    assert (reply.finish, dict(reply.repairs)) == ("tool_calls", {})


@pytest.mark.parametrize(
    ("family", "choice", "text", "arguments"),
    [
        ("qwen3-instruct", "auto", '<tool_call>\n{"name": "f", "arguments": {"s": "a', '{"s": "a'),
        ("qwen3-instruct", "required", '[{"name": "f", "parameters": {"s": "a', '{"s": "a'),
        ("qwen3-instruct", "required", '{"s": "a', '{"s": "a'),
        ("qwen3-coder", "auto", "<tool_call>\n<function=f>\n<parameter=s>\na", '{"s": "a'),
        ("qwen3-coder", "auto", "<tool_call>\n<function=f>\n<parameter=n>\n12", '{"n": 12'),
        ("qwen3-coder", "auto", "<tool_call>\n<function=f>\n<parameter=n", '{"n'),
        ("gpt-oss", "auto", '<|channel|>commentary to=functions.f<|message|>{"s": "a', '{"s": "a'),
    ],
)
def test_a_call_that_the_proxy_parsed(family, choice, text, arguments):
    reply = reply_to(Turn(FAMILIES[family], TOOLS, tool_choice=choice), [Text(text), Finish("stop")])
    assert (reply.calls, reply.finish) == ([["f", arguments]], "length")
    assert reply.repairs["call_shape", "cut_call"] == 1


@pytest.mark.parametrize("code", ["print(1)  # don't", 'size = 5  # 5"', "pair = 1,"])
def test_code_for_a_built_in_tool_is_not_cut_for_what_it_ends_in(code):
    text = f"<|channel|>analysis to=python<|message|>{code}<|call|>"
    reply = reply_to(Turn(FAMILIES["gpt-oss"]), [Text(text), Finish("stop")])
    assert (reply.calls, reply.finish) == ([["python", code]], "tool_calls")


@pytest.mark.parametrize("limit", [40, 4000])
@pytest.mark.parametrize(
    ("rest", "doubts"),
    [
        ('"s": "b"', ["double_key"]),
        ('"\\u0073": "b"', ["double_key"]),
        ('"o": [{"k": 1, "k": 2}]', ["double_key"]),
        ('"o": [{"k": 1, "s": 2}, {"k": 1}], "k": 1', []),
    ],
)
def test_a_double_key_is_found_in_arguments_of_any_length(rest, doubts, limit):
    assert engine_calls(f'{{"s": "{"a" * 99}", {rest}}}', max_held_chars=limit).doubts == doubts


def test_a_double_key_is_found_in_an_object_that_a_string_spells():
    turn = Turn(GENERIC, {"f": {"properties": {"o": {"type": "object"}}}})
    call = CallFragment(0, "a", "f", json.dumps({"o": '{"k": 1, "k": 2}'}))
    assert reply_to(turn, [call, Finish("tool_calls")]).doubts == ["double_key"]


@pytest.mark.parametrize("holds_calls", [False, True])
@pytest.mark.parametrize(
    "following", [Text("Done. " * 50), CallFragment(1, "b", "f", f'{{"s": "{"a" * 2100}"}}')]
)
@pytest.mark.parametrize(("value", "doubts"), [('"x"', ["strict_tool"]), ('"1"', []), ("1", [])])
def test_an_invalid_strict_call_never_gets_its_last_brace(value, doubts, following, holds_calls):
    turn = Turn(GENERIC, TOOLS, strict_tools=("f",), holds_calls=holds_calls)
    events = [CallFragment(0, "a", "f", f'{{"n": {value}}}'), following, Finish("tool_calls")]
    reply = reply_to(turn, events)
    assert (reply.doubts, reply.calls[0][1].endswith("}")) == (doubts, not doubts)


@pytest.mark.parametrize("behind", ["1", ".5", "e3"])
def test_a_coerced_number_does_not_take_in_what_follows_it(behind):
    reply = engine_calls(f'{{"n": "4"{behind}, "s": "a"}}')
    assert (reply.calls, reply.doubts) == ([["f", f'{{"n": 4 {behind}, "s": "a"}}']], ["no_object"])


def test_words_behind_arguments_too_long_to_keep_put_the_call_in_doubt():
    assert engine_calls(f'{{"s": "{"a" * 99}"}} and more', max_held_chars=40).doubts == ["no_object"]
