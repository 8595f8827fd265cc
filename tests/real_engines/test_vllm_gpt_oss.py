"""vLLM builds gpt-oss's prompt and reads its channels with code of its own, whatever its flags."""

import json

import openai
import pytest

from tests.real_engines import scripted
from tests.real_engines.asking import both_ways
from tests.real_engines.scripted import AWKWARD, HAS_PARSERS, NAMED, OBAN, answering, calls_of, heard, tools

THOUGHT = "<|channel|>analysis<|message|>Look it up.<|end|><|start|>assistant"
FLAG = "--tool-call-parser openai"
with_parser = pytest.mark.skipif(not HAS_PARSERS, reason="it needs the tool parser")
without_parser = pytest.mark.skipif(HAS_PARSERS, reason="the tool parser is on")


def call(arguments=OBAN, name="weather"):
    header = f"<|channel|>commentary to=functions.{name} <|constrain|>json<|message|>"
    return f"{THOUGHT}{header}{json.dumps(arguments)}<|call|>"


def final(value):
    return f"{THOUGHT}<|channel|>final <|constrain|>json<|message|>{json.dumps(value)}"


def _sidecar(folder, *flags, probe=None):
    flags = ("--recover", "invalid_call,empty_turn", *flags)
    return scripted.sidecar(folder, "gpt-oss", *flags, probes=[probe or call({}, "ping")] * 4)


@pytest.fixture(scope="module")
def oss(tmp_path_factory, engine_url):
    with _sidecar(tmp_path_factory.mktemp("oss")) as sidecar:
        yield sidecar


@both_ways
def test_an_answer(oss, stream):
    message = oss.ask(final(OBAN), stream=stream, response_format=answering(AWKWARD))
    assert (message.reasoning_content, json.loads(message.content)) == ("Look it up.", OBAN)


@pytest.mark.parametrize("strict", [False, True], ids=["loose", "strict"])
@pytest.mark.parametrize("choice", ["required", NAMED], ids=["required", "named"])
def test_a_forced_call(oss, choice, strict):
    as_json = final([{"name": "weather", "parameters": OBAN}] if choice == "required" else OBAN)
    fields = {"tools": tools(AWKWARD, strict=strict), "tool_choice": choice}
    assert calls_of(oss.ask(call() if HAS_PARSERS else as_json, **fields)) == [("weather", OBAN)]


def test_a_prefill_is_refused(oss):
    messages = [{"role": "user", "content": "Where?"}, {"role": "assistant", "content": "In"}]
    with pytest.raises(openai.BadRequestError, match="continue_final_message"):
        oss.ask(messages=messages, continue_final_message=True, add_generation_prompt=False)


@without_parser
def test_the_missing_parser_is_named_at_discovery_and_to_the_caller(oss):
    assert any(FLAG in line.get("detail", "") for line in oss.served.records())
    with pytest.raises(openai.BadRequestError, match=FLAG):
        oss.ask(call(), tools=tools())


@without_parser
@both_ways
def test_a_lost_call_is_an_error_where_the_probe_could_not_tell(tmp_path, stream):
    with _sidecar(tmp_path, probe=final("No.")) as sidecar, pytest.raises(openai.APIError, match=FLAG):
        sidecar.ask(call(), stream=stream, tools=tools())


@with_parser
@both_ways
@pytest.mark.parametrize(
    "fields",
    [{"tools": tools()}, {"tools": tools(strict=True)}, {"tools": tools(), "response_format": answering()}],
    ids=["free", "strict", "beside-an-answer"],
)
def test_a_call(oss, fields, stream):
    assert calls_of(oss.ask(call(), stream=stream, **fields)) == [("weather", OBAN)]


@with_parser
def test_an_answer_beside_tools(oss):
    assert json.loads(oss.ask(final(OBAN), tools=tools(), response_format=answering()).content) == OBAN


@with_parser
def test_a_call_where_every_tool_is_guided(tmp_path):
    with _sidecar(tmp_path, "--guided-calls", "always") as sidecar:
        assert calls_of(sidecar.ask(call(), tools=tools(AWKWARD))) == [("weather", OBAN)]


@with_parser
@both_ways
def test_the_second_try_of_an_invalid_call(oss, stream):
    message = oss.ask(call({"town": "Oban"}), call(), stream=stream, tools=tools())
    assert (calls_of(message), len(heard())) == ([("weather", OBAN)], 2)
