import errno
import json
import os
import stat
import threading

import pytest

from proxy.capture import entries as redaction
from proxy.capture import recorder
from proxy.capture.recorder import CaptureFile
from proxy.wire.operator_input import SettingsError
from tests.capture import traffic
from tests.capture.test_replay import SAMPLE
from tests.support import wire


async def entries(path, count):
    await traffic.until(lambda: path.read_bytes().count(b"\n") >= count)
    return [json.loads(line) for line in path.read_bytes().splitlines()]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "capture.jsonl"


async def test_a_line_has_both_sides_and_the_keys_of_version_1(start_proxy, engine, path):
    proxy = await start_proxy(capture_file=path, profile="kimi-k2.5")
    body = await traffic.exchange(proxy, engine, "a", "Hm.</think>Noon.")
    (entry,) = await entries(path, 1)
    assert entry["to_client"]["text"].encode() == body
    assert wire.fold(entry["from_engine"]["text"].encode()).content == "Hm.</think>Noon."
    assert json.loads(entry["rewritten"]["text"]) == engine.generations[-1].json
    assert entry.keys() >= json.loads(SAMPLE.read_bytes().splitlines()[0]).keys()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


async def test_no_credential_is_kept(start_proxy, engine, path):
    proxy = await start_proxy(capture_file=path, api_key=("secret-1",), upstream_api_key="secret-2")
    headers = {"Authorization": "Bearer secret-1", "Cookie": "secret-3"}
    tools = [{**wire.tool("login", api_key="string"), "headers": {"x": "secret-4"}}]
    assert (await proxy.chat(headers, api_key="secret-5", tools=tools)).status == 200

    @engine.on_chat
    async def refuse(asked):
        asked.reply({"error": {"message": f"Bad key {asked.headers['authorization']}"}}, 401)

    await proxy.chat(headers)
    first, _ = await entries(path, 2)
    assert b"secret-" not in path.read_bytes()
    assert json.loads(first["request"]["text"])["tools"][0]["function"] == tools[0]["function"]


@pytest.mark.parametrize("status", [200, 400, 500])
async def test_a_clients_key_that_any_error_quotes_is_not_kept(start_proxy, engine, path, status):
    proxy = await start_proxy(capture_file=path)
    error = {"error": {"message": "No quota for secret-0123456789."}}
    if status == 200:
        engine.streams([wire.chunk({"content": "Hi"}), wire.event(error)])
    else:
        traffic.refuses(engine, status, error["error"]["message"])
    await proxy.chat({"Authorization": "Bearer secret-0123456789"}, stream=True)
    (entry,) = await entries(path, 1)
    assert b"secret-" not in path.read_bytes()
    assert all("No quota for ***" in entry[side]["text"] for side in ("from_engine", "to_client"))


async def test_only_repaired_requests(start_proxy, engine, path):
    proxy = await start_proxy(capture_file=path, capture_filter="repaired", profile="kimi-k2")
    for name, text in (("clean", "Noon."), ("leaky", "Noon.[EOS]")):
        await traffic.exchange(proxy, engine, name, text)
    assert [entry["request_id"] for entry in await entries(path, 1)] == ["leaky"]


async def test_only_problems(start_proxy, engine, path):
    proxy = await start_proxy(
        capture_file=path, capture_filter="problems", profile="kimi-k2.5", api_key=("k",)
    )
    key = {"Authorization": "Bearer k"}
    await proxy.chat(request_id="no-key")
    for name, text in (("parsed", "{}"), ("rescued", '{"days": "2"}'), ("wrong", '{"days": "two"}')):
        engine.says("Hm.</think>" + wire.kimi_call("tide_table", text))
        await proxy.chat(key, request_id=name, tools=traffic.TOOLS)
    traffic.refuses(engine, 500, "It fell over.")
    await proxy.chat(key, request_id="failed")
    kept = [(entry["request_id"], entry["outcome"]) for entry in await entries(path, 3)]
    assert kept == [(name, name) for name in ("rescued", "wrong", "failed")]


async def test_a_full_disk_costs_no_request(start_proxy, engine, path, logs, monkeypatch):
    proxy = await start_proxy(capture_file=path)
    write = os.write

    def fill_up(descriptor, data):
        if threading.current_thread().name == "capture":
            write(descriptor, data[:10])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write(descriptor, data)

    with monkeypatch.context() as patch:
        patch.setattr(recorder.os, "write", fill_up)
        assert wire.fold(await traffic.exchange(proxy, engine, "lost", "Noon.")).content == "Noon."
        (warning,) = await traffic.until(
            lambda: [line for line in logs if line["event"] == "capture_not_written"]
        )
    await traffic.exchange(proxy, engine, "kept", "Noon.")
    assert "space" in warning["reason"]
    assert [entry["request_id"] for entry in await entries(path, 1)] == ["kept"]


async def test_a_wrong_path_stops_the_start(start_proxy, tmp_path):
    with pytest.raises(SettingsError, match=r"capture-file: .* No such file"):
        await start_proxy(capture_file=tmp_path / "missing/capture.jsonl")


def test_the_newest_lines_are_kept_within_the_limit(path, logs):
    path.write_bytes(b"cut")
    file = CaptureFile(path, most_bytes=100)
    for line in [b"%09d\n" % number for number in range(22)] + [b"x" * 60 + b"\n"]:
        file.add(line)
    file.close(20)
    kept = path.with_suffix(".jsonl.1").read_bytes() + path.read_bytes()
    assert list(map(int, kept.split())) == list(range(14, 22))
    assert [line["event"] for line in logs] == ["capture_not_written"]


def test_a_large_request_is_shortened_and_stays_json():
    kept = redaction.request_body(json.dumps({"image": "A" * (5 << 20), "stream": True}).encode())
    assert (kept.cut, json.loads(kept.data)["stream"], len(kept.data) < 1 << 20) == (True, True, True)


@pytest.mark.parametrize("stream", [False, True])
async def test_an_mcp_servers_secrets_are_not_kept(start_proxy, engine, path, stream):
    proxy = await start_proxy(capture_file=path)
    secrets = {"authorization": "secret-0123", "headers": {"x-key": "Bearer secret-4567"}}
    body = traffic.session("responses", 0, stream=stream)
    body["tools"].append(server := {"type": "mcp", "server_label": "tides", **secrets})
    body["input"].append({"type": "additional_tools", "role": "developer", "tools": [server]})
    assert (await traffic.ask(proxy, "responses", "a", body)).status == 200
    (entry,) = await entries(path, 1)
    assert ("tide_table" in entry["to_client"]["text"], b"secret-" in path.read_bytes()) == (True, False)
