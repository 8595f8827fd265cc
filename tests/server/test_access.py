"""Keys, TLS and the headers that cross."""

import ssl

import pytest
import trustme

from proxy.wire.operator_input import SettingsError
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


async def test_the_engines_key_is_hidden_in_its_launch_arguments(engine, start_proxy):
    engine.routes["/server_info"] = {"api_key": "engine-key", "tp_size": 8}
    proxy = await start_proxy(upstream_api_key="engine-key")
    assert await (await proxy.get("/server_info")).json() == {"api_key": "<hidden>", "tp_size": 8}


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
