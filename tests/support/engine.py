"""A scripted engine on a real socket, with control over every byte and over how connections end."""

import asyncio
import json
from dataclasses import dataclass

from tests.support import wire

STREAM_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"

_PROBES = (b"Describe the sea.", b"Call the tool ping now.")


@dataclass
class Asked:
    """One request that the engine received, and the means to answer it."""

    method: str
    path: str
    headers: dict
    body: bytes
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    @property
    def json(self):
        return json.loads(self.body)

    def reply(self, body, status=200, **headers):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        headers = {"content_type": "application/json", "content_length": len(data), **headers}
        lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
        self.writer.write(f"HTTP/1.1 {status} X\r\n{lines}\r\n".encode() + data)

    def begin(self):
        self.writer.write(STREAM_HEAD)

    async def send(self, *events):
        for event in events:
            self.writer.write(b"%x\r\n%b\r\n" % (len(event), event))
            await self.writer.drain()

    def end(self):
        self.writer.write(b"0\r\n\r\n")

    async def stream(self, events):
        self.begin()
        await self.send(*events)
        self.end()

    async def hung_up(self):
        """Returns once the proxy has closed the connection."""
        try:
            await self.reader.read()
        except ConnectionError:
            return


class Engine:
    """`routes` maps a path to a JSON value, or to a coroutine function that takes the Asked."""

    def __init__(self):
        self.routes = {"/v1/models": {"object": "list", "data": [{"id": "m"}]}, "/health": {}, "/ready": {}}
        self.asked = []
        self.connections = 0
        self._tasks = set()
        self.says("ok")

    @property
    def generations(self):
        return [asked for asked in self.asked if asked.path.endswith("completions")]

    def on_chat(self, handler):
        self.routes["/v1/chat/completions"] = handler
        return handler

    def says(self, *pieces, finish="stop"):
        """Answers chat requests with this content, streamed or not as they ask."""

        @self.on_chat
        async def answer(asked):
            if asked.json.get("stream"):
                await asked.stream(wire.stream(*pieces, finish=finish, usage="stream_options" in asked.json))
            else:
                asked.reply(wire.completion("".join(pieces), finish))

    def streams(self, events):
        self.on_chat(lambda asked: asked.stream(events))

    async def start(self, port=0, **options):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", port, backlog=4096, **options)
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"

    async def stop(self):
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _serve(self, reader, writer):
        self.connections += 1
        self._tasks.add(asyncio.current_task())
        try:
            while not writer.is_closing():
                await self._answer(await _read_request(reader, writer))
        except (asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            pass
        finally:
            self._tasks.discard(asyncio.current_task())
            writer.close()

    async def _answer(self, asked):
        if any(mark in asked.body for mark in _PROBES):  # which then shows nothing, and is no generation
            asked.reply({"detail": "Not Found"}, 404)
            return
        self.asked.append(asked)
        route = self.routes.get(asked.path.partition("?")[0])
        if callable(route):
            await route(asked)
        elif route is None:
            asked.reply({"detail": "Not Found"}, 404)
        else:
            asked.reply(route)


async def _read_request(reader, writer):
    first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
    method, path, _ = first.split(" ")
    headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
    body = await reader.readexactly(int(headers.get("content-length", 0)))
    return Asked(method, path, headers, body, reader, writer)
