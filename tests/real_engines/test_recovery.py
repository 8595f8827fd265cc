"""Each recovery on real SGLang. A regex or a logit bias makes its small model commit the fault."""

import json
import os
from pathlib import Path

import openai
import pytest

from tests.command import eventually, serving, status_of
from tests.real_engines.asking import ask, both_ways, saying

PORT = {"type": "object", "properties": {"port": {"enum": ["Leith"]}}, "required": ["port"]}


def _recovering(folder, *flags):
    """A client, and a way to wait for the attempts of its latest request."""
    capture = folder / "capture.jsonl"
    flags = (*flags, "--capture-file", str(capture))
    with serving(folder / "log", *flags) as served:
        eventually(lambda: status_of(f"{served.url}/health") == 200)
        read = 0

        def attempts():
            nonlocal read
            eventually(lambda: capture.read_text().count("\n") > read)
            lines = capture.read_text().split("\n")[:-1]
            read = len(lines)
            return json.loads(lines[-1])["attempts"]

        with openai.OpenAI(base_url=f"{served.url}/v1", api_key="unused", max_retries=0) as client:
            yield client, attempts


@pytest.fixture(scope="module")
def recovering_qwen(tmp_path_factory, engine_url):
    flags = ("--upstream", engine_url, "--profile", "qwen3-instruct")
    yield from _recovering(tmp_path_factory.mktemp("qwen"), *flags)


@pytest.fixture(scope="module")
def recovering_kimi(tmp_path_factory, engine_url, kimi_flags):
    yield from _recovering(tmp_path_factory.mktemp("kimi"), "--upstream", engine_url, *kimi_flags)


def outcomes(attempts):
    return [(attempt["cause"], attempt["outcome"]) for attempt in attempts]


def engine_usage(attempt):
    text = attempt["from_engine"]["text"]
    documents = [line[6:] for line in text.splitlines() if line.startswith("data: {")] or [text]
    return [usage for document in documents if (usage := json.loads(document).get("usage"))][-1]


@both_ways
@pytest.mark.parametrize(
    ("arguments", "strict", "fault"),
    [('{"port" "Leith"}', False, "doubtful_call"), ("{}", True, "strict_call")],
)
def test_recovery_of_a_call(recovering_qwen, stream, arguments, strict, fault):
    client, attempts = recovering_qwen
    text = f'Looking.\n<tool_call>\n{{"name": "tides", "arguments": {arguments}}}\n</tool_call>'
    tools = [{"type": "function", "function": {"name": "tides", "parameters": PORT, "strict": strict}}]
    reply = ask(client, stream, tools=tools, **saying(text))
    first, second = made = attempts()
    assert outcomes(made) == [("first", fault), (fault, "ok")], second["from_engine"]
    message = reply.choices[0].message
    assert message.content.strip() == "Looking."
    assert [json.loads(call.function.arguments)["port"] for call in message.tool_calls] == ["Leith"]
    assert reply.usage.completion_tokens == sum(engine_usage(each)["completion_tokens"] for each in made)
    assert reply.usage.prompt_tokens == engine_usage(first)["prompt_tokens"]
    assert engine_usage(second)["prompt_tokens"] > reply.usage.prompt_tokens


@both_ways
def test_recovery_of_a_turn_of_reasoning_alone(recovering_kimi, stream):
    """The regex holds for both attempts. Behind closed reasoning, the same words are the answer."""
    client, attempts = recovering_kimi
    (choice,) = ask(client, stream, **saying("It is Paris.</think>")).choices
    first, second = made = attempts()
    assert outcomes(made) == [("first", "empty_turn"), ("empty_turn", "ok")]
    assert (choice.message.reasoning_content, choice.message.content) == ("It is Paris.", "It is Paris.")
    assert (choice.message.role, choice.finish_reason) == ("assistant", "stop")
    assert engine_usage(second)["prompt_tokens"] > engine_usage(first)["prompt_tokens"]


def test_recovery_of_a_loop_in_reasoning(recovering_kimi, engine_url):
    client, attempts = recovering_kimi
    vocabulary = json.loads(Path(os.environ["MODEL_DIR"], "tokenizer.json").read_text())["model"]["vocab"]
    reply = ask(client, True, max_tokens=600, logit_bias={vocabulary["Ġbetween"]: 100})
    assert outcomes(attempts()) == [("first", "reasoning_loop"), ("reasoning_loop", "ok")]
    message = reply.choices[0].message
    assert message.content.split()
    assert len(message.reasoning_content.split() + message.content.split()) == 600
    # Over HTTP the engine gives no count for the attempt that was stopped, and none is made up.
    assert reply.usage.completion_tokens == 600 if engine_url.startswith("grpc") else reply.usage is None
