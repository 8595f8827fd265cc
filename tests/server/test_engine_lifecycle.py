"""The proxy starts before the engine, and outlives it."""

import pytest

from tests.support import sockets, wire

KIMI = {"data": [{"id": "moonshotai/Kimi-K2.5", "owned_by": "sglang"}]}
AUTO = {"engine": "auto", "profile": "auto", "engine_parsers": "auto"}


async def statuses(proxy, *paths):
    return [(await proxy.get(path)).status for path in paths]


async def test_an_engine_that_comes_up_late_is_discovered(engine, start_proxy, logs):
    await engine.stop()
    proxy = await start_proxy(**AUTO)
    assert await statuses(proxy, "/livez", "/health", "/readyz") == [200, 503, 503]

    engine.routes |= {"/v1/models": KIMI, "/model_info": {"reasoning_parser": None, "tool_call_parser": None}}
    engine.says("hm</think>Yes.")
    await engine.start(engine.port)
    assert await statuses(proxy, "/livez", "/health", "/readyz") == [200, 200, 200]
    assert wire.fold((await proxy.chat()).data) == wire.Answer("hm", "Yes.", [], "stop")
    (found,) = [line for line in logs if line["event"] == "engine_found"]
    assert (found["engine"], found["profile"]) == ("sglang", "kimi-k2.5")
    assert set(found["why"]) >= {"engine", "profile", "parsers"}


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/embeddings"])
@pytest.mark.parametrize("discovered", [False, True])
async def test_an_unreachable_engine_is_a_503_without_its_address(engine, start_proxy, path, discovered):
    proxy = await start_proxy(**{} if discovered else {"upstream": f"http://127.0.0.1:{sockets.free_port()}"})
    await proxy.chat()
    await engine.stop()
    async with proxy.post(path, json={**wire.ASK, "stream": True}) as response:
        error = (await response.json())["error"]
    assert (response.status, error["message"]) == (503, "The engine is not reachable.")


async def test_an_engine_with_a_key_is_discovered_with_the_first_callers(engine, start_proxy):
    async def guarded(asked):
        allowed = asked.headers.get("authorization") == "Bearer k"
        asked.reply(KIMI if allowed else {"error": "Unauthorized"}, 200 if allowed else 401)

    engine.routes["/v1/models"] = guarded
    engine.says("hm</think>Yes.")
    proxy = await start_proxy(**AUTO | {"engine_parsers": "off"})
    assert await statuses(proxy, "/health") == [200]
    assert (await proxy.chat({"Authorization": "Bearer wrong"})).status == 401
    assert wire.fold((await proxy.chat({"Authorization": "Bearer k"})).data).content == "Yes."
