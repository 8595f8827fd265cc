"""Reads request bodies, and writes the proxy's own JSON responses."""

from aiohttp import HttpVersion11, web

from proxy import jsonio
from proxy.errors import ApiError
from proxy.jsonio import JsonObject


async def read_body(request: web.BaseRequest) -> bytes:
    if request.headers.get("Expect", "").lower() == "100-continue" and request.version >= HttpVersion11:
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    try:
        return await request.content.read()
    except web.RequestPayloadError:
        raise ApiError(
            400, "The request body is cut short or wrongly encoded.", code="invalid_body"
        ) from None


def parse_object(raw: bytes) -> JsonObject:
    try:
        body = jsonio.loads(raw)
    except ValueError as error:
        raise ApiError(400, f"The request body is not valid JSON: {error}.", code="invalid_json") from None
    if not isinstance(body, dict):
        raise ApiError(400, "The request body must be a JSON object.", code="invalid_json")
    return body


def json_response(status: int, body: bytes) -> web.Response:
    return web.Response(status=status, body=body, content_type="application/json")
