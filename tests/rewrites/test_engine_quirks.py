import json

import pytest

from proxy.rewrites import prepare_completion
from proxy.wire.errors import ApiError
from tests.rewrites.builders import prepare, sent, tool

SCHEMA = {"type": "object"}
WRAPPED = {"response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": SCHEMA}}}
BARE = {"response_format": {"type": "json", "schema": SCHEMA}}
ANY_JSON = {"response_format": {"type": "json_object"}}
FORMAT = {"format": {"type": "any_text"}}
TAG = {"response_format": {"type": "structural_tag", **FORMAT}}
GRAMMARS = [
    {"ebnf": "g"},
    {"structured_outputs": {"grammar": "g"}},
    {"response_format": {"type": "ebnf", "ebnf": "g"}},
]
CHOICES = [
    {"regex": r"(a\.|b)"},
    {"structured_outputs": {"choice": ["a.", "b"]}},
    {"response_format": {"type": "regex", "regex": r"(a\.|b)"}},
]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"guided_json": SCHEMA}, [WRAPPED, WRAPPED, BARE]),
        ({"json_schema": json.dumps(SCHEMA)}, [WRAPPED, WRAPPED, BARE]),
        (BARE, [WRAPPED, WRAPPED, BARE]),
        (WRAPPED, [WRAPPED, WRAPPED, BARE]),
        (
            {"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}},
            [WRAPPED, WRAPPED, BARE],
        ),
        ({"structured_outputs": {"json": SCHEMA}}, [WRAPPED, None, BARE]),
        ({"structured_outputs": {"json_object": True}}, [ANY_JSON, None, ANY_JSON]),
        ({"structured_outputs": {"structural_tag": json.dumps(FORMAT)}}, [TAG, None, TAG]),
        ({"guided_choice": ["a.", "b"]}, CHOICES),
        *((each, GRAMMARS) for each in [*GRAMMARS, {"guided_grammar": "g"}]),
    ],
)
def test_a_constraint_is_carried_to_each_engines_spelling(given, expected):
    assert [sent(given, engine) for engine in ("sglang", "vllm", "trtllm")] == [e or given for e in expected]
    assert sent(given, "generic") == given


@pytest.mark.parametrize("beside", [ANY_JSON, {"json_schema": json.dumps(SCHEMA)}])
def test_a_constraint_that_adds_nothing_gives_way(beside):
    assert sent({"guided_json": SCHEMA, **beside}, "sglang") == WRAPPED


@pytest.mark.parametrize("other", [{"ebnf": "g"}, {"regex": "a"}, {"guided_json": {"type": "array"}}])
def test_two_constraints_that_differ_are_refused(other):
    with pytest.raises(ApiError, match="send one constraint") as refused:
        prepare(WRAPPED | other, "sglang")
    assert refused.value.param in other


def test_a_plain_completions_constraint_is_carried_too():
    assert sent({"guided_json": SCHEMA}, "trtllm", route=prepare_completion) == BARE


@pytest.mark.parametrize("given", [{"guided_json": "{"}, {"structural_tag": {"structures": [1]}}])
def test_a_constraint_that_cannot_be_carried_is_named(given):
    with pytest.raises(ApiError) as refused:
        prepare(given, "trtllm")
    assert refused.value.param in given


def test_mistral_gets_no_kwargs():
    asked = {"thinking": {"budget_tokens": 9}, "chat_template_kwargs": {"enable_thinking": True}}
    assert "chat_template_kwargs" not in sent(asked, "vllm", "mistral")


def test_kimi_k3_on_vllm_needs_the_engines_parser():
    with pytest.raises(ApiError, match="--tool-call-parser kimi_k3"):
        prepare({"tools": [tool()]}, "vllm", "kimi-k3")
    assert "tool_choice" not in sent({"tools": [tool()]}, "vllm", "kimi-k3", parses_calls=True)
    assert sent({"tools": [tool()], "tool_choice": "none"}, "vllm", "kimi-k3")["tool_choice"] == "none"


def test_sglang_gets_no_null_for_required():
    data = {"default": {"required": None}}
    given = tool(required=None, properties={"required": {"items": {"required": None}, **data}})
    assert sent({"tools": [given]})["tools"] == [tool(properties={"required": {"items": {}, **data}})]
