import json
import re
from pathlib import Path

import anthropic
import pytest

from proxy.apis.messages.encoder import error_body
from proxy.wire import engine_errors
from proxy.wire.errors import ApiError
from tests.apis.reading import call, messages, said
from tests.support import wire

CAPTURES = Path(__file__).parents[1] / "captures"


def both_ways(delta, finish="stop", request=None):
    """The message of a stream of one delta, and of the same reply whole."""
    body = messages.stream(said(delta, finish=finish), "kimi-k2.5", request=request)
    whole = messages.whole(wire.completion(delta, finish), "kimi-k2.5", request=request)
    return messages.accumulate(body), anthropic.types.Message.model_validate(whole)


@pytest.mark.parametrize(
    ("thinking", "kinds"),
    [({"type": "enabled", "budget_tokens": 1024}, ["thinking", "text"]), (None, ["thinking", "text"])],
)
def test_thinking_is_returned_unasked_too(thinking, kinds):
    for message in both_ways("Hm.</think>Noon.", request={"thinking": thinking}):
        assert [block.type for block in message.content] == kinds
        assert message.content[-1].text == "Noon."
        assert all(block.signature for block in message.content[:-1])


def test_ids_fit_the_pattern_and_never_repeat():
    replies = both_ways("Hm." + wire.kimi_call("write", "{}") + wire.kimi_call("write", '{"size": 1}', 1))
    ids = {block.id for message in replies for block in message.content[1:]}
    assert len(ids) == 4
    assert all(re.fullmatch(r"[a-zA-Z0-9_-]+", call_id) for call_id in ids)
    assert [message.stop_reason for message in replies] == ["tool_use"] * 2


@pytest.mark.parametrize("arguments", ["[1]", "ls -l", '"text"'])
def test_arguments_that_are_no_object_are_an_error(arguments):
    with pytest.raises(ApiError, match="cannot be read"):
        messages.whole(wire.completion(call(0, arguments, "write")))
    seen = messages.read(messages.stream(said(call(0, arguments, "write"))))
    assert (seen.blocks, seen.end) == ([("text", f"write {arguments}")], "failed")


@pytest.mark.parametrize("arguments", ['{"text": "a', '{"size": NaN}', "{} []"])
def test_a_broken_call_at_the_limit_is_text(arguments):
    message = messages.whole(wire.completion(call(0, arguments, "write"), "length"))
    assert message["content"] == [{"type": "text", "text": f"write {arguments}"}]
    assert message["stop_reason"] == "max_tokens"


def test_a_blank_start_of_the_arguments_is_not_sent():
    body = messages.stream(said(call(0, " ", "write"), call(0, '\n{"size": 1}')))
    assert messages.accumulate(body).content[0].input == {"size": 1}


@pytest.mark.parametrize(
    ("finish", "extra", "expected"),
    [
        ("stop", {"matched_stop": "END"}, ("stop_sequence", "END")),
        ("stop", {"stop_reason": "END"}, ("stop_sequence", "END")),
        ("stop", {"matched_stop": 2}, ("end_turn", None)),
        ("stop", {"matched_stop": "<|im_end|>"}, ("end_turn", None)),
        ("tool_calls", {}, ("end_turn", None)),
        ("length", {}, ("max_tokens", None)),
        ("repetition", {}, ("max_tokens", None)),
        ("content_filter", {}, ("refusal", None)),
    ],
)
def test_stop_reason(finish, extra, expected):
    completion = wire.completion("One", finish)
    completion["choices"][0] |= extra
    request = {"stop_sequences": ["END"]}
    whole = messages.whole(completion, request=request)
    streamed = messages.accumulate(messages.stream([wire.event(completion), wire.DONE], request=request))
    assert (whole["stop_reason"], whole["stop_sequence"]) == expected
    assert (streamed.stop_reason, streamed.stop_sequence) == expected


def test_cached_tokens_are_counted_apart():
    usage = {**wire.USAGE, "prompt_tokens_details": {"cached_tokens": 8}}
    events = [*said("One")[:-2], wire.event({"choices": [], "usage": usage}), wire.DONE]
    usage = messages.accumulate(messages.stream(events)).usage
    assert (usage.input_tokens, usage.cache_read_input_tokens, usage.output_tokens) == (3, 8, 7)


def test_an_engine_that_dies_makes_the_sdk_raise():
    assert messages.accumulate(messages.stream(said("One")[:-3])).body["error"]["type"] == "api_error"


@pytest.mark.parametrize(
    ("status", "kind"),
    [
        (400, "invalid_request_error"),
        (401, "authentication_error"),
        (403, "permission_error"),
        (404, "not_found_error"),
        (408, "timeout_error"),
        (413, "request_too_large"),
        (422, "invalid_request_error"),
        (429, "rate_limit_error"),
        (502, "api_error"),
        (503, "overloaded_error"),
        (504, "timeout_error"),
    ],
)
def test_error_types(status, kind):
    expected = {"type": "error", "error": {"type": kind, "message": "No."}}
    assert json.loads(error_body(ApiError(status, "No."))) == expected


def too_long(body):
    return json.loads(error_body(engine_errors.from_body(400, body)))["error"]["message"]


@pytest.mark.parametrize(
    ("engine", "numbers"),
    [("sglang-1.0.1", (2230, 2042)), ("vllm-0.35.0", (4097, 4096)), ("llama.cpp-9222", (2230, 2048))],
)
def test_a_recorded_refusal_of_a_long_prompt(engine, numbers):
    body = (CAPTURES / engine / "overlong.response.http").read_bytes().partition(b"\r\n\r\n")[2]
    assert too_long(body) == "prompt is too long: {} tokens > {} maximum".format(*numbers)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (
            "Requested token count exceeds the model's maximum context length of 2048 tokens. You requested "
            "a total of 4133 tokens: 37 tokens from the input messages and 4096 tokens for the completion.",
            "input length and `max_tokens` exceed context limit: 37 + 4096 > 2048",
        ),
        (
            "The input (90 tokens) is longer than the model's context length (80 tokens).",
            "90 tokens > 80 maximum",
        ),
        ("The prompt has 90 tokens, and the model's maximum context length is 80.", "90 tokens > 80 maximum"),
        ("The prompt length (90.0) should not exceed max_num_tokens (80)", "90 tokens > 80 maximum"),
        ("Context length exceeded.", "Context length exceeded."),
    ],
)
def test_other_wordings_of_a_long_prompt(message, expected):
    assert too_long(message.encode()) == f"prompt is too long: {expected}"


def test_arguments_that_end_inside_a_string_stop_as_max_tokens():
    completion = wire.completion(call(0, '{"text": "a', "write"), "tool_calls")
    assert messages.whole(completion)["stop_reason"] == "max_tokens"
