"""Images on their way to each engine, and which hosts the proxy will fetch them from."""

import ssl
import struct

import pytest
import trustme
from aiohttp import web

from proxy.engines.grpc import images as fetching
from tests.engines.grpc.asking import ask, only, refusal
from tests.engines.grpc.servers import Sglang, Trtllm, Vllm
from tests.prompts.models import image_part, kimi_model, plain_image, user

RED, BLUE = plain_image(30, 20), plain_image(29, 57, (0, 0, 255))
PLACEHOLDER = 256 + 3 + 2


@pytest.fixture(scope="module")
def model_dir(tmp_path_factory):
    return kimi_model(tmp_path_factory.mktemp("model"), special=["[BOS]", "[EOS]"], pieces=())


@pytest.fixture
async def kimi(start_proxy):
    return await start_proxy(profile="kimi-k2.5", recover=())


@pytest.fixture
async def start_host(aiohttp_server):
    """A loopback server with an image at /red, which notes each path that it is asked for."""

    async def start(**options):
        async def answer(request):
            host.paths.append(request.path)
            if "to" in request.query or request.path == "/loop":
                raise web.HTTPFound(request.query.get("to", "/loop"))
            return web.Response(body=RED, status=200 if request.path == "/red" else 404)

        app = web.Application()
        app.router.add_get("/{_:.*}", answer)
        host = await aiohttp_server(app, host="127.0.0.1", **options)
        host.paths, host.address = [], f"127.0.0.1:{host.port}"
        return host

    return start


def linking(*urls):
    return [user([{"type": "image_url", "image_url": {"url": url}} for url in urls])]


@only(Trtllm)
async def test_trtllm_gets_files_and_one_placeholder_for_each(engine, kimi):
    await ask(kimi, messages=[user([image_part(RED), image_part(RED), image_part(BLUE)])])
    (asked,) = engine.asked
    assert list(asked.raw.multimodal_input.image_data) == [RED, RED, BLUE]
    assert asked.prompt.count(PLACEHOLDER) == 3


@only(Trtllm)
async def test_a_result_keeps_its_image(engine, kimi):
    image = {"type": "input_image", "image_url": image_part(RED)["image_url"]["url"]}
    made = {"type": "function_call", "call_id": "a", "name": "look"}
    items = [user("Go."), made, {"type": "function_call_output", "call_id": "a", "output": [image]}]
    async with kimi.post("/v1/responses", json={"input": items}) as response:
        assert response.status == 200
    (asked,) = engine.asked
    assert (list(asked.raw.multimodal_input.image_data), asked.prompt.count(PLACEHOLDER)) == ([RED], 1)


@only(Sglang, Vllm)
async def test_the_others_get_tensors_and_ranges(engine, kimi):
    await ask(kimi, messages=[user([image_part(RED), image_part(BLUE)])])
    (asked,) = engine.asked
    images = asked.raw.mm_inputs
    covered = [at for span in images.mm_placeholders for at in range(span.offset, span.offset + span.length)]
    assert covered == [at for at, token in enumerate(asked.prompt) if token == images.im_token_id]
    assert [span.length for span in images.mm_placeholders] == [2, 6]
    assert (list(images.pixel_values.shape), images.pixel_values.dtype) == ([32, 3, 14, 14], "float32")
    assert list(images.model_specific_tensors["grid_thws"].shape) == [2, 3]
    if engine.name == "vllm":
        sizes = images.model_specific_tensors[images.flat_keys["pixel_values"]]
        assert (struct.unpack("<2q", sizes.inline), len(set(images.mm_hashes))) == ((8, 24), 2)


@only(Trtllm)
async def test_media_that_cannot_be_carried_is_refused(engine, kimi, proxy):
    audio = {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}
    assert (await refusal(kimi, messages=[user([audio])]))[0] == 400
    assert (await refusal(proxy, messages=[user([image_part(RED)])]))[0] == 400
    assert not engine.asked


@only(Trtllm)
async def test_only_listed_hosts_are_contacted(engine, kimi, start_proxy, start_host):
    listed, other = await start_host(), await start_host()
    assert (
        "--image-host"
        in (await refusal(kimi, messages=linking(f"http://{listed.address}/red")))[1]["message"]
    )
    assert not listed.paths

    proxy = await start_proxy(profile="kimi-k2.5", image_host=(listed.address,))
    await ask(proxy, messages=linking(f"http://{listed.address}/moved?to=/red"))
    assert list(engine.asked[0].raw.multimodal_input.image_data) == [RED]
    for url, cause in {
        f"http://{other.address}/red": "not allowed",
        f"http://{listed.address}@{other.address}/red": "not allowed",
        f"http://{listed.address}/moved?to=//{other.address}/red": "not allowed",
        f"ftp://{listed.address}/red": "must start with",
        "red.png": "must start with",
        "http://[": "not valid",
        f"http://{listed.address}/loop": "redirects",
        f"http://{listed.address}/gone": "404",
    }.items():
        status, error = await refusal(proxy, messages=linking(url))
        assert (status, cause in error["message"]) == (400, True), url
    assert not other.paths


@only(Trtllm)
async def test_a_host_needs_a_certificate_that_the_system_trusts(
    engine, start_proxy, start_host, monkeypatch, tmp_path
):
    trusted, urls = trustme.CA(), []
    trusted.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    fetching._tls.cache_clear()
    for authority in (trusted, trustme.CA()):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert("127.0.0.1").configure_cert(context)
        urls.append(f"https://{(await start_host(ssl=context)).address}/red")
    proxy = await start_proxy(profile="kimi-k2.5", image_host=("127.0.0.1",))
    await ask(proxy, messages=linking(urls[0]))
    assert list(engine.asked[0].raw.multimodal_input.image_data) == [RED]
    assert (await refusal(proxy, messages=linking(urls[1])))[0] == 400


@only(Trtllm)
async def test_fetched_images_have_limits(engine, start_proxy, start_host):
    url = f"http://{(await start_host()).address}/red"
    for limit, count, cause in [
        ({"max_image_bytes": len(RED) - 1}, 1, "--max-image-bytes"),
        ({"max_body_bytes": 20 * len(RED) - 1}, 20, "in all"),
        ({"max_image_pixels": 599}, 1, "pixels"),
    ]:
        proxy = await start_proxy(profile="kimi-k2.5", image_host=("127.0.0.1",), **limit)
        status, error = await refusal(proxy, messages=linking(*[url] * count))
        assert (status, cause in error["message"]) == (400, True)
    assert not engine.asked
