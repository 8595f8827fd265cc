"""For an engine, or a gateway before it, that compresses a reply which the proxy has to read."""

import zlib

from proxy.engines.transport import Headers, Receiver
from proxy.wire import engine_errors
from proxy.wire.errors import ApiError

_ENCODINGS = ("gzip", "x-gzip", "deflate")
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_PIECE_BYTES = 1 << 18


class Inflating:
    """A Receiver that hands on the reply as it was before compression."""

    def __init__(self, receiver: Receiver) -> None:
        self._receiver = receiver
        self._inflater: zlib._Decompress | None = None
        self._ended = False

    def on_head(self, status: int, headers: Headers) -> None:
        if dict(headers).get("content-encoding", "").lower() in _ENCODINGS:
            self._inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
            headers = [each for each in headers if each[0] not in ("content-encoding", "content-length")]
        self._receiver.on_head(status, headers)

    def on_body(self, data: bytes) -> None:
        if self._inflater is None:
            self._receiver.on_body(data)
            return
        try:
            while not self._ended and (piece := self._inflater.decompress(data, _PIECE_BYTES)):
                self._receiver.on_body(piece)
                data = self._inflater.unconsumed_tail
        except zlib.error:
            self.on_end(engine_errors.broken_reply("is wrongly compressed"))

    def on_end(self, error: ApiError | None) -> None:
        if not self._ended:
            self._ended = True
            self._receiver.on_end(error)
