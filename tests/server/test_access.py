"""Keys, TLS and the headers that cross."""

import json
import ssl
from contextlib import nullcontext
from pathlib import Path

import pytest
import trustme

from proxy.config import Config
from proxy.server.reloading import load
from proxy.wire.operator_input import SettingsError
from proxy.wire.secrets import KeyMask, MaskedReply, without_secrets
from tests.support import sockets, wire


@pytest.fixture
def authority(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    return authority


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Authorization": "Bearer one"}, 200),
        ({"Authorization": "bearer  two"}, 200),
        ({"x-api-key": "three"}, 200),
        ({"Authorization": "Bearer unused", "x-api-key": "one"}, 200),
        ({}, 401),
        ({"Authorization": "Bearer "}, 401),
        ({"Authorization": "Bearer on"}, 401),
        ({"Authorization": "Basic one"}, 401),
        ({"Authorization": "Bearer ключ"}, 401),
    ],
)
async def test_client_keys(engine, start_proxy, tmp_path, logs, headers, status):
    (tmp_path / "keys").write_bytes(b"\xef\xbb\xbftwo\r\n\r\nthree \n")
    proxy = await start_proxy(api_key=("one",), api_key_file=tmp_path / "keys")
    assert (await proxy.chat(headers)).status == status
    assert (await proxy.get("/v1/models", headers=headers)).status == status
    assert len(engine.generations) == (status == 200)
    assert "three" not in str(logs)


def test_a_key_file_as_powershell_writes_it(tmp_path):
    (tmp_path / "keys").write_text("one\r\ntwo\r\n", "utf-16")
    loaded = load(Config(upstream="http://engine", api_key_file=tmp_path / "keys"))
    assert loaded.access.keys["api_key"] == ("one", "two")


async def test_admin_routes_take_only_their_own_key(engine, start_proxy, tmp_path):
    engine.routes["/flush_cache"] = {}
    (tmp_path / "keys").write_text("admin\n")
    proxy = await start_proxy(
        api_key=("client",), admin_api_key_file=tmp_path / "keys", forward_route=("/flush_cache",)
    )
    paths, keys = ("/flush_cache", "//flush%5Fcache/", "/v1/models"), ("admin", "client")
    got = [(await proxy.get(path, headers={"x-api-key": key})).status for path in paths for key in keys]
    assert got == [200, 401, 200, 401, 401, 200]


async def test_probes_and_scrapers_need_no_key(start_proxy):
    proxy = await start_proxy(api_key=("k",))
    for path in ("/livez", "/readyz", "/health", "/health_generate", "/metrics"):
        assert (await proxy.get(path)).status == 200


async def test_the_engine_gets_its_own_key_and_never_the_clients(engine, start_proxy, tmp_path):
    (tmp_path / "key").write_text("engine-key\n")
    proxy = await start_proxy(api_key=("client-key",), upstream_api_key_file=tmp_path / "key")
    headers = {"Authorization": "Bearer client-key", "x-api-key": "client-key"}
    await proxy.chat(headers)
    await proxy.get("/v1/models", headers=headers)
    assert {asked.headers["authorization"] for asked in engine.asked} == {"Bearer engine-key"}
    assert "client-key" not in str([asked.headers for asked in engine.asked])


@pytest.mark.parametrize(
    ("listen", "settings", "starts"),
    [
        *((listen, {}, False) for listen in ("0.0.0.0:1", "[::]:1", "10.1.2.3:1", "kimi.example:1")),
        *((listen, {}, True) for listen in ("127.0.0.2:1", "[::1]:1", "localhost:1")),
        ("0.0.0.0:1", {"admin_api_key": ("k",)}, False),
        ("0.0.0.0:1", {"api_key": ("k",)}, True),
        ("0.0.0.0:1", {"allow_anonymous": True}, True),
    ],
)
def test_the_engines_key_is_not_lent_to_anyone_by_accident(listen, settings, starts):
    with nullcontext() if starts else pytest.raises(SettingsError, match="--allow-anonymous"):
        load(Config(upstream="http://engine", listen=listen, upstream_api_key="e", **settings))


@pytest.mark.parametrize("observe", [False, True])
@pytest.mark.parametrize("status", [401, 500, 200])
@pytest.mark.parametrize("key", ["sk-0123456789abcdef", 'a/b"c\\0123456789', "0123"])
async def test_no_error_quotes_the_engines_key(engine, start_proxy, logs, key, status, observe):
    error = json.dumps({"error": {"message": f"Bad key {key}, or {key[-10:]}."}}).encode()

    @engine.on_chat
    async def answer(asked):
        if status == 200:
            asked.begin()
            await asked.send(*wire.stream("Hi")[:2], b"data: " + error[:34], error[34:] + b"\n\n")
        else:
            asked.writer.write(b"HTTP/1.1 %d No\r\ntransfer-encoding: chunked\r\n\r\n" % status)
            await asked.send(*(error[at : at + 5] for at in range(0, len(error), 5)))
        asked.end()

    engine.routes["/generate"] = answer
    proxy = await start_proxy(upstream_api_key=key, observe=observe)
    for path in ("/v1/chat/completions", "/generate", *(() if observe else ("/v1/messages",))):
        async with proxy.post(path, json={**wire.ASK, "stream": True, "max_tokens": 9}) as response:
            text = await response.text()
        assert ("Bad key ***" in text, key[-10:] in text) == (True, False), text
    await proxy.get("/health_generate")
    assert key[-10:] not in str([line.get("cause") for line in logs])


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize(
    "error",
    [
        b'data: {"error": {"message": "Bad %b"}}\n\n',
        b'data: {"message": "Bad %b", "object": "error"}\n\n',
        b'{\n "error": {\n  "message": "Bad %b"\n }\n}',
    ],
)
def test_an_error_is_masked_wherever_a_read_ends(error, newline):
    key, text = b"sk-0123456789", b'data: {"text": "sk-0123456789"}\n\n'
    sent, hidden = ((text + error % each).replace(b"\n", newline) for each in (key, b"*" * len(key)))
    for cut in range(len(sent)):
        reply = MaskedReply(KeyMask([key.decode()]))
        assert reply.feed(200, sent[:cut]) + reply.feed(200, sent[cut:]) + reply.rest() == hidden


def test_a_line_that_is_too_long_to_hold_is_masked_too():
    start, error = b'{"pad": "%b", ' % (b"x" * (1 << 20)), b'"error": "Bad sk-0123456789"}'
    for cut in range(len(error)):
        reply = MaskedReply(KeyMask(["sk-0123456789"]))
        first = reply.feed(200, start + error[:cut])
        end = (first + reply.feed(200, error[cut:]) + reply.rest()).removeprefix(start)
        assert (bool(first), len(end), b"Bad ********" in end) == (True, len(error), True)


async def test_a_key_that_is_a_word_stays_in_the_models_text(engine, start_proxy):
    engine.says('{"error": "EMPTY"}')
    proxy = await start_proxy(upstream_api_key="EMPTY")
    assert wire.fold((await proxy.chat(stream=True)).data).content == '{"error": "EMPTY"}'


async def test_no_secret_is_relayed_from_the_launch_arguments(engine, start_proxy):
    plain = {"max_total_tokens": 8, "eos_token": "</s>", "ssl_keyfile": "/k.pem", "api_key": None}
    engine.routes["/server_info"] = plain | {
        "admin_api_key": "hush",
        "internal_states": [{"ssl_keyfile_password": "hush", "env": {"HF_TOKEN": "hush"}}],
        "launch_command": "serve --admin-api-key hush --api-key=hush --tp 8",
        "argv": ["--api-key", "hush", "--tp"],
        "vllm_config": "model='m', hf_token='hush now', api_key=['a', 'hush'], seed=0",
        "extra_config": '{"secret_key": "hush", "url": "redis://:hush@cache"}',
        "elsewhere": "hush-engine",
    }
    proxy = await start_proxy(upstream_api_key="hush-engine")
    shown = await (await proxy.get("/server_info")).json()
    assert "hush" not in str(shown)
    assert shown.items() >= plain.items()
    assert shown["launch_command"] == "serve --admin-api-key <hidden> --api-key=<hidden> --tp 8"


def test_a_real_engines_launch_arguments_lose_nothing_else():
    recorded = Path(__file__).parents[1] / "captures/sglang-1.0.1/info_server_info.response.http"
    body = recorded.read_bytes()
    assert without_secrets(body := body[body.index(b"{") :]) == body


async def test_x_api_key_reaches_the_engine_as_a_bearer_token(engine, proxy):
    await proxy.chat({"x-api-key": "k"})
    assert engine.generations[0].headers["authorization"] == "Bearer k"


async def test_hop_by_hop_headers_stop_and_traceparent_passes(engine, proxy, logs):
    parent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
    lines = "connection: x-hop\r\nx-hop: 1\r\nte: trailers\r\nproxy-authorization: p\r\n"
    lines += f"traceparent: {parent}\r\n"
    assert await sockets.status_of(proxy.url, sockets.post(wire.ASK, headers=lines)) == 200
    headers = engine.generations[0].headers
    assert not {"connection", "x-hop", "te", "proxy-authorization"} & set(headers)
    assert headers["traceparent"] == parent
    await sockets.until(lambda: any(line.get("traceparent") == parent for line in logs))


async def test_tls_to_clients(start_proxy, authority, tmp_path):
    certificate = authority.issue_cert("127.0.0.1")
    certificate.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    certificate.private_key_pem.write_to_path(tmp_path / "key.pem")
    proxy = await start_proxy(tls_cert=tmp_path / "cert.pem", tls_key=tmp_path / "key.pem")
    trust = ssl.create_default_context(cafile=tmp_path / "ca.pem")
    assert proxy.url.startswith("https://")
    async with proxy.post(json={**wire.ASK, "stream": True}, ssl=trust) as response:
        assert wire.fold(await response.read()).content == "ok"


@pytest.mark.parametrize("trusted", [True, False])
async def test_tls_to_the_engine_is_verified(engine, start_proxy, authority, tmp_path, trusted):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    await engine.stop()
    await engine.start(ssl=context)
    trust = {"upstream_ca": tmp_path / "ca.pem"} if trusted else {}
    proxy = await start_proxy(upstream=f"https://127.0.0.1:{engine.port}", **trust)
    statuses = [(await proxy.get("/health_generate")).status, (await proxy.chat(stream=True)).status]
    assert statuses == [200 if trusted else 503] * 2


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"api_key_file": "empty"}, "has no key"),
        ({"api_key_file": "missing"}, "No such file"),
        ({"api_key": ("secret word",)}, "no space"),
        ({"upstream_api_key": "secret\r\nx: y"}, "printable"),
        ({"upstream_api_key_file": "two"}, "more than one"),
        ({"upstream_api_key_file": "two", "upstream_api_key": "k"}, "not both"),
        ({"tls_key": "two"}, "needs tls-cert"),
        ({"tls_cert": "two"}, "not a PEM"),
        ({"tls_cert": "missing"}, "No such file"),
        ({"upstream_ca": "two"}, "needs an https"),
        ({"upstream_ca": "two", "upstream": "https://127.0.0.1:1"}, "no PEM"),
    ],
)
async def test_mistakes_stop_the_start_and_quote_no_key(start_proxy, tmp_path, settings, words):
    (tmp_path / "empty").write_text("\n")
    (tmp_path / "two").write_text("secret-a\nsecret-b\n")
    files = {
        name: tmp_path / value for name, value in settings.items() if value in ("empty", "missing", "two")
    }
    with pytest.raises(SettingsError, match=words) as raised:
        await start_proxy(**settings | files)
    assert "secret" not in str(raised.value)
