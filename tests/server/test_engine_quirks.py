"""What vLLM 0.35.0 was seen to do, and what TensorRT-LLM's source says that it does."""

import hashlib
import json
from pathlib import Path

import pytest

from tests.rewrites.builders import prepare, sent, tool
from tests.support import wire

CHAT = "/v1/chat/completions"
NAMED = {"type": "function", "function": {"name": "read"}}
AWKWARD = {
    "type": "object",
    "properties": {
        "tags": {"type": "array", "items": {"$ref": "#/$defs/File"}, "uniqueItems": True},
        "day": {"type": "string", "format": "date"},
    },
    "required": None,
    "$defs": {"File": {"type": "string", "format": "path"}},
}


def answering(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}}


@pytest.mark.parametrize("engine", ["vllm", "trtllm"])
@pytest.mark.parametrize(
    "fields",
    [
        {"tools": [tool(**AWKWARD)], "tool_choice": "required"},
        {"tools": [tool(**AWKWARD)], "tool_choice": NAMED},
        {"tools": [tool()], **answering(AWKWARD)},
        answering(AWKWARD),
        answering({"type": "array", "items": AWKWARD, "$defs": AWKWARD["$defs"]}),
    ],
)
def test_every_schema_that_becomes_a_constraint_is_fitted(engine, fields):
    held = json.dumps(sent(fields, engine, "qwen3-instruct")["response_format"])
    assert '"date"' in held
    assert not [word for word in ("uniqueItems", '"path"', "null") if word in held]


def test_an_answer_is_still_checked_against_the_callers_schema():
    assert prepare(answering(AWKWARD), "vllm").turn.answer_schema["properties"] == AWKWARD["properties"]


def test_gpt_oss_on_vllm_gets_the_engines_own_grammar():
    fields = {"tools": [tool()], **answering({"type": "object"})}
    body = sent(fields, "vllm", "gpt-oss", parses_calls=True)
    assert (body["response_format"], body["tools"][0]["function"]["strict"]) == (
        fields["response_format"],
        True,
    )


def test_gpt_oss_on_trtllm_is_held_to_the_named_tool():
    fields = {"tools": [tool(), tool("write")], "tool_choice": NAMED}
    held = json.dumps(sent(fields, "trtllm", "gpt-oss", parses_calls=True)["response_format"])
    assert "to=functions.read" in held and "write" not in held


@pytest.mark.parametrize("stream", [False, True])
async def test_no_stop_string_is_found_in_the_end_token(engine, start_proxy, stream):
    proxy = await start_proxy(engine="trtllm", profile="qwen3")
    engine.says("Rain.", "<|im_", "end|>")
    assert wire.fold((await proxy.chat(stop=["end", ">"], stream=stream)).data).content == "Rain."
    engine.says("Rain at the end.", "<|im_end|>")
    assert wire.fold((await proxy.chat(stop=["end"], stream=stream)).data).content == "Rain at the "
    engine.says("Rain <|")
    assert wire.fold((await proxy.chat(stop=["|"], stream=stream)).data).content == "Rain <"


async def test_a_request_id_is_the_source_of_trtllms_trace_id(engine, start_proxy):
    proxy = await start_proxy(engine="trtllm")
    await proxy.chat(request_id="job-7")
    trace_id = hashlib.sha256(b"job-7").hexdigest()[:32]
    assert engine.generations[-1].headers["traceparent"].split("-")[1] == trace_id
    own = f"00-{'a' * 32}-{'b' * 16}-01"
    await proxy.chat({"traceparent": own}, request_id="job-7")
    assert engine.generations[-1].headers["traceparent"] == own


async def test_messagepack_from_trtllms_router_is_relayed(engine, start_proxy):
    proxy = await start_proxy(engine="trtllm")
    engine.routes[CHAT], packed = wire.completion("a"), b"\x81\xa5model\xa1m"
    async with proxy.post(data=packed, headers={"X-TRTLLM-Msgpack": "1"}) as response:
        assert (response.status, await response.json()) == (200, wire.completion("a"))
    assert (engine.generations[-1].body, engine.generations[-1].headers["x-trtllm-msgpack"]) == (packed, "1")


@pytest.mark.parametrize("stream", [False, True])
async def test_a_call_that_vllm_discards_is_an_error_that_names_the_flags(engine, start_proxy, stream):
    name = "gpt_oss_no_tool_parser" + "_stream" * stream
    recording = (Path(__file__).parents[1] / f"captures/vllm-0.35.0/{name}.response.http").read_bytes()
    proxy = await start_proxy(engine="vllm", profile="gpt-oss")

    async def play(asked):
        asked.writer.write(recording)

    engine.routes[CHAT] = play
    assert b"--tool-call-parser openai" in (await proxy.chat(tools=[tool()], stream=stream)).data


async def test_a_forced_call_is_fitted_once_the_engines_parser_has_refused_it(engine, start_proxy):
    async def answer(asked):
        if asked.json["tool_choice"] == "auto":
            asked.reply(wire.completion('{"tags": []}'))
        else:
            asked.reply({"error": {"message": 'Grammar error: Unimplemented keys: ["uniqueItems"]'}}, 400)

    proxy = await start_proxy(engine="vllm", profile="qwen3-instruct", engine_parsers="on")
    engine.routes[CHAT] = answer
    reply = await proxy.chat(tools=[tool(**AWKWARD)], tool_choice=NAMED)
    assert wire.fold(reply.data).calls == [["read", '{"tags": []}']]
    assert "uniqueItems" not in json.dumps(engine.generations[-1].json["response_format"])
