"""Responses' stored state: `previous_response_id`, `item_reference`, retrieval and deletion."""

import asyncio

import openai
import pytest

from tests.store.conftest import FLAT_TOOL, RESPONSES, respond, results, send, thoughts
from tests.support import sockets, wire

GO = {"role": "user", "content": "Go."}


def references(response):
    return [{"type": "item_reference", "id": item["id"]} for item in response["output"]]


async def refusal(proxy, key="ann", **fields):
    status, body = await send(proxy, RESPONSES, {"input": "Go.", **fields}, key)
    return status, body["error"]["code"]


async def test_ids_and_references_give_the_prompt_of_a_client_that_resends_all(start, model, store):
    proxy = await start(**store)
    whole, referring, new, previous = [GO], [GO], "Go.", None
    for number in range(4):
        settings = {"instructions": f"Step {number}."}
        response = await respond(proxy, previous_response_id=previous, input=new, **settings)
        assert (response["store"], response["previous_response_id"]) == (True, previous)
        await respond(proxy, input=referring, **settings)
        await respond(proxy, input=whole, **settings, store=False)
        by_id, by_reference, resent = (asked.json["messages"] for asked in model.generations[-3:])
        assert by_id == by_reference == resent
        new, previous = results(response), response["id"]
        whole += response["output"] + new
        referring += references(response) + new
    assert thoughts(model) == ["Thought 1.", "Thought 4.", "Thought 7."]


async def test_a_response_that_began_with_references_is_continued_and_counted(start, model, store):
    proxy = await start(**store)
    first = await respond(proxy)
    bare = [{"id": item["id"]} for item in first["output"]]
    second = await respond(proxy, input=[GO, *bare, *results(first)])
    asked = {"previous_response_id": second["id"], "input": results(second)}
    await respond(proxy, **asked)
    assert thoughts(model) == ["Thought 1.", "Thought 2."]
    assert (await send(proxy, f"{RESPONSES}/input_tokens", asked))[0] == 200


async def test_the_log_does_not_open_a_stored_response(start, store, logs):
    proxy = await start(**store)
    _, response = await send(proxy, RESPONSES, {"input": "Go."}, "ann")
    (logged,) = [line["response_id"] for line in logs if "response_id" in line]
    assert response["id"].startswith(logged)
    assert await refusal(proxy, previous_response_id=logged) == (400, "previous_response_not_found")


@pytest.mark.parametrize("stream", [False, True])
async def test_the_sdk_retrieves_and_deletes(start, store, stream):
    proxy = await start(**store)
    async with openai.AsyncOpenAI(base_url=proxy.url + "/v1", api_key="ann", max_retries=0) as client:
        got = await client.responses.create(model="m", input="Go.", tools=[FLAT_TOOL], stream=stream)
        response = [event async for event in got][-1].response if stream else got
        assert await client.responses.retrieve(response.id) == response
        await client.responses.delete(response.id)
        for ask in (client.responses.retrieve, client.responses.delete):
            with pytest.raises(openai.NotFoundError):
                await ask(response.id)
    assert await refusal(proxy, previous_response_id=response.id) == (400, "previous_response_not_found")
    assert await refusal(proxy, input=[GO, {"id": response.output[1].id}]) == (404, "item_not_found")


@pytest.mark.parametrize(("key", "fields"), [("bob", {}), ("ann", {"store": False})])
async def test_nothing_is_found_with_another_key_or_after_store_false(start, model, store, key, fields):
    proxy = await start(**store)
    response = await respond(proxy, **fields)
    path, (thought, message, *_) = f"{RESPONSES}/{response['id']}", references(response)
    assert response["store"] == (not fields)
    assert await refusal(proxy, key, previous_response_id=response["id"]) == (
        400,
        "previous_response_not_found",
    )
    assert await refusal(proxy, key, input=[GO, message]) == (404, "item_not_found")
    for method in ("GET", "DELETE"):
        assert (await send(proxy, path, key=key, method=method))[0] == 404
    assert (await send(proxy, path, method="GET"))[0] == (404 if fields else 200)
    await respond(proxy, key, input=[GO, thought, GO])  # reasoning that is not found is left out
    assert thoughts(model) == []


async def test_one_key_is_one_caller_in_either_header(start):
    proxy = await start()
    path = f"{RESPONSES}/{(await respond(proxy))['id']}"
    for headers, status in [
        ({"X-Api-Key": "ann"}, 200),
        ({"Authorization": "bearer ann", "X-Api-Key": "ann"}, 200),
        ({"Authorization": "Bearer ann", "X-Api-Key": "bob"}, 404),
        ({}, 404),
    ]:
        async with proxy.get(path, headers=headers) as response:
            assert response.status == status


async def test_a_conversation_with_a_lost_step_is_never_served_in_part(start):
    proxy = await start()
    first = await respond(proxy)
    second = await respond(proxy, previous_response_id=first["id"], input=results(first))
    await send(proxy, f"{RESPONSES}/{first['id']}", method="DELETE")
    assert await refusal(proxy, previous_response_id=second["id"]) == (400, "previous_response_not_found")


async def test_nothing_is_stored_under_an_id_that_the_caller_chose(start):
    proxy = await start()
    chosen = await respond(proxy, request_id="order-1")
    assert (chosen["id"], chosen["store"]) == ("order-1", False)
    assert (await send(proxy, f"{RESPONSES}/order-1", method="GET"))[0] == 404
    stored = await respond(proxy, request_id="order-1", store=True)
    assert await send(proxy, f"{RESPONSES}/{stored['id']}", method="GET") == (200, stored)
    assert "order-1" not in stored["id"]


async def test_a_request_that_is_too_large_to_keep_says_so(start):
    proxy = await start(store_max_bytes=1 << 16)
    assert (await respond(proxy, input="x" * 9000))["store"] is False
    assert (await respond(proxy, input="x" * 7000))["store"] is True


async def test_a_large_history_is_served_up_to_the_body_limit(start, model, store):
    proxy, previous = await start(**store, max_body_bytes=2_000_000), None
    model.says("</think>Well.")
    for _ in range(3):
        previous = (await respond(proxy, previous_response_id=previous, input="x" * 600_000))["id"]
    assert len(model.generations[-1].body) > 1_800_000
    assert await refusal(proxy, previous_response_id=previous, input="x" * 600_000) == (
        413,
        "request_too_large",
    )


async def test_a_stored_history_counts_as_buffered(start, model, store):
    proxy = await start(**store, max_buffered_bytes=2_000_000)
    asked = {"previous_response_id": (await respond(proxy, input="x" * 1_200_000))["id"]}
    model.on_chat(lambda asked: asked.hung_up())
    waiting = asyncio.create_task(respond(proxy, **asked))
    await sockets.until(lambda: len(model.generations) == 2)
    assert await refusal(proxy, **asked) == (429, "too_many_requests")
    waiting.cancel()


async def test_references_cannot_multiply_an_item(start, model):
    proxy = await start()
    model.says("</think>" + "abcdefgh" * 9000)
    assert await refusal(proxy, input=references(await respond(proxy)) * 99) == (400, "invalid_value")


async def test_an_error_names_the_callers_own_item(start):
    proxy = await start()
    asked = {"previous_response_id": (await respond(proxy))["id"], "input": [GO, {"role": "nobody"}]}
    assert (await send(proxy, RESPONSES, asked))[1]["error"]["param"] == "input[1].role"


async def test_a_failed_stream_is_stored_as_it_ended(start, model):
    proxy = await start()
    model.streams([wire.chunk({"content": "Half"})])
    async with proxy.post(RESPONSES, json={"input": "Go.", "stream": True}) as reply:
        failed = wire.documents(await reply.read())[-1]["response"]
    async with proxy.get(f"{RESPONSES}/{failed['id']}") as reply:
        assert await reply.json() == failed
    assert failed["status"] == "failed"


async def test_a_reply_that_a_second_try_could_not_mend_is_continued(start, model):
    proxy, usual = await start(), model.routes["/v1/chat/completions"]

    @model.on_chat
    async def loop_and_fail(asked):
        if len(model.generations) > 1:
            return asked.reply({"error": {"message": "Down."}}, 500)
        asked.begin()
        await asked.send(
            *[wire.chunk({"content": "Round we go again. " * 50}, usage={"completion_tokens": 9})] * 40
        )
        return await asked.hung_up()

    async with proxy.post(
        RESPONSES, json={"input": "Go.", "stream": True}, headers={"X-Api-Key": "ann"}
    ) as reply:
        ended = wire.documents(await reply.read())[-1]["response"]
    assert ended["status"] == "incomplete"
    model.on_chat(usual)
    await respond(proxy, previous_response_id=ended["id"])


async def test_with_the_store_off_a_caller_is_told(start):
    proxy = await start(store="off")
    response = await respond(proxy)
    assert response["store"] is False
    assert await refusal(proxy, previous_response_id=response["id"]) == (400, "unsupported_parameter")
    assert await refusal(proxy, input=[GO, *references(response)]) == (404, "item_not_found")
