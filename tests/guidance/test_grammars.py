"""Each family's grammar in the real xgrammar, beside the parser that reads the same text."""

import json
from dataclasses import replace

import pytest

from proxy.catalog.profiles import FAMILIES
from proxy.guidance.grammar import covers
from tests.guidance.asking import PORT, WRITERS, asking, profile_of, rewritten, tool, written
from tests.guidance.matching import Grammar
from tests.guidance.test_tagged_calls import TAGGED
from tests.support import wire
from tests.support.offline import new_reply

GOOD = ("tides", {"port": "Oban", "days": 2})
LOOSE = ("tides_2", {"anything": [1]})
TOOLS = (tool(), tool("tides_2", strict=False))
NAMED = {"type": "function", "function": {"name": "tides"}}

every_form = pytest.mark.parametrize("form", WRITERS)
forms_with_many_calls = pytest.mark.parametrize("form", [form for form in WRITERS if "gpt-oss" not in form])
every_choice = pytest.mark.parametrize(
    "choice", ["auto", "required", NAMED], ids=["auto", "required", "named"]
)


def grammar_for(form, *tools, facts=None, **fields):
    prepared = rewritten(asking(*(tools or TOOLS), **fields), profile_of(form), **(facts or {}))
    return Grammar(prepared.body["response_format"])


def read_back(form, text, **fields):
    reply, record = new_reply(asking(*TOOLS, **fields), profile_of(form))
    answer = wire.fold(reply.whole(json.dumps(wire.completion(text)).encode()))
    return answer, [(name, json.loads(arguments)) for name, arguments in answer.calls], record


def test_every_covered_shape_is_tested_here():
    covered = {type(family.channels or family.calls) for family in FAMILIES.values() if covers(family)}
    tested = [FAMILIES[name] for name in (*map(profile_of, WRITERS), *TAGGED)]
    assert covered == {type(family.channels or family.calls) for family in tested}


@every_form
@every_choice
def test_a_valid_call_is_allowed_and_read_back(form, choice):
    text = written(form, GOOD)
    assert grammar_for(form, tool_choice=choice).allows(text)
    answer, calls, record = read_back(form, text, tool_choice=choice)
    assert (calls, answer.content, answer.reasoning) == ([GOOD], "", "Hm." if WRITERS[form][0] else "")
    assert record.call_checks == {"valid": 1}


@every_form
@every_choice
def test_invalid_calls_are_not(form, choice):
    grammar = grammar_for(form, tool_choice=choice)
    wrong = [{}, {"port": 1}, {"port": "Oban", "moon": 1}, [], '{"port": "Oban"', '{"port": "Oban"]}']
    assert [each for each in wrong if grammar.allows(written(form, ("tides", each)))] == []
    assert not grammar.allows(written(form, ("tides_2", "[1]")))
    # Unmarked JSON that names no tool is an answer.
    assert grammar.allows(written(form, ("moon", {}))) == ("llama" in form and choice == "auto")


@every_form
def test_a_tool_that_is_not_strict_takes_any_object_unless_all_are_guided(form):
    text = written(form, LOOSE)
    assert grammar_for(form).allows(text)
    assert grammar_for(form, tool_choice="required").allows(text)
    assert not grammar_for(form, tool_choice=NAMED).allows(text)
    assert not grammar_for(form, facts={"settings": {"guided_calls": "always"}}).allows(text)


@forms_with_many_calls
@pytest.mark.parametrize("choice", ["auto", "required"])
def test_parallel_calls(form, choice):
    text, grammar = written(form, GOOD, LOOSE), grammar_for(form, tool_choice=choice)
    assert grammar.allows(text)
    assert read_back(form, text, tool_choice=choice)[1] == [GOOD, LOOSE]
    assert not grammar.allows(written(form, GOOD, ("tides", {})))
    single = grammar_for(form, tool_choice=choice, parallel_tool_calls=False)
    assert (single.allows(written(form, GOOD)), single.allows(text)) == (True, False)


@every_form
def test_prose_is_free_unless_a_call_is_forced(form):
    prose = 'Use <tool_call> tags, or functions.tides:\n{"name": "tides", "port": 1} <b>é 潮'
    final = "<|channel|>final<|message|>" if "gpt-oss" in form else ""
    text = WRITERS[form][0].format("Hm.") + final + prose
    assert grammar_for(form).allows(text)
    assert not grammar_for(form, tool_choice="required").allows(text)
    assert not grammar_for(form, tool_choice="required").allows("")


@forms_with_many_calls
def test_prose_may_come_before_a_call(form):
    reasoning, write = WRITERS[form]
    assert grammar_for(form).allows(reasoning.format("Hm.") + "One moment.\n" + write([("tides_2", "{}")]))


@every_choice
@pytest.mark.parametrize(
    ("form", "draft"),
    [
        ("qwen3", '<tool_call>\n{"name": "tides", …'),
        ("qwen3-thinking", '<tool_call>\n{"name": "tides", …'),
        ("gpt-oss", "Send it to=functions.tides maybe."),
    ],
)
def test_reasoning_may_draft_a_call(form, draft, choice):
    assert grammar_for(form, tool_choice=choice).allows(written(form, GOOD, thought=draft))


def test_a_harmony_preamble_may_come_before_the_call():
    preamble = "<|channel|>commentary<|message|>Looking.<|end|><|start|>assistant"
    grammar, write = grammar_for("gpt-oss"), WRITERS["gpt-oss"][1]
    assert grammar.allows(preamble + write([("tides_2", "{}")]))
    assert not grammar.allows(preamble + write([("tides", "{}")]))


@every_choice
def test_kimi_cannot_slip_past_the_grammar(choice):
    grammar, invalid = grammar_for("kimi-k2.5", tool_choice=choice), written("kimi-k2", ("tides", {}))
    for text in (invalid, invalid.removeprefix("<|tool_calls_section_begin|>")):
        assert not grammar.allows(f"Hm.</think>{text}")
        assert not grammar.allows(f"Hm.{text}</think>{written('kimi-k2', GOOD)}")


@pytest.mark.parametrize(
    ("engine", "splits", "thinking", "covers_reasoning"),
    [
        ("sglang", False, True, True),
        ("sglang", False, False, False),
        ("sglang", True, True, False),
        ("vllm", True, True, False),
        ("trtllm", True, True, True),
    ],
)
def test_a_forced_call_leaves_room_for_reasoning_where_the_grammar_covers_it(
    engine, splits, thinking, covers_reasoning
):
    facts = {"engine": engine, "splits_reasoning": splits}
    grammar = grammar_for("kimi-k2.5", facts=facts, tool_choice="required", thinking=thinking)
    assert grammar.allows(written("kimi-k2", GOOD))
    assert grammar.allows(written("kimi-k2.5", GOOD)) == covers_reasoning


@every_form
def test_beside_an_answer_schema_a_reply_is_calls_or_that_answer(form):
    fields = {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": PORT}}}
    grammar = grammar_for(form, tool("tides_2", strict=False), **fields)
    start = WRITERS[form][0].format("Hm.") + ("<|channel|>final<|message|>" if "gpt-oss" in form else "")
    assert [grammar.allows(start + text) for text in ('{"port": "Oban"}', "{}", "Oban.")] == [
        True,
        False,
        False,
    ]
    assert read_back(form, start + '{"port": "Oban"}', **fields)[0].content == '{"port": "Oban"}'
    if form != "llama3":  # there, a call with no marker would be the answer
        assert grammar.allows(written(form, LOOSE))
        assert read_back(form, written(form, LOOSE), **fields)[1] == [LOOSE]


@every_form
def test_a_name_is_only_text(form):
    grammar = grammar_for(form, tool("a.b+"), tool('q"\\'))
    assert grammar.allows(written(form, ("a.b+", GOOD[1])))
    assert not grammar.allows(written(form, ("a.b+", {})))


def test_the_grammar_follows_a_family_of_the_users_own():
    base = FAMILIES["qwen3-instruct"]
    calls = replace(
        base.calls, call_open=("<use>",), call_close=("</use>",), padding="", arguments_key="with"
    )
    grammar = Grammar(rewritten(asking(), replace(base, calls=calls)).body["response_format"])
    assert grammar.allows('<use>{"name": "tides", "with": {"port": "Oban"}}</use>')
    assert not grammar.allows('<use>{"name": "tides", "with": {}}</use>')
