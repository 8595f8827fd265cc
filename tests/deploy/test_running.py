"""The rendered container, run from the Dockerfile's output in front of a scripted engine."""

import asyncio
import contextlib
import json
import os
import ssl
import sys
from pathlib import Path

import aiohttp
import pytest
import trustme

from tests.command import eventually
from tests.deploy.charts import EVERYTHING, container, pod_of, render
from tests.deploy.kubelet import Container, exit_status, make_volumes, pre_stop
from tests.support import wire

CHAT = "http://127.0.0.1:8000/v1/chat/completions"
# The engine's hook may signal PID 1, which must not be this machine's.
OWN_PIDS = ("unshare", "--pid", "--fork", "--mount-proc")
AUTHORITY = trustme.CA()
CERTIFICATE = AUTHORITY.issue_cert("127.0.0.1")
SOURCES = {
    "weights": {"kimi/config.json": '{"model_type": "kimi_k2"}'},
    "keys": {"api-key": "client-key\n", "engine": "engine-key\n"},
    "certificate": {
        "tls.crt": CERTIFICATE.cert_chain_pems[0].bytes().decode(),
        "tls.key": CERTIFICATE.private_key_pem.bytes().decode(),
    },
}


@pytest.fixture(scope="module")
def image():
    if "IMAGE_DIR" not in os.environ:
        pytest.fail("run these with `make test-deploy`, which builds the image and isolates the network")
    outcome = Path(os.environ["IMAGE_DIR"], "image.json")
    eventually(outcome.exists, 280)
    built = json.loads(outcome.read_text())
    assert "error" not in built, built["error"]
    return built


@pytest.fixture
async def start(image, engine, tmp_path):
    """Starts the sidecar that these values render. `made` has the rendered objects, and `pod` the pod."""
    async with contextlib.AsyncExitStack() as stack:

        async def start(values=None, *flags, init=(), example="sglang-http"):
            upstream = f"--set=sidecar.upstream={example.split('-')[1]}://127.0.0.1:{engine.port}"
            made = render(values, upstream, "--set=sidecar.drain.delaySeconds=1", *flags, example=example)
            pod = pod_of(made["Deployment/demo"])
            maps = {each["metadata"]["name"]: each["data"] for each in made.values() if "data" in each}
            volumes = make_volumes(pod, SOURCES | maps, tmp_path)
            sidecar = Container(container(pod, "tokenmend"), image, volumes, tmp_path / "log")
            sidecar.made, sidecar.pod = made, pod
            await stack.enter_async_context(sidecar.running(init))
            await sidecar.until_probe("startup")
            return sidecar

        yield start


@pytest.fixture
async def http():
    trust = ssl.create_default_context()
    AUTHORITY.configure_trust(trust)
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=trust)) as session:
        yield session


@pytest.fixture
def release(engine):
    """The engine's streams stall after their first word, until this is set."""
    released = asyncio.Event()

    @engine.on_chat
    async def answer(asked):
        events = wire.stream("first ", "last")
        asked.begin()
        await asked.send(*events[:2])
        await released.wait()
        await asked.send(*events[2:])
        asked.end()

    return released


def delete_pod(sidecar, engine):
    """Returns an event for the engine's end, and a task for the sidecar's exit status."""
    stopped = asyncio.Event()

    async def stop_engine():
        assert await exit_status(*OWN_PIDS, *pre_stop(container(sidecar.pod, "engine"))) == 0
        await engine.stop()
        stopped.set()

    async def stop_both():
        async with asyncio.timeout(60):
            return (await asyncio.gather(sidecar.terminate(stopped), stop_engine()))[0]

    return stopped, asyncio.create_task(stop_both())


async def helm_test(sidecar, image, log):
    (spec,) = sidecar.made["Pod/demo-test"]["spec"]["containers"]
    (port,) = sidecar.made["Service/demo"]["spec"]["ports"]
    # The Service's part.
    args = [
        word.replace(f"//demo:{port['port']}", f"//127.0.0.1:{port['targetPort']}") for word in spec["args"]
    ]
    async with Container(spec | {"args": args}, image, {}, log).running() as test:
        return await test.process.wait(), log.read_text()


async def test_every_option_at_once_serves_and_repairs(start, engine, http, image, tmp_path):
    engine.says(wire.kimi_call("tide", '{"days": "2"}'))
    sidecar = await start(EVERYTHING, "--set=sidecar.settings.workers=2,sidecar.settings.profile=acme")
    await sidecar.until_probe("readiness")

    url, ask = CHAT.replace("http", "https"), {**wire.ASK, "tools": [wire.tool("tide", days="integer")]}
    assert (await http.post(url, json=ask)).status == 401
    reply = await (await http.post(url, json=ask, headers={"authorization": "Bearer client-key"})).json()
    (call,) = reply["choices"][0]["message"]["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == {"days": 2}
    assert engine.generations[0].headers["authorization"] == "Bearer engine-key"

    (port,) = sidecar.made["Service/demo-metrics"]["spec"]["ports"]
    assert (
        "tokenmend_repairs_total{"
        in await (await http.get(f"http://127.0.0.1:{port['port']}/metrics")).text()
    )
    assert "<html" in await (await http.get("http://127.0.0.1:8001/")).text()
    assert (await helm_test(sidecar, image, tmp_path / "test"))[0] == 0


async def test_the_container_can_write_only_to_tmp(start, image):
    sidecar = await start()
    first = sidecar.first_process
    assert f"{first.uids().real}:{first.gids().real}" == image["USER"]
    mounts = [line.split() for line in Path(f"/proc/{first.pid}/mounts").read_text().splitlines()]  # noqa: ASYNC240
    writable = [path for _, path, _, options, *_ in mounts if options.startswith("rw")]
    assert [path for path in writable if not path.startswith(("/dev", "/proc"))] == ["/tmp"]
    assert await sidecar.execute("test", "-r", "/model/kimi/config.json") == 0
    # What a default start does not import must be in the image too.
    libraries = (
        "import grpc, jinja2, numpy, openai_harmony, opentelemetry.sdk.trace, PIL, tiktoken, tokenizers"
    )
    assert await sidecar.execute("python", "-c", libraries) == 0


@pytest.mark.parametrize("example", ["trtllm-http", "sglang-grpc", "trtllm-grpc"])
async def test_with_no_engine_only_readiness_fails(example, start, engine):
    await engine.stop()
    sidecar = await start(example=example)
    assert (await sidecar.probe("liveness"), await sidecar.probe("readiness")) == (True, False)


async def test_helm_test_fails_when_the_engine_cannot_generate(start, engine, image, tmp_path):
    del engine.routes["/v1/chat/completions"]
    sidecar = await start()
    await sidecar.until_probe("readiness")
    status, output = await helm_test(sidecar, image, tmp_path / "test")
    assert (status, "/health_generate: HTTP Error 503" in output) == (1, True)


@pytest.mark.parametrize("assignment", ["native=true", "native=false", "settings.workers=2"])
async def test_deleting_the_pod_loses_no_stream(assignment, start, engine, http, release):
    sidecar = await start(None, f"--set=sidecar.{assignment}")
    await sidecar.until_probe("readiness")
    early = await http.post(CHAT, json={**wire.ASK, "stream": True})

    engine_stopped, deletion = delete_pod(sidecar, engine)
    await sidecar.until_probe("readiness", passes=False)
    late = await http.post(CHAT, json={**wire.ASK, "stream": True})
    await asyncio.sleep(1.5)  # longer than the engine's hook sleeps
    assert not engine_stopped.is_set()
    assert await sidecar.probe("liveness")

    release.set()
    for stream in (early, late):
        assert (await stream.read()).endswith(b"".join(wire.stream("last")[1:]))
    # Long before the drain's 300 s are over.
    assert await deletion == 0


async def test_a_stream_that_outlasts_the_drain_gets_an_error(start, engine, http, release):
    sidecar = await start(None, "--set=sidecar.drain.timeoutSeconds=1")
    await sidecar.until_probe("readiness")
    stream = await http.post(CHAT, json={**wire.ASK, "stream": True})
    _, deletion = delete_pod(sidecar, engine)
    assert "error" in wire.documents(await stream.read())[-1]
    assert await deletion == 0


async def test_another_program_as_pid_1_is_not_signalled(start):
    pause = ["sh", "-c", 'trap "exit 1" TERM; "$@" & wait', "pause"]
    sidecar = await start(None, "--set=sidecar.drain.timeoutSeconds=0", init=pause)
    assert await sidecar.execute(*pre_stop(sidecar.spec)) == 0
    # The proxy never closes its port, so the engine's hook ends by its own limit.
    assert await exit_status(*OWN_PIDS, *pre_stop(container(sidecar.pod, "engine"))) == 0
    assert await sidecar.probe("readiness")


@pytest.mark.parametrize(
    ("has_loaded", "is_own", "is_interrupted"),
    [(False, True, True), (True, True, False), (False, False, False)],
)
async def test_only_an_engine_that_loads_is_interrupted(engine, has_loaded, is_own, is_interrupted):
    made = render(None, f"--set=sidecar.upstream=http://127.0.0.1:{engine.port}")
    hook = pre_stop(container(pod_of(made["Deployment/demo"]), "engine"))
    if not has_loaded:
        await engine.stop()
    first = "import os, signal, subprocess, sys; signal.signal(2, lambda *_: os._exit(7))"
    first += "; subprocess.run(sys.argv[1:])"
    another_container = [] if is_own else ["unshare", "--mount"]
    assert (
        await exit_status(*OWN_PIDS, sys.executable, "-c", first, *another_container, *hook)
        == 7 * is_interrupted
    )
