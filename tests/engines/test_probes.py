"""A launch option that is missing is named, and a probe that cannot tell refuses nothing."""

import json

import pytest

from proxy.catalog.dialects import DIALECTS
from proxy.catalog.profiles import FAMILIES
from proxy.catalog.target import Target
from proxy.engines.probes import with_missing_options
from proxy.request.options import Options
from proxy.rewrites import prepare_chat
from proxy.wire.errors import ApiError
from tests.rewrites.builders import USER, tool


class Answering:
    """A transport whose engine gives one reply."""

    def __init__(self, reply):
        self.reply, self.asked = reply, []

    def send(self, request, receiver):
        self.asked.append(request.draft.body)
        receiver.on_head(200, [])
        receiver.on_body(json.dumps(self.reply).encode())
        receiver.on_end(None)
        return self

    def close(self):
        pass


def reply(finish="length", tokens=3, stop_reason=None, **message):
    choice = {"message": message, "finish_reason": finish, "stop_reason": stop_reason}
    return {"choices": [choice], "usage": {"completion_tokens": tokens}}


async def probed(engine, profile, answer):
    target = Target(DIALECTS[engine], FAMILIES[profile], "m", parses_calls=True)
    return await with_missing_options(target, Answering(answer), None)


def ask(target, **fields):
    return prepare_chat({"messages": [USER], **fields}, target, Options(), None)


@pytest.mark.parametrize("channel", ["content", "reasoning_content"])
async def test_constraints_are_refused_where_they_would_be_ignored(channel):
    target = await probed("trtllm", "qwen3", reply(**{channel: "The sea is"}))
    assert "guided_decoding_backend" in target.warnings[0]
    for param, fields in {
        "regex": {"regex": "a"},
        "response_format": {"response_format": {"type": "json_object"}},
        "tool_choice": {"tools": [tool()], "tool_choice": "required"},
    }.items():
        with pytest.raises(ApiError, match="guided_decoding_backend") as refusal:
            ask(target, **fields)
        assert (refusal.value.status, refusal.value.param) == (400, param)
    strict = {"type": "function", "function": tool()["function"] | {"strict": True}}
    assert ask(target, tools=[strict]).guidance == "unsupported_engine"  # its calls are still checked


@pytest.mark.parametrize(
    ("engine", "profile"), [("trtllm", "qwen3"), ("trtllm", "gpt-oss"), ("vllm", "gpt-oss")]
)
@pytest.mark.parametrize(
    "answer",
    [
        reply(content="739"),
        reply(tokens=6, reasoning="7391 7"),
        reply(content=""),
        reply("stop", content="No."),
        reply(tokens=4, content="ok"),
        reply("tool_calls", stop_reason=200012, tool_calls=[{}]),
        *({"error": "no"}, {"choices": []}, {"choices": [7]}, reply(content=7), None),
    ],
)
async def test_without_proof_nothing_is_refused(engine, profile, answer):
    target = await probed(engine, profile, answer)
    assert (target.dialect, target.parses_calls, target.warnings) == (DIALECTS[engine], True, ())


async def test_tools_are_refused_where_every_call_would_be_lost():
    target = await probed("vllm", "gpt-oss", reply("stop", stop_reason=200012, reasoning="Ping."))
    assert "--tool-call-parser openai" in target.warnings[0]
    with pytest.raises(ApiError, match="--tool-call-parser openai"):
        ask(target, tools=[tool()])
    assert ask(target, tools=[tool()], tool_choice="required").body["response_format"]


async def test_other_engines_are_not_asked():
    transport = Answering(None)
    for engine, profile in (("sglang", "gpt-oss"), ("vllm", "qwen3"), ("generic", "gpt-oss")):
        await with_missing_options(Target(DIALECTS[engine], FAMILIES[profile]), transport, None)
    gateway = Target(DIALECTS["trtllm"], FAMILIES["qwen3"], has_other_owner=True)
    await with_missing_options(gateway, transport, None)
    assert not transport.asked
