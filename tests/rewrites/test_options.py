import re

import pytest

from proxy.rewrites import prepare_completion
from tests.rewrites.builders import prepare, sent

KWARGS = "chat_template_kwargs"


def switches(on):
    return {"thinking": on, "enable_thinking": on}


@pytest.mark.parametrize(("engine", "field"), [("sglang", "rid"), ("vllm", "request_id")])
def test_the_engine_gets_a_unique_id_that_holds_the_callers(engine, field):
    first, second = (prepare({"request_id": "req-1"}, engine, header="other") for _ in range(2))
    assert first.body.keys() == {"messages", field}
    assert first.body[field] == first.engine_id != second.engine_id
    assert re.fullmatch("tm-[0-9a-f]{16}-req-1", first.engine_id)
    assert first.request_id == first.response_id == "req-1"


def test_a_header_id_is_not_the_response_id():
    prepared = prepare({}, header="trace")
    assert (prepared.request_id, prepared.response_id) == ("trace", None)
    assert prepared.body["rid"].endswith("-trace")


def test_a_callers_own_rid_cannot_be_a_prefix_of_other_requests():
    prepared = prepare({"rid": "tm-"})
    assert re.fullmatch("tm-[0-9a-f]{16}-tm-", prepared.body["rid"])
    assert prepared.response_id == "tm-"
    assert sent({"rid": ""}) == {}


@pytest.mark.parametrize(
    ("fields", "on"),
    [
        ({"thinking": {"type": "enabled"}}, True),
        ({"thinking": {"type": "disabled", "budget_tokens": 9}}, False),
        ({"thinking": {"type": "adaptive"}, "enable_thinking": False}, True),
        ({"thinking": False}, False),
        ({"enable_thinking": False, "reasoning_effort": "high"}, False),
        ({"reasoning_effort": "none"}, False),
        ({"reasoning_effort": 0.0}, True),
        ({KWARGS: {"enable_thinking": False}}, False),
        ({KWARGS: {"thinking": False}, "thinking": {"type": "enabled"}}, False),
    ],
)
def test_every_spelling_of_thinking_sets_both_switches(fields, on):
    prepared = prepare(fields)
    assert prepared.body[KWARGS] == switches(on)
    assert prepared.turn.thinking is on
    assert not prepared.body.keys() & {"thinking", "enable_thinking"}


def test_the_options_of_thinking_are_moved_or_reported():
    prepared = prepare({"thinking": {"effort": "low", "keep": "all", "display": "omitted"}})
    assert prepared.body["reasoning_effort"] == "low"
    assert prepared.body[KWARGS] == switches(True) | {"preserve_thinking": True}
    assert prepared.dropped == ["thinking.display"]


@pytest.mark.parametrize(
    ("engine", "parser", "native"),
    [
        ("sglang", True, {"custom_params": {"thinking_budget": 64}}),
        ("vllm", True, {"thinking_token_budget": 64}),
        ("trtllm", True, {"thinking_token_budget": 64}),
        ("vllm", False, {}),
        ("generic", True, {}),
    ],
)
def test_the_budget_goes_where_it_works(engine, parser, native):
    body = sent({"thinking": {"type": "enabled", "budget_tokens": 64}}, engine, splits_reasoning=parser)
    assert body == {KWARGS: switches(True) | {"budget_tokens": 64}, **native}


@pytest.mark.parametrize(("effort", "taken"), [("minimal", "low"), ("max", "high"), ("none", None)])
def test_trtllm_gets_the_nearest_effort(effort, taken):
    assert sent({"reasoning_effort": effort}, "trtllm").get("reasoning_effort") == taken
    assert sent({"reasoning_effort": effort}, "vllm")["reasoning_effort"] == effort


@pytest.mark.parametrize(("engine", "splits"), [("sglang", False), ("vllm", True), ("trtllm", True)])
def test_only_sglang_stops_splitting_when_asked(engine, splits):
    turn = prepare({"separate_reasoning": False}, engine, splits_reasoning=True).turn
    assert (turn.separate_reasoning, turn.engine_splits_reasoning) == (False, splits)


def test_vllm_is_made_to_return_reasoning_that_may_hold_a_call():
    prepared = prepare({"include_reasoning": False}, "vllm", "kimi-k2.5")
    assert "include_reasoning" not in prepared.body
    assert prepared.turn.include_reasoning is False


def test_eos_ids_join_the_callers_unless_ignored():
    assert sent({"stop_token_ids": [42, 2]}, eos_ids=(1, 2)) == {"stop_token_ids": [42, 2, 1]}
    assert sent({"ignore_eos": True}, eos_ids=(1, 2)) == {"ignore_eos": True}


def test_markers_survive_in_each_engines_spelling():
    skip, spaces = {"skip_special_tokens": False}, {"spaces_between_special_tokens": False}
    assert sent({"skip_special_tokens": True}, "sglang", "kimi-k2") == skip | {KWARGS: spaces}
    assert sent({}, "vllm", "kimi-k2") == sent({}, "trtllm", "kimi-k2") == skip | spaces


REGEX = {
    "sglang": {"regex": "a+"},
    "vllm": {"structured_outputs": {"regex": "a+"}},
    "trtllm": {"response_format": {"type": "regex", "regex": "a+"}},
}


@pytest.mark.parametrize("engine", REGEX)
@pytest.mark.parametrize(
    "given",
    [*REGEX.values(), {"response_format": {"type": "regex", "pattern": "a+"}}, {"guided_regex": "a+"}],
)
def test_any_spelling_of_a_regex_becomes_the_engines(given, engine):
    assert sent(given, engine) == sent(given, engine, route=prepare_completion) == REGEX[engine]
    prepared = prepare(given, engine)
    assert (prepared.turn.constraint, prepared.turn.regex) == ("regex", "a+")
    assert prepared.rewrites == ([] if given == REGEX[engine] else ["regex"])


@pytest.mark.parametrize(
    ("fields", "constraint"),
    [
        ({"response_format": {"type": "json_object"}}, "json"),
        ({"structured_outputs": {"json": {}}}, "json"),
        ({"ebnf": "root ::= 'a'"}, "grammar"),
        ({"response_format": {"type": "text"}}, None),
    ],
)
def test_the_turn_knows_the_callers_constraint(fields, constraint):
    assert prepare(fields).turn.constraint == constraint


def test_routed_experts_are_asked_of_sglang_only_on_request():
    fields = {"nvext": {"extra_fields": ["routed_experts"]}}
    assert sent(fields) == fields | {"return_routed_experts": True}
    assert sent(fields, "vllm") == fields
    assert prepare({"nvext": {"extra_fields": ["timing"]}}).rewrites == []


def test_prompt_token_ids_are_asked_for_by_the_query_annotation():
    fields = {"nvext": {"annotations": ["query_instance_id:7"]}}
    assert sent(fields) == fields | {"return_input_ids_in_sglext": True}
    assert sent(fields, "vllm") == fields | {"return_token_ids": True}


@pytest.mark.parametrize(("prompt", "choices"), [("a", 2), ([1, 2, 3], 2), (["a", "b"], 4), ([[1], [2]], 4)])
def test_a_completion_has_n_choices_for_each_prompt(prompt, choices):
    assert prepare({"prompt": prompt, "n": 2}, route=prepare_completion).choices == choices


def test_a_disabled_rewrite_does_not_run():
    prepared = prepare({"enable_thinking": False}, settings={"disable_rewrite": ("thinking",)})
    assert prepared.rewrites == []
    assert prepared.body["enable_thinking"] is False


def test_a_model_that_never_reasons_gets_no_budget_that_vllm_would_refuse():
    body = sent({"thinking": {"budget_tokens": 64}}, "vllm", "kimi-k2", splits_reasoning=True)
    assert "thinking_token_budget" not in body
