"""A response that callbacks write to, with no task between them and the client's socket."""

import asyncio
from collections.abc import Callable
from http import HTTPStatus

from aiohttp import HttpVersion11, web

from proxy.capture.trace import Transcript
from proxy.engines.transport import Headers
from proxy.wire.large_json import LARGE_BYTES

_PHRASES = {status.value: status.phrase for status in HTTPStatus}
_NO_BODY = (204, 304)


class _Written(web.StreamResponse):
    """Tells aiohttp that the response is out, and whether the connection can take another request."""

    def __init__(self, reusable: bool) -> None:
        super().__init__()
        self._reusable = reusable

    @property
    def keep_alive(self) -> bool:
        return self._reusable

    async def prepare(self, request: web.BaseRequest) -> None:
        pass

    async def write_eof(self, data: bytes = b"") -> None:
        pass


_WRITTEN = {reusable: _Written(reusable) for reusable in (True, False)}


class ResponseWriter:
    __slots__ = (
        "_chunked",
        "_head",
        "_head_only",
        "_reusable",
        "_socket",
        "before_end",
        "ended",
        "opened",
        "silent_ticks",
    )

    def __init__(self, request: web.BaseRequest, closing: bool) -> None:
        """`closing` closes the connection after this response."""
        socket = request.transport
        if socket is None:
            raise ConnectionResetError
        self._socket: asyncio.Transport = socket
        self._chunked = request.version >= HttpVersion11
        self._reusable = self._chunked and request.keep_alive and not closing
        self._head_only = request.method == "HEAD"
        self._head = b""
        # Called before the last bytes go out. They wait for the future that it may give.
        self.before_end: Callable[[], asyncio.Future[object] | None] | None = None
        self.opened = False
        self.ended = False
        self.silent_ticks = 0

    @property
    def response(self) -> web.StreamResponse:
        """What the handler returns."""
        return _WRITTEN[self._reusable]

    @property
    def backed_up(self) -> bool:
        """Whether bytes wait for the client to read them."""
        return not self._socket.is_closing() and self._socket.get_write_buffer_size() > 0

    def open(self, status: int, headers: Headers, length: int | None = None) -> None:
        """The head goes out with the next `send`, which saves a system call."""
        self.opened = True
        lines = [f"{name}: {value}\r\n" for name, value in headers]
        if length is not None:
            lines.append(f"content-length: {length}\r\n")
        self._chunked = self._chunked and length is None and not self._head_only and status not in _NO_BODY
        if self._chunked:
            lines.append("transfer-encoding: chunked\r\n")
        if not self._reusable:
            lines.append("connection: close\r\n")
        self._head = f"HTTP/1.1 {status} {_PHRASES.get(status, '')}\r\n{''.join(lines)}\r\n".encode(
            errors="replace"
        )

    def send(self, data: bytes = b"", last: bool = False) -> None:
        """Nothing is sent after the last."""
        if self.ended or self._socket.is_closing():
            return
        self.silent_ticks, self.ended = 0, last
        if self._chunked:
            data = (b"%x\r\n%b\r\n" % (len(data), data) if data else b"") + (b"0\r\n\r\n" if last else b"")
        head, self._head = self._head, b""
        if last and self.before_end and (awaited := self.before_end()):
            awaited.add_done_callback(lambda _: self._put(head, data))
        else:
            self._put(head, data)

    def write(self, data: bytes) -> None:
        """A quicker `send`, for data that is not empty and not the first or the last."""
        self.silent_ticks = 0
        try:
            self._socket.write(b"%x\r\n%b\r\n" % (len(data), data) if self._chunked else data)
        except RuntimeError:
            return  # the client has just left, and the handler is about to be cancelled

    def cut(self) -> None:
        """Ends the response so that the client can tell that it is incomplete."""
        self._reusable = False

    def _put(self, head: bytes, data: bytes) -> None:
        if self._socket.is_closing():
            return
        if len(data) > LARGE_BYTES:  # joining would copy it
            self._socket.writelines((head, data))
        else:
            self._socket.write(head + data)


class TracedWriter(ResponseWriter):
    def __init__(self, request: web.BaseRequest, closing: bool, transcript: Transcript) -> None:
        super().__init__(request, closing)
        self._transcript = transcript

    def send(self, data: bytes = b"", last: bool = False) -> None:
        self._transcript.add(data)
        super().send(data, last)

    def write(self, data: bytes) -> None:
        self._transcript.add(data)
        super().write(data)
