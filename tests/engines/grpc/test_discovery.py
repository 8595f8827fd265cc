"""Finding the engine and its tokenizer; health, routes, keys and TLS."""

import subprocess
import sys

import grpc
import pytest
import trustme
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from proxy.prompts import files
from tests.engines.grpc.asking import ask, complete, only, refusal, status
from tests.engines.grpc.model import CONTEXT, END_OF_TURN, EOS, write_model
from tests.engines.grpc.servers import Sglang, Trtllm, Vllm

TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


def found(logs):
    (line,) = [line for line in logs if line["event"] == "engine_found"]
    return line


async def test_the_engine_is_detected(logs, engine, proxy):
    await ask(proxy)
    line = found(logs)
    assert (line["engine"], line["model"], set(line["eos_ids"])) == (engine.name, "m", {END_OF_TURN, EOS})
    assert not line["engine_parses_calls"]


@only(Trtllm)
async def test_the_family_is_detected(logs, engine, start_proxy):
    engine.model = "moonshotai/Kimi-K2.5"
    await ask(await start_proxy(profile="auto"))
    assert found(logs)["profile"] == "kimi-k2.5"


@only(Sglang, Vllm)
@pytest.mark.parametrize(("shared", "why"), [(True, "named by the engine"), (False, "sent by the engine")])
async def test_the_tokenizer_comes_from_the_engine(logs, engine, start_proxy, shared, why):
    if not shared:
        engine.reported_path = "/only/in/its/container"
    await ask(await start_proxy(model_dir=None))
    assert found(logs)["why"]["model_dir"] == why


@only(Trtllm)
async def test_the_tokenizer_comes_from_the_hub(engine, start_proxy, model_dir, monkeypatch):
    monkeypatch.setattr(files, "download", {"acme/tiny": model_dir}.__getitem__)
    await ask(await start_proxy(model_dir=None, tokenizer="acme/tiny"))
    assert END_OF_TURN in engine.asked[0].stop_ids


@only(Trtllm, Vllm)
async def test_without_a_tokenizer_the_proxy_is_not_ready(logs, engine, start_proxy):
    engine.reported_path, engine.digest = "elsewhere", "0" * 64
    proxy = await start_proxy(model_dir=None)
    got, error = await refusal(proxy)
    assert (got, error["code"], await status(proxy, "/health")) == (503, "tokenizer_unavailable", 503)
    (cause,) = [line["cause"] for line in logs if line["event"] == "tokenizer_unavailable"]
    assert ("--model-dir" if engine.name == "trtllm" else "digest") in cause


@only(Vllm)
@pytest.mark.parametrize(
    ("template", "cause"),
    [("{% if %}", "syntax error"), ("{% for m in messages %}" * 30 + "{% endfor %}" * 30, "too deeply")],
    ids=["broken", "nested"],
)
async def test_a_template_that_does_not_compile_stops_only_chat(logs, start_proxy, tmp_path, template, cause):
    proxy = await start_proxy(model_dir=write_model(tmp_path, template))
    got, error = await refusal(proxy)
    assert (got, error["code"], await status(proxy, "/health")) == (400, "no_chat_template", 200)
    assert await complete(proxy, prompt="Hi")
    assert any(cause in str(line) for line in logs if line["event"] == "discovery_warning")


@only(Vllm)
async def test_a_wrong_engine_flag_is_named(engine, start_proxy):
    _, error = await refusal(await start_proxy(engine="sglang"))
    assert error["message"] == "--engine is sglang, but the gRPC server is vllm's."


@only(Sglang)
@pytest.mark.parametrize(("service", "advice"), [("sglang.api.v1", "HTTP port"), ("other", "TrtllmService")])
async def test_another_api_is_named(engine, start_proxy, service, advice):
    async def model_info(request, context):
        return b""

    methods = {"GetModelInfo": grpc.unary_unary_rpc_method_handler(model_info)}
    handler = grpc.method_handlers_generic_handler(f"{service}.SglangService", methods)
    await engine.stop()
    engine.register = lambda server: server.add_generic_rpc_handlers([handler])
    await engine.start()
    got, error = await refusal(await start_proxy())
    assert (got, error["code"]) == (503, "engine_unsupported")
    assert advice in error["message"]


async def test_health_follows_the_engine(engine, proxy):
    assert [await status(proxy, path) for path in ("/health_generate", "/health")] == [200, 200]
    assert [asked.max_tokens for asked in engine.asked] == [1]
    engine.healthy = False
    assert await status(proxy, "/health") == 503


@only(Sglang)
async def test_sglangs_health_is_checked_without_generating(engine, start_proxy):
    standard, answers = health.aio.HealthServicer(), health_pb2.HealthCheckResponse
    await engine.stop()
    await engine.start(extend=lambda server: health_pb2_grpc.add_HealthServicer_to_server(standard, server))
    proxy = await start_proxy()
    await ask(proxy)
    for answer, expected in [(answers.SERVING, 200), (answers.NOT_SERVING, 503)]:
        await standard.set("sglang.grpc.scheduler.SglangScheduler", answer)
        assert await status(proxy, "/health") == expected
    assert engine.health_checks == 0


async def test_models_are_listed_and_other_routes_refused(engine, start_proxy):
    engine.model = "acme/tiny"
    proxy = await start_proxy()
    await ask(proxy, model="acme/tiny")
    async with proxy.get("/v1/models") as response:
        (card,) = (await response.json())["data"]
    assert (card["id"], card["max_model_len"]) == ("acme/tiny", CONTEXT)
    assert [await status(proxy, f"/v1/models/{name}") for name in ("acme/tiny", "acme")] == [200, 404]
    async with proxy.post("/v1/embeddings", json={}) as response:
        assert (response.status, (await response.json())["error"]["code"]) == (404, "route_not_supported")


@only(Vllm)
async def test_the_key_and_the_trace_reach_the_engine(engine, start_proxy):
    engine.key = "secret"
    proxy = await start_proxy()
    assert ((await refusal(proxy))[0], await status(proxy, "/health")) == (401, 200)
    headers = {"Authorization": "Bearer secret", "traceparent": TRACEPARENT, "tracestate": "é", "Cookie": "a"}
    await ask(proxy, headers=headers)
    assert engine.asked[0].metadata["traceparent"] == TRACEPARENT
    assert set(engine.asked[0].metadata) == {"authorization", "traceparent", "user-agent"}
    await ask(await start_proxy(upstream_api_key="secret"))


@only(Trtllm)
async def test_tls_trusts_only_the_given_authority(engine, start_proxy, tmp_path):
    ours, other = trustme.CA(), trustme.CA()
    issued = ours.issue_cert("127.0.0.1")
    pair = (issued.private_key_pem.bytes(), issued.cert_chain_pems[0].bytes())
    await engine.stop()
    await engine.start(credentials=grpc.ssl_server_credentials([pair]))
    for authority, expected in [(ours, 200), (other, 503)]:
        authority.cert_pem.write_to_path(path := tmp_path / f"{expected}.pem")
        assert (await (await start_proxy(upstream_ca=path)).chat()).status == expected


def test_http_mode_loads_none_of_this():
    script = """
import asyncio, sys
from proxy.config import Config
from proxy.server.run import running

async def main():
    async with running(Config(upstream="http://127.0.0.1:1", listen="127.0.0.1:0")):
        heavy = ("grpc", "google.protobuf", "tokenizers", "tiktoken", "jinja2", "proxy.engines.grpc")
        print([name for name in heavy if name in sys.modules])

asyncio.run(main())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[-1] == "[]"
