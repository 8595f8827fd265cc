"""Connections to the engine, kept for reuse."""

import asyncio
import fcntl
import socket
import ssl
import termios
from collections import OrderedDict
from collections.abc import Callable
from typing import Protocol, cast

# Engines close an idle connection after 5 s. Letting go well before that avoids racing them.
_IDLE_SECS = 2.0
_CONNECT_SECS = 10.0
# A chunk's size line, in either case, and the length of the chunk with the line end that follows it.
_CHUNK_LENGTHS = {line % size: size + 2 for size in range(1, 1024) for line in (b"%x", b"%X")}
_LINE_FEED = ord("\n")


class User(Protocol):
    def received(self, data: bytes) -> None: ...

    def disconnected(self, delivered: bool) -> None:
        """`delivered` is False only when the engine cannot have read the whole request."""

    def failed(self) -> None:
        """Called while an exception from `on_chunk` or `received` is being handled."""


class Connection(asyncio.Protocol):
    __slots__ = ("on_chunk", "socket", "user")

    def __init__(self) -> None:
        self.user: User | None = None
        # Set while the user's parser stands between two chunks, where one whole chunk would leave it.
        self.on_chunk: Callable[[bytes], None] | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.socket = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        size, _, rest = data.partition(b"\r\n")
        try:
            if self.on_chunk and _CHUNK_LENGTHS.get(size) == len(rest) and rest[-1] == _LINE_FEED:
                self.on_chunk(rest[:-2])  # most reads: one token
            elif self.user:
                self.user.received(data)
            else:
                self.socket.abort()
        except Exception:
            if self.user is None:
                raise
            self.user.failed()

    def delay_acknowledgements(self) -> None:
        """Linux acknowledges each token as it is read, which costs about half as much as passing it on.

        This makes it every second token, until the engine pauses for 40 ms. An engine without TCP_NODELAY
        holds a token back for up to that long, once, so it is not asked for before the first.
        """
        if hasattr(socket, "TCP_QUICKACK") and not self.socket.is_closing():
            self.socket.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 0)

    def eof_received(self) -> None:
        self._disconnect(delivered=self.user is None or not self._has_undelivered_bytes())

    def connection_lost(self, exc: Exception | None) -> None:
        self._disconnect(delivered=not isinstance(exc, BrokenPipeError))

    def _disconnect(self, delivered: bool) -> None:
        user, self.user, self.on_chunk = self.user, None, None
        self.socket.abort()
        if user is not None:
            user.disconnected(delivered)

    def _has_undelivered_bytes(self) -> bool:
        """An engine that closed before our request arrived never acknowledged it."""
        if self.socket.get_extra_info("sslcontext"):
            return False  # TLS's own goodbye would count
        if self.socket.get_write_buffer_size():
            return True
        try:
            return any(fcntl.ioctl(self.socket.get_extra_info("socket").fileno(), termios.TIOCOUTQ, bytes(4)))
        except (OSError, ValueError):
            return False


class Pool:
    def __init__(self, host: str, port: int, tls: ssl.SSLContext | None) -> None:
        self._host, self._port, self._tls = host, port, tls
        self._loop = asyncio.get_running_loop()
        self._idle: OrderedDict[Connection, float] = OrderedDict()  # with its expiry, oldest first
        self._timer: asyncio.TimerHandle | None = None

    def take(self) -> Connection | None:
        while self._idle:
            connection, _ = self._idle.popitem()
            if not connection.socket.is_closing():
                return connection
        return None

    async def connect(self) -> Connection:
        async with asyncio.timeout(_CONNECT_SECS):
            _, connection = await self._loop.create_connection(
                Connection, self._host, self._port, ssl=self._tls
            )
        return connection

    def give_back(self, connection: Connection) -> None:
        self._idle[connection] = self._loop.time() + _IDLE_SECS
        if self._timer is None:
            self._timer = self._loop.call_later(_IDLE_SECS, self._expire)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        while connection := self.take():
            connection.socket.abort()

    def _expire(self) -> None:
        now = self._loop.time()
        for connection in [connection for connection, expiry in self._idle.items() if expiry <= now]:
            del self._idle[connection]
            connection.socket.close()
        self._timer = self._loop.call_later(_IDLE_SECS / 2, self._expire) if self._idle else None
