"""A field is carried or refused, and never ignored."""

import json

import pytest

from proxy.catalog.request_fields import HINTS
from tests.engines.grpc.asking import ask, documents, only, refusal
from tests.engines.grpc.model import CONTEXT, TEMPLATE, write_model
from tests.engines.grpc.servers import Sglang, Trtllm, Vllm
from tests.support import wire
from tests.support.request_models import NEUTRAL, WITHOUT_EFFECT, asking_fields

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


@pytest.mark.parametrize("route", ["chat", "completion"])
async def test_every_field_of_every_engine_has_its_effect_or_is_refused(engine, start_proxy, tmp_path, route):
    printed = "{{ reasoning_effort }}{{ documents }}{{ thinking }}{{ add_generation_prompt }}"
    proxy = await start_proxy(model_dir=write_model(tmp_path, printed + TEMPLATE))
    path, start = (
        ("/v1/chat/completions", wire.ASK) if route == "chat" else ("/v1/completions", {"prompt": "abc"})
    )
    engine.says("a<|im_start|>b.")

    async def outcome(fields):
        async with proxy.post(path, json={**start, "model": "m", **fields}) as response:
            docs = documents(await response.read())
        if response.status != 200:
            return docs[0]["error"]
        (request := engine.asked[-1].raw).ClearField("request_id")
        return request, [(doc["choices"], doc["model"], "usage" in doc) for doc in docs]

    lost, plain = set(), await outcome({})
    for name, beside, value in asking_fields(route):
        beside = {"stop": "b"} if name in ("no_stop_trim", "include_stop_str_in_output") else beside
        got = await outcome(beside | {name: value})
        if isinstance(got, dict):
            assert got["param"] == name or name.startswith("bootstrap_"), got
        elif got == (await outcome(beside) if beside else plain):
            lost.add(name)
    # This tokenizer adds no token to a prompt, and two of the engines serve any name.
    assert lost - HINTS - WITHOUT_EFFECT - {"add_special_tokens", "model"} == set()
    await ask(proxy, **NEUTRAL)


async def test_tools_that_the_template_never_prints_must_be_named_in_the_messages(
    engine, start_proxy, tmp_path
):
    proxy = await start_proxy(
        profile="qwen3-instruct", model_dir=write_model(tmp_path, "{{ messages[0].content }}")
    )
    tools = [{"type": "function", "function": {"name": name}} for name in ("tides", "winds")]
    status, error = await refusal(proxy, tools=tools, messages=[{"role": "user", "content": "Use tides."}])
    assert (status, error["param"]) == (400, "tools")
    await ask(proxy, tools=tools, messages=[{"role": "user", "content": "Use tides or winds."}])
    await ask(proxy, tools=tools, tool_choice="none")


@only(Trtllm)
async def test_constraints_are_refused_without_a_grammar_backend(engine, start_proxy):
    engine.obeys_probe = False
    status, error = await refusal(await start_proxy(), regex="a")
    assert status == 400 and "guided_decoding_backend" in error["message"]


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
