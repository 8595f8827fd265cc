import json

import pytest

from tests.support import wire

FROM_ENGINE = {"timing": {"kv_hit_rate": 0.5}, "worker_id": {"decode_worker_id": 3}, "token_ids": [1], "x": 1}


def with_nvext():
    deltas = [wire.chunk({"content": text}, nvext=FROM_ENGINE) for text in "abc"]
    return [*deltas, wire.chunk({}, "stop", nvext=FROM_ENGINE), wire.DONE]


@pytest.mark.parametrize(
    ("nvext", "during", "at_finish"),
    [
        (None, [], []),
        ({"annotations": ["query_instance_id", "query_instance_id_old:1"]}, [], []),
        ({"extra_fields": ["token_ids", "Timing"]}, [], []),
        ({"extra_fields": ["timing"]}, [], ["timing"]),
        ({"extra_fields": ["worker_id"]}, ["worker_id"], ["worker_id"]),
        ({"annotations": ["query_instance_id:"]}, ["token_ids", "worker_id"], ["token_ids", "worker_id"]),
    ],
)
async def test_only_what_was_asked_for_is_shown(engine, proxy, nvext, during, at_finish):
    engine.streams(with_nvext())
    docs = wire.documents((await proxy.chat(stream=True, nvext=nvext)).data)
    assert [sorted(doc.get("nvext", [])) for doc in docs] == [during] * 3 + [at_finish]
    assert all(doc.get("nvext", True) for doc in docs)


async def test_the_proxy_supplies_what_it_knows(engine, start_proxy):
    sglext = {"routed_experts": "AAAA", "input_ids": [5, 6]}
    engine.routes["/v1/chat/completions"] = wire.completion("a", sglext=sglext)
    proxy = await start_proxy(worker_id=7)
    asked = {"extra_fields": ["timing", "routed_experts"], "annotations": ["query_instance_id:1"]}
    nvext = json.loads((await proxy.chat(nvext=asked)).data)["nvext"]
    assert set(nvext.pop("timing")) == {"request_received_ms", "total_time_ms"}
    worker = {"prefill_worker_id": 7, "decode_worker_id": 7}
    assert nvext == {"routed_experts": "AAAA", "token_ids": [5, 6], "worker_id": worker}


async def test_timing_joins_the_engines_own(engine, proxy):
    engine.streams(with_nvext())
    docs = wire.documents((await proxy.chat(stream=True, nvext={"extra_fields": ["timing"]})).data)
    timing = docs[-1]["nvext"]["timing"]
    assert 0 < timing["ttft_ms"] <= timing["total_time_ms"]
    assert timing["kv_hit_rate"] == 0.5
