"""Which text is reasoning: after a prefill, under a constraint, and where a marker is only talked about."""

import pytest

from proxy.catalog.profiles import FAMILIES
from proxy.events import Finish, Reasoning, Text
from proxy.wire.errors import ApiError
from tests.fixers.harness import cut, play
from tests.rewrites.builders import USER, prepare, tool

OPENED = [name for name, family in FAMILIES.items() if family.starts_in_reasoning(True)]
THINKING = {"chat_template_kwargs": {"thinking": True}}


def reply_to(fields, profile, *events, engine="vllm", **facts):
    turn = prepare(THINKING | fields, engine, profile, **facts).turn
    events = [*(Text(event) if isinstance(event, str) else event for event in events), Finish("stop")]
    reply = play(turn, events)
    for sizes in ([1], [3, 7]):
        assert play(turn, cut(events, sizes)) == reply
    return reply


def continuing(content):
    return {"messages": [USER, {"role": "assistant", "content": content}], "continue_final_message": True}


@pytest.mark.parametrize("engine", ["sglang", "vllm", "generic"])
@pytest.mark.parametrize("profile", OPENED)
def test_a_continued_message_goes_on_in_its_own_channel(profile, engine):
    opener, closer = FAMILIES[profile].reasoning
    if engine == "vllm" and profile in ("deepseek-v4", "kimi-k3"):  # its encoders for them start a new turn
        with pytest.raises(ApiError, match="would start a new turn"):
            reply_to(continuing("Red,"), profile, " green.", engine=engine)
        return
    for begun in ("Red,", [{"type": "text", "text": "Red,"}], f"{opener}Hm.{closer}", f"The `{opener}` tag,"):
        reply = reply_to(continuing(begun), profile, " green.", engine=engine)
        assert (reply.reasoning, reply.content) == ("", " green.")
    reply = reply_to(continuing(f"{opener}Red,"), profile, f" green.{closer}Blue.", engine=engine)
    assert (reply.reasoning, reply.content) == (" green.", "Blue.")


def test_a_continued_answer_that_the_engine_files_as_reasoning_is_the_answer():
    reply = reply_to(continuing("Red,"), "minimax-m2", Reasoning(" green."), splits_reasoning=True)
    assert (reply.reasoning, reply.content) == ("", " green.")


def test_trtllm_continues_a_message_through_its_template():
    reply = reply_to(continuing("Red,"), "minimax-m2", " green.", engine="trtllm")
    assert (reply.reasoning, reply.content) == ("", " green.")


@pytest.mark.parametrize(
    ("engine", "profile", "begun", "sent"),
    [
        ("sglang", "minimax-m2", "Red,", "</think>Red,"),
        ("sglang", "minimax-m2", "<think>Red,", "Red,"),
        ("sglang", "minimax-m2", "<think>Hm.</think>Red,", "Hm.</think>Red,"),
        ("sglang", "qwen3", [{"type": "text", "text": "Red,"}], "Red,"),
        ("vllm", "minimax-m2", "Red,", "Red,"),
    ],
)
def test_a_prefill_behind_an_open_generation_prompt_closes_the_reasoning(engine, profile, begun, sent):
    assert prepare(continuing(begun), engine, profile).body["messages"][-1]["content"] == sent


@pytest.mark.parametrize(
    ("fields", "answer"),
    [
        ({"guided_json": {"type": "object"}}, '{"a": 1}'),
        ({"guided_json": "{}"}, '{"a": 1}'),
        ({"json_schema": {}}, "[1]"),
        ({"structured_outputs": {"json": {}}}, "[1]"),
        ({"guided_choice": ["a.b", "no"]}, "a.b"),
        ({"structured_outputs": {"choice": ["yes", "no"]}}, "no"),
        ({"guided_regex": "o+k"}, "ook"),
        ({"guided_grammar": 'root ::= "ok"'}, "ok"),
        ({"grammar": 'root ::= "ok"'}, "ok"),
        ({"structural_tag": "{}"}, "ok"),
        ({"ebnf": "…"}, "Cut at `</think>` there."),
    ],
)
def test_a_constrained_answer_is_the_answer_in_every_spelling(fields, answer):
    alone, after = (reply_to(fields, "kimi-k2.5", start + answer) for start in ("", "Hm.</think>"))
    assert (alone.reasoning, alone.content) == ("", answer)
    assert (after.reasoning, after.content) == ("Hm.", answer)


@pytest.mark.parametrize(
    ("reasoning", "content"),
    [
        ("It cuts at `</think>`, I see.", "Yes."),
        ("It cuts at ``</think>`` or `` </think> ``", "Yes."),
        ("Both `a` and `</think>`", "`b`"),
        ("Fences are ``` and it cuts at `</think>`.", "Yes."),
        ("It strips `<think>…</think>` first.", "Yes."),
        ("Try `pwd`", "`pwd` prints it."),
        ("Try `pwd `", "`pwd` prints it."),
        ("A stray `", "Yes."),
        ("A stray `", "```\ncode\n```"),
        ("A stray `\n", "`a`"),
        ("A stray `", ""),
    ],
)
@pytest.mark.parametrize("profile", ["kimi-k2.5", "kimi-k3"])
def test_a_closing_tag_that_is_a_code_span_ends_nothing(profile, reasoning, content):
    opener, closer = FAMILIES[profile].reasoning
    reasoning = reasoning.replace("<think>", opener).replace("</think>", closer)
    reply = reply_to({}, profile, reasoning + closer + content)
    assert (reply.reasoning, reply.content) == (reasoning, content)


@pytest.mark.parametrize(
    ("profile", "mention"),
    [
        ("deepseek-v4", '<｜DSML｜invoke name="read">'),
        ("deepseek-v4", "<｜DSML｜tool_calls>"),
        ("deepseek-v3.2", "`<｜DSML｜function_calls>`"),
        ("kimi-k2.5", "<|tool_calls_section_begin|>"),
    ],
)
def test_an_opener_that_no_call_follows_ends_nothing(profile, mention):
    reasoning = f"I might write {mention} but will not."
    for events in ([f"{reasoning}</think>No."], [Reasoning(reasoning), "No."]):
        reply = reply_to({"tools": [tool()]}, profile, *events)
        assert (reply.reasoning, reply.content, reply.calls) == (reasoning, "No.", [])


def test_with_thinking_off_a_block_that_is_the_whole_reply_is_the_answer():
    off = {"chat_template_kwargs": {"thinking": False}}
    alone, followed = (reply_to(off, "kimi-k2.5", f"<think>Six.</think>{rest}") for rest in ("\n", "\nYes."))
    assert (alone.reasoning, alone.content) == ("", "Six.\n")
    assert (followed.reasoning, followed.content) == ("Six.", "\nYes.")


def test_a_call_without_its_section_still_ends_the_reasoning():
    call = '<｜DSML｜invoke name="read">\n</｜DSML｜invoke>'
    reply = reply_to({"tools": [tool()]}, "deepseek-v4", f"Hm.{call}")
    assert (reply.reasoning, reply.calls) == ("Hm.", [["read", "{}"]])
