"""The official SDKs, through the real server."""

import asyncio
import hashlib

import anthropic
import openai
import pytest

from tests.apis.reading import GO, SCHEMA, messages, said
from tests.support import wire

TURNS = [
    "I need it." + wire.kimi_call("write", '{"text": 372, "size": "2"}'),
    "Again.</think>One more." + wire.kimi_call("write", '{"text": "b"}', 0),
    "Done.</think>Written.<|im_end|>",
]
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@pytest.fixture
async def kimi(start_proxy):
    return await start_proxy(profile="kimi-k2.5")


@pytest.fixture
async def claude(kimi):
    async with anthropic.AsyncAnthropic(base_url=kimi.url, api_key="key", max_retries=0) as client:
        yield client


@pytest.fixture
async def gpt(kimi):
    async with openai.AsyncOpenAI(base_url=f"{kimi.url}/v1", api_key="key", max_retries=0) as client:
        yield client


def check_history(engine):
    _, first, result, second, last = engine.generations[-1].json["messages"]
    assert (first["reasoning_content"], second["reasoning_content"]) == ("I need it.", "Again.")
    assert (first["content"], second["content"]) == ("", "One more.")
    assert first["tool_calls"][0]["function"]["arguments"].replace(" ", "") == '{"text":"372","size":2}'
    assert first["tool_calls"][0]["id"] == result["tool_call_id"] == "functions.write:0"
    assert second["tool_calls"][0]["id"] == last["tool_call_id"] == "functions.write:1"
    before, after = (asked.json["messages"] for asked in engine.generations[-2:])
    assert after[: len(before)] == before


@both_ways
async def test_a_messages_tool_loop(claude, engine, stream):
    history = [*GO]
    for output in TURNS:
        engine.says(*output)
        request = {**messages.ask, "messages": history, "betas": ["interleaved-thinking-2025-05-14"]}
        if stream:
            async with claude.beta.messages.stream(**request) as events:
                message = await events.get_final_message()
        else:
            message = await claude.beta.messages.create(**request)
        ids = [block.id for block in message.content if block.type == "tool_use"]
        results = [{"type": "tool_result", "tool_use_id": call_id, "content": "ok"} for call_id in ids]
        history += [{"role": "assistant", "content": message.content}, {"role": "user", "content": results}]
    assert (message.content[-1].text, message.stop_reason) == ("Written.", "end_turn")
    check_history(engine)


@both_ways
async def test_a_responses_tool_loop(gpt, engine, stream):
    history = [*GO]
    tools = [{"type": "function", "name": "write", "parameters": SCHEMA, "strict": False}]
    for output in TURNS:
        engine.says(*output)
        if stream:
            async with gpt.responses.stream(model="m", input=history, tools=tools) as events:
                response = await events.get_final_response()
        else:
            response = await gpt.responses.create(model="m", input=history, tools=tools)
        ids = [item.call_id for item in response.output if item.type == "function_call"]
        history += response.output
        history += [{"type": "function_call_output", "call_id": call_id, "output": "ok"} for call_id in ids]
    assert (response.output_text, response.status) == ("Written.", "completed")
    check_history(engine)


@both_ways
async def test_a_long_prompt_is_a_400_that_agents_know(claude, gpt, engine, stream):
    error = {
        "object": "error",
        "message": "Input length (90 tokens) exceeds the maximum allowed length (80 tokens).",
    }

    @engine.on_chat
    async def refuse(asked):
        await asked.stream([wire.event(error), wire.DONE]) if stream else asked.reply(error, 400)

    with pytest.raises(anthropic.BadRequestError, match="prompt is too long: 90 tokens > 80 maximum"):
        await claude.messages.create(**messages.ask, stream=stream)
    with pytest.raises(openai.BadRequestError) as raised:
        await gpt.responses.create(model="m", input="Go.", stream=stream)
    assert raised.value.code == "context_length_exceeded"


async def test_the_log_line(api, start_proxy, engine, logs):
    proxy = await start_proxy(enable_message_hash=True, hosted_tools="drop")
    request = {**api.ask, "request_id": "r1", "tools": [{"type": "web_search", "name": "search"}]}
    async with proxy.post(api.path, json=request) as response:
        assert (await response.json())["id"] == response.headers["x-request-id"] == "r1"
    assert engine.generations[0].json["rid"].endswith("r1")
    (line,) = [line for line in logs if line["event"] == "request"]
    assert line["message_hashes"] == [hashlib.sha256(b"user\0Go.").hexdigest()[:12]]
    assert (line["dropped_fields"], line["prompt_tokens"]) == (["tools.web_search"], 11)


async def test_an_aborted_stream_ends_in_an_error(api, proxy, engine):
    engine.streams(said("One", finish="abort"))
    async with proxy.post(api.path, json={**api.ask, "stream": True}) as response:
        assert api.read(await response.read()).end == "failed"


IMAGE = [{"role": "user", "content": [{"type": "image", "source": {"type": "url", "url": "data:,"}}]}]


@pytest.mark.parametrize(
    ("dialect", "tokenize", "history", "count"),
    [
        ("sglang", {"count": 42}, GO, 42),
        ("vllm", {"count": 42}, GO, 42),
        ("sglang", None, GO, 11),
        ("sglang", {"count": 42}, IMAGE, 11),
        ("trtllm", {"count": 42}, GO, 11),
        ("generic", {"count": 42}, GO, 11),
    ],
)
async def test_the_count_is_the_engines(start_proxy, engine, dialect, tokenize, history, count):
    proxy = await start_proxy(engine=dialect)
    engine.routes["/tokenize"] = tokenize
    request = {"model": "m", "system": "Be brief.", "messages": history, "tools": messages.ask["tools"]}
    async with proxy.post("/v1/messages/count_tokens?beta=true", json=request) as response:
        assert await response.json() == {"input_tokens": count}
    asked = engine.asked[-1].json
    assert (asked["messages"][0]["content"], len(asked["tools"])) == ("Be brief.", 1)
    assert asked.get("max_tokens") == (1 if engine.generations else None)


async def test_responses_count_too(gpt):
    assert (await gpt.responses.input_tokens.count(model="m", input="Go.")).input_tokens == 11


async def test_no_count_is_an_error_and_not_a_guess(claude, engine):
    engine.routes["/v1/chat/completions"] = wire.completion("One", usage=None)
    with pytest.raises(anthropic.InternalServerError, match="no count"):
        await claude.messages.count_tokens(model="m", messages=GO)


async def test_a_silent_engine_gets_the_client_keep_alives(api, start_proxy, engine):
    proxy, heard = await start_proxy(keep_alive_secs=0.02), asyncio.Event()
    first, *rest = said("One")

    @engine.on_chat
    async def answer(asked):
        asked.begin()
        await asked.send(first)
        await heard.wait()
        await asked.send(*rest)
        asked.end()

    async with proxy.post(api.path, json={**api.ask, "stream": True}) as response:
        body = await response.content.readuntil(b"event: ping" if api is messages else b'"sequence_number":2')
        heard.set()
        assert api.read(body + await response.read()).blocks == [("text", "One")]


async def test_anthropics_sdk_finds_the_request_id(claude, engine):
    named = {"extra_headers": {"X-Request-Id": "r7"}}
    assert (await claude.messages.create(**messages.ask, **named))._request_id == "r7"
    with pytest.raises(anthropic.BadRequestError) as raised:
        await claude.messages.create(**{**messages.ask, "messages": 1}, **named)
    assert raised.value.request_id == "r7"
