"""Releases of TensorRT-LLM, vLLM with a Mistral tokenizer, and prefill and decode workers."""

import json

import pytest

from tests.attempts.test_refusals import refusing
from tests.rewrites.builders import tool
from tests.support import wire

HANDOVER = {"kv_transfer_params": {"remote_block_ids": [7]}}


@pytest.mark.parametrize(("version", "kept"), [("1.2.1", False), ("1.4.0rc1", True), ("dev", False)])
async def test_trtllms_router_is_known_without_a_list_of_models(engine, start_proxy, version, kept):
    del engine.routes["/v1/models"]
    engine.routes |= {"/version": {"version": version}, "/cluster_info": {}}
    proxy = await start_proxy(engine="trtllm" if version == "dev" else "auto")
    await proxy.chat(priority=0.5, store=False)
    assert engine.generations[-1].json.keys() - wire.ASK.keys() == ({"priority"} if kept else set())


async def test_its_series_are_found_behind_a_redirect(engine, start_proxy):
    async def moved(asked):
        asked.reply(b"", 307, location="/prometheus/metrics/")

    engine.routes |= {"/prometheus/metrics": moved, "/prometheus/metrics/": b"trtllm_up 1\n"}
    proxy = await start_proxy(engine="trtllm")
    await proxy.chat()
    async with proxy.get("/metrics") as response:
        assert "trtllm_up 1" in await response.text()


async def test_the_probe_works_with_a_mistral_tokenizer(engine, start_proxy):
    refusing(engine, lambda body: "chat_template_kwargs" in body and "chat_template is not supported")
    await (await start_proxy(engine="vllm", profile="mistral", engine_parsers="auto")).chat(tools=[tool()])
    assert "tool_choice" not in engine.generations[-1].json


async def test_a_nested_null_is_removed_once_sglang_refuses_it(engine, proxy):
    refusing(engine, lambda body: "null" in json.dumps(body) and "Tool 0: None is not of type 'array'")
    assert (await proxy.chat(tools=[tool(properties={"a": {"required": None}})])).status == 200


@pytest.mark.parametrize("role", ["prefill", "decode"])
async def test_a_worker_answers_the_proxys_own_requests_alone(engine, start_proxy, role):
    engine.routes["/model_info"] = {"disaggregation_mode": role}
    refusing(engine, lambda body: "bootstrap_room" not in body and "received without bootstrap room id")
    proxy = await start_proxy()
    async with (
        proxy.get("/health_generate") as health,
        proxy.post("/v1/messages/count_tokens", json=wire.ASK) as count,
    ):
        assert (health.status, count.status) == (200, 200)
    assert (await proxy.chat()).status == 400  # a client's request would decode from no cache


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("path", "fields"), [("/v1/messages", {**wire.ASK, "max_tokens": 1}), ("/v1/responses", {"input": "Go."})]
)
async def test_a_handover_crosses_both_ways(engine, start_proxy, path, fields, stream):
    proxy = await start_proxy(engine="generic")  # no known engine has all of these fields
    engine.routes["/v1/chat/completions"] = wire.completion("a", "length") | HANDOVER
    async with proxy.post(path, json={**fields, **HANDOVER, "stream": stream}) as response:
        assert json.dumps(HANDOVER, separators=(",", ":"))[1:-1] in await response.text()
    assert HANDOVER.items() <= engine.generations[-1].json.items()


async def test_a_router_may_read_a_workers_state_and_not_change_it(engine, proxy):
    engine.routes |= {"/is_sleeping": {}, "/loads": {}, "/steady_clock_offset": {}}
    for path in ("/is_sleeping", "/loads", "/steady_clock_offset"):
        async with proxy.get(path) as read, proxy.post(path) as write:
            assert (read.status, write.status) == (200, 403)
