"""When a grammar is sent, and what is counted when it is not."""

import pytest

from proxy.rewrites.draft import Guidance
from proxy.wire import jsonio
from proxy.wire.errors import ApiError
from tests.command import ROOT
from tests.guidance.asking import asking, rewritten, tool
from tests.guidance.schemas import record
from tests.rewrites.test_laws import damaged

NAMED = {"type": "function", "function": {"name": "tides"}}
LOOSE, FOREIGN = tool("loose", strict=False), tool("foreign", record(a={"$ref": "urn:other"}))
OFF, ALWAYS = ({"settings": {"guided_calls": mode}} for mode in ("off", "always"))


@pytest.mark.parametrize(
    ("body", "facts", "outcome"),
    [
        (asking(LOOSE), {}, None),
        (asking(tool(strict="yes")), {}, None),
        (asking(), OFF, None),
        (asking(), {"settings": {"disable_rewrite": ("guided_calls",)}}, None),
        (asking(tool_choice="none"), ALWAYS, None),
        (asking(tool(strict=False), tool("other"), tool_choice=NAMED), {}, None),
        (asking(response_format={"type": "structural_tag", "format": {}}), {}, "caller_constraint"),
        (asking(response_format={"type": "lark"}), {}, "caller_constraint"),
        (asking(regex="a"), {"engine": "vllm"}, "caller_constraint"),
        (asking(ebnf="a", tool_choice="required"), {}, "caller_constraint"),
        (asking(structured_outputs={"json": "{"}), {"engine": "vllm"}, "caller_constraint"),
        (asking(continue_final_message=True), {}, "caller_constraint"),
        (asking(tool_choice="required"), {"parses_calls": True}, "left_to_engine"),
        (asking(tool_choice={"type": "web_search"}), {}, "left_to_engine"),
        (asking(), {"profile": "llama4"}, "unsupported_profile"),
        (asking(), {"profile": "glm-4.5", "engine": "trtllm"}, "unsupported_engine"),
        (asking(), {"profile": "generic"}, "unsupported_profile"),
        (asking(), {"engine": "generic"}, "unsupported_engine"),
        (asking(FOREIGN, LOOSE), {}, "unsupported_schema"),
        (asking(tool(), FOREIGN, tool_choice="required"), {"engine": "vllm"}, "unsupported_schema"),
        (asking(tool(), {"type": "web_search"}), {}, "unsupported_schema"),
    ],
)
def test_without_a_grammar_the_request_is_as_with_guidance_off(body, facts, outcome):
    prepared = rewritten(body, **facts)
    assert prepared.guidance == outcome
    assert prepared.body == rewritten(body, **facts | OFF).body


@pytest.mark.parametrize(
    ("body", "facts", "outcome"),
    [
        (asking(), {}, "guided"),
        (asking(tool(parameters=None)), {}, "guided"),
        (asking(LOOSE), ALWAYS, "guided"),
        (asking(response_format={"type": "text"}), {}, "guided"),
        (asking(), {"parses_calls": True, "splits_reasoning": True}, "guided"),
        ({"messages": [{"role": "system", "content": "", "tools": [tool()]}]}, {}, "guided"),
        (asking(tool(), FOREIGN), {}, "partial"),
        (asking(tool(parameters=record(a={"not": {"const": 1}}))), {}, "partial"),
    ],
)
def test_a_grammar_is_sent_and_the_tools_stay_as_they_are(body, facts, outcome):
    prepared = rewritten(body, **facts)
    assert (prepared.guidance, prepared.body["response_format"]["type"]) == (outcome, "structural_tag")
    assert prepared.body.get("tools") == body.get("tools")
    assert (prepared.turn.constraint, "guided_calls" in prepared.rewrites) == (None, True)


@pytest.mark.parametrize("choice", ["required", NAMED], ids=["required", "named"])
@pytest.mark.parametrize(("engine", "sent"), [("sglang", "auto"), ("trtllm", "auto"), ("vllm", "none")])
def test_the_grammar_takes_over_a_forced_call(engine, sent, choice):
    prepared = rewritten(asking(tool_choice=choice), engine=engine)
    assert prepared.body["tool_choice"] == sent
    assert list(prepared.body["response_format"]) == ["type", "format"]
    assert prepared.turn.forces_call


@pytest.mark.parametrize("engine", ["sglang", "trtllm"])
def test_junk_anywhere_gives_a_400_or_a_request(engine):
    inner = {"allOf": [{"enum": [1]}], "oneOf": [{"required": ["b"]}, {"$ref": "#/$defs/c"}]}
    limits = {
        "type": ["string", "array", "integer"],
        "pattern": "^a",
        "maxLength": 1,
        "items": {},
        "minimum": 1,
    }
    schema = record(a=inner, b=limits) | {"$defs": {"c": {"prefixItems": [{}]}}}
    outcomes = set()
    for body in damaged(asking(tool(parameters=schema), tool_choice=NAMED, response_format={"type": "text"})):
        try:
            prepared = rewritten(body if isinstance(body, dict) else {}, engine=engine)
        except ApiError as error:
            outcomes.add(error.status)
        else:
            assert jsonio.dumps_shallow(prepared.body)
            outcomes.add(prepared.guidance)
    assert outcomes >= {400, None, "partial", "unsupported_schema"}


def test_the_docs_name_every_outcome():
    page = (ROOT / "docs/repairs.md").read_text()
    assert [outcome for outcome in Guidance.__args__ if f"`{outcome}`" not in page] == []


@pytest.mark.parametrize("fields", [{"guided_json": "{}"}, {"response_format": {"type": "json_object"}}])
def test_an_answer_schema_leaves_the_tools_callable(fields):
    either = rewritten(asking(LOOSE, **fields))
    assert (either.body["response_format"]["type"], either.turn.constraint) == ("structural_tag", "json")
    assert "guided_json" not in either.body
    forced = rewritten(asking(LOOSE, tool_choice="required", **fields))
    assert forced.body == rewritten(asking(LOOSE, tool_choice="required")).body
