"""Listening sockets, and aiohttp's server with a time limit on headers and with back-pressure."""

import asyncio
import resource
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

import structlog
from aiohttp import web

from proxy.apis.chat import error_body
from proxy.config import Config
from proxy.config.schema import split_address
from proxy.engines.transport import Flow
from proxy.server.bodies import json_response
from proxy.wire.errors import ApiError

log = structlog.get_logger()

BACKLOG = 4096

_TOO_SLOW = b"HTTP/1.1 408 Request Timeout\r\nconnection: close\r\ncontent-length: 0\r\n\r\n"


@dataclass
class Listeners:
    main: list[socket.socket]  # one for each worker
    metrics: socket.socket | None
    url: str


def listen(config: Config, workers: int) -> Listeners:
    """Raises OSError when the main address cannot be bound."""
    _raise_file_limit(2 * config.max_concurrent_requests)
    main = [_bind(*config.listen_address)]
    host, port = main[0].getsockname()[:2]
    if workers > 1:
        # The kernel spreads connections evenly over sockets that share a port. Binding it alone first
        # showed that no other server is among them.
        main[0].close()
        main = [_bind(host, port, shared=True) for _ in range(workers)]
    scheme = "https" if config.tls_cert else "http"
    url = f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"
    return Listeners(main, _bind_metrics(config.metrics_listen), url)


def _bind(host: str, port: int, shared: bool = False) -> socket.socket:
    found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    family, *_, address = min(found, key=lambda entry: entry[0])  # IPv4, where a name has both
    both = host == "::" and socket.has_dualstack_ipv6()
    listener = socket.create_server(
        address, family=family, backlog=BACKLOG, reuse_port=shared, dualstack_ipv6=both
    )
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    return listener


def _bind_metrics(address: str | None) -> socket.socket | None:
    try:
        return _bind(*split_address(address)) if address else None
    except OSError as error:
        log.warning("metrics_port_unavailable", address=address, cause=error.strerror)
        return None


def _raise_file_limit(sockets: int) -> None:
    """A stream takes two sockets, and the usual soft limit is 1,024 files."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = max(soft, 4 * sockets) if hard == resource.RLIM_INFINITY else hard
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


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
