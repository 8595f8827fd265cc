import pytest

from tests.support import sockets, wire


async def test_other_routes_are_relayed_as_bytes(engine, proxy):
    async def embed(asked):
        asked.reply(
            b"\xff\x00raw", 201, content_type="application/x-thing", x_engine="1", keep_alive="timeout=5"
        )

    engine.routes["/v1/embeddings"] = embed
    headers = {"Authorization": "Bearer k", "Connection": "x-hop", "X-Hop": "1", "TE": "trailers"}
    async with proxy.post("/v1/embeddings?a=b%20c", data=b"\x00not json", headers=headers) as response:
        assert (response.status, await response.read()) == (201, b"\xff\x00raw")
    assert (response.content_type, response.headers["x-engine"]) == ("application/x-thing", "1")
    assert "keep-alive" not in response.headers
    (asked,) = [asked for asked in engine.asked if asked.method == "POST"]
    assert (asked.path, asked.body) == ("/v1/embeddings?a=b%20c", b"\x00not json")
    assert asked.headers["authorization"] == "Bearer k"
    assert not {"x-hop", "te", "connection"} & set(asked.headers)


async def test_head_gets_an_answer(engine, proxy):
    async def head(asked):
        asked.reply(b"", content_length=40)

    engine.routes["/version"] = head
    async with proxy.http.head(proxy.url + "/version") as response:
        assert response.status == 200


@pytest.mark.parametrize(
    "path",
    [
        *("/flush_cache", "/abort_request", "/update_weights_from_disk", "/pause_generation", "/invocations"),
        *("//flush_cache", "/flush_cache/", "/FLUSH_CACHE", "/%66lush_cache", "/flush_cache?x=/v1/"),
        *(
            "/v1/../flush_cache",
            "/v1/%2e%2e/flush_cache",
            "/v1/%252e%252e/flush_cache",
            "/v1/..%2fflush_cache",
        ),
        *("/v1/models/../../flush_cache", "/v1/..\\flush_cache", "/generate/../flush_cache", "/model_info"),
        *("/v1/load_lora_adapter", "/v1//unload_lora_adapter/", "http://x/flush_cache", "/flush_cache;a"),
    ],
)
async def test_admin_routes_are_refused_however_they_are_spelled(engine, proxy, path):
    assert await sockets.status_of(proxy.url, sockets.post({}, path)) == 403
    assert all(asked.method == "GET" for asked in engine.asked)


async def test_forward_route_opens_one_route(engine, start_proxy):
    engine.routes["/flush_cache"] = engine.routes["/abort_request"] = {}
    proxy = await start_proxy(forward_route=("/flush_cache",))
    assert await sockets.status_of(proxy.url, sockets.post({}, "/flush_cache")) == 200
    assert await sockets.status_of(proxy.url, sockets.post({}, "/abort_request")) == 403


@pytest.mark.parametrize("path", ["/v1/chat/completions/", "/v1//chat/completions", "/v1/chat%2Fcompletions"])
async def test_another_spelling_does_not_bypass_the_proxy(engine, proxy, path):
    assert await sockets.status_of(proxy.url, sockets.post({**wire.ASK, "request_id": "r"}, path)) == 200
    assert "rid" in engine.generations[0].json
