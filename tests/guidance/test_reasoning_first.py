"""A constraint lets the model finish its reasoning, by the real xgrammar and the real fixers."""

import pytest

from proxy.catalog.profiles import FAMILIES
from proxy.events import Finish, Text
from tests.fixers.harness import play
from tests.guidance.asking import PORT, tool
from tests.guidance.matching import Grammar
from tests.rewrites.builders import USER, prepare

SCHEMA = {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": PORT}}}
OBAN = '{"port": "Oban"}'
# Each constraint, an answer that it allows, and one that it does not.
CONSTRAINTS = {
    "schema": (SCHEMA, OBAN, '{"days": 1}'),
    "object": ({"response_format": {"type": "json_object"}}, OBAN, "[1]"),
    "regex": ({"regex": "^tide [0-9]$"}, "tide 4", "tide x"),
    "choice": ({"structured_outputs": {"choice": ["ebb", "flood (high)"]}}, "flood (high)", "slack"),
    "ebnf": ({"ebnf": 'root ::= "ebb" | "flood"'}, "ebb", "slack"),
}
REPLIES = {
    "kimi-k2.5": "H {{ m.</think>{}",
    "qwen3.5": "H {{ m.</think>\n\n{}",
    "qwen3": "<think>\nH {{ m.</think>\n\n{}",
    "minimax-m3": "H {{ m.</mm:think>{}",
    "kimi-k3": "H {{ m.<|close|>think<|sep|><|open|>response<|sep|>{}<|close|>response<|sep|>",
    "gpt-oss": "<|channel|>analysis<|message|>H {{ m.<|end|><|start|>assistant<|channel|>final<|message|>{}",
}


def read(prepared, text):
    return play(prepared.turn, [*map(Text, text), Finish("stop")])


@pytest.mark.parametrize("kind", CONSTRAINTS)
@pytest.mark.parametrize("profile", REPLIES)
def test_the_constraint_binds_behind_the_reasoning(profile, kind):
    fields, good, bad = CONSTRAINTS[kind]
    prepared = prepare(fields | {"thinking": True}, "sglang", profile)
    grammar, reply = Grammar(prepared.body["response_format"]), REPLIES[profile]
    assert not {"regex", "ebnf", "structured_outputs"} & prepared.body.keys()
    texts = (reply.format(good), good, reply.format(bad), reply.format(""), "Hm.")
    assert list(map(grammar.allows, texts)) == [True, True, False, False, False]
    got = read(prepared, texts[0])
    assert (got.reasoning, got.content) == ("H { m.", good)


@pytest.mark.parametrize("engine", ["sglang", "vllm", "trtllm"])
def test_a_forced_call_binds_behind_it_too(engine):
    prepared = prepare({"tools": [tool(strict=False)], "tool_choice": "required"}, engine, "kimi-k2.5")
    text = f'Hm.</think>[{{"name": "tides", "parameters": {OBAN}}}]'
    grammar = Grammar(prepared.body["response_format"])
    assert grammar.allows(text)
    assert not grammar.allows(text.replace("tides", "winds"))
    got = read(prepared, text)
    assert (got.reasoning, got.calls) == ("Hm.", [["tides", OBAN]])


def test_no_newline_may_come_between_a_tag_and_a_pattern_where_it_would_be_text():
    grammar = Grammar(prepare({"regex": "ebb"}, "vllm", "kimi-k2.5").body["response_format"])
    assert not grammar.allows("Hm.</think>\nebb")


BEGUN = {"messages": [USER, {"role": "assistant", "content": "{"}], "continue_final_message": True}


@pytest.mark.parametrize(
    ("fields", "engine", "profile", "facts"),
    [
        (SCHEMA | {"thinking": False}, "sglang", "kimi-k2.5", {}),
        (SCHEMA, "vllm", "kimi-k2.5", {"splits_reasoning": True}),
        (SCHEMA, "generic", "kimi-k2.5", {}),
        (SCHEMA, "sglang", "qwen3", {}),
        (SCHEMA | BEGUN, "vllm", "kimi-k2.5", {}),
        ({"regex": r"Hm\.<\/think>ebb"}, "sglang", "kimi-k2.5", {}),
        ({"response_format": {"type": "json_schema"}}, "sglang", "kimi-k2.5", {}),
    ],
    ids=["off", "the engine waits", "no grammars", "not asked", "past it", "it spells the tag", "malformed"],
)
def test_other_constraints_stay_as_they_are(fields, engine, profile, facts):
    assert "reasoning_first" not in prepare(fields, engine, profile, **facts).rewrites


def test_every_family_whose_prompt_opens_reasoning_can_close_it():
    opening = [family for family in FAMILIES.values() if family.starts_in_reasoning(True)]
    for family in {each.reasoning: each for each in opening}.values():
        grammar = Grammar(prepare(SCHEMA | {"thinking": True}, "vllm", family).body["response_format"])
        assert grammar.allows(f"Hm.{family.reasoning.close}{OBAN}"), family.name
