"""What OpenAI's SDK and Open Responses demand of a response."""

import openai
import pytest

from proxy.wire.errors import ApiError
from tests.apis.asking import prepare
from tests.apis.reading import SCHEMA, events_of, responses, said
from tests.support import wire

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


def test_moderation_is_refused():
    with pytest.raises(ApiError, match="`moderation` is not supported"):
        prepare(responses, {**responses.ask, "moderation": {"model": "any"}})
