"""Failures, hang-ups, slow clients and restarts."""

import asyncio
import json
import threading
from types import SimpleNamespace

import grpc
import pytest

from proxy.engines.grpc.transport import TaskFlow
from proxy.prompts.loading import Prompter
from proxy.wire.errors import ApiError
from tests.engines.grpc.asking import ask, both_ways, complete, only, refusal, status, usage
from tests.engines.grpc.model import encode, write_model
from tests.engines.grpc.servers import Sglang, Trtllm, Vllm, forever
from tests.support import sockets, wire

STREAM = {**wire.ASK, "stream": True}


def failing(code, details="because"):
    return lambda context: context.abort(getattr(grpc.StatusCode, code), details)


async def serves_again(proxy):
    async with asyncio.timeout(10):
        while (await proxy.chat()).status != 200:  # noqa: ASYNC110
            await asyncio.sleep(0.02)


async def becomes(proxy, wanted):
    async with asyncio.timeout(10):
        while await status(proxy, "/health") != wanted:  # noqa: ASYNC110
            await asyncio.sleep(0.02)


@only(Vllm)
@both_ways
async def test_statuses_become_http_errors(engine, proxy, stream):
    statuses = {"INVALID_ARGUMENT": 400, "FAILED_PRECONDITION": 400, "NOT_FOUND": 404, "INTERNAL": 500}
    for code, expected in (statuses | {"RESOURCE_EXHAUSTED": 429, "DEADLINE_EXCEEDED": 504}).items():
        engine.says("", end=(), then=failing(code))
        got, error = await refusal(proxy, stream=stream)
        assert (got, error["message"]) == (expected, "because")
    engine.says("", end=(), then=failing("UNAVAILABLE", "no route to 127.0.0.1"))
    got, error = await refusal(proxy, stream=stream)
    assert (got, error["message"]) == (503, "The engine is not reachable.")


@pytest.mark.parametrize(
    "then", [failing("UNAVAILABLE"), lambda _: asyncio.sleep(0)], ids=["error", "silence"]
)
async def test_a_stream_that_breaks_gives_up_its_text_and_says_so(engine, proxy, then):
    engine.says("half a sto", end=(), then=then)
    body = (await proxy.chat(stream=True, stop="stop")).data
    assert wire.fold(body) == wire.Answer(content="half a sto")
    assert wire.documents(body)[-1]["error"]["code"] == "engine_reply_broken"


@pytest.mark.parametrize(("reason", "expected"), [("abort", 502), ("error", 500), ("timeout", 504)])
async def test_a_generation_that_the_engine_gave_up_is_no_success(engine, proxy, reason, expected):
    engine.says("half", end=())
    engine.finish_reason = reason
    assert (await refusal(proxy))[0] == expected


@both_ways
async def test_a_hang_up_ends_the_generation(engine, proxy, stream):
    engine.says("on and on", end=(), then=forever)
    _, writer = await sockets.connect(proxy.url)
    writer.write(sockets.post({**wire.ASK, "stream": stream}))
    await sockets.until(lambda: engine.running)
    writer.close()
    await sockets.until(lambda: engine.aborted and not engine.running)
    assert engine.aborted == [engine.asked[0].raw.request_id]


async def test_a_stop_string_ends_the_generation_and_a_stop_token_needs_no_abort(engine, proxy):
    await ask(proxy, stream=True)
    engine.says("one. two", end=(), then=forever)
    assert wire.fold(await ask(proxy, stop=".")).content == "one"
    await sockets.until(lambda: engine.aborted and not engine.running)
    assert engine.aborted == [engine.asked[1].raw.request_id]


async def test_a_stop_string_waits_for_the_answer(engine, kimi):
    engine.says("One. Two.</think>one. two", end=(), then=forever)
    data = await ask(kimi, stop=".")
    assert wire.fold(data) == wire.Answer("One. Two.", "one", [], "stop")
    usage = json.loads(data)["usage"]
    assert usage["prompt_tokens"] > 0
    assert usage["completion_tokens"] == len(encode("One. Two.</think>one."))
    await sockets.until(lambda: engine.aborted and not engine.running)


@only(Sglang)
async def test_one_failed_prompt_ends_the_rest_of_its_batch(engine, proxy):
    async def second_fails(context):
        await (failing("INTERNAL") if len(engine.asked) == 2 else forever)(context)

    engine.says("", end=(), then=second_fails)
    assert (await complete(proxy, prompt=["a", "b"]))[0] == 500
    await sockets.until(lambda: not engine.running)


@only(Sglang)
async def test_a_stalled_client_pauses_its_own_stream_alone(engine, start_proxy):
    messages, step = 600, 1000
    engine.says("x" * messages * step, step=step)
    # Every event repeats the model's name, so few of them fill the sockets' buffers.
    engine.model = "m" * 100_000
    proxy = await start_proxy()
    async with proxy.post(json=STREAM) as response:
        sent = None
        while sent != (sent := engine.sent):  # noqa: ASYNC110
            await asyncio.sleep(0.2)
        assert sent < messages
        assert engine.running
        engine.says("ok")
        assert wire.fold(await ask(proxy, stream=True)).content == "ok"
        body = await response.read()
    assert body.count(b"x" * step) == messages
    assert body.endswith(wire.DONE)


@only(Sglang)
async def test_a_slow_prompt_stalls_no_other_request(engine, proxy, monkeypatch):
    began, release, render = threading.Event(), threading.Event(), Prompter.render

    def slow_once(*arguments):
        if not began.is_set():
            began.set()
            assert release.wait(10)
        return render(*arguments)

    monkeypatch.setattr(Prompter, "render", slow_once)
    slow = asyncio.create_task(ask(proxy))
    await sockets.until(began.is_set)
    await ask(proxy, stream=True)
    assert not slow.done()
    release.set()
    assert usage(await slow)["completion_tokens"] == 3


async def test_the_proxy_outlives_a_restart(engine, proxy):
    await ask(proxy)
    await engine.stop()
    got, error = await refusal(proxy)
    assert (got, await status(proxy, "/health"), await status(proxy, "/livez")) == (503, 503, 200)
    assert str(engine.port) not in json.dumps(error)
    await engine.start(engine.port)
    await serves_again(proxy)


@only(Sglang)
async def test_a_restart_with_another_model_never_gets_the_old_ones_tokens(engine, start_proxy, tmp_path):
    proxy = await start_proxy(model_dir=None)
    await ask(proxy)
    await engine.stop()
    engine.reported_path = str(write_model(tmp_path, template="new"))
    await engine.start(engine.port)
    await serves_again(proxy)
    assert [bytes(asked.prompt) for asked in engine.asked[1:]] == [b"new"]


@only(Trtllm)
async def test_probes_alone_find_another_engine(engine, proxy, model_dir):
    await becomes(proxy, 200)
    await engine.stop()
    successor = Vllm(model_dir)
    await successor.start(engine.port)
    try:
        await becomes(proxy, 200)
        await ask(proxy)
    finally:
        await successor.stop()


async def test_a_failure_does_not_keep_the_frames_that_hold_the_prompt():
    async def work(flow):
        raise ApiError(400, "No.")

    ended = asyncio.get_running_loop().create_future()
    TaskFlow(work, SimpleNamespace(on_body=None, on_end=ended.set_result))
    assert (await ended).__traceback__ is None
