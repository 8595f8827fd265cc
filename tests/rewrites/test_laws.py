import copy
import random
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.catalog.dialects import DIALECTS
from proxy.catalog.family import HISTORY_SHAPES
from proxy.catalog.profiles import FAMILIES, GENERIC
from proxy.request.options import REWRITE_NAMES
from proxy.rewrites import order, prepare_chat, prepare_completion
from proxy.wire import jsonio
from proxy.wire.errors import ApiError
from tests.rewrites.builders import USER, assistant, call, history, prepare, result, tool

quick = settings(max_examples=100, derandomize=True, deadline=None, database=None)
engines = st.sampled_from(list(DIALECTS))
families = st.sampled_from(
    [FAMILIES["kimi-k2.5"], replace(GENERIC, call_ids="mistral", names_tool_results=True)]
)
ids = st.sampled_from(["a", "b", "", None, "functions.read:0", "functions.read:1", "Abc123xyz"])
calls = st.builds(call, ids, st.sampled_from(["read", "bash"]), st.sampled_from(["{}", "", "{", {"a": 1}]))
instructions = st.sampled_from([{"role": "system", "content": "A"}, {"role": "developer", "content": "B"}])
later_messages = st.one_of(
    instructions,
    st.builds(result, ids),
    st.builds(
        lambda made, text: assistant(*made, content=text),
        st.lists(calls, max_size=3),
        st.none() | st.just(""),
    ),
    st.just({"role": "assistant", "content": "7", "reasoning": "Hm."}),
).map(copy.deepcopy)


@quick
@given(st.lists(instructions, max_size=3), st.lists(later_messages, max_size=8), engines, families)
def test_a_longer_history_keeps_the_rewritten_prefix(leading, later, engine, family):
    whole = history([*leading, USER, *later], engine, family)
    for length in range(len(later)):
        if later[length]["role"] != "assistant" or (length and later[length - 1]["role"] == "assistant"):
            continue  # no client asks for a reply here
        prefix = history([*leading, USER, *later[:length]], engine, family)
        assert jsonio.dumps(prefix) == jsonio.dumps(whole[: len(prefix)])
    assert history(whole, engine, family) == whole


@pytest.mark.parametrize("engine", DIALECTS)
def test_a_request_that_needs_nothing_reports_nothing(engine):
    messages = [{"role": "system", "content": "A"}, USER, assistant(call("a")), result("a")]
    fields = {"model": "m", "messages": messages, "tools": [tool()], "stream": True, "top_k": 5}
    prepared = prepare(fields, engine, parses_calls=True)
    assert (prepared.body, prepared.rewrites, prepared.dropped, prepared.engine_id) == (fields, [], [], None)


EVERY_FIELD = {
    "messages": [
        {"role": "system", "content": [{"type": "text", "text": "A"}]},
        {"role": "developer", "content": "B"},
        {"role": "system", "tools": [tool("late")]},
        {"role": "user", "content": [{"type": "image_url", "image_url": "data:a"}]},
        assistant(call("a")) | {"reasoning": "Hm."},
        result("a") | {"name": ""},
    ],
    "tools": [tool(properties={"a": {"$ref": "#/$defs/A"}})],
    "tool_choice": {"type": "function", "function": {"name": "read"}},
    "thinking": {"type": "enabled", "budget_tokens": 9, "effort": "max", "keep": "all"},
    "chat_template_kwargs": {"thinking": True, "budget_tokens": 9},
    "response_format": {"type": "regex", "pattern": "a"},
    "structured_outputs": {"regex": "a"},
    "custom_params": {},
    "nvext": {"extra_fields": ["routed_experts"]},
    "stream_options": {"include_usage": True},
    "stop_token_ids": [1],
    "prompt": ["a"],
    "n": 2,
    **dict.fromkeys(["request_id", "rid", "regex", "reasoning_effort", "model"], "a"),
    **dict.fromkeys(["stream", "enable_thinking", "no_stop_trim", "skip_special_tokens"], True),
    **dict.fromkeys(["ignore_eos", "include_reasoning", "separate_reasoning", "top_logprobs"], False),
}
FORCED = {"messages": [USER], "tools": EVERY_FIELD["tools"], "tool_choice": "required"}
JUNK = [None, True, 0, 1.5, 10**30, "", "\ud800", [], [[]], [None], {}, {"type": {}}]


def damaged(value):
    """Copies of the value, each with junk in one place."""
    yield from JUNK
    if isinstance(value, dict):
        for key, item in value.items():
            yield from (value | {key: bad} for bad in damaged(item))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from ([*value[:index], bad, *value[index + 1 :]] for bad in damaged(item))


@pytest.mark.parametrize("route", [prepare_chat, prepare_completion])
@pytest.mark.parametrize("engine", DIALECTS)
def test_junk_anywhere_gives_a_named_400_or_a_request_whose_changes_are_reported(engine, route):
    family = replace(FAMILIES["kimi-k2.5"], names_tool_results=True)
    facts = {"eos_ids": (2,), "splits_reasoning": True, "settings": {"enable_message_hash": True}}
    outcomes = set()
    for body in (*damaged(EVERY_FIELD), *damaged(FORCED)):
        if not isinstance(body, dict) or "messages" not in body:
            continue
        try:
            prepared = prepare(body, engine, family, route=route, **facts)
        except ApiError as error:
            assert error.param in error.message
            outcomes.add(error.status)
        else:
            assert (jsonio.dumps(prepared.body) != jsonio.dumps(body)) == bool(prepared.rewrites)
            outcomes.add(200)
    assert outcomes == {200, 400}


def test_the_manual_lists_every_rewrite_in_order():
    manual = (Path(__file__).parents[2] / "docs" / "repairs.md").read_text().partition("## Rewrites")[2]
    listed = [line.split("`")[1] for line in manual.splitlines() if line.startswith("| `")]
    assert tuple(listed[: len(REWRITE_NAMES)]) == REWRITE_NAMES


_MESSAGES = [
    *EVERY_FIELD["messages"],
    USER,
    {"role": "user", "content": [{"type": "text", "text": "A"}, {"type": "file", "file": {}}]},
    assistant(call(None, arguments="{"), content=None),
    assistant(),
    assistant(call("b"), call("a"), content=[{"type": "thinking", "thinking": "Hm."}]),
    result(None),
    {"role": "assistant", "content": "<|channel|>commentary<|message|>A<|end|>"},
    {"role": "function", "name": "read", "content": "ok"},
    {"role": "system", "tools": [tool("late")]},
]
_FIELDS = [
    {"tools": [tool(required=None)]},
    {"tools": [tool()], "tool_choice": "required"},
    {"response_format": {"type": "json_object"}},
    {"guided_regex": "a"},
    {"guided_choice": ["a"]},
    {"continue_final_message": True},
    {"thinking": True},
    {"thinking": {"budget_tokens": 9, "keep": "all", "effort": "max"}},
    {"enable_thinking": False},
    {"reasoning_effort": "minimal"},
    {"chat_template_kwargs": {"thinking": True, "budget_tokens": 9}},
    {"tools": []},
    {"tool_choice": "auto"},
    {"include_reasoning": False},
    {"stop": "END"},
    {"nvext": {"extra_fields": ["routed_experts"]}},
]


def test_the_skipped_rewrites_would_have_changed_nothing(monkeypatch):
    def outcome(*arguments):
        try:
            return prepare(*arguments, settings={"guided_calls": "always"})
        except ApiError as error:
            return error.message

    chance, cases = random.Random(0), []
    for _ in range(1500):
        body = {
            "messages": [copy.deepcopy(each) for each in chance.choices(_MESSAGES, k=chance.randint(1, 3))]
        }
        for fields in chance.sample(_FIELDS, chance.randint(0, 2)):
            body |= fields
        family = FAMILIES[chance.choice(["kimi-k2.5", "gpt-oss", "mistral"])]
        family = replace(family, mishandles=tuple(chance.sample(HISTORY_SHAPES, 7)))
        cases.append((body, chance.choice(list(DIALECTS)), family))
    with_skips = [outcome(*case) for case in cases]
    monkeypatch.setattr(order, "for_chat", lambda *_: order.CHAT.items())
    assert [outcome(*case) for case in cases] == with_skips
    applied = {name for each in with_skips for name in getattr(each, "rewrites", ())}
    assert applied >= set().union(*order._WORKS_ON.values()) - {"after_results"}  # not for Chat
