"""A model that reasons and calls, clients for each API, and a real Redis server on loopback."""

import itertools
import json
import shutil
import signal
import socket
import subprocess

import pytest

from tests import command
from tests.support import wire
from tests.support.sockets import free_port

PASSWORD = "hunter2"
SERVER = shutil.which("valkey-server") or shutil.which("redis-server")
TOOL = wire.tool("read", path="string")
RESPONSES = "/v1/responses"
FLAT_TOOL = {"type": "function", **TOOL["function"]}


class Server:
    def __init__(self, folder):
        self.port, self._folder = free_port(), folder
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{self.port}"
        self.start()

    def start(self):
        flags = ["--bind", "127.0.0.1", "--port", str(self.port), "--save", "", "--requirepass", PASSWORD]
        self.process = subprocess.Popen([SERVER, *flags], cwd=self._folder, stdout=subprocess.DEVNULL)
        command.eventually(self._listens)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


@pytest.fixture
def server(tmp_path):
    if SERVER is None:
        pytest.skip("needs valkey-server or redis-server")
    server = Server(tmp_path)
    yield server
    server.kill()


@pytest.fixture(params=["memory", "server"])
def store(request):
    """The settings of each kind of store."""
    return {"store_url": request.getfixturevalue("server").url} if request.param == "server" else {}


@pytest.fixture
def model(engine):
    """Thinks "Thought 1.", "Thought 2." and so on, and then reads two files, as Kimi does."""
    numbers = itertools.count(1)

    @engine.on_chat
    async def answer(asked):
        calls = wire.kimi_call("read", '{"path": "a", "n": 1}') + wire.kimi_call("read", '{"path": "b"}', 1)
        pieces = ["Thought", f" {next(numbers)}", ".", "</think>", "Reading.", calls]
        if asked.json.get("stream"):
            await asked.stream(wire.stream(*pieces))
        else:
            asked.reply(wire.completion("".join(pieces)))

    return engine


@pytest.fixture
def start(start_proxy, model):
    return lambda **settings: start_proxy(**{"profile": "kimi-k2.5", **settings})


def thoughts(engine):
    """Of each of the assistant's turns, in the latest prompt."""
    messages = engine.generations[-1].json["messages"]
    return [each.get("reasoning_content") or None for each in messages if each["role"] == "assistant"]


async def send(proxy, path, body=None, key="ann", method="POST"):
    """The status and the JSON."""
    headers = {"Authorization": f"Bearer {key}"}
    async with proxy.http.request(method, proxy.url + path, json=body, headers=headers) as response:
        return response.status, json.loads(await response.read())


async def respond(proxy, key="ann", **fields):
    status, response = await send(proxy, RESPONSES, {"input": "Go.", "tools": [FLAT_TOOL], **fields}, key)
    assert status == 200, response
    return response


def results(response):
    calls = [item for item in response["output"] if item["type"] == "function_call"]
    return [{"type": "function_call_output", "call_id": call["call_id"], "output": "x"} for call in calls]
