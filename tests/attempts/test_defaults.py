"""With default settings a client gets what the model meant, a second try, or a clear failure."""

import asyncio
import contextlib
import gc
import json
import re

import anthropic
import openai
import pytest

from proxy.apis.chat import CHAT
from proxy.attempts.recovery import Recovery
from proxy.attempts.refusals import Refusal
from proxy.catalog.dialects import SGLANG
from proxy.catalog.profiles import FAMILIES
from proxy.catalog.target import Target
from proxy.relay.intake import take_in
from proxy.request.options import Options
from proxy.request.record import Record
from tests.attempts.test_recovery import (
    CITY,
    LEITH,
    LOOP,
    OBAN,
    TOOLS,
    WRONG,
    arguments_of,
    both_ways,
    calls,
    fails,
    in_turn,
    never_ends,
    says,
)
from tests.attempts.test_refusals import refusing
from tests.support import wire

STRICT = [{"type": "function", "function": {"name": "weather", "parameters": CITY, "strict": True}}]
NO_COLON = '<tool_call>\n{"name": "weather", "arguments": {"city" "Oban"}}\n</tool_call>'
PURGE = wire.tool("purge", folder="string", dry_run="boolean")
MESSAGES, RESPONSES = "/v1/messages", "/v1/responses"
ASKS = {
    "/v1/chat/completions": wire.ASK,
    MESSAGES: {**wire.ASK, "max_tokens": 500},
    RESPONSES: {"model": "m", "input": "Go."},
}


@pytest.fixture
async def proxy(start_proxy):
    return await start_proxy(profile="qwen3-instruct")


async def error_of(proxy, path="/v1/chat/completions", **fields):
    """The message with which the API's own SDK fails."""
    async with (
        anthropic.AsyncAnthropic(base_url=proxy.url, api_key="unused", max_retries=0) as claude,
        openai.AsyncOpenAI(base_url=f"{proxy.url}/v1", api_key="unused", max_retries=0) as gpt,
    ):
        create = {MESSAGES: claude.messages, RESPONSES: gpt.responses}.get(path, gpt.chat.completions).create
        with pytest.raises((anthropic.APIError, openai.APIError)) as raised:
            reply = await create(**ASKS[path], **fields)
            async for event in reply if fields.get("stream") else pytest.fail("it succeeded"):
                assert getattr(event, "type", None) not in ("response.completed", "message_stop")
    return str(raised.value)


@both_ways
@pytest.mark.parametrize("broken", [NO_COLON, "<tool_call>\n"], ids=["arguments", "opener"])
async def test_a_call_in_doubt_is_asked_for_again(engine, proxy, logs, stream, broken):
    in_turn(engine, says("Looking.\n" + broken), says(calls(OBAN)))
    response = await proxy.chat(tools=TOOLS, stream=stream)
    answer = wire.fold(response.data)
    assert (answer.content.strip(), arguments_of(response), answer.finish) == (
        "Looking.",
        [OBAN],
        "tool_calls",
    )
    assert engine.generations[1].json["messages"][-1]["content"].strip() == "Looking."
    (line,) = [line for line in logs if "attempts" in line]
    assert (line["attempts"], "unrepaired" in line) == (["first:doubtful_call", "doubtful_call:ok"], False)


@both_ways
async def test_a_mended_call_keeps_its_place(engine, proxy, stream):
    no_arguments = '<tool_call>\n{"name": "weather" "city": "Oban"}\n</tool_call>\n'
    in_turn(engine, says(no_arguments + calls(LEITH)), says(calls(OBAN)))
    assert arguments_of(await proxy.chat(tools=TOOLS, stream=stream)) == [OBAN, LEITH]


@both_ways
async def test_a_missing_argument_stays_missing(engine, proxy, stream):
    in_turn(engine, says(calls({})))
    assert arguments_of(await proxy.chat(tools=TOOLS, stream=stream)) == [{}]


@both_ways
@pytest.mark.parametrize(
    ("first", "fields"),
    [(calls(WRONG), {"tools": STRICT}), ("It is Oban.", {"tools": TOOLS, "tool_choice": "required"})],
    ids=["strict", "required"],
)
async def test_a_call_that_the_caller_demanded_is_asked_for_again(engine, proxy, stream, first, fields):
    in_turn(engine, says(first), says(calls(OBAN)))
    response = await proxy.chat(stream=stream, **fields)
    assert (arguments_of(response), wire.fold(response.data).finish) == ([OBAN], "tool_calls")


@pytest.mark.parametrize(("profile", "off"), [("qwen3-instruct", "calls"), ("gpt-oss", "reasoning")])
async def test_a_call_that_nothing_would_read_is_not_asked_for_again(engine, start_proxy, profile, off):
    proxy = await start_proxy(profile=profile, disable_fixer=(off,))
    in_turn(engine, says(calls(OBAN)), says(calls(OBAN)))
    assert "tool_choice" in await error_of(proxy, tools=TOOLS, tool_choice="required")
    assert len(engine.generations) == 1


@both_ways
@pytest.mark.parametrize("recover", [Options.recover, ()], ids=["default", "off"])
@pytest.mark.parametrize(
    ("text", "fields", "cause"),
    [
        (calls(WRONG), {"tools": STRICT}, "strict tool"),
        (calls({"town": "Leith " * 500}), {"tools": STRICT}, "strict tool"),
        ("It is Oban.", {"tools": TOOLS, "tool_choice": "required"}, "tool_choice"),
        (
            calls({}).replace("weather", "purge"),
            {"tools": [*TOOLS, PURGE], "tool_choice": {"type": "function", "function": {"name": "weather"}}},
            "tool_choice",
        ),
        (
            '{"town": "Oban"}',
            {
                "response_format": {
                    "type": "json_schema",
                    "json_schema": {"name": "a", "strict": True, "schema": CITY},
                }
            },
            "strict schema",
        ),
    ],
    ids=["strict", "long", "required", "named", "schema"],
)
async def test_an_unmet_guarantee_is_an_error(engine, start_proxy, stream, recover, text, fields, cause):
    engine.on_chat(says(text))
    proxy = await start_proxy(profile="qwen3-instruct", engine="trtllm", recover=recover)
    message = await error_of(proxy, stream=stream, **fields)
    assert cause in message
    assert "guided_decoding_backend" in message
    if stream:  # some clients run a call as soon as its arguments can be read
        for _, arguments in wire.fold((await proxy.chat(stream=True, **fields)).data).calls:
            with pytest.raises(ValueError, match="Expecting"):
                json.loads(arguments)


@both_ways
@pytest.mark.parametrize("path", ASKS)
@pytest.mark.parametrize("finish", ["abort", "server_interrupted", "timeout", "cancelled"])
async def test_a_reply_that_the_engine_broke_off_is_an_error(engine, proxy, stream, path, finish):
    engine.says("The safe dose is 1", finish=finish)
    assert finish in await error_of(proxy, path, stream=stream)


@pytest.mark.parametrize("name", ["purge", "Purge"])
@pytest.mark.parametrize("how", ["none", "allowed_tools", "responses", "tool_removal"])
async def test_a_tool_that_the_caller_ruled_out_is_never_called(engine, start_proxy, how, name):
    call = {"id": "c", "type": "function", "function": {"name": name, "arguments": "{}"}}
    engine.routes["/v1/chat/completions"] = wire.completion(
        {"content": "So.", "tool_calls": [call]}, "tool_calls"
    )
    flat = [{"type": "function", **tool["function"]} for tool in (*TOOLS, PURGE)]
    removal = {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "purge"}}
    only = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": TOOLS}}
    path, fields = {
        "none": ("/v1/chat/completions", {"tools": [PURGE], "tool_choice": "none"}),
        "allowed_tools": ("/v1/chat/completions", {"tools": [*TOOLS, PURGE], "tool_choice": only}),
        "responses": (
            RESPONSES,
            {"tools": flat, "tool_choice": {"type": "allowed_tools", "tools": flat[:1]}},
        ),
        "tool_removal": (
            MESSAGES,
            {
                "tools": [{"name": tool["name"], "input_schema": tool["parameters"]} for tool in flat],
                "messages": [*wire.ASK["messages"], {"role": "system", "content": [removal]}],
            },
        ),
    }[how]
    async with (await start_proxy(engine_parsers="on")).post(path, json=ASKS[path] | fields) as response:
        reply = await response.json()
    said = json.dumps(reply.get("choices") or reply.get("output") or reply["content"])
    assert ("So." in said, "urge" in said) == (True, False)


BROKEN_PURGES = {
    "comma": ('{"folder": "tmp" "dry_run": true}}\n</tool_call>', "stop"),
    "array": ('[{"folder": "tmp"}, {"folder": "logs"}]}\n</tool_call>', "stop"),
    "stopped": ('{"folder": "tmp", "dry_run": ', "stop"),
    "limit": ('{"folder": "tmp", ', "length"),
    "header": ("", "length"),
    "long": ('{"folder": "%s" "dry_run": true}}\n</tool_call>' % ("tmp/" * 600), "stop"),
}


@both_ways
@pytest.mark.parametrize("case", [*BROKEN_PURGES, "whole"])
async def test_anthropics_runner_never_runs_a_broken_call(engine, proxy, stream, case):
    ran = []

    @anthropic.beta_async_tool
    async def purge(folder: str = "/", dry_run: bool = False) -> str:
        """Empties a folder."""
        ran.append((folder, dry_run))
        return "Done."

    arguments, finish = BROKEN_PURGES.get(case, ('{"folder": "tmp", "dry_run": true}}\n</tool_call>', "stop"))
    in_turn(engine, says(f'<tool_call>\n{{"name": "purge", "arguments": {arguments}', finish), fails)
    async with anthropic.AsyncAnthropic(base_url=proxy.url, api_key="unused", max_retries=0) as client:
        runner = client.beta.messages.tool_runner(
            **ASKS[MESSAGES], tools=[purge], stream=stream, max_iterations=2
        )
        with contextlib.suppress(anthropic.APIError, ValueError):
            message = await runner.until_done()
            assert "tool_use" not in (message.stop_reason, *(block.type for block in message.content))
    assert ran == ([("tmp", True)] if case == "whole" else [])


@both_ways
@pytest.mark.parametrize("case", BROKEN_PURGES)
async def test_openais_clients_cannot_read_a_broken_call(engine, proxy, stream, case):
    arguments, finish = BROKEN_PURGES[case]
    first = says(f'<tool_call>\n{{"name": "purge", "arguments": {arguments}', finish)
    engine.on_chat(lambda asked: (fails if "response_format" in asked.json else first)(asked))
    texts = [text for _, text in wire.fold((await proxy.chat(tools=[PURGE], stream=stream)).data).calls]
    async with openai.AsyncOpenAI(base_url=f"{proxy.url}/v1", api_key="unused") as client:
        reply = await client.responses.create(
            **ASKS[RESPONSES], tools=[{"type": "function", **PURGE["function"]}], stream=stream
        )
        response = [event async for event in reply][-1].response if stream else reply
    made = [item for item in response.output if item.type == "function_call"]
    assert {item.status for item in made} <= {"incomplete"}
    for text in texts + [item.arguments for item in made]:
        assert text.strip(), "no arguments would be read as {}"
        with contextlib.suppress(ValueError):
            assert type(json.loads(text)) is not dict


@both_ways
@pytest.mark.parametrize("path", ["/v1/chat/completions", RESPONSES])
@pytest.mark.parametrize(
    ("arguments", "finish"),
    [('{"input": "rm a", "input": "rm b"}}\n</tool_call>', "stop"), ('{"input": "rm a', "length")],
)
async def test_a_custom_tool_gets_no_input_from_a_broken_call(engine, proxy, stream, path, arguments, finish):
    first = says(f'<tool_call>\n{{"name": "shell", "arguments": {arguments}', finish)
    engine.on_chat(lambda asked: (fails if "response_format" in asked.json else first)(asked))
    tool = {"type": "custom"} | ({"name": "shell"} if path == RESPONSES else {"custom": {"name": "shell"}})
    async with proxy.post(path, json=ASKS[path] | {"tools": [tool], "stream": stream}) as response:
        text = await response.text()
    assert set(re.findall(r'"input":"([^"]*)', text)) <= {""}
    assert ("cannot be read" in text) == (finish == "stop")


def test_a_short_call_waits_and_a_long_one_streams():
    def first_seen(city):
        """How much of the call the engine had written when the client saw its name."""
        target, record = Target(SGLANG, FAMILIES["qwen3-instruct"]), Record("chat", "/", "id")
        request = json.dumps({**wire.ASK, "tools": TOOLS, "stream": True}).encode()
        draft, _, reply = take_in(request, None, CHAT, target, Options(), record)
        Recovery(draft, reply, record)
        text = calls({"city": city})
        for end in range(4, len(text) + 4, 4):
            if b"weather" in reply.feed(wire.chunk({"content": text[end - 4 : end]})):
                return end
        return len(text)

    assert first_seen("Oban " * 300) > 1500
    assert 2000 < first_seen("Oban " * 900) < 2100


@both_ways
@pytest.mark.parametrize(("profile", "first"), [("kimi-k2.5", "I have it.</think>"), ("qwen3-instruct", "")])
async def test_an_empty_turn_may_not_end_at_the_same_place(engine, start_proxy, stream, profile, first):
    engine.on_chat(lambda asked: says("Six." if asked.json.get("min_tokens") else first)(asked))
    assert wire.fold((await (await start_proxy(profile=profile)).chat(stream=stream)).data).content == "Six."


async def test_only_a_loop_in_reasoning_is_ended(engine, start_proxy):
    proxy = await start_proxy(profile="kimi-k2.5")
    in_turn(engine, never_ends(LOOP), says("".join(LOOP)))
    answer = wire.fold((await proxy.chat(stream=True)).data)
    assert (answer.content, answer.finish) == ("".join(LOOP), "stop")


async def test_a_request_that_is_kept_for_a_second_try_costs_no_other_its_place(engine, start_proxy):
    go_on = asyncio.Event()

    @engine.on_chat
    async def answer(asked):
        if not asked.json.get("stream"):
            return await says("Fine.")(asked)
        asked.begin()
        await asked.send(wire.chunk({"content": "<think>Hm."}))
        await go_on.wait()
        await asked.send(wire.chunk({}, "stop"), wire.DONE)
        return asked.end()

    proxy = await start_proxy(profile="qwen3", max_buffered_bytes=150_000, keep_alive_secs=0.04)
    long = [{"role": "user", "content": "word " * 20_000}]
    async with proxy.post(json={**wire.ASK, "messages": long, "stream": True}) as stream:
        async for line in stream.content:
            if line.startswith(b":"):  # by the first keep-alive, the prompt is no longer counted
                break
        assert (await proxy.chat(messages=long)).status == 200
        go_on.set()
        assert wire.fold(await stream.content.read()).finish == "stop"
    assert len(engine.generations) == 2


async def test_tools_whose_calls_nothing_could_read_are_refused(engine, start_proxy):
    engine.routes["/model_info"] = {"reasoning_parser": None, "tool_call_parser": None}
    proxy = await start_proxy(profile="auto", engine_parsers="auto")
    assert "--profile" in await error_of(proxy, tools=TOOLS)
    assert (await proxy.chat()).status == 200
    assert (await (await start_proxy(engine_parsers="auto")).chat(tools=TOOLS)).status == 200


TOO_MANY = "max_tokens is more than the context has room for"
REMOTE_PREFILL = {"kv_transfer_params": {"do_remote_prefill": True, "remote_block_ids": [7]}}


@pytest.mark.parametrize(
    ("name", "fields", "generations"),
    [
        ("vllm", {"logprobs": False, "kv_transfer_params": None}, 2),
        ("vllm", {"logprobs": True}, 1),
        ("vllm", {"return_token_ids": True}, 1),
        ("vllm", REMOTE_PREFILL, 1),
        ("sglang", {"nvext": {"extra_fields": ["routed_experts"]}}, 1),
        ("sglang", {"input_ids": [1, 2]}, 1),
        ("sglang", {"bootstrap_host": "prefill", "bootstrap_room": 0}, 1),
        ("trtllm", {"disaggregated_params": {"request_type": "generation_only"}}, 1),
    ],
)
async def test_a_request_that_is_bound_to_one_generation(engine, start_proxy, name, fields, generations):
    in_turn(engine, says(""), says("Yes."))
    response = await (await start_proxy(profile="qwen3-instruct", engine=name)).chat(**fields)
    asked = [each for each in engine.generations if b"the sea" not in each.body]
    assert (response.status, len(asked)) == (200, generations)


@pytest.mark.parametrize(("fields", "expected"), [({}, (200, 2)), (REMOTE_PREFILL, (400, 1))])
async def test_a_refusal_that_frees_the_prefill_workers_cache_is_final(engine, start_proxy, fields, expected):
    refusing(engine, lambda body: "max_tokens" in body and TOO_MANY)
    response = await (await start_proxy(profile="qwen3", engine="vllm")).chat(max_tokens=900, **fields)
    assert (response.status, len(engine.generations)) == expected


async def test_a_refused_attempt_is_freed_before_the_next_one_runs(engine, proxy):
    def refusals():
        return [each for each in gc.get_objects() if type(each) is Refusal]

    async def refuses(asked):
        asked.reply({"error": {"message": TOO_MANY}}, 400)

    async def looks(asked):
        alive.extend(each for each in refusals() if not any(each is old for old in before))
        await says("Yes.")(asked)

    before, alive = refusals(), []
    in_turn(engine, refuses, looks)
    assert ((await proxy.chat(max_tokens=900)).status, len(alive)) == (200, 0)
