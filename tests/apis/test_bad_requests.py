"""Whatever stands in any field, a request is translated or gets a 400."""

import json

import pytest

from proxy.wire.errors import ApiError
from tests.apis.asking import prepare, text, user
from tests.apis.reading import SCHEMA, messages, responses, said
from tests.support import wire

FORMAT = {"type": "json_schema", "name": "a", "schema": {}}
IMAGE = {"type": "image", "source": {"type": "url", "url": "data:,"}}
USE = {"type": "tool_use", "id": "a", "name": "write", "input": {}}
FULL = {
    messages: {
        **messages.ask,
        "system": [text("a")],
        "messages": [
            user([IMAGE, {"type": "document", "title": "a", "source": {"type": "content", "content": "a"}}]),
            {"role": "assistant", "content": [{"type": "thinking", "thinking": "a"}, text("a"), USE]},
            user([{"type": "tool_result", "tool_use_id": "a", "is_error": True, "content": [IMAGE]}]),
            {"role": "assistant", "content": "a"},
        ],
        "thinking": {"type": "enabled", "budget_tokens": 5},
        "tool_choice": {"type": "tool", "name": "write", "disable_parallel_tool_use": True},
        "output_config": {"effort": "low", "format": FORMAT},
        "stop_sequences": ["a"],
        "stream": False,
    },
    responses: {
        "model": "m",
        "instructions": "a",
        "input": [
            user([text("a", "input_text"), {"type": "input_image", "image_url": "data:,", "detail": "low"}]),
            {
                "type": "reasoning",
                "summary": [text("a")],
                "content": [],
                "encrypted_content": "tokenmend.1.!a",
            },
            {"type": "function_call", "call_id": "a", "name": "write", "namespace": "n", "arguments": "{}"},
            {"type": "custom_tool_call", "call_id": "b", "name": "patch", "input": "a"},
            {"type": "function_call_output", "call_id": "a", "output": "a"},
            {
                "type": "additional_tools",
                "tools": [{"type": "function", "name": "write", "parameters": SCHEMA}],
            },
        ],
        "tools": [
            {"type": "namespace", "name": "n", "tools": [{"type": "function", "name": "write"}]},
            {"type": "custom", "name": "patch", "format": {"syntax": "lark", "definition": "a"}},
        ],
        "tool_choice": {
            "type": "allowed_tools",
            "mode": "auto",
            "tools": [{"type": "custom", "name": "patch"}],
        },
        "text": {"format": FORMAT},
        "reasoning": {"effort": "low"},
        "include": ["reasoning.encrypted_content"],
        "max_output_tokens": 5,
        "stream": False,
    },
}


def variants(value):
    yield from (None, True, -1, "", "\ud800", [], [[]], {}, {"a": 1})
    if isinstance(value, dict):
        for key, item in value.items():
            yield from ({**value, key: variant} for variant in variants(item))
    elif isinstance(value, list):
        for at, item in enumerate(value):
            yield from ([*value[:at], variant, *value[at + 1 :]] for variant in variants(item))


def test_any_value_in_any_field(api):
    prepare(api, FULL[api])
    statuses = set()
    for request in variants(FULL[api]):
        if isinstance(request, dict):
            try:
                prepare(api, request, "kimi-k2.5")
            except ApiError as error:
                statuses.add(error.status)
            else:
                assert api.stream(said("One"), request=request)
    assert statuses == {400}


def test_content_that_is_nested_too_deeply():
    content = "a"
    for _ in range(2000):
        content = [{"type": "document", "source": {"type": "content", "content": content}}]
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ApiError, match="nested"):
        patch.setattr("copy.deepcopy", lambda value: value)
        prepare(messages, {**messages.ask, "messages": [user(content)]})


def test_a_lone_surrogate_and_a_huge_integer_survive(api):
    arguments = '{"text": "\\ud800", "size": 123456789012345678901234567890}'
    reply = api.whole(wire.completion(wire.kimi_call("write", arguments)), "kimi-k2")
    (block,) = reply.get("content") or reply["output"]
    assert (block.get("input") or json.loads(block["arguments"])) == json.loads(arguments)
