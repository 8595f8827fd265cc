import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.fixers.call_gate import LONGEST_WAITING
from tests.apis.reading import call, events_of, responses, said
from tests.support import wire


def final(events, **options):
    body = responses.stream(events, **options)
    responses.read(body)
    return events_of(body)[-1]["response"]


@settings(max_examples=60)
@given(st.text(st.sampled_from('ab "\\\n\t/é潮🌊\x01u'), max_size=20), st.booleans(), st.integers(1, 5))
def test_a_custom_tools_input_streams_as_plain_text(text, ascii_only, step):
    start, arguments = (
        '{"input": "' + "x" * LONGEST_WAITING,
        json.dumps(text, ensure_ascii=ascii_only)[1:] + "}",
    )
    pieces = [call(0, arguments[at : at + step]) for at in range(0, len(arguments) - 2, step)]
    ending = call(0, arguments[len(pieces) * step :])
    events = events_of(responses.stream(said(call(0, start, "patch"), *pieces, ending)))
    deltas = [event["delta"] for event in events if event["type"] == "response.custom_tool_call_input.delta"]
    assert len(deltas) >= len(text) // step
    text = "x" * LONGEST_WAITING + text
    assert "".join(deltas) == text
    (item,) = events[-1]["response"]["output"]
    assert (item["type"], item["name"], item["input"]) == ("custom_tool_call", "patch", text)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ('{"patch": "a"}', "a"),
        ('{"why": "b", "input": "a"}', "a"),
        ("*** Begin Patch", "*** Begin Patch"),
        ("{}", ""),
        ('{"input": "rm -r /tmp/"x""}', ""),
        ('{"input": "rm -r /tmp', ""),
    ],
)
def test_a_custom_call_in_another_form(arguments, expected):
    assert final(said(call(0, arguments, "patch")))["output"][0]["input"] == expected


def test_only_what_was_cut_is_incomplete():
    deltas = ["One", call(0, "{}", "write"), call(1, '{"text": "a', "write"), call(2, '{"te', "write")]
    response = final(said(*deltas, finish="length"))
    assert [item["status"] for item in response["output"]] == ["completed"] * 2 + ["incomplete"] * 2
    assert response["incomplete_details"] == {"reason": "max_output_tokens"}


def test_a_namespace_is_given_back():
    tools = [{"type": "namespace", "name": "mcp__sea", "tools": [{"type": "function", "name": "tides"}]}]
    (item,) = final(said(call(0, "{}", "mcp__sea__tides")), request={"tools": tools})["output"]
    assert (item["namespace"], item["name"]) == ("mcp__sea", "tides")


def test_a_hosted_tools_key_is_not_repeated():
    tools = [
        {"type": "mcp", "server_label": "sea", "authorization": "secret"},
        {"type": "custom", "name": "f"},
    ]
    assert b"secret" not in responses.stream(said("One"), request={"tools": tools})


@pytest.mark.parametrize(
    "reasoning", [{"reasoning_tokens": 5}, {"completion_tokens_details": {"reasoning_tokens": 5}}]
)
def test_usage(reasoning):
    usage = {**wire.USAGE, "prompt_tokens_details": {"cached_tokens": 8}, **reasoning}
    assert responses.whole(wire.completion("One", usage=usage))["usage"] == {
        "input_tokens": 11,
        "input_tokens_details": {"cached_tokens": 8, "cache_write_tokens": 0},
        "output_tokens": 7,
        "output_tokens_details": {"reasoning_tokens": 5},
        "total_tokens": 18,
    }


@pytest.mark.parametrize(
    ("status", "message", "code"),
    [
        (400, "The prompt is too long", "context_length_exceeded"),
        (400, "Bad grammar", "invalid_prompt"),
        (429, "Busy", "rate_limit_exceeded"),
        (500, "Out of memory", "server_error"),
    ],
)
def test_a_failure_has_the_code_that_clients_act_on(status, message, code):
    response = final([*said("One")[:-3], wire.event({"error": {"message": message, "code": status}})])
    assert (response["status"], response["error"]) == ("failed", {"code": code, "message": message})
    assert response["output"][0]["status"] == "incomplete"


def test_arguments_that_end_inside_a_string_are_incomplete():
    response = final(said(call(0, '{"text": "a', "write"), finish="tool_calls"))
    assert (response["status"], response["output"][0]["status"]) == ("incomplete", "incomplete")
