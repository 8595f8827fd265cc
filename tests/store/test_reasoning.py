"""Reasoning that a client drops from a tool loop goes back into the prompt."""

import asyncio
import copy
import json
from itertools import pairwise

import anthropic
import openai
import pytest

from tests.attempts.test_refusals import UNKNOWN, refusing
from tests.store.conftest import FLAT_TOOL, TOOL, respond, results, send, thoughts
from tests.support import wire
from tests.support.metrics import scrape

CHAT = "/v1/chat/completions"
GO = {"role": "user", "content": "Go."}


def sdk(package, url, key):
    """Loading certificates would take most of each test's time."""
    http = package.DefaultAsyncHttpxClient(verify=False)
    return package.AsyncClient(base_url=url, api_key=key, max_retries=0, http_client=http)


async def chat_step(proxy, history, stream=False, key="ann", **fields):
    """Like LangChain, it keeps only the calls, and writes their arguments in its own way."""
    async with sdk(openai, proxy.url + "/v1", key) as client:
        asked = {"model": "m", "messages": history, "tools": [TOOL], **fields}
        if stream:
            chunks = [chunk async for chunk in await client.chat.completions.create(**asked, stream=True)]
            parts = [call for chunk in chunks for call in chunk.choices[0].delta.tool_calls or ()]
        else:
            parts = (await client.chat.completions.create(**asked)).choices[0].message.tool_calls
    calls = []
    for part in parts:
        if part.id:
            calls.append({"id": part.id, "function": {"name": part.function.name, "arguments": ""}})
        calls[-1]["function"]["arguments"] += part.function.arguments or ""
    for function in (call["function"] for call in calls):
        function["arguments"] = json.dumps(json.loads(function["arguments"]), sort_keys=True, indent=1)
    turn = {"role": "assistant", "content": None, "tool_calls": calls}
    return [*history, turn, *({"role": "tool", "tool_call_id": c["id"], "content": "x"} for c in calls)]


async def messages_step(proxy, history, stream=False, key="ann"):
    async with sdk(anthropic, proxy.url, key) as client:
        tools = [{"name": "read", "input_schema": TOOL["function"]["parameters"]}]
        asked = {"model": "m", "messages": history, "tools": tools, "max_tokens": 99}
        if stream:
            async with client.messages.stream(**asked) as events:
                message = await events.get_final_message()
        else:
            message = await client.messages.create(**asked)
    blocks = [block.model_dump(exclude_none=True) for block in message.content if block.type != "thinking"]
    ids = [block["id"] for block in blocks if "id" in block]
    answers = [{"type": "tool_result", "tool_use_id": each, "content": "x"} for each in ids]
    return [*history, {"role": "assistant", "content": blocks}, {"role": "user", "content": answers}]


async def responses_step(proxy, history, stream=False, key="ann", **fields):
    async with sdk(openai, proxy.url + "/v1", key) as client:
        got = await client.responses.create(
            model="m", input=history, tools=[FLAT_TOOL], stream=stream, **fields
        )
        response = ([event async for event in got][-1].response if stream else got).model_dump(
            exclude_none=True
        )
    return [
        *history,
        *(item for item in response["output"] if item["type"] != "reasoning"),
        *results(response),
    ]


STEPS = pytest.mark.parametrize("step", [chat_step, messages_step, responses_step])


@STEPS
async def test_each_turn_gets_its_own_and_the_prompt_only_grows(start, model, store, step):
    proxy, history = await start(**store), [GO]
    for number in range(4):
        history = await step(proxy, history, stream=number % 2 == 0)
    assert thoughts(model) == ["Thought 1.", "Thought 2.", "Thought 3."]
    prompts = [asked.json["messages"] for asked in model.generations]
    assert all(later[: len(earlier)] == earlier for earlier, later in pairwise(prompts))
    assert (await scrape(proxy)).total("store_lookups_total", kind="reasoning", outcome="hit") == 1 + 2 + 3


@STEPS
async def test_another_key_gets_none(start, model, step):
    proxy = await start()
    history = await step(proxy, [GO])
    await step(proxy, history, key="bob")
    assert thoughts(model) == [None]
    assert (await scrape(proxy)).total("store_lookups_total", kind="reasoning", outcome="miss") == 1


@pytest.mark.parametrize("adapter", [{"model": "m:tuned"}, {"extra_body": {"lora_path": "tuned"}}])
async def test_an_adapter_has_reasoning_of_its_own(start, model, adapter):
    proxy = await start()
    history = await chat_step(proxy, [GO])
    await chat_step(proxy, history, **adapter)
    assert thoughts(model) == [None]
    assert await chat_step(proxy, [GO], **adapter) == history
    for fields, thought in ((adapter, "Thought 3."), ({}, "Thought 1.")):
        await chat_step(proxy, history, **fields)
        assert thoughts(model) == [thought]


def with_image(url):
    return [{"type": "text", "text": "Go."}, {"type": "image_url", "image_url": {"url": url}}]


@pytest.mark.parametrize(
    "change",
    [
        lambda history: history.insert(0, {"role": "system", "content": "Be brief."}),
        lambda history: history[0].update(content=with_image("data:image/png;base64,BBBB")),
        lambda history: history[0].update(role="system"),
        lambda history: history[1]["tool_calls"][0]["function"].update(arguments='{"path": "z"}'),
    ],
)
async def test_the_same_call_id_in_another_conversation_gets_none(start, model, change):
    proxy = await start()
    history = await chat_step(proxy, [{"role": "user", "content": with_image("data:image/png;base64,AAAA")}])
    other = copy.deepcopy(history)
    change(other)
    await chat_step(proxy, other)
    assert thoughts(model) == [None]
    await chat_step(proxy, history, user="someone else")
    assert thoughts(model) == [None]
    await chat_step(proxy, history)
    assert thoughts(model) == ["Thought 1."]


async def test_two_samples_of_one_conversation_keep_their_own(start, model):
    proxy = await start()
    histories = [await messages_step(proxy, [GO]) for _ in range(2)]
    for number, history in enumerate(histories, 1):
        await messages_step(proxy, history)
        assert thoughts(model) == [f"Thought {number}."]


async def test_a_cache_mark_that_moves_changes_nothing(start, model):
    proxy = await start()
    marked = {"role": "user", "content": [{"type": "text", "text": "Go.", "cache_control": {"type": "x"}}]}
    history = await chat_step(proxy, [marked])
    await chat_step(proxy, [GO, *history[1:]])
    assert thoughts(model) == ["Thought 1."]


@pytest.mark.parametrize(
    "own",
    [
        {"reasoning_content": "Mine."},
        {"reasoning": "Mine."},
        {"content": "<think>Mine.</think>"},
        {"content": [{"type": "thinking", "thinking": "Mine."}]},
    ],
)
async def test_a_request_with_its_own_reasoning_looks_nothing_up(start, model, own):
    proxy = await start()
    history = await chat_step(proxy, [GO])
    history[1] |= own
    await chat_step(proxy, history)
    assert b"Thought" not in model.generations[-1].body
    assert (await scrape(proxy)).total("store_lookups_total") == 0


async def test_nothing_is_kept_of_store_false_or_with_the_store_off(start, model):
    proxy = await start()
    await responses_step(proxy, await responses_step(proxy, [GO], store=False))
    assert thoughts(model) == [None]
    proxy = await start(store="off")
    await chat_step(proxy, await chat_step(proxy, [GO]))
    assert thoughts(model) == [None]


async def test_it_is_kept_without_second_tries_and_when_it_is_hidden(start, model):
    proxy = await start(recover=())
    await chat_step(proxy, await chat_step(proxy, [GO], True, extra_body={"include_reasoning": False}))
    assert thoughts(model) == ["Thought 1."]


async def test_a_turn_of_two_attempts_is_kept_whole(start, model):
    proxy, usual = await start(recover=("empty_turn",)), model.routes[CHAT]

    @model.on_chat
    async def stop_after_reasoning(asked):
        model.on_chat(usual)
        await asked.stream(wire.stream("Only this."))

    history = await chat_step(proxy, [GO], stream=True)
    assert len(model.generations) == 2
    await chat_step(proxy, history)
    assert thoughts(model)[0].startswith("Only this.")


async def test_every_attempt_has_the_same_history(start, model, store):
    proxy, usual = await start(**store), model.routes[CHAT]
    first = await respond(proxy)

    @model.on_chat
    async def delete_and_refuse(asked):
        model.on_chat(usual)
        await send(proxy, f"/v1/responses/{first['id']}", method="DELETE")
        asked.reply(
            {"error": {"message": "Unrecognized request argument supplied: skip_special_tokens"}}, 400
        )

    await respond(proxy, previous_response_id=first["id"], input=results(first))
    refused, served = (asked.json["messages"] for asked in model.generations[1:])
    assert refused == served
    assert thoughts(model) == ["Thought 1."]


async def test_a_client_that_hangs_up_at_the_finish_reason_gets_it(start, model, store):
    proxy, usual = await start(**store), model.routes[CHAT]
    history = await chat_step(proxy, [GO], key="bob")

    @model.on_chat
    async def never_done(asked):
        model.on_chat(usual)
        calls = wire.kimi_call("read", '{"path": "a", "n": 1}')
        asked.begin()
        await asked.send(*wire.stream("Mine.", "</think>", calls)[:-1])
        await asked.hung_up()

    async with (
        asyncio.timeout(20),
        sdk(openai, proxy.url + "/v1", "ann") as client,
        await client.chat.completions.create(model="m", messages=[GO], tools=[TOOL], stream=True) as chunks,
    ):
        async for chunk in chunks:
            if chunk.choices[0].finish_reason:
                break
    await chat_step(proxy, history)
    assert thoughts(model) == ["Mine."]


async def test_it_expires(start, model, store):
    proxy = await start(**store, store_max_age_secs=0.1)
    history = await chat_step(proxy, [GO])
    await asyncio.sleep(0.15)
    await chat_step(proxy, history)
    assert thoughts(model) == [None]


@pytest.mark.parametrize(
    "turn",
    [
        {"content": [7, None, {"type": "text", "text": 7}], "tool_calls": [{"function": {"name": "read"}}]},
        {
            "content": "\ud800",
            "tool_calls": [{"id": "\ud800", "function": {"name": "read", "arguments": {}}}],
        },
        {"tool_calls": [{"id": 7, "type": "other"}]},
        {"tool_calls": []},
    ],
)
async def test_an_odd_history_fares_as_with_the_store_off(start, turn):
    body = {"messages": [GO, {"role": "assistant", **turn}, GO], "tools": [TOOL], "user": {"a": 2**70}}
    on, off = [(await send(await start(store=switch), CHAT, body))[0] for switch in ("on", "off")]
    assert on == off < 500


@pytest.mark.parametrize(
    ("message", "generations"), [(UNKNOWN("reasoning_content"), 4), ("reasoning_content is unsupported", 5)]
)
async def test_an_engine_that_refuses_it_gets_the_clients_history(start, model, message, generations):
    refusing(model, lambda body: "reasoning_content" in json.dumps(body["messages"]) and message)
    proxy, history = await start(), [GO]
    for _ in range(3):
        history = await chat_step(proxy, history)
    assert (thoughts(model), len(model.generations)) == ([None, None], generations)


async def test_a_history_that_is_nested_too_deeply_is_a_400(start):
    proxy = await start()
    part = '{"type": "x", "x": ' + "[" * 900 + "]" * 900 + "}"
    body = json.dumps({"messages": [{"role": "user", "content": ["PART"]}], "tools": [TOOL]})
    async with proxy.http.post(proxy.url + CHAT, data=body.replace('"PART"', part)) as response:
        assert response.status == 400


@pytest.mark.parametrize("stream", [False, True])
async def test_a_call_in_doubt_waits_for_no_second_try_that_cannot_come(engine, start_proxy, stream):
    engine.says('<tool_call>\n{"name": "read", "arguments": {"path": "a", "path": "b"}}\n</tool_call>')
    replies = []
    for store in ("off", "on"):
        proxy = await start_proxy(profile="qwen3", store=store)
        answer = wire.fold((await proxy.chat(tools=[TOOL], logprobs=True, stream=stream)).data)
        replies.append((answer.content, answer.calls, answer.finish))
    assert replies[1] == replies[0]
    assert '"b"' in str(replies[1])


async def test_a_client_of_legacy_functions_gets_it_without_ids(engine, start_proxy):
    engine.says('<think>Hm.</think><tool_call>\n{"name": "read", "arguments": {"path": "a"}}\n</tool_call>')
    proxy, history = await start_proxy(profile="qwen3"), [GO]
    for _ in range(2):
        _, reply = await send(proxy, CHAT, {"messages": history, "functions": [TOOL["function"]]})
        turn = {"role": "assistant", "function_call": reply["choices"][0]["message"]["function_call"]}
        history = [*history, turn, {"role": "function", "name": "read", "content": "x"}]
    assert thoughts(engine) == ["Hm."]
