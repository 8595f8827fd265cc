import asyncio
import gzip
import json

import openai
import pytest

from tests.support import sockets, wire

BROKEN = ["Need", " it.</think>", "Sure.", wire.kimi_call("write", '{"size": "3"}')]
TOOLS = [wire.tool("write", size="integer")]


def requests_in(logs):
    return [line for line in logs if line["event"] == "request"]


async def test_the_official_client_gets_a_repaired_reply(engine, start_proxy):
    engine.says(*BROKEN)
    proxy = await start_proxy(profile="kimi-k2.5")
    async with openai.AsyncOpenAI(base_url=proxy.url + "/v1", api_key="k") as client:
        whole = await client.chat.completions.create(**wire.ASK, tools=TOOLS)
        async with client.chat.completions.stream(**wire.ASK, tools=TOOLS) as stream:
            streamed = await stream.get_final_completion()
    for choice in (whole.choices[0], streamed.choices[0]):
        (call,) = choice.message.tool_calls
        assert (choice.message.reasoning_content, choice.message.content) == ("Need it.", "Sure.")
        assert (call.id, call.function.arguments) == ("functions.write:0", '{"size": 3}')
        assert choice.finish_reason == "tool_calls"
    assert engine.generations[0].headers["authorization"] == "Bearer k"


async def test_a_request_that_needs_nothing_keeps_its_bytes(engine, proxy):
    body = b'{ "model":"m", "messages":[{"role":"user","content":"\\u00e9"}], "top_p": 1.00 }'
    async with proxy.post(data=body, skip_auto_headers=["Content-Type"]) as response:
        assert await response.read() == json.dumps(wire.completion("ok")).encode()
    assert engine.generations[0].body == body
    assert engine.generations[0].headers["content-type"] == "application/json"


@pytest.mark.parametrize("extra", [b"", b', "request_id": "r"'])
async def test_awkward_json_passes_unharmed(engine, proxy, extra):
    body = b'{"messages": [{"role": "user", "content": "\\ud83d"}], "seed": %d%b}' % (10**30, extra)
    async with proxy.post(data=b"\xef\xbb\xbf" + body) as response:
        assert response.status == 200
    sent = json.loads(engine.generations[0].body.decode())
    assert (sent["messages"][0]["content"], sent["seed"]) == ("\ud83d", 10**30)


async def test_a_compressed_body_is_read(engine, proxy):
    data = gzip.compress(json.dumps(wire.ASK).encode())
    async with proxy.post(data=data, headers={"Content-Encoding": "gzip"}) as response:
        assert response.status == 200
    assert engine.generations[0].json == wire.ASK
    assert "content-encoding" not in engine.generations[0].headers


@pytest.mark.parametrize(
    ("body", "param", "words"),
    [
        (b"", None, "not valid JSON"),
        (b'{"secret', None, "line 1 column 2"),
        (b"[]", None, "must be a JSON object"),
        (b'{"messages": "secret"}', "messages", "messages"),
        (b'{"messages": [], "nvext": {"extra_fields": "secret"}}', "nvext.extra_fields", "array of strings"),
        (b'{"messages": [], "request_id": "secret\\n"}', "request_id", "control characters"),
    ],
)
async def test_bad_input_gets_a_400_that_names_the_cause(engine, proxy, body, param, words):
    async with proxy.post(data=body) as response:
        error = (await response.json())["error"]
    assert (response.status, error["type"], error["param"]) == (400, "invalid_request_error", param)
    assert words in error["message"]
    assert "secret" not in error["message"]
    assert not engine.generations


@pytest.mark.parametrize("stream", [False, True])
async def test_the_request_id_is_in_the_reply_the_engine_and_the_log(engine, proxy, logs, stream):
    response = await proxy.chat(request_id="trace-é", stream=stream)
    docs = wire.documents(response.data) if stream else [json.loads(response.data)]
    assert {doc["id"] for doc in docs} == {"trace-é"} == {response.headers["X-Request-Id"]}
    sent = engine.generations[0]
    assert sent.json["rid"].endswith("trace-é")
    assert sent.headers["x-request-id"] == sent.json["rid"]
    (line,) = requests_in(logs)
    assert (line["request_id"], line["engine_request_id"]) == ("trace-é", sent.json["rid"])


async def test_the_log_line_has_timings_and_repairs_but_no_text(engine, start_proxy, logs):
    engine.says(*BROKEN)
    proxy = await start_proxy(profile="kimi-k2.5", enable_message_hash=True)
    headers = {"X-Request-Id": "h1", "Authorization": "Bearer sk-9"}
    await proxy.chat(headers, tools=TOOLS, stream=True, stream_options={"include_usage": True})
    (line,) = requests_in(logs)
    assert (line["request_id"], line["status"], line["completion_tokens"]) == ("h1", 200, 7)
    assert 0 < line["ttft_ms"] <= line["duration_ms"]
    assert {name.split(".")[0] for name in line["repairs"]} >= {"reasoning", "calls", "coercion"}
    assert [len(digest) for digest in line["message_hashes"]] == [12]
    assert not any(text in str(logs) for text in ("Go.", "Sure", "sk-9"))


async def test_completions_keep_their_text_and_take_the_request_id(engine, start_proxy):
    choices = [{"index": 0, "text": text, "finish_reason": None} for text in ("a", "</think>", "b")]
    choices[-1]["finish_reason"] = "stop"
    events = [wire.event({"id": "e", "choices": [choice]}) for choice in choices]
    engine.routes["/v1/completions"] = lambda asked: asked.stream([*events, wire.DONE])
    proxy = await start_proxy(profile="kimi-k2.5")
    body = {"prompt": "x", "stream": True, "request_id": "r"}
    async with proxy.post("/v1/completions", json=body) as response:
        assert wire.documents(await response.read()) == [{"id": "r", "choices": [c]} for c in choices]


async def test_each_token_goes_out_before_the_next_one_exists(engine, start_proxy):
    seen = asyncio.Semaphore(0)

    @engine.on_chat
    async def one_by_one(asked):
        asked.begin()
        for event in wire.stream("a", "b", "c", finish="length"):
            await asked.send(event)
            await seen.acquire()
        asked.end()

    proxy = await start_proxy(profile="kimi-k2.5")
    got = b""
    async with asyncio.timeout(10), proxy.post(json={**wire.ASK, "stream": True}) as response:
        while event := await response.content.readuntil(b"\n\n"):
            got += event
            seen.release()
    assert wire.fold(got).reasoning == "abc"


async def test_an_engine_that_ignores_stream_still_gives_a_stream(engine, start_proxy):
    engine.routes["/v1/chat/completions"] = wire.completion("".join(BROKEN))
    response = await (await start_proxy(profile="kimi-k2.5")).chat(stream=True, tools=TOOLS)
    assert wire.fold(response.data) == wire.Answer(
        "Need it.", "Sure.", [["write", '{"size": 3}']], "tool_calls"
    )
    assert response.data.endswith(wire.DONE)


async def test_an_http_1_0_client_gets_no_chunk_framing(proxy):
    reader, writer = await sockets.connect(proxy.url)
    writer.write(sockets.post({**wire.ASK, "stream": True}, version="1.0"))
    assert (await reader.read()).partition(b"\r\n\r\n")[2] == b"".join(wire.stream("ok"))
    writer.close()


async def test_expect_100_continue(proxy):
    async with asyncio.timeout(10), proxy.post(json=wire.ASK, expect100=True) as response:
        assert response.status == 200


async def test_connections_to_the_engine_are_reused(engine, proxy):
    await proxy.chat()
    before = engine.connections
    for stream in (True, False, True):
        await proxy.chat(stream=stream)
    assert engine.connections == before
