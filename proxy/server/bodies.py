"""Reads request bodies within their limits, and writes the proxy's own JSON responses."""

import asyncio

from aiohttp import HttpVersion11, web

from proxy.config import Config
from proxy.errors import ApiError


async def read_body(request: web.BaseRequest, config: Config) -> bytes:
    content, limit = request.content, config.max_body_bytes
    try:
        body = content.read_nowait() if content.is_eof() else await _read_as_it_comes(request, config)
    except web.RequestPayloadError:
        message = "The request body is cut short or wrongly encoded."
        raise ApiError(400, message, code="invalid_body") from None
    except TimeoutError:
        message = f"The request body did not arrive within {config.body_timeout_secs:g} s."
        raise ApiError(408, message, code="request_timeout") from None
    if len(body) > limit:
        raise _too_large(limit)
    return body


def json_response(status: int, body: bytes) -> web.Response:
    return web.Response(status=status, body=body, content_type="application/json")


async def _read_as_it_comes(request: web.BaseRequest, config: Config) -> bytes:
    limit = config.max_body_bytes
    if (request.content_length or 0) > limit:
        raise _too_large(limit)
    if request.headers.get("Expect", "").lower() == "100-continue" and request.version >= HttpVersion11:
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    compressed = "Content-Encoding" in request.headers
    pieces, size = [], 0
    async with asyncio.timeout(config.body_timeout_secs):
        while piece := await request.content.readany():
            size += len(piece)
            if size > limit:
                raise _too_large(limit)
            pieces.append(piece)
            if compressed:  # the next piece is ready at once, so other streams would get no turn
                await asyncio.sleep(0)
    return b"".join(pieces)


def _too_large(limit: int) -> ApiError:
    return ApiError(413, f"The request body is larger than {limit} bytes.", code="request_too_large")
