"""Each count is the engine's, or evident from the reply, or absent. And the model that a reply names."""

import pytest

from tests.apis.reading import events_of, messages, responses, said
from tests.support import wire


@pytest.mark.parametrize(
    ("text", "reported", "expected"),
    [
        ("Hm.</think>Six.", {"reasoning_tokens": 3}, 3),
        ("Hm.</think>Six.", {"reasoning_tokens": 0}, None),  # SGLang with no reasoning parser
        ("Hm.</think>Six.", {}, None),
        ("</think>Six.", {}, 0),
        ("Hm, and so", {}, wire.USAGE["completion_tokens"]),
    ],
)
def test_reasoning_tokens(api, text, reported, expected):
    completion = wire.completion(text, "length", usage=wire.USAGE | reported)
    details = api.whole(completion, "kimi-k2.5")["usage"].get("output_tokens_details")
    assert details == (
        None if expected is None else {"thinking_tokens" if api is messages else "reasoning_tokens": expected}
    )


@pytest.mark.parametrize("usage", [None, {}, {"prompt_tokens": 11}, {"completion_tokens": 7}])
def test_a_response_has_all_of_its_counts_or_none(usage):
    assert responses.whole(wire.completion("One", usage=usage))["usage"] is None


def test_messages_claims_no_cache_miss_that_the_engine_did_not_report():
    usage = messages.accumulate(messages.stream(said("One"))).usage
    assert (usage.input_tokens, usage.cache_read_input_tokens) == (11, None)


def test_message_start_waits_for_the_usage_beside_the_first_token():
    role, *rest = said("Two")
    events = [role, wire.chunk({"content": "One"}, usage=wire.USAGE), *rest]
    assert events_of(messages.stream(events))[0]["message"]["usage"]["input_tokens"] == 11


@pytest.mark.parametrize("stream", [False, True])
async def test_an_unlisted_name_gives_way_to_the_engines(api, engine, proxy, stream):
    async with proxy.post(api.path, json={**api.ask, "model": "any", "stream": stream}) as response:
        body = await response.read()
    assert engine.generations[-1].json["model"] == "any"
    assert (b'"model":"m"' in body, b'"any"' in body) == (True, False)
