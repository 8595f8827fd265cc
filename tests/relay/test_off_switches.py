"""A fixer that is off does nothing, and nothing relies on it."""

import json

import pytest

from proxy.apis.chat import CHAT
from proxy.catalog.dialects import VLLM
from proxy.catalog.profiles import FAMILIES
from proxy.catalog.target import Target
from proxy.config import Config
from proxy.relay.intake import take_in
from proxy.request.options import FIXER_NAMES
from proxy.request.record import Record
from proxy.wire.errors import ApiError
from tests.rewrites.builders import USER, prepare, tool

FAULTY = [
    {"reasoning": "hm"},
    {"content": "<think>a</think>b<|im_end|>"},
    {"tool_calls": [{"index": 3, "function": {"name": "read", "arguments": {"a": 1}}}]},
    {"tool_calls": [{"function": {"arguments": '"cut'}}]},
]


def without(*fixers):
    return {"settings": {"disable_fixer": fixers}}


def reply_without(fixers, stream):
    raw = json.dumps({"messages": [USER], "tools": [tool()], "stream": stream}).encode()
    config = Config(upstream="http://engine", disable_fixer=fixers)
    return take_in(raw, None, CHAT, Target(VLLM, FAMILIES["qwen3"]), config, Record("chat", "/", "id"))[2]


def test_with_every_fixer_off_the_reply_is_the_engines():
    choices = [{"index": 0, "delta": delta} for delta in FAULTY] + [{"delta": {}, "finish_reason": "stop"}]
    events = [f"data: {json.dumps({'choices': [choice]})}\n\n".encode() for choice in choices]
    events.append(b"data: [DONE]\n\n")
    assert list(map(reply_without(FIXER_NAMES, stream=True).feed, events)) == events
    for message in FAULTY:
        body = json.dumps({"choices": [{"message": message, "finish_reason": "stop"}]}).encode()
        assert reply_without(FIXER_NAMES, stream=False).whole(body) == body


def test_reasoning_keeps_its_field_while_another_fixer_works():
    body = json.dumps({"choices": [{"message": {"reasoning": "hm", "content": "a<|im_end|>"}}]}).encode()
    reply = json.loads(reply_without(("reasoning",), stream=False).whole(body))
    assert reply["choices"][0]["message"] == {"reasoning": "hm", "content": "a"}


def test_the_engine_hides_reasoning_when_the_fixer_does_not():
    fields = {"include_reasoning": False}
    assert prepare(fields, "vllm", "qwen3", **without("reasoning")).body["include_reasoning"] is False
    with pytest.raises(ApiError, match="include_reasoning"):
        prepare(fields, "trtllm", "qwen3", **without("reasoning"))


@pytest.mark.parametrize("engine", ["trtllm", "vllm", "sglang"])
@pytest.mark.parametrize(("profile", "fixer"), [("qwen3", "calls"), ("gpt-oss", "reasoning")])
def test_a_forced_call_is_the_engines_when_no_fixer_reads_calls(engine, profile, fixer):
    strict = tool()
    strict["function"]["strict"] = True
    body = prepare({"tools": [strict], "tool_choice": "required"}, engine, profile, **without(fixer)).body
    assert (body["tool_choice"], body.get("response_format")) == ("required", None)


def test_markers_are_not_asked_for_when_nothing_reads_them():
    assert prepare({}, "sglang", "kimi-k2.5", **without("reasoning", "calls")).rewrites == []
    assert prepare({}, "sglang", "kimi-k2.5", **without("reasoning")).rewrites == ["special_tokens"]
