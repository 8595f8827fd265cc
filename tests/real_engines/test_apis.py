"""Messages and Responses through their official clients."""

import json
import re

import anthropic
import openai
import pytest

from tests.real_engines.asking import ask, both_ways, saying
from tests.support.wire import kimi_call

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
LONG = [{"role": "user", "content": "tide " * 3000}]
PARAMETERS = {"type": "object", "properties": {"port": {"type": "string"}, "days": {"type": "integer"}}}
OBAN = {
    "type": "object",
    "properties": {"port": {"enum": ["Oban"]}},
    "required": ["port"],
    "additionalProperties": False,
}
BROKEN = saying("Need tides." + kimi_call("tides", '{"port": 372, "days": "2"}'))["extra_body"]


def _claude(url):
    with anthropic.Anthropic(base_url=url, api_key="unused", max_retries=0) as client:
        yield client


@pytest.fixture
def claude(sidecar):
    yield from _claude(sidecar.url)


@pytest.fixture
def kimi_claude(kimi_sidecar):
    yield from _claude(kimi_sidecar.url)


def message(client, stream=False, extra_body=None, **options):
    request = {"model": "smol", "max_tokens": 8, "messages": QUESTION, **options}
    request["extra_body"] = {"temperature": 0, **(extra_body or {})}
    if not stream:
        return client.messages.create(**request)
    with client.messages.stream(**request) as events:
        return events.get_final_message()


def respond(client, stream=False, **options):
    request = {"model": "smol", "max_output_tokens": 8, "input": QUESTION, "temperature": 0, **options}
    if not stream:
        return client.responses.create(**request)
    with client.responses.stream(**request) as events:
        return list(events)[-1].response


@both_ways
def test_text_and_usage_are_the_engines(claude, client, direct, stream):
    theirs = ask(direct, max_tokens=4)
    ours, response = message(claude, stream, max_tokens=4), respond(client, stream, max_output_tokens=4)
    assert ours.content[0].text == response.output_text == theirs.choices[0].message.content
    assert (ours.stop_reason, response.status) == ("max_tokens", "incomplete")
    prompt = ours.usage.input_tokens + (ours.usage.cache_read_input_tokens or 0)
    assert prompt == response.usage.input_tokens == theirs.usage.prompt_tokens
    assert ours.usage.output_tokens == response.usage.output_tokens == 4


@both_ways
def test_a_stop_sequence(claude, stream):
    reply = message(claude, stream, stop_sequences=["France is"])
    assert (reply.stop_reason, reply.stop_sequence) == ("stop_sequence", "France is")
    assert reply.content[0].text == "The capital of "


def test_a_prefill_is_continued(claude):
    history = [*QUESTION, {"role": "assistant", "content": "The capital of France is"}]
    assert message(claude, messages=history).content[0].text.startswith(" Paris")


@both_ways
def test_a_prefill_is_the_answer_where_the_prompt_opens_reasoning(kimi_claude, stream):
    thinking = {"type": "adaptive"}
    assert [block.type for block in message(kimi_claude, stream, thinking=thinking).content] == ["thinking"]
    history = [*QUESTION, {"role": "assistant", "content": "The capital of France is"}]
    blocks = message(kimi_claude, stream, messages=history, thinking=thinking).content
    assert [block.type for block in blocks] == ["text"]
    assert blocks[0].text.startswith(" Paris")


def test_counts(claude, kimi_claude, client):
    request = {
        "system": "Be brief.",
        "messages": QUESTION,
        "tools": [{"name": "tides", "input_schema": OBAN}],
    }
    usage = message(kimi_claude, max_tokens=1, **request).usage
    count = kimi_claude.messages.count_tokens(model="smol", **request).input_tokens
    assert count == usage.input_tokens + (usage.cache_read_input_tokens or 0)
    # No generation could give this count: the prompt does not fit.
    assert claude.messages.count_tokens(model="smol", messages=LONG).input_tokens > 3000
    count = client.responses.input_tokens.count(model="smol", input=QUESTION).input_tokens
    assert count == respond(client, max_output_tokens=1).usage.input_tokens


@both_ways
def test_a_long_prompt(claude, client, stream):
    with pytest.raises(anthropic.BadRequestError) as raised:
        message(claude, stream, messages=LONG)
    assert re.search(r"prompt is too long: 3\d+ tokens > 20\d\d maximum", raised.value.message)
    with pytest.raises(openai.BadRequestError) as raised:
        respond(client, stream, input=LONG)
    assert raised.value.code == "context_length_exceeded"


@pytest.mark.usefixtures("direct")  # HTTP only: over gRPC, max_tokens is cut to what fits
def test_too_many_max_tokens_are_lowered(claude):
    reply = message(claude, max_tokens=2040, stop_sequences=["France is"])
    assert reply.stop_reason == "stop_sequence"


def test_structured_output(claude, client):
    form = {"type": "json_schema", "schema": OBAN}
    text = message(claude, max_tokens=30, output_config={"format": form}).content[0].text
    response = respond(client, max_output_tokens=30, text={"format": {**form, "name": "answer"}})
    assert json.loads(text) == json.loads(response.output_text) == {"port": "Oban"}


def test_a_forced_call(kimi_claude):
    tools, choice = (
        [{"name": "tides", "input_schema": OBAN}],
        {"type": "any", "disable_parallel_tool_use": True},
    )
    off = {"type": "disabled"}  # the small model would never close its reasoning
    reply = message(kimi_claude, True, max_tokens=60, tools=tools, tool_choice=choice, thinking=off)
    assert (reply.content[-1].input, reply.stop_reason) == ({"port": "Oban"}, "tool_use")


def test_a_messages_tool_loop(kimi_claude):
    options = {"tools": [{"name": "tides", "input_schema": PARAMETERS}], "thinking": {"type": "adaptive"}}
    thought, use = message(kimi_claude, True, BROKEN, max_tokens=300, **options).content
    assert (thought.thinking, use.input) == ("Need tides.", {"port": "372", "days": 2})
    result = {"type": "tool_result", "tool_use_id": use.id, "content": "14:05"}
    history = [
        *QUESTION,
        {"role": "assistant", "content": [thought, use]},
        {"role": "user", "content": [result]},
    ]
    reply = message(kimi_claude, True, messages=history, **saying("Hm.</think>Noon."), **options)
    assert (reply.content[-1].text, reply.stop_reason) == ("Noon.", "end_turn")


def test_a_responses_tool_loop(kimi):
    tools = [{"type": "function", "name": "tides", "parameters": PARAMETERS}]
    options = {"tools": tools, "max_output_tokens": 300}
    thought, call = respond(kimi, True, extra_body=BROKEN, **options).output
    assert (thought.content[0].text, json.loads(call.arguments)) == (
        "Need tides.",
        {"port": "372", "days": 2},
    )
    history = [
        *QUESTION,
        thought,
        call,
        {"type": "function_call_output", "call_id": call.call_id, "output": "14:05"},
    ]
    answer = saying("Hm.</think>Noon.")["extra_body"]
    assert respond(kimi, True, input=history, extra_body=answer, **options).output_text == "Noon."
