"""Raw requests, for what HTTP clients will not send."""

import asyncio
import contextlib
import itertools
import json
import os
import socket
from urllib.parse import urlsplit

# Below the ports that the kernel hands out, and apart for each test worker, so that nothing takes one first.
_FIRST_PORT = 20_000 + 500 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_PORTS = itertools.cycle(range(_FIRST_PORT, _FIRST_PORT + 500))


def free_port():
    for port in itertools.islice(_PORTS, 500):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError("no port is free")


async def connect(url):
    return await asyncio.open_connection("127.0.0.1", urlsplit(url).port)


def post(body, path="/v1/chat/completions", version="1.1", headers=""):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    head = f"POST {path} HTTP/{version}\r\nhost: x\r\ncontent-length: {len(data)}\r\n{headers}\r\n"
    return head.encode() + data


async def status_of(url, request):
    reader, writer = await connect(url)
    writer.write(request)
    line = await reader.readline()
    writer.close()
    return int(line.split()[1])


async def until(condition, secs=10):
    async with asyncio.timeout(secs):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.01)
