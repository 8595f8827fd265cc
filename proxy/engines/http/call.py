"""One HTTP/1.1 request and its response."""

import asyncio

import httptools
import structlog

from proxy.engines.http.pool import Connection, Pool
from proxy.engines.transport import Headers, Inflating, Receiver
from proxy.wire import engine_errors
from proxy.wire.errors import ApiError

log = structlog.get_logger()

_TICKS_PER_DELAY = 2
_MOST_JOINED_BYTES = 1 << 14  # a small request is cheaper to copy than to write in two parts


class HttpCall:
    """Sent again only when a reused connection was closed before the engine could read it."""

    def __init__(
        self, pool: Pool, message: tuple[bytes, bytes], receiver: Receiver, inflates: bool = False
    ) -> None:
        self._pool = pool
        self._inflates = inflates
        self._message: tuple[bytes, bytes] | None = message  # head and body, until a response begins
        self._head_only = message[0].startswith(b"HEAD ")
        self._receiver: Receiver | None = receiver
        self._connection: Connection | None = None
        self._connecting: asyncio.Task[None] | None = None
        self._headers: Headers = []
        self._status = self._ticks = 0
        self._ends_at_close = False
        self._paused = False
        self._after_chunk = self._complete = self._reusable = False
        # httptools calls the on_* attributes. One read goes to the receiver as one piece, so as one write.
        self._pieces: list[bytes] = []
        self.on_body = self._pieces.append
        self._parser: httptools.HttpResponseParser | None = httptools.HttpResponseParser(self)
        if connection := pool.take():
            self._write(connection)
        else:
            self._connecting = asyncio.create_task(self._connect())

    def pause(self) -> None:
        if self._connection and not self._paused:
            self._paused = True
            self._connection.socket.pause_reading()

    def resume(self) -> None:
        if self._connection and self._paused:
            self._paused = False
            self._connection.socket.resume_reading()

    def tick(self) -> None:
        if self._connection and self._ticks % _TICKS_PER_DELAY == 0:
            self._connection.delay_acknowledgements()
        self._ticks += 1

    def close(self) -> None:
        """Closing the connection is the one abort that every engine understands."""
        self._receiver = self._parser = None
        if self._connecting:
            self._connecting.cancel()
        if connection := self._release():
            connection.socket.abort()

    def received(self, data: bytes) -> None:
        assert self._parser
        try:
            self._parser.feed_data(data)
            error = None
        except httptools.HttpParserCallbackError:
            self.failed()
            return
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            error = engine_errors.broken_reply("is not valid HTTP")
        if self._pieces and self._receiver:
            body = b"".join(self._pieces)
            self._pieces.clear()
            self._receiver.on_body(body)
        if self._complete:
            self._keep_connection()
            self._end(None)
        elif error:
            self._end(error)
        elif self._connection and self._receiver:
            between_chunks = self._after_chunk and data.endswith(b"\r\n")
            self._connection.on_chunk = self._receiver.on_body if between_chunks else None

    def failed(self) -> None:
        log.exception("relay_failed")
        self._end(ApiError(500, "The proxy failed while relaying the reply."))

    def disconnected(self, delivered: bool) -> None:
        self._connection = None
        if self._message and not delivered and self._connecting is None:
            self._connecting = asyncio.create_task(self._connect())
        else:
            self._end(None if self._ends_at_close else engine_errors.broken_reply())

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers.append((name.decode("latin-1").lower(), value.decode(errors="replace")))

    def on_headers_complete(self) -> None:
        headers, self._headers, self._message = self._headers, [], None
        if not self._parser or not self._receiver or self._complete:
            return
        self._status = self._parser.get_status_code()
        if self._status < 200:
            return
        names = dict(headers)
        self._ends_at_close = "content-length" not in names and "transfer-encoding" not in names
        if self._inflates and "content-encoding" in names:
            self._receiver = Inflating(self._receiver)
        self._receiver.on_head(self._status, headers)
        if self._head_only:  # the parser would wait for a body
            self._end(None)

    def on_chunk_header(self) -> None:
        self._after_chunk = False

    def on_chunk_complete(self) -> None:
        self._after_chunk = True

    def on_message_complete(self) -> None:
        if self._status >= 200 and self._parser and not self._complete:
            self._complete, self._reusable = True, self._parser.should_keep_alive()

    async def _connect(self) -> None:
        try:
            self._write(await self._pool.connect())
        except OSError as error:
            # An engine that is loading refuses. Anything else, such as a bad certificate, needs a person.
            write = log.debug if isinstance(error, ConnectionRefusedError) else log.warning
            write("connect_failed", kind=type(error).__name__, cause=error.strerror)
            self._end(engine_errors.unreachable())

    def _write(self, connection: Connection) -> None:
        if connection.socket.is_closing():
            raise ConnectionResetError
        self._connection, connection.user = connection, self
        head, body = self._message or (b"", b"")
        if len(body) <= _MOST_JOINED_BYTES:
            connection.socket.write(head + body)
        else:
            connection.socket.writelines((head, body))

    def _keep_connection(self) -> None:
        self.resume()
        # An engine may answer before it has read the request; what is left would start the next one.
        sent = self._connection and not self._connection.socket.get_write_buffer_size()
        if sent and self._reusable and (connection := self._release()):
            self._pool.give_back(connection)

    def _release(self) -> Connection | None:
        connection, self._connection = self._connection, None
        if connection:
            connection.user = connection.on_chunk = None
        return connection

    def _end(self, error: ApiError | None) -> None:
        receiver = self._receiver
        self.close()
        if receiver:
            receiver.on_end(error)
