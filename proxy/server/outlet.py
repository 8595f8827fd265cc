"""A streamed response that callbacks write to, with no task between them and the client's socket."""

import asyncio
from collections.abc import Callable

from aiohttp import HttpVersion11, web

from proxy.engines.transport import Flow

_PAUSE_ABOVE_BYTES = 256 << 10


class Outlet:
    """The handler sleeps in `run`, and wakes only to send the head, to wait for a slow client, or to end."""

    def __init__(self, request: web.BaseRequest) -> None:
        self._request = request
        self._chunked = request.version >= HttpVersion11
        self._socket: asyncio.Transport | None = None  # once the head is out
        self._early: list[bytes] = []
        self._woken: asyncio.Future[None] | None = None
        self._stalled = False
        self._ended = False
        self._flow: Flow | None = None
        self.response: web.StreamResponse | None = None
        self.quiet = True  # nothing was written since this was last set

    def open(self, response: web.StreamResponse) -> None:
        self.response = response
        self._wake()

    def write(self, data: bytes) -> None:
        self.quiet = False
        socket = self._socket
        if socket is None:
            self._early.append(data)
            return
        try:
            socket.write(b"%x\r\n%b\r\n" % (len(data), data) if self._chunked else data)
        except RuntimeError:
            return  # the client has just left, and the handler is about to be cancelled
        if socket.get_write_buffer_size() > _PAUSE_ABOVE_BYTES:
            self._stall()

    def end(self) -> None:
        self._ended = True
        self._wake()

    def cut(self) -> None:
        """Ends the response so that the client can tell that it is incomplete."""
        if self._request.transport:
            self._request.transport.close()
        self.end()

    @property
    def stalled(self) -> bool:
        return self._stalled

    async def run(self, flow: Flow) -> None:
        """Returns after `end`. A response that was opened is complete by then."""
        self._flow = flow
        await self._until(lambda: self.response is not None)
        if self.response is None:
            return
        writer = await self.response.prepare(self._request)
        if not self._ended and writer:
            self._socket = self._request.transport
            if early := self._take_early():
                self.write(early)
            while await self._until(lambda: self._stalled):
                await writer.drain()
                self._stalled = False
                flow.resume()
        await self.response.write_eof(self._take_early())

    async def _until(self, happened: Callable[[], bool]) -> bool:
        """False when the end came first."""
        while not self._ended and not happened():
            self._woken = asyncio.get_running_loop().create_future()
            await self._woken
        return not self._ended

    def _take_early(self) -> bytes:
        early, self._early = self._early, []
        return b"".join(early)

    def _stall(self) -> None:
        if not self._stalled and self._flow:
            self._stalled = True
            self._flow.pause()
            self._wake()

    def _wake(self) -> None:
        if self._woken and not self._woken.done():
            self._woken.set_result(None)
