"""Reads request bodies within their limits, and writes the proxy's own JSON responses."""

import asyncio

from aiohttp import HttpVersion11, web

from proxy.config import Config
from proxy.request.record import Record
from proxy.wire.errors import ApiError


class Bodies:
    """Counts the bodies that are in memory, so that a burst of large ones is refused and kills no stream."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._buffered = 0

    async def read(self, request: web.BaseRequest, record: Record) -> bytes:
        content = request.content
        try:
            if not content.is_eof():
                return await self._read_as_it_comes(request, record)
            body = content.read_nowait()
        except web.RequestPayloadError:
            message = "The request body is cut short or wrongly encoded."
            raise ApiError(400, message, code="invalid_body") from None
        except TimeoutError:
            message = f"The request body did not arrive within {self._config.body_timeout_secs:g} s."
            raise ApiError(408, message, code="request_timeout") from None
        self._hold(record, len(body))
        return body

    def release(self, record: Record) -> None:
        self._buffered -= record.buffered_bytes
        record.buffered_bytes = 0

    def _hold(self, record: Record, size: int) -> None:
        record.buffered_bytes += size
        self._buffered += size
        if record.buffered_bytes > self._config.max_body_bytes:
            raise self._too_large()
        if self._buffered > self._config.max_buffered_bytes and self._buffered > record.buffered_bytes:
            message = f"The proxy is at its limit of {self._config.max_buffered_bytes} bytes of requests."
            raise ApiError(429, message, code="too_many_requests")

    async def _read_as_it_comes(self, request: web.BaseRequest, record: Record) -> bytes:
        if (request.content_length or 0) > self._config.max_body_bytes:
            raise self._too_large()
        if request.headers.get("Expect", "").lower() == "100-continue" and request.version >= HttpVersion11:
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        compressed = "Content-Encoding" in request.headers
        pieces = []
        async with asyncio.timeout(self._config.body_timeout_secs):
            while piece := await request.content.readany():
                self._hold(record, len(piece))
                pieces.append(piece)
                if compressed:  # the next piece is ready at once, so other streams would get no turn
                    await asyncio.sleep(0)
        return b"".join(pieces)

    def _too_large(self) -> ApiError:
        message = f"The request body is larger than {self._config.max_body_bytes} bytes."
        return ApiError(413, message, code="request_too_large")


def json_response(status: int, body: bytes) -> web.Response:
    return web.Response(status=status, body=body, content_type="application/json")
