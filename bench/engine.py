"""An engine that writes SGLang's events: one for each stream at each decode step, each in its own write."""

import asyncio
import json
import re
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import cast

import httptools

from bench.traffic import MODEL, SCRIPTS, STEP_SECS

_PLAY = re.compile(rb"play:(\w+):(\d+)")
_INFO = {"model_path": MODEL, "served_model_name": MODEL, "is_generation": True, "object": "list"}
_ABOUT = json.dumps({**_INFO, "data": [{"id": MODEL, "object": "model", "owned_by": "sglang"}]}).encode()


def _chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


def _event(finish: str | None = None, **fields: str) -> bytes:
    delta = dict.fromkeys(("role", "content", "reasoning_content", "tool_calls")) | fields
    choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish, "matched_stop": None}
    header = {"id": "f" * 32, "object": "chat.completion.chunk", "created": 1790000000, "model": MODEL}
    doc = json.dumps(
        {**header, "choices": [choice], "usage": None}, separators=(",", ":"), ensure_ascii=False
    )
    return _chunk(f"data: {doc}\n\n".encode())


_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
_DONE = _chunk(b"data: [DONE]\n\n") + _chunk(b"")
_END = _event("stop") + _DONE
_CUT = _event("length") + _DONE  # one token that stops would be an empty turn, and be asked for again
_STEPS = {name: [*(_event(content=token) for token in tokens), _END] for name, tokens in SCRIPTS.items()}


class Engine:
    def __init__(self) -> None:
        self.step_secs = STEP_SECS
        self.sent_at: dict[int, list[float]] = defaultdict(list)  # each stream's tokens
        self.streams: dict[asyncio.Transport, tuple[Iterator[bytes], list[float]]] = {}
        self.last_request = b""  # the body
        self._reply: list[bytes] = []

    def answer_with(self, events: list[bytes]) -> None:
        """Sets the reply to requests that name no script. With no events, it is the short script."""
        self._reply = [_chunk(event) for event in events]
        if events:
            self._reply[-1] += _DONE

    def answer(self, socket: asyncio.Transport) -> None:
        if not self._reply:
            self.play(socket, "short", 0)
            return
        steps = iter(self._reply)
        socket.write(_HEAD + next(steps))
        self.streams[socket] = steps, []

    async def start(self) -> str:
        loop = asyncio.get_running_loop()
        self._server = await loop.create_server(lambda: _Connection(self), "127.0.0.1", 0, backlog=4096)
        self._decoding = asyncio.create_task(self._decode())
        self.port: int = self._server.sockets[0].getsockname()[1]
        return f"http://127.0.0.1:{self.port}"

    def play(self, socket: asyncio.Transport, script: str, number: int) -> None:
        """The first token comes at once, so that the time to it is the proxy's alone."""
        steps = iter(_STEPS[script])
        socket.write(_HEAD + _event(role="assistant", content="") + next(steps))
        self.sent_at[number] = [time.monotonic()]
        if script == "short":
            socket.write(_CUT)
        else:
            self.streams[socket] = steps, self.sent_at[number]

    async def _decode(self) -> None:
        while True:
            await asyncio.sleep(self.step_secs if self.streams else 0.005)
            for socket, (steps, sent_at) in list(self.streams.items()):
                socket.write(step := next(steps))
                sent_at.append(time.monotonic())
                if step.endswith(_DONE):
                    del self.streams[socket]


class _Connection(asyncio.Protocol):
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._parser = httptools.HttpRequestParser(self)
        self._play: re.Match[bytes] | None = None
        self._body: list[bytes] = []

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._socket = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._engine.streams.pop(self._socket, None)

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_body(self, data: bytes) -> None:
        self._play = self._play or _PLAY.search(data)
        self._body.append(data)

    def on_message_complete(self) -> None:
        play, self._play = self._play, None
        body, self._body = b"".join(self._body), []
        if play:
            self._engine.play(self._socket, play[1].decode(), int(play[2]))
        elif b'"stream"' in body:
            self._engine.last_request = body
            self._engine.answer(self._socket)
        else:
            head = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
            self._socket.write(head % len(_ABOUT) + _ABOUT)
