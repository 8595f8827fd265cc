"""A request that never reaches the engine is still logged under the id in its body, and with its `stream`."""

import asyncio
from contextlib import suppress

from aiohttp import web

from proxy.request.record import Record
from proxy.rewrites.ids import check_id
from proxy.wire import large_json
from proxy.wire.errors import ApiError

_WAIT_SECS = 0.05  # many clients write the body just after the headers


def identify(record: Record, body: bytes) -> None:
    """Takes what is usable, from any bytes."""
    with suppress(ValueError, ApiError):
        fields = large_json.loads(body)
        if isinstance(fields, dict):
            record.stream = fields.get("stream") is True
            if isinstance(given := fields.get("request_id"), str):
                record.request_id = check_id(given, "request_id") or record.request_id


async def identify_unread(record: Record, request: web.BaseRequest) -> None:
    """A refusal must stay cheap, so it reads only a small, plain body that is already on its way."""
    if not 0 < (request.content_length or 0) <= large_json.LARGE_BYTES:
        return
    if "Content-Encoding" in request.headers or "Expect" in request.headers:
        return
    with suppress(TimeoutError, web.RequestPayloadError):
        async with asyncio.timeout(_WAIT_SECS):
            identify(record, await request.content.read())
