"""A regex makes the small model write Kimi's markup, which then arrives cut into real tokens."""

import json
import re

import pytest

from tests.command import eventually
from tests.real_engines.asking import ask, both_ways, saying

PARAMETERS = {"type": "object", "properties": {"port": {"type": "string"}, "days": {"type": "integer"}}}
TOOLS = [{"type": "function", "function": {"name": "tides", "parameters": PARAMETERS}}]
CALL = (
    "<|tool_calls_section_begin|><|tool_call_begin|>functions.tides:0<|tool_call_argument_begin|>"
    '{"port": 372, "days": "2"}<|tool_call_end|><|tool_calls_section_end|>'
)


@both_ways
def test_reasoning_and_a_coerced_call(kimi, stream):
    (choice,) = ask(kimi, stream, tools=TOOLS, **saying(f"Need tides.</think>One moment.{CALL}")).choices
    (call,) = choice.message.tool_calls
    assert (choice.message.reasoning_content, choice.message.content) == ("Need tides.", "One moment.")
    assert (call.id, call.type, call.function.name) == ("functions.tides:0", "function", "tides")
    assert json.loads(call.function.arguments) == {"port": "372", "days": 2}
    assert choice.finish_reason == "tool_calls"


@both_ways
def test_a_leaked_token_goes_and_an_unfinished_marker_stays(kimi, stream):
    leaked, unfinished = (
        ask(kimi, stream, **saying(text)).choices[0].message.content
        for text in ("Hm.</think>Noon.[EOS]", "Hm.</think>value <")
    )
    assert (leaked, unfinished) == ("Noon.", "value <")


def test_thinking_off(kimi):
    message = ask(kimi, extra_body={"thinking": {"type": "disabled"}}).choices[0].message
    assert "Paris" in message.content
    assert not getattr(message, "reasoning_content", None)


@both_ways
def test_a_prefilled_answer_is_the_answer(kimi, stream):
    """No regex here: a constrained answer is taken out of the reasoning for a reason of its own."""
    fresh = ask(kimi, stream).choices[0].message
    assert fresh.reasoning_content
    assert not fresh.content
    messages = [
        {"role": "user", "content": "What is the capital of France?"},
        {"role": "assistant", "content": "The capital of France is"},
    ]
    continuing = {"continue_final_message": True, "add_generation_prompt": False}
    message = ask(kimi, stream, messages=messages, extra_body=continuing).choices[0].message
    assert not getattr(message, "reasoning_content", None)
    assert message.content.startswith(" Paris")


def test_a_history_with_foreign_ids_and_broken_arguments(kimi, engine_log):
    def turn(arguments):
        call = {
            "id": "call_reused",
            "type": "function",
            "function": {"name": "tides", "arguments": arguments},
        }
        return [
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "call_reused", "content": "14:05"},
        ]

    messages = [{"role": "user", "content": "Tides?"}, *turn(""), *turn('{"port": "Ob')]
    (choice,) = ask(kimi, True, messages=messages, tools=TOOLS, **saying(f"Again.{CALL}")).choices
    assert [call.id for call in choice.message.tool_calls] == ["functions.tides:2"]
    eventually(lambda: "functions.tides:1" in engine_log.read_text())
    assert "call_reused" not in engine_log.read_text()


@both_ways
@pytest.mark.parametrize(
    "tool_choice", ["required", {"type": "function", "function": {"name": "tides"}}], ids=str
)
def test_a_forced_call(kimi, stream, tool_choice):
    parameters = {"type": "object", "properties": {"port": {"enum": ["Oban"]}}, "required": ["port"]}
    function = {"name": "tides", "parameters": {**parameters, "additionalProperties": False}}
    tools = [{"type": "function", "function": function}]
    reply = ask(kimi, stream, tools=tools, tool_choice=tool_choice, parallel_tool_calls=False, max_tokens=60)
    (call,) = reply.choices[0].message.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == ("tides", {"port": "Oban"})
    assert reply.choices[0].finish_reason == "tool_calls"


@both_ways
def test_a_constrained_answer_is_not_filed_as_reasoning(kimi, stream):
    reply = ask(kimi, stream, max_tokens=20, response_format={"type": "regex", "pattern": "tide [0-9]{3}"})
    assert re.fullmatch("tide [0-9]{3}", reply.choices[0].message.content)
