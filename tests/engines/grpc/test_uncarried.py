"""Adapters and pairing fields are carried or refused, and never ignored."""

import json

from tests.engines.grpc.asking import ask, only, refusal
from tests.engines.grpc.model import CONTEXT
from tests.engines.grpc.servers import Sglang, Trtllm, Vllm

PAIRING = {"bootstrap_host": "prefill-0", "bootstrap_port": 8998, "bootstrap_room": 7}


async def test_what_would_change_the_answer_is_refused(engine, proxy):
    refused = [{"lora_path": "a"}, {"lora_request": {"lora_name": "a"}}, {"kv_transfer_params": {"a": 1}}]
    if isinstance(engine, Sglang):
        refused += [{"model": "m:sql"}, PAIRING | {"bootstrap_room": 2**62}]
    else:
        refused.append(PAIRING)
    for fields in refused:
        status, error = await refusal(proxy, **fields)
        assert (status, error["param"] in fields) == (400, True)
    assert not engine.asked


@only(Sglang)
async def test_sglang_gets_its_pairing_and_a_limit_that_fits(engine, proxy):
    requests, read = [], engine.read
    engine.read = lambda request: requests.append(request) or read(request)
    await ask(proxy, **PAIRING, max_tokens=10 * CONTEXT)
    (request,) = requests
    assert {key: getattr(request.disaggregated_params, key) for key in PAIRING} == PAIRING
    assert request.sampling_params.max_new_tokens + len(request.tokenized.input_ids) <= CONTEXT


@only(Vllm)
async def test_the_base_model_does_not_answer_for_an_adapter(engine, proxy):
    status, error = await refusal(proxy, model="sql-adapter")
    assert (status, error["code"]) == (404, "model_not_found")
    asked = {"model": "sql-adapter", "input": "Go."}
    async with proxy.post("/v1/responses/input_tokens", json=asked) as response:
        assert response.status == 404
    assert not engine.asked


async def test_a_hosted_name_and_an_alias_reach_the_model_which_the_reply_names(engine, start_proxy):
    proxy = await start_proxy(model_alias=("fast=m",))
    for name in ("claude-opus-5-6", "fast"):
        assert json.loads(await ask(proxy, model=name))["model"] == "m"


@only(Trtllm)
async def test_an_older_servicers_error_is_read_from_the_stream(engine, proxy):
    text = b"Prompt length (9) exceeds maximum input length (8)"
    field_4 = bytes([4 << 3 | 2, len(text) + 2, 1 << 3 | 2, len(text)]) + text
    engine.order = lambda _: [engine.pb.GenerateResponse.FromString(field_4)]
    status, error = await refusal(proxy)
    assert (status, error["code"]) == (400, "context_length_exceeded")
