"""A response that callbacks write to, with no task between them and the client's socket."""

import asyncio
from http import HTTPStatus

from aiohttp import HttpVersion11, web

from proxy.engines.transport import Headers
from proxy.trace import Transcript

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


class Outlet:
    def __init__(self, request: web.BaseRequest, last: bool) -> None:
        """`last` closes the connection after this response."""
        socket = request.transport
        if socket is None:
            raise ConnectionResetError
        self._socket: asyncio.Transport = socket
        self._chunked = request.version >= HttpVersion11
        self._reusable = self._chunked and request.keep_alive and not last
        self._head_only = request.method == "HEAD"
        self.opened = False
        self.silent_ticks = 0

    @property
    def response(self) -> web.StreamResponse:
        """What the handler returns."""
        return _WRITTEN[self._reusable]

    def open(self, status: int, headers: Headers, length: int | None = None) -> None:
        self.opened = True
        lines = [f"{name}: {value}\r\n" for name, value in headers]
        if length is not None:
            lines.append(f"content-length: {length}\r\n")
        self._chunked = self._chunked and length is None and not self._head_only and status not in _NO_BODY
        if self._chunked:
            lines.append("transfer-encoding: chunked\r\n")
        if not self._reusable:
            lines.append("connection: close\r\n")
        head = f"HTTP/1.1 {status} {_PHRASES.get(status, '')}\r\n{''.join(lines)}\r\n"
        self._put(head.encode(errors="replace"))

    def write(self, data: bytes) -> None:
        """`data` is not empty: an empty chunk would end the response."""
        self.silent_ticks = 0
        try:
            self._socket.write(b"%x\r\n%b\r\n" % (len(data), data) if self._chunked else data)
        except RuntimeError:
            return  # the client has just left, and the handler is about to be cancelled

    def end(self) -> None:
        if self._chunked:
            self._put(b"0\r\n\r\n")

    def cut(self) -> None:
        """Ends the response so that the client can tell that it is incomplete."""
        self._reusable = False

    def _put(self, data: bytes) -> None:
        if not self._socket.is_closing():
            self._socket.write(data)


class TracedOutlet(Outlet):
    def __init__(self, request: web.BaseRequest, last: bool, transcript: Transcript) -> None:
        super().__init__(request, last)
        self._transcript = transcript

    def write(self, data: bytes) -> None:
        self._transcript.add(data)
        super().write(data)
