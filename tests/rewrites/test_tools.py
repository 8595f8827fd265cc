import json

import pytest
from jsonschema import Draft202012Validator

from proxy.rewrites import prepare_chat
from proxy.rewrites.constraints import find_constraint
from proxy.wire.errors import ApiError
from tests.rewrites.builders import USER, prepare, sent, tool, work_to_prepare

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


def test_a_forced_call_beside_the_callers_regex_is_refused():
    with pytest.raises(ApiError) as refusal:
        prepare({"tools": [tool()], "tool_choice": "required", "regex": "a"}, "trtllm")
    assert refusal.value.param == "tool_choice"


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


def nested(**nulls):
    inner = {"type": "object", **nulls}
    return {
        "properties": {"a": {"items": [{"anyOf": [inner]}]}, "required": {"default": {"required": None}}},
        "if": inner,
        "dependentSchemas": {"a": {"unevaluatedProperties": inner}},
        "$defs": {"b": inner | {"maximum": 10**30}},
    }


NULLS = {"required": None, "properties": None}


@pytest.mark.parametrize("engine", ["sglang", "generic"])
def test_null_keywords_go_at_any_depth_but_data_stays(engine):
    own = {"role": "system", "content": "", "tools": [tool("own", **nested(**NULLS))]}
    prepared = prepare({"tools": [tool("plain"), tool(**nested(**NULLS))], "messages": [own, USER]}, engine)
    assert prepared.body["tools"] == [tool("plain"), tool(**nested())]
    assert prepared.body["messages"][0]["tools"] == [tool("own", **nested())]
    assert prepared.turn.tools["read"] == prepared.turn.tools["own"] == {"type": "object", **nested()}
    assert "null_required" in prepared.rewrites


def test_a_null_that_is_data_changes_nothing():
    assert "null_required" not in prepare({"tools": [tool(**nested())]}).rewrites


def test_a_schema_with_null_keywords_is_replaced_and_not_edited():
    shared = nested(**NULLS)
    body = {
        "tools": [{"type": "function", "function": {"name": "read", "parameters": shared}}],
        "response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": shared}},
    }
    prepared = prepare({}, route=lambda _, *rest: prepare_chat({"messages": [USER], **body}, *rest))
    assert prepared.turn.tools["read"] == prepared.turn.answer_schema == nested()
    assert shared == nested(**NULLS)


@pytest.mark.parametrize("spell", [dict, json.dumps])
@pytest.mark.parametrize("engine", ["sglang", "vllm", "trtllm"])
def test_null_keywords_go_from_the_answers_schema(engine, spell):
    assert find_constraint(sent({"guided_json": spell(nested(**NULLS))}, engine)).schema == nested()


def test_schemas_without_null_keywords_are_not_walked():
    def work(fields):
        properties = {f"p{number}": {"type": "string", "default": None} for number in range(fields)}
        body = {"messages": [USER], "tools": [tool(properties=properties)]}
        return work_to_prepare(body)

    work(1)  # fills the caches
    assert work(500) == work(1)
