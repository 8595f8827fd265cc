"""Raw requests, for what HTTP clients will not send."""

import asyncio
import json
import socket
from urllib.parse import urlsplit


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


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
