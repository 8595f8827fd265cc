import hashlib
import json
import re
from dataclasses import replace

import pytest

from proxy.catalog.profiles import GENERIC
from tests.rewrites.builders import USER, assistant, call, history, prepare, result

MISTRAL = replace(GENERIC, call_ids="mistral", names_tool_results=True)


def result_ids(messages):
    return [message["tool_call_id"] for message in messages if message["role"] == "tool"]


def test_kimi_ids_share_one_counter_and_results_stay_with_their_turn():
    first = [assistant(call("a"), call("b", "bash")), result("b"), result("a")]
    prepared = prepare({"messages": [*first, assistant(call("a")), result("a")]}, family="kimi-k2")
    messages = prepared.body["messages"]
    assert [c["id"] for c in messages[0]["tool_calls"]] == ["functions.read:0", "functions.bash:1"]
    assert result_ids(messages) == ["functions.bash:1", "functions.read:0", "functions.read:2"]
    assert prepared.turn.prior_calls == 3


@pytest.mark.parametrize("shared", ["call_0", "", None])
def test_calls_that_share_an_id_take_their_results_in_order(shared):
    messages = [assistant(call(shared), call(shared, "bash")), result(shared), result(shared)]
    assert result_ids(history(messages, family="kimi-k2")) == ["functions.read:0", "functions.bash:1"]


def test_a_late_result_finds_its_call_and_an_orphan_is_left_alone():
    messages = [assistant(call("a")), assistant(call("b")), result("a"), result("lost")]
    assert result_ids(history(messages, family="kimi-k2")) == ["functions.read:0", "lost"]


def test_mistral_ids_are_valid_and_unique_and_good_ones_stay():
    ids = ["Abc123xyz", "Abc123xyz", "call_1", "\ud800"]
    messages = history([m for i in ids for m in (assistant(call(i)), result(i))], family=MISTRAL)
    new = [message["tool_calls"][0]["id"] for message in messages[::2]]
    assert new[0] == "Abc123xyz"
    assert len(set(new)) == 4
    assert all(re.fullmatch("[A-Za-z0-9]{9}", call_id) for call_id in new)
    assert result_ids(messages) == new


def test_results_are_named_only_for_templates_that_need_it():
    messages = [assistant(call("a"), call("b", "bash")), result("b"), result("a") | {"name": "mine"}]
    assert [message["name"] for message in history(messages, family=MISTRAL)[1:]] == ["mine", "bash"]
    assert history(messages)[1:] == [messages[2], messages[1]]
    foreign = [messages[0], result("x"), result("y")]
    assert [message["name"] for message in history(foreign, family=MISTRAL)[1:]] == ["read", "bash"]


THOUGHT = {"type": "thinking", "thinking": "Hm."}
SAID = {"type": "text", "text": "Six."}


@pytest.mark.parametrize(
    ("given", "content"),
    [
        ({"content": [THOUGHT]}, ""),
        ({"content": [THOUGHT, {"type": "redacted_thinking", "data": "x"}, SAID]}, [SAID]),
        ({"content": [THOUGHT, SAID], "reasoning_content": "Hm."}, [SAID]),
        ({"content": [THOUGHT | {"thinking": [SAID | {"text": "Hm."}]}]}, ""),
    ],
)
def test_a_thinking_part_becomes_the_reasoning(given, content):
    _, reply, _ = history([USER, {"role": "assistant", **given}, USER], "vllm")
    assert reply == {"role": "assistant", "content": content, "reasoning_content": "Hm.", "reasoning": "Hm."}


@pytest.mark.parametrize(
    ("family", "asked", "kwargs"),
    [
        ("glm-5", {"keep": "all"}, {"clear_thinking": False}),
        ("glm-5", {"clear_thinking": True}, {"clear_thinking": True}),
        ("kimi-k2.5", {"clear_thinking": False}, {"preserve_thinking": True}),
        ("nemotron-3", {"keep": "all"}, {"truncate_history_thinking": False}),
        ("glm-5", {"keep": None}, {}),
    ],
)
def test_keeping_reasoning_sets_the_templates_own_kwarg(family, asked, kwargs):
    prepared = prepare({"thinking": asked}, family=family)
    sent = prepared.body.get("chat_template_kwargs", {})
    assert {key: sent[key] for key in sent if "thinking" in key} == kwargs
    assert not prepared.dropped


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ('{ "bed":  1.50 }', '{ "bed":  1.50 }'),
        ('{"a": "\\ud800"}', '{"a": "\\ud800"}'),
        ("", "{}"),
        (" \n", "{}"),
        (None, "{}"),
        ("null", "{}"),
        ({"n": 10**30}, f'{{"n":{10**30}}}'),
        (json.dumps('{"a": 1}'), '{"a": 1}'),
        ('{"path": "a.', '{"raw_arguments":"{\\"path\\": \\"a."}'),
        ("[1]", '{"raw_arguments":"[1]"}'),
    ],
)
def test_arguments_become_the_text_of_an_object(arguments, expected):
    prepared = prepare({"messages": [assistant(call("a", arguments=arguments))]})
    assert prepared.body["messages"][0]["tool_calls"][0]["function"]["arguments"] == expected
    assert prepared.rewrites == ([] if arguments == expected else ["call_arguments"])


def test_null_content_is_filled_only_beside_calls():
    messages = history([assistant(call("a"), content=None), {"role": "assistant", "content": None}, USER])
    assert [message["content"] for message in messages[:2]] == ["", None]


def test_leading_instructions_become_one_system_message():
    system, developer = {"role": "system", "content": "A"}, {"role": "developer", "content": "B"}
    assert history([system, developer, USER, system]) == [system | {"content": "A\n\nB"}, USER, system]
    assert history([developer, USER]) == [developer | {"role": "system"}, USER]
    parts = history([system, developer | {"content": [{"type": "text", "text": "B"}]}])[0]["content"]
    assert "".join(part["text"] for part in parts) == "A\n\nB"


def test_a_system_message_with_its_own_tools_stays_and_offers_them():
    messages = [
        {"role": "system", "content": "A"},
        {"role": "system", "tools": [{"function": {"name": "f"}}]},
    ]
    prepared = prepare({"messages": messages, "tool_choice": "required"})
    assert prepared.body["messages"] == messages
    assert prepared.turn.tools == {"f": {}}


def test_a_bare_image_url_becomes_an_object():
    parts = [
        {"type": "image_url", "image_url": url} for url in ("data:a", {"url": "data:b", "detail": "low"})
    ]
    content = history([{"role": "user", "content": parts}])[0]["content"]
    assert [part["image_url"] for part in content] == [{"url": "data:a"}, {"url": "data:b", "detail": "low"}]


@pytest.mark.parametrize(
    ("engine", "given", "read"),
    [("vllm", "reasoning_content", "reasoning"), ("sglang", "reasoning", "reasoning_content")],
)
def test_past_reasoning_is_copied_to_the_name_that_the_engine_reads(engine, given, read):
    message = {"role": "assistant", "content": "7", given: "Hm."}
    assert history([message], engine) == [message | {read: "Hm."}]


def test_hashes_are_of_the_messages_as_sent():
    parts = [
        {"type": "text", "text": "a"},
        {"type": "image_url", "image_url": "x"},
        {"type": "text", "text": "é"},
    ]
    messages = [
        {"role": "developer", "content": "B"},
        {"role": "user", "content": parts},
        {"role": "assistant"},
    ]
    hashes = prepare({"messages": messages}, settings={"enable_message_hash": True}).message_hashes
    texts = ["developer\0B", "user\0aé", "assistant\0"]
    assert hashes == [hashlib.sha256(text.encode()).hexdigest()[:12] for text in texts]
    assert prepare({"messages": messages}).message_hashes is None


def test_arguments_behind_a_byte_order_mark_are_no_object():
    _, made = history([USER, assistant(call("a", arguments="\ufeff{}"))])
    assert made["tool_calls"][0]["function"]["arguments"] == '{"raw_arguments":"\ufeff{}"}'
