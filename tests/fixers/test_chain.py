from dataclasses import replace

import pytest

from proxy.catalog.profiles import FAMILIES, GENERIC
from proxy.events import CallArgs, CallFragment, Finish, Reasoning, Text
from proxy.request.options import FIXER_NAMES
from proxy.request.turn import Turn
from tests.fixers.harness import CASES, Reply, chain_for, cut, events_of, play, turn_of

TOOLS = {"write": {"properties": {"text": {"type": "string"}, "n": {"type": "integer"}}}}
KIMI = Turn(FAMILIES["kimi-k2.5"], TOOLS)
ANSWERING = replace(KIMI, thinking=False)
HEADER = "<|tool_calls_section_begin|><|tool_call_begin|>functions.write:0<|tool_call_argument_begin|>"
STOP = Finish("stop")


@pytest.mark.parametrize(
    ("turn", "events", "output"),
    [
        (KIMI, [Text("Hm")], Reasoning),
        (KIMI, [Reasoning("Hm")], Reasoning),
        (KIMI, [Text("Hm</think>")], Text),
        (KIMI, [Text("Hm</think>a <"), Text(" b ")], Text),
        (KIMI, [Text(HEADER + '{"text": "')], CallArgs),
        (KIMI, [CallFragment(0, "a", "write", ""), CallFragment(0, None, None, '{"text": "')], CallArgs),
        (replace(KIMI, separate_reasoning=False), [Text("Hm")], Text),
        (replace(KIMI, constraint="regex", regex="[0-9]+"), [Text("Hm")], Reasoning),
        (replace(KIMI, constraint="json"), [Text('Hm</think>{"a": "')], Text),
        (replace(ANSWERING, tool_choice="required"), [Text('{"text": "')], CallArgs),
        (ANSWERING, [Reasoning("Four")], Text),
        (Turn(GENERIC), [Text("Hi")], Text),
    ],
)
def test_ordinary_tokens_have_a_lane(turn, events, output):
    chain, _ = chain_for(turn)
    chain.feed(events)
    lane = chain.lane(events[-1])
    assert lane.output is output
    assert not {stop[0] for stop in lane.stops} & set("the cache, 1.")
    assert lane.passes_escapes or "\\" not in lane.stops


@pytest.mark.parametrize("name", FIXER_NAMES)
def test_each_fixer_has_an_off_switch(name):
    def acts(**settings):
        replies = [play(turn_of(case), events_of(case), **settings) for case in CASES if "expect" in case]
        return any(fixer == name for reply in replies for fixer, _ in reply.repairs)

    assert acts()
    assert not acts(disable_fixer=(name,))


@pytest.mark.parametrize(
    ("turn", "text", "reply"),
    [
        (replace(KIMI, constraint="grammar"), "x" * 40, Reply(reasoning="x" * 40, finish="stop")),
        (ANSWERING, "x" + "[EOS]" * 4, Reply(content="x" + "[EOS]" * 4, finish="stop")),
        (
            replace(ANSWERING, tool_choice="required"),
            "[" + " " * 40,
            Reply(content="[" + " " * 40, finish="stop"),
        ),
    ],
)
def test_a_full_buffer_is_released_as_it_came(turn, text, reply):
    played = play(turn, cut([Text(text), STOP], [1]), max_held_chars=16)
    assert played == reply
    assert "overflow" in {kind for _, kind in played.repairs}


def test_a_value_too_long_to_hold_is_not_coerced():
    text = '{"n": "' + "1" * 40 + '"}'
    reply = play(KIMI, [CallFragment(0, "a", "write", text), Finish("tool_calls")], max_held_chars=16)
    assert (reply.calls, reply.repairs) == ([["write", text]], {("coercion", "overflow"): 1})


def test_unknown_tools_can_be_dropped():
    reply = play(KIMI, [CallFragment(0, "a", "erase", "{}"), Finish("tool_calls")], unknown_tools="drop")
    assert reply == Reply(finish="stop")


@pytest.mark.parametrize(
    ("sent", "kept"),
    [("functions.write:0", "functions.write:2"), ("functions.write:2",) * 2, ("chatcmpl-tool-1",) * 2],
)
def test_kimi_ids_do_not_repeat_the_history(sent, kept):
    assert play(replace(KIMI, prior_calls=2), [CallFragment(0, sent, "write", "{}"), STOP]).ids == [kept]


@pytest.mark.parametrize(
    ("turn", "reasoning"),
    [
        (replace(ANSWERING, prompt_tail="<|im_middle|><think>\n"), "a"),
        (replace(KIMI, prompt_tail="<think></think>"), ""),
        (replace(ANSWERING, family=FAMILIES["kimi-k2-thinking"]), "a"),
    ],
)
def test_start_state(turn, reasoning):
    assert play(turn, [Text("a</think>b"), STOP]).reasoning == reasoning


def test_an_unknown_model_may_ignore_the_thinking_switch():
    turn = Turn(GENERIC, thinking=False)
    assert play(turn, [Reasoning("Hm."), Text("Four."), STOP]) == Reply("Hm.", "Four.", finish="stop")
    assert play(turn, [Reasoning("Four."), STOP]) == Reply(content="Four.", finish="stop")


def test_a_repair_is_counted_once_however_many_tokens_it_spans():
    events = [CallFragment(0, "a", "write", piece) for piece in ('{"text": "', "\n", "\n", '"}')]
    assert play(KIMI, [Text("Hm"), Text(", hm"), *events, Finish("tool_calls")]).repairs == {
        ("reasoning", "split"): 1,
        ("call_shape", "repeated_header"): 1,
        ("call_shape", "control_character"): 1,
    }


def test_a_pattern_that_is_costly_to_compile_is_not_compiled():
    turn = replace(KIMI, constraint="regex", regex="(?:a{999}){999}")
    assert play(turn, [Text("b"), STOP]).content == "b"


def test_the_text_behind_a_call_streams_in_a_family_with_no_leaks():
    chain, _ = chain_for(Turn(replace(FAMILIES["qwen3-coder"], leaks=()), {"f": {}}))
    call = "<tool_call>\n<function=f>\n</function>\n</tool_call>\n"
    events = chain.feed([Text(call + "And so on. " * 30)])
    assert "".join(event.text for event in events if type(event) is Text).strip().count("so on") == 30
