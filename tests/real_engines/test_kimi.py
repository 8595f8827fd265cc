"""A regex makes the small model write Kimi's markup, which then arrives cut into real tokens."""

import contextlib
import json
import re

import openai
import pytest

from tests.command import eventually, serving, status_of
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
    options = {"parallel_tool_calls": False, "max_tokens": 60, "extra_body": {"thinking": False}}
    reply = ask(kimi, stream, tools=tools, tool_choice=tool_choice, **options)
    (call,) = reply.choices[0].message.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == ("tides", {"port": "Oban"})
    assert reply.choices[0].finish_reason == "tool_calls"


@contextlib.contextmanager
def client_of(folder, *flags):
    with serving(folder / "log", *flags) as served:
        eventually(lambda: status_of(f"{served.url}/health") == 200)
        with openai.OpenAI(base_url=f"{served.url}/v1", api_key="unused", max_retries=0) as client:
            yield client


def test_a_constrained_answer_is_not_filed_as_reasoning(tmp_path, engine_url, kimi_flags):
    flags = ("--upstream", engine_url, *kimi_flags, "--disable-rewrite", "reasoning_first")
    with client_of(tmp_path, *flags) as client:
        for stream in (False, True):
            reply = ask(client, stream, max_tokens=20, extra_body={"regex": "tide [0-9]{3}"})
            assert re.fullmatch("tide [0-9]{3}", reply.choices[0].message.content)


def test_a_constraint_binds_once_the_model_has_closed_its_reasoning(tmp_path, engine_url, kimi_flags):
    """The small model never writes Kimi's closing tag, so a full stop stands for it."""
    profile = tmp_path / "dotted.toml"
    profile.write_text('name = "dotted"\nextends = "kimi-k2.5"\nreasoning = ["<think>", "."]\n')
    flags = ("--upstream", engine_url, "--profile-file", str(profile), "--profile", "dotted", *kimi_flags[2:])
    schema = {"type": "object", "properties": {"port": {"enum": ["Oban"]}}, "required": ["port"]}
    schema["additionalProperties"] = False
    shaped = {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}}
    tools = [{"type": "function", "function": {"name": "tides", "parameters": schema}}]
    forced = {"tools": tools, "tool_choice": {"type": "function", "function": {"name": "tides"}}}
    with client_of(tmp_path, *flags) as client:
        answers = [
            ask(client, True, max_tokens=100, extra_body=fields).choices[0].message
            for fields in (shaped, {"regex": "tide [0-9]{3}"}, forced)
        ]
    assert all("France" in answer.reasoning_content for answer in answers)
    assert json.loads(answers[0].content) == {"port": "Oban"}
    assert re.fullmatch("tide [0-9]{3}", answers[1].content)
    assert json.loads(answers[2].tool_calls[0].function.arguments) == {"port": "Oban"}
