"""What OpenAI's SDK and Open Responses demand of a response."""

import json

import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.wire.errors import ApiError
from tests.apis.asking import prepare
from tests.apis.reading import SCHEMA, events_of, responses, said, validated
from tests.support import wire
from tests.support.offline import new_reply

# ResponseResource in Open Responses of 2026-10-23.
NEVER_NULL = """id object created_at status model output tools tool_choice truncation parallel_tool_calls text
top_p presence_penalty frequency_penalty top_logprobs temperature store background service_tier metadata"""
MAY_BE_NULL = """completed_at incomplete_details previous_response_id instructions error reasoning usage
max_output_tokens max_tool_calls safety_identifier prompt_cache_key"""
SCORED = {"include": ["message.output_text.logprobs"], "top_logprobs": 1}


def test_every_response_has_the_fields_that_open_responses_requires():
    text = {"format": {"type": "json_schema", "name": "tide", "schema": SCHEMA}}
    asked = {"reasoning": {"effort": "low"}, "text": text, "top_p": 0.5, "prompt_cache_key": "k"}
    events = events_of(responses.stream(said("{}"), request=asked))
    for response in [event["response"] for event in events if "response" in event]:
        assert None not in [response[key] for key in NEVER_NULL.split()]
        assert response.keys() >= set(MAY_BE_NULL.split())
        assert response["tools"][0].keys() >= {"type", "name", "description", "parameters", "strict"}
        assert response["text"]["format"].keys() >= {"type", "name", "description", "schema", "strict"}
        assert response["reasoning"] == {"effort": "low", "summary": None}
        assert (response["top_p"], response["prompt_cache_key"]) == (0.5, "k")
    only_verbosity = responses.whole(wire.completion("One"), request={"text": {"verbosity": "low"}})
    assert only_verbosity["text"] == {"format": {"type": "text"}, "verbosity": "low"}


def test_a_broken_stream_raises_in_the_sdk():
    body = responses.stream(said("The safe dose is 1")[:-3])
    assert [event["type"] for event in events_of(body)[-2:]] == ["error", "response.failed"]
    assert isinstance(responses.accumulate(body), openai.APIError)


def test_reasoning_that_is_not_stored_replays_from_its_encrypted_content_alone():
    response = responses.whole(wire.completion("Hm.</think>Six."), "kimi-k2.5", request={"store": False})
    thought, answer = response["output"]
    history = [*responses.ask["input"], thought | {"content": []}, answer, *responses.ask["input"]]
    sent = prepare(responses, {**responses.ask, "input": history}).body["messages"]
    assert sent[1]["reasoning_content"] == "Hm."


def test_moderation_is_refused():
    with pytest.raises(ApiError, match="`moderation` is not supported"):
        prepare(responses, {**responses.ask, "moderation": {"model": "any"}})


@pytest.mark.parametrize(
    ("asked", "sent"),
    [({}, (None, None)), (SCORED, (True, 1)), ({"include": SCORED["include"]}, (True, 0))],
)
def test_the_engine_is_asked_for_logprobs(asked, sent):
    body = prepare(responses, {**responses.ask, **asked}).body
    assert (body.get("logprobs"), body.get("top_logprobs")) == sent


def scored(tokens, first=0):
    """Each token's score is its place, so a test can tell equal tokens apart."""
    entries = [{"token": token, "logprob": -at, "bytes": None} for at, token in enumerate(tokens, first)]
    return {"content": [{**entry, "top_logprobs": [entry]} for entry in entries]}


def scored_stream(tokens):
    choices = [
        {"index": 0, "delta": {"content": token}, "logprobs": scored([token], at), "finish_reason": None}
        for at, token in enumerate(tokens)
    ]
    return [*(wire.event({**wire.HEADER, "choices": [choice]}) for choice in choices), *said()[1:]]


WORDS = st.lists(st.sampled_from(["Yes", " yes", "think", "t", "end", " <", " 潮", "."]), max_size=8)


@settings(max_examples=60)
@given(WORDS, st.sampled_from(["Yes", "\n\nYes", "t", "潮"]), WORDS, st.booleans())
def test_logprobs_are_those_of_the_output_texts_tokens(thought, first, rest, calls):
    ending = wire.kimi_call("write", '{"text": "Yes"}') if calls else "<|im_end|>"
    tokens = [*thought, "</think>", first, *rest, ending]
    expected = [-at for at in range(len(thought) + 1, len(tokens) - 1)]

    body = responses.stream(scored_stream(tokens), "kimi-k2.5", request=SCORED)
    responses.read(body)
    events = events_of(body)
    deltas = [event for event in events if event["type"] == "response.output_text.delta"]
    assert [score["logprob"] for delta in deltas for score in delta["logprobs"]] == expected

    completion = wire.completion("".join(tokens))
    completion["choices"][0]["logprobs"] = scored(tokens)
    folded, _ = new_reply({**responses.ask, **SCORED}, "kimi-k2.5", api=responses.api)
    folded.output.fold()
    for response in (
        events[-1]["response"],
        responses.whole(completion, "kimi-k2.5", request=SCORED),
        json.loads(b"".join(map(folded.feed, scored_stream(tokens)))),
    ):
        (message,) = [item for item in validated(response).output if item.type == "message"]
        assert [score.logprob for score in message.content[0].logprobs] == expected
        assert [score.top_logprobs[0].logprob for score in message.content[0].logprobs] == expected
