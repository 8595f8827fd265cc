"""A client that costs little, and notes when each event arrives."""

import asyncio
import time
from typing import cast

import httptools

_REPLY_SECS = 300


class Client(asyncio.Protocol):
    def __init__(self) -> None:
        self._parser = httptools.HttpResponseParser(self)
        self.asked_at = 0.0
        self.arrivals: list[float] = []  # of the last reply's events
        self.reply = bytearray()

    async def ask(self, port: int, request: bytes, times: int = 1, delay_secs: float = 0) -> "Client":
        """Raises unless every reply is a complete 200."""
        loop = asyncio.get_running_loop()
        await asyncio.sleep(delay_secs)
        await loop.create_connection(lambda: self, "127.0.0.1", port)
        for _ in range(times):
            self._complete: asyncio.Future[bool] = loop.create_future()
            self.asked_at, self.arrivals, self.reply = time.monotonic(), [], bytearray()
            self._socket.write(request)
            complete = await asyncio.wait_for(self._complete, _REPLY_SECS)
            if not complete or self._parser.get_status_code() != 200 or b'"error":{' in self.reply:
                raise RuntimeError(f"a request failed: {bytes(self.reply[-300:])!r}")
        self._socket.close()
        return self

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._socket = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        if not self._complete.done():
            self._complete.set_result(False)

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_body(self, data: bytes) -> None:
        self.reply += data
        self.arrivals += [time.monotonic()] * data.count(b"\n\n")

    def on_message_complete(self) -> None:
        self._complete.set_result(True)
