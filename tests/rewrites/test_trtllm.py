"""Every rewrite against what each generation of TensorRT-LLM refuses or gets wrong, by its source."""

from itertools import product

import pytest

from proxy.catalog.dialects import trtllm_release
from proxy.catalog.profiles import FAMILIES
from proxy.catalog.target import Target
from proxy.request.options import REWRITE_NAMES, Options
from proxy.rewrites import prepare_chat
from proxy.wire import jsonio
from proxy.wire.errors import ApiError
from tests.rewrites.builders import USER, assistant, call, result, tool

KWARGS = "chat_template_kwargs"
ALWAYS_READ = ("thinking", "enable_thinking", "continue_final_message")
SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}}}
STRICT = {"type": "function", "function": {**tool()["function"], "strict": True}}
LEGACY_TAG = {"structures": [{"begin": "<a>", "schema": SCHEMA, "end": "</a>"}], "triggers": ["<a"]}

NEVER_TAKEN = {
    *("request_id", "rid", "nvext", "thinking", "enable_thinking", "parallel_tool_calls", "metadata"),
    *("separate_reasoning", "include_reasoning", "regex", "ebnf", "structured_outputs", "guided_json"),
    *("continue_final_message", "custom_params", "return_token_ids", "no_stop_trim"),
}


def functions(body):
    return [each["function"] for each in body.get("tools", ())]


def shape(body):
    return body.get("response_format", {})


def read_by(body):
    return "reasoning_effort" if body["model"] == "mistral" else None


ALWAYS = {
    "an unknown field": lambda body: NEVER_TAKEN & body.keys(),
    "a forced choice": lambda body: body.get("tool_choice", "auto") not in ("auto", "none"),
    "a wrapped schema": lambda body: "json_schema" in shape(body),
    "a pattern": lambda body: "pattern" in shape(body),
    "a legacy tag": lambda body: "structures" in shape(body),
    "two limits": lambda body: {"max_tokens", "max_completion_tokens"} <= body.keys(),
    "a budget for gpt-oss": lambda body: body["model"] == "gpt-oss" and "thinking_token_budget" in body,
}
BEFORE_1_4 = {
    "strict": lambda body: any("strict" in each for each in functions(body)),
    "scheduling": lambda body: {"priority", "kv_hints"} & body.keys(),
    "an effort": lambda body: body.get("reasoning_effort", "low") not in ("low", "medium", "high"),
}
RULES = {
    (1, 2, 1): ALWAYS | BEFORE_1_4 | {"a budget": lambda body: "thinking_token_budget" in body},
    (1, 3, 0): ALWAYS | BEFORE_1_4,
    (1, 4, 0): ALWAYS | {"a kwarg": lambda body: body.get(KWARGS, {}).keys() - {*ALWAYS_READ, read_by(body)}},
}

THINKING = [
    {},
    {"thinking": {"type": "enabled", "budget_tokens": 9, "keep": "all", "effort": "max"}},
    {"enable_thinking": False, "reasoning_effort": "none", "include_reasoning": False},
]
PICTURE = {"role": "user", "content": [{"type": "image_url", "image_url": "data:,"}]}
REQUESTS = [
    {"tools": [STRICT], "parallel_tool_calls": False},
    {"tools": [STRICT], "tool_choice": "required", "guided_json": SCHEMA},
    {"tools": [tool()], "tool_choice": {"type": "function", "function": {"name": "read"}}},
    {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA}}},
    {"response_format": {"type": "regex", "pattern": "a+"}},
    {"response_format": {"type": "structural_tag", **LEGACY_TAG}},
    {"structured_outputs": {"choice": ["a", "b"]}},
    {"ebnf": 'root ::= "a"', "priority": 0.5, "kv_hints": {}, "max_tokens": 1, "max_completion_tokens": 2},
    {"request_id": "a", "nvext": {"extra_fields": ["token_ids"]}, "metadata": {}, "no_stop_trim": True},
    {"messages": [PICTURE, assistant(call("a", arguments=""), content=None), result("a")]},
]
PREFILL = {"messages": [USER, assistant(content="So")], "continue_final_message": True}


def prepared(fields, release, profile="qwen3", parsers=True, template=None):
    target = Target(trtllm_release(release, template), FAMILIES[profile], profile, parsers, parsers, (2,))
    return prepare_chat(jsonio.loads(jsonio.dumps({"messages": [USER], **fields})), target, Options(), None)


@pytest.mark.parametrize("release", RULES)
def test_no_request_breaks_a_rule_of_its_generation(release):
    applied = set()
    profiles = ("generic", "qwen3", "kimi-k2.5", "kimi-k3", "gpt-oss", "mistral", "glm-5", "deepseek-v3.2")
    for profile, parsers, thinking, fields in product(profiles, (False, True), THINKING, REQUESTS):
        made = prepared(thinking | fields, release, profile, parsers)
        applied.update(made.rewrites)
        broken = [name for name, breaks in RULES[release].items() if breaks(made.body)]
        assert not broken, (profile, thinking, fields)
    assert {"thinking", "regex", "constraints", "tool_choice", "guided_calls"} <= applied <= {*REWRITE_NAMES}


@pytest.mark.parametrize("release", RULES)
def test_a_prefill_is_continued_by_the_template_or_refused(release):
    made = prepared(PREFILL, release)
    assert not [name for name, breaks in RULES[release].items() if breaks(made.body)]
    assert (made.body[KWARGS], made.body["add_generation_prompt"]) == (
        {"continue_final_message": True},
        False,
    )
    assert made.turn.continues == "content"
    for profile in ("gpt-oss", "kimi-k3", "deepseek-v3.2", "deepseek-v4"):
        with pytest.raises(ApiError, match="continue_final_message"):
            prepared(PREFILL, release, profile)


def test_a_stream_is_not_given_stop_strings_whose_start_it_would_show():
    fields = {"stop": "\nObservation:", "thinking": False}
    assert prepared(fields, (1, 3, 0)).body["stop"] == "\nObservation:"
    streamed = prepared(fields | {"stream": True}, (1, 3, 0))
    assert ("stop" in streamed.body, streamed.turn.stops.strings) == (False, ("\nObservation:",))


def test_a_later_release_gets_what_it_takes():
    fields = {"tools": [STRICT], "priority": 0.5, **THINKING[1]}
    old, new = prepared(fields, (1, 2, 1)), prepared(fields, (1, 4, 0), template="{{ preserve_thinking }}")
    assert (old.dropped, new.dropped) == ([], [])
    assert new.body["tools"] == [STRICT]
    assert [new.body[key] for key in ("priority", "reasoning_effort", "thinking_token_budget")] == [
        0.5,
        "max",
        9,
    ]
    assert new.body[KWARGS] == {"preserve_thinking": True, "thinking": True, "enable_thinking": True}
    assert prepared(fields, (1, 4, 0)).dropped == [f"{KWARGS}.preserve_thinking"]
