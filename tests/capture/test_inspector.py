import json
import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from proxy.capture.inspector.server import Ring
from proxy.request.rewrites import REWRITES, WITHOUT_SWITCH
from proxy.rewrites import order
from proxy.wire.operator_input import SettingsError
from tests.capture import traffic
from tests.command import ROOT
from tests.support import wire


async def get(proxy, path, **options):
    async with proxy.http.get(proxy.inspector + path, **options) as response:
        response.data = await response.read()
        return response


async def latest(proxy):
    (newest, *_) = json.loads((await get(proxy, "/api/requests")).data)
    return json.loads((await get(proxy, f"/api/requests/{newest['number']}")).data)


def marked(detail, side):
    pieces = [piece for row in detail["choices"][0] for piece in row[side]]
    return {(piece["text"], piece["how"], piece["repair"]) for piece in pieces if "how" in piece}


@pytest.mark.timeout(400)
def test_the_page_in_chromium(tmp_path):
    isolated = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
    env = {"PATH": "/usr/bin:/bin:/usr/sbin:/sbin", "HOME": str(tmp_path)}
    env["SCREENSHOTS"] = os.environ.get("SCREENSHOTS", "")
    if not (shutil.which("chromium") and shutil.which("unshare")):
        pytest.skip("it needs the chromium and unshare commands")
    if subprocess.run([*isolated, "true"], env=env, capture_output=True).returncode:
        pytest.skip("it needs the ip command, and leave to make a network namespace")
    tests = [sys.executable, "-m", "pytest", "-q", "--tb=short", f"--basetemp={tmp_path / 'inner'}"]
    one_loop = [f"--override-ini=asyncio_default_{kind}_loop_scope=session" for kind in ("fixture", "test")]
    argv = [*isolated, *tests, *one_loop, Path(__file__).with_name("in_browser.py")]
    done = subprocess.run(argv, env=env, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(("finish", "faulty"), [("length", []), ("stop", [1])])
async def test_a_call_that_the_limit_cut_is_not_listed_as_faulty(inspected, engine, finish, faulty):
    proxy = await inspected(recover=())
    text = "Hm.</think>" + wire.kimi_call("tide_table", '{"port": "@"}').partition("@")[0]
    await traffic.exchange(proxy, engine, "a", text, finish=finish, tools=traffic.TOOLS)
    assert [call["number"] for call in (await latest(proxy))["invalid_calls"]] == faulty


@pytest.mark.parametrize("observe", [False, True])
async def test_each_repair_is_marked_and_named(inspected, engine, observe):
    proxy = await inspected(observe=observe)
    await traffic.exchange(proxy, engine, "a", traffic.BROKEN, tools=traffic.TOOLS, messages=traffic.HISTORY)
    detail = await latest(proxy)
    assert detail["meanings"].keys() == detail["repairs"].keys()
    assert "becomes a call" in detail["meanings"]["calls.markup"]
    assert detail["observed"] == observe
    assert marked(detail, "raw") >= {
        (traffic.REASONING, "moved", "reasoning.split"),
        ("</think>", "removed", "reasoning.split"),
        ("372", "removed", "coercion.to_string"),
        ('"2"', "removed", "coercion.to_integer"),
        ("<|im_end|>", "removed", "leaks.trailing_token"),
        ("stop", "removed", "call_shape.finish_reason"),
    }
    assert marked(detail, "repaired") >= {
        ("tide_table", "moved", "calls.markup"),
        ('"372"', "added", "coercion.to_string"),
        ("2", "added", "coercion.to_integer"),
    }
    change = {
        "path": "messages[2].tool_call_id",
        "before": '"call_9f2c"',
        "after": '"functions.tide_table:0"',
    }
    assert change in detail["changes"]


@pytest.mark.parametrize("path", ["/v1/messages", "/v1/responses"])
async def test_other_apis_are_marked_too(inspected, engine, path):
    proxy = await inspected()
    engine.says("Hm.</think>Noon.[EOS]")
    body = {**wire.ASK, "max_tokens": 9} if path == "/v1/messages" else {"model": "m", "input": "Go."}
    async with proxy.post(path, json=body) as response:
        assert response.status == 200
    assert ("[EOS]", "removed", "leaks.trailing_token") in marked(await latest(proxy), "raw")


@pytest.mark.parametrize("body", [b"", b"[1]", b'{"messages": 1}', b'{"a": "\xff', b"[" * 5000])
async def test_a_refused_request_is_shown(inspected, body):
    proxy = await inspected()
    async with proxy.post(data=body) as response:
        assert response.status == 400
    detail = await latest(proxy)
    assert (detail["status"], detail["choices"], detail["request"]["bytes"]) == (400, [], len(body))


async def test_a_wrong_host_is_refused(inspected, engine):
    proxy = await inspected()
    await traffic.exchange(proxy, engine, "a", "Noon.")
    for path in ("/", "/page.js", "/api/settings", "/api/requests", "/api/requests/1/capture"):
        for host in (
            "evil.example",
            "localhost.evil.example",
            "127.0.0.1.evil.example:80",
            "a@localhost",
            "",
        ):
            assert (await get(proxy, path, headers={"Host": host})).status == 403
        for host in ("localhost:9999", "127.0.0.1", "[::1]:8001"):
            assert (await get(proxy, path, headers={"Host": host})).status == 200


async def test_it_is_on_loopback_and_not_on_the_serving_port(inspected):
    proxy = await inspected()
    assert proxy.inspector.startswith("http://127.0.0.1:")
    async with proxy.get("/api/requests") as response:
        assert response.status in (403, 404)


async def test_old_requests_go(inspected, engine):
    proxy = await inspected(debug_requests=2)
    for name in "abc":
        await traffic.exchange(proxy, engine, name, "Noon.")
    assert [each["request_id"] for each in json.loads((await get(proxy, "/api/requests")).data)] == ["c", "b"]
    assert (await get(proxy, "/api/requests/1")).status == 404


def test_the_ring_is_bounded_in_bytes():
    ring = Ring(most_lines=9, most_bytes=10)
    for line in (b"aaaa", b"bbbb", b"cccc"):
        ring.add(line)
    assert list(ring.lines.values()) == [b"bbbb", b"cccc"]


async def test_a_port_that_is_taken_is_named(inspected):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(SettingsError, match="debug-port"):
        await inspected(debug_port=taken.getsockname()[1])


def test_every_rewrite_has_its_explanation():
    sources = "".join(path.read_text() for path in (ROOT / "proxy").rglob("*.py"))
    unswitched = set(re.findall(r'rewrites\.(?:append\(|insert\(0, )"(\w+)"', sources))
    assert (list(REWRITES), unswitched - REWRITES.keys()) == (list(order.CHAT), WITHOUT_SWITCH.keys())
    assert all(meaning.endswith(".") for meaning in (REWRITES | WITHOUT_SWITCH).values())
