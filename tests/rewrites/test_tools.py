import pytest
from jsonschema import Draft202012Validator

from proxy.rewrites.constraints import find_constraint
from tests.rewrites.builders import prepare, sent, tool

NAMED = {"type": "function", "function": {"name": "read"}}


def tool_with_defs(name, kind):
    properties = {"default": {"$ref": "#/$defs/Item"}, "next": {"$ref": "#"}, "tag": {"const": {"$ref": "#"}}}
    return tool(name, properties=properties, required=["default"], **{"$defs": {"Item": {"type": kind}}})


def fits(body, value):
    return Draft202012Validator(find_constraint(body).source).is_valid(value)


@pytest.mark.parametrize(("engine", "choice"), [("trtllm", "auto"), ("vllm", "none")])
def test_required_becomes_a_schema_in_which_each_tool_keeps_its_defs(engine, choice):
    tools = [tool_with_defs("count", "integer"), tool_with_defs("say", "string")]
    prepared = prepare({"tools": tools, "tool_choice": "required"}, engine)
    body = prepared.body
    count = {"name": "count", "parameters": {"default": 1, "next": {"default": 2}, "tag": {"$ref": "#"}}}
    assert (body["tool_choice"], body["tools"]) == (choice, tools)
    assert (prepared.turn.tool_choice, prepared.turn.constraint) == ("required", None)
    assert fits(body, [count, {"name": "say", "parameters": {"default": "x"}}])
    assert not fits(body, [{"name": "say", "parameters": {"default": 1}}])
    assert not fits(body, [count | {"name": "other"}])
    assert not fits(body, [])


def test_one_call_is_forced_when_parallel_calls_are_off():
    body = sent({"tools": [tool()], "tool_choice": "required", "parallel_tool_calls": False}, "trtllm")
    call = {"name": "read", "parameters": {}}
    assert fits(body, [call])
    assert not fits(body, [call, call])


def test_the_callers_constraint_wins_over_required_and_that_is_reported():
    prepared = prepare({"tools": [tool()], "tool_choice": "required", "regex": "a"}, "trtllm")
    assert prepared.body["response_format"] == {"type": "regex", "regex": "a"}
    assert prepared.dropped == ["tool_choice"]


def test_vllm_without_a_parser_still_renders_the_tools():
    prepared = prepare({"tools": [tool()]}, "vllm", "kimi-k2")
    assert (prepared.body["tool_choice"], prepared.turn.tool_choice) == ("none", "auto")
    body = sent({"tools": [tool(required=["path"])], "tool_choice": NAMED}, "vllm", "kimi-k2")
    assert body["tool_choice"] == "none"
    assert fits(body, {"path": "a"})
    assert not fits(body, {})


@pytest.mark.parametrize(
    ("engine", "parser", "choice"),
    [
        ("sglang", False, "required"),
        ("vllm", True, "auto"),
        ("vllm", True, "required"),
        ("vllm", True, NAMED),
    ],
)
def test_a_choice_that_the_engine_honours_is_left_alone(engine, parser, choice):
    prepared = prepare({"tools": [tool()], "tool_choice": choice}, engine, "kimi-k2", parses_calls=parser)
    assert prepared.rewrites == ["special_tokens"]
