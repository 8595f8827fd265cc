"""What real engines sent, replayed to the proxy byte for byte."""

import http.client
import io
import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support import wire

CAPTURES = Path(__file__).parents[1] / "captures"
DIALECTS = {"sglang": "sglang", "vllm": "vllm", "llama.cpp": "generic"}
NAMES = [
    f"{path.parent.name}/{path.name.removesuffix('.request.http')}"
    for path in sorted(CAPTURES.glob("*/*.request.http"))
    if not path.name.startswith(
        ("bad_json", "bad_missing", "health", "messages", "responses", "info_metrics")
    )
]


def recorded(raw):
    response = http.client.HTTPResponse(SimpleNamespace(makefile=lambda _: io.BytesIO(raw)))
    response.begin()
    return response.status, response.read()


@pytest.mark.parametrize("name", NAMES)
async def test_replay(engine, start_proxy, name):
    head, _, body = (CAPTURES / f"{name}.request.http").read_bytes().partition(b"\r\n\r\n")
    method, path, _ = head.decode().split(" ", 2)
    raw = (CAPTURES / f"{name}.response.http").read_bytes()

    async def play(asked):
        asked.writer.write(raw)

    engine.routes[path] = play
    dialect = next(dialect for prefix, dialect in DIALECTS.items() if name.startswith(prefix))
    field = "reasoning" if dialect == "vllm" else "reasoning_content"
    proxy = await start_proxy(engine=dialect, engine_parsers="on", reasoning_field=field, recover=())
    async with proxy.http.request(method, proxy.url + path, data=body) as response:
        got = await response.read()

    status, sent = recorded(raw)
    assert response.status == status
    if status != 200:
        error = json.loads(got)["error"]
        assert set(error) == {"message", "type", "param", "code"}
        assert (error["code"] == "context_length_exceeded") == ("overlong" in name or "fills_context" in name)
    elif "tools" in name or b'"tool_calls":[{' in sent:
        check_calls(wire.fold(got), wire.fold(sent))
    elif "/dup_rid" in name or "/request_id" in name or ("/n2_stream" in name and dialect == "sglang"):
        assert [wire.fold(got, index) for index in (0, 1)] == [wire.fold(sent, index) for index in (0, 1)]
        assert len({doc["id"] for doc in wire.documents(got) or [json.loads(got)]}) == 1
    else:
        assert got == sent


def check_calls(got, sent):
    # In one recording, SGLang leaves the array of a forced call around its one object.
    assert got.calls == [[name, text[1:-1] if text[:2] == "[{" else text] for name, text in sent.calls]
    assert got.content == sent.content
    assert got.finish == ("tool_calls" if sent.calls and sent.finish == "stop" else sent.finish)
