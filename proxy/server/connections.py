"""aiohttp's server, with a time limit on headers and with back-pressure that needs no task."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from aiohttp import web

from proxy.apis.chat import error_body
from proxy.engines.transport import Flow
from proxy.server.bodies import json_response
from proxy.wire.errors import ApiError

_TOO_SLOW = b"HTTP/1.1 408 Request Timeout\r\nconnection: close\r\ncontent-length: 0\r\n\r\n"


class ClientConnection(web.RequestHandler):
    def __init__(self, server: web.Server, loop: asyncio.AbstractEventLoop) -> None:
        # TCP keep-alive comes from the listening socket.
        super().__init__(server, loop=loop, access_log=None, tcp_keepalive=False)  # type: ignore[arg-type]
        self.waiting_since: float | None = time.monotonic()  # when it began to wait for headers
        self.busy = False  # while handling a request, so incoming bytes are its body and no new request
        self._flow: Flow | None = None
        self._stalled = False

    def data_received(self, data: bytes) -> None:
        if not self.busy and self.waiting_since is None and data:
            self.waiting_since = time.monotonic()
        super().data_received(data)

    def discard_rest(self) -> None:
        """What is left of a refused request is not parsed or inflated, and the connection then closes."""
        self.waiting_since = None
        self.close()

    def throttle(self, flow: Flow | None) -> None:
        """Has this flow paused for as long as the client does not keep up."""
        self._flow = flow
        if flow and self._stalled:
            flow.pause()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._stalled = True
        if self._flow:
            self._flow.pause()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._stalled = False
        if self._flow:
            self._flow.resume()

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        if status != 400:
            return super().handle_error(request, status, exc, message)
        # aiohttp's own reply quotes the offending line, which may be the one with the key.
        problem = (
            "The request is not valid HTTP, or its headers or its encoding are beyond the proxy's limits."
        )
        response = json_response(400, error_body(ApiError(400, problem, code="invalid_request")))
        response.force_close()
        return response


class Clients(web.Server):
    def __init__(self, handler: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]) -> None:
        super().__init__(self._handle, handler_cancellation=True)
        self.answer = handler  # a reload replaces it

    def __call__(self) -> ClientConnection:
        return ClientConnection(self, self._loop)

    def drop_slow(self, timeout_secs: float) -> None:
        """Closes the connections that have been sending their headers for too long."""
        deadline = time.monotonic() - timeout_secs
        for connection in self.connections:
            assert isinstance(connection, ClientConnection)
            since, socket = connection.waiting_since, connection.transport
            if since is not None and since < deadline and socket and not socket.is_closing():
                socket.write(_TOO_SLOW)
                connection.force_close()

    def all_sent(self) -> bool:
        sockets = (connection.transport for connection in self.connections)
        return not any(socket and socket.get_write_buffer_size() for socket in sockets)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        connection = request.protocol
        assert isinstance(connection, ClientConnection)
        connection.busy, connection.waiting_since = True, None
        try:
            return await self.answer(request)
        finally:
            connection.busy = False
