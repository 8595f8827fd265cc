import pytest

from proxy.wire.errors import ApiError
from tests.apis.asking import PICTURE, chat_call, prepare, result, text, user
from tests.apis.reading import GO, SCHEMA, responses
from tests.support import wire

ASK = {"model": "m", "input": "Go."}
WRITE = {"type": "function", "name": "write", "parameters": SCHEMA}
PATCH = {
    "type": "custom",
    "name": "patch",
    "format": {"type": "grammar", "syntax": "lark", "definition": "start: /a+/"},
}
SEARCH = {"type": "web_search"}
IMAGE = {"type": "input_image", "image_url": PICTURE["image_url"]["url"], "detail": "original"}


def sent(fields):
    return prepare(responses, ASK | fields, hosted_tools="drop").body


def test_a_conversation():
    items = [
        {"role": "developer", "content": [text("Second.", "input_text")]},
        user([text("Go.", "input_text"), IMAGE]),
        {"type": "reasoning", "summary": [], "content": [text("Hm.", "reasoning_text")]},
        {"type": "function_call", "call_id": "a", "name": "tides", "namespace": "sea", "arguments": "{}"},
        {"type": "message", "role": "assistant", "content": [text("One.", "output_text")]},
        {"type": "web_search_call", "id": "ws_1"},
        {"type": "custom_tool_call", "call_id": "b", "name": "patch", "input": "a\nb"},
        {"type": "function_call_output", "call_id": "a", "output": [IMAGE]},
        {"type": "custom_tool_call_output", "call_id": "b", "output": "Done."},
    ]
    assert sent({"instructions": "First.", "input": items})["messages"] == [
        {"role": "system", "content": "First.\n\nSecond."},
        user([text("Go."), PICTURE]),
        {
            "role": "assistant",
            "content": "One.",
            "reasoning_content": "Hm.",
            "tool_calls": [chat_call("a", "sea__tides", "{}"), chat_call("b", "patch", '{"input":"a\\nb"}')],
        },
        result("a", ""),
        result("b", "Done."),
        user([PICTURE]),
    ]


def test_reasoning_replays_from_encrypted_content_alone():
    completion = wire.completion({"reasoning_content": "潮?", "content": "One."})
    thought, answer = responses.whole(completion, request={"include": ["reasoning.encrypted_content"]})[
        "output"
    ]
    foreign = {"type": "reasoning", "encrypted_content": "gAAAA"}
    turn = sent({"input": [*GO, foreign, thought | {"content": None}, answer, *GO]})["messages"][1]
    assert turn == {"role": "assistant", "content": "One.", "reasoning_content": "潮?"}


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"max_output_tokens": 5, "temperature": 0}, {"max_tokens": 5, "temperature": 0}),
        ({"store": True, "background": False, "previous_response_id": None, "include": []}, {}),
        ({"tools": [SEARCH], "tool_choice": "auto", "parallel_tool_calls": False}, {}),
        ({"text": {"format": {"type": "text"}, "verbosity": "low"}}, {}),
        ({"text": {"format": {"type": "json_object"}}}, {"response_format": {"type": "json_object"}}),
        (
            {"text": {"format": {"type": "json_schema", "name": "a", "schema": SCHEMA}}},
            {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA}}},
        ),
        (
            {"reasoning": {"effort": "none", "summary": "auto"}},
            {
                "reasoning_effort": "none",
                "chat_template_kwargs": {"thinking": False, "enable_thinking": False},
            },
        ),
    ],
)
def test_options(fields, expected):
    assert sent(fields) == wire.ASK | expected


def test_tools():
    prepared = prepare(
        responses, ASK | {"tools": [WRITE, SEARCH, PATCH], "tool_choice": {"type": "custom", "name": "patch"}}
    )
    write, patch = (tool["function"] for tool in prepared.body["tools"])
    assert write == {"name": "write", "parameters": SCHEMA}
    assert "start: /a+/" in patch["parameters"]["properties"]["input"]["description"]
    assert (prepared.turn.named_tool, prepared.dropped) == ("patch", ["tools.web_search"])


def test_allowed_tools_narrow_the_offer():
    choice = {"type": "allowed_tools", "mode": "required", "tools": [{"type": "custom", "name": "patch"}]}
    turn = prepare(responses, ASK | {"tools": [WRITE, PATCH], "tool_choice": choice}).turn
    assert (list(turn.tools), turn.tool_choice) == (["patch"], "required")


@pytest.mark.parametrize(
    ("fields", "param", "advice"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id", "whole conversation"),
        ({"conversation": "conv_1"}, "conversation", "whole conversation"),
        ({"background": True}, "background", "`stream`"),
        ({"input": [{"type": "item_reference", "id": 1}]}, "input[0].id", "string"),
        ({"input": []}, "input", "at least one"),
        ({"input": [user([{"type": "input_file", "file_id": "f"}])]}, "input[0].content[0]", "its text"),
        ({"tools": [SEARCH], "tool_choice": SEARCH}, "tool_choice", "hosted"),
        ({"tools": [SEARCH], "tool_choice": "required"}, "tool_choice", "none that"),
        ({"tools": [WRITE, PATCH | {"name": "write"}]}, "tools[1].name", "another tool"),
    ],
)
def test_a_refusal_says_what_to_do(fields, param, advice):
    with pytest.raises(ApiError) as raised:
        sent(fields)
    assert (raised.value.status, raised.value.param) == (400, param)
    assert advice in raised.value.message
