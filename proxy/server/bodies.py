"""Reads request bodies within their limits, and writes the proxy's own JSON responses."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from aiohttp import HttpVersion11, web

from proxy.config import Config
from proxy.request.record import Record
from proxy.rewrites.fields import check_id
from proxy.wire import engine_errors, jsonio, large_json
from proxy.wire.errors import ApiError
from proxy.wire.jsonio import JsonObject

# Until the requests that have tools add up to this, they keep their own, and sharing costs them nothing.
_MOST_UNSHARED_BYTES = 16 << 20
_NAME_BYTES = 160  # what each request still keeps for a tool

_WAIT_SECS = 0.05  # many clients write the body just after the headers

_Result = TypeVar("_Result")

# In memory, as multiples of a size. A waiting request is kept as it came and as it was sent.
_WAITING_COPIES = 2
_PARSING_COPIES = 4  # the body, the parser's copy, and the rewritten body as it grows
_COPIES_IN_ALL = 3  # of max_buffered_bytes: the waiting requests and the one that is being parsed
_MOST_PARSED_COPIES = 9  # of max_body_bytes


@dataclass(slots=True)
class _Shared:
    source: bytes
    schema: JsonObject
    size: int
    users: int = 0


class ToolSchemas:
    def __init__(self) -> None:
        self.size = 0  # of the shared ones, in bytes of memory
        self._shared: dict[bytes, _Shared] = {}
        # Both by the id of a request's record.
        self._unshared: OrderedDict[int, tuple[dict[str, JsonObject], int]] = OrderedDict()
        self._used: dict[int, list[_Shared]] = {}
        self._unshared_bytes = 0

    def keep(self, record: Record, tools: dict[str, JsonObject], request_bytes: int) -> None:
        """Until `release`, a schema in `tools` may be replaced by an equal one, which must not be changed."""
        if id(record) in self._unshared:  # --recover still holds those of the earlier attempt
            self._share_all(id(record))
        self._unshared[id(record)] = tools, request_bytes
        self._unshared_bytes += request_bytes
        while self._unshared_bytes > _MOST_UNSHARED_BYTES:
            self._share_all(next(iter(self._unshared)))

    def release(self, record: Record) -> None:
        if own := self._unshared.pop(id(record), None):
            self._unshared_bytes -= own[1]
        for shared in self._used.pop(id(record), ()):
            self.size -= _NAME_BYTES
            shared.users -= 1
            if not shared.users:
                self.size -= shared.size
                del self._shared[shared.source]

    def _share_all(self, owner: int) -> None:
        tools, request_bytes = self._unshared.pop(owner)
        self._unshared_bytes -= request_bytes
        self._used.setdefault(owner, []).extend([self._share(tools, name) for name in tools])

    def _share(self, tools: dict[str, JsonObject], name: str) -> _Shared:
        source = jsonio.dumps(tools[name])
        shared = self._shared.get(source)
        if shared is None:
            source = bytes(memoryview(source))  # orjson's result has room to spare
            parsed = large_json.measure(source)
            size = len(source) + parsed.text_bytes + parsed.value_bytes
            shared = self._shared[source] = _Shared(source, tools[name], size)
            self.size += size
        tools[name] = shared.schema
        shared.users += 1
        self.size += _NAME_BYTES
        return shared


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


class Bodies:
    """Counts the bodies that are in memory, so that a burst of large ones is refused and kills no stream."""

    def __init__(self, config: Config) -> None:
        self._buffered = 0
        self._schemas = ToolSchemas()
        # Bodies that are kept only for a second try, by the id of their record: each size, and what frees it.
        self._spares: OrderedDict[int, tuple[int, Callable[[], None]]] = OrderedDict()
        self._spare_bytes = 0
        self._parser = ThreadPoolExecutor(1, "parser")  # one, so that only one large body is parsed at a time
        self.configure(config)

    def configure(self, config: Config) -> None:
        self._config = config
        self.uncounted_reply_bytes = min(1 << 16, config.max_reply_bytes)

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
        try:
            self.hold(record, len(body))
        except ApiError:
            identify(record, body)
            raise
        return body

    async def in_turn(self, parse: Callable[[], _Result]) -> _Result:
        return await asyncio.get_running_loop().run_in_executor(self._parser, parse)

    async def parse_large(self, record: Record, body: bytes, parse: Callable[[], _Result]) -> _Result:
        """Raises ApiError if the body would not fit in memory once it is parsed."""

        def parse_if_it_fits() -> _Result:
            config, size = self._config, large_json.measure(body)
            needed = _PARSING_COPIES * len(body) + size.text_bytes + size.value_bytes
            if needed > _MOST_PARSED_COPIES * max(config.max_body_bytes, Config.max_body_bytes):
                raise ApiError(413, "The request body holds too many JSON values.", code="request_too_large")
            others = self._held_by_others(record)
            if others and _WAITING_COPIES * others + needed > _COPIES_IN_ALL * config.max_buffered_bytes:
                raise self._full()
            return parse()

        self._drop_spares(room=_PARSING_COPIES * len(body))
        return await self.in_turn(parse_if_it_fits)

    def count_taken(self, record: Record, size: int, tools: Mapping[str, JsonObject]) -> None:
        """A request may have grown in being rewritten, and it keeps its tools to its end."""
        if (growth := size + record.echoed_bytes - record.buffered_bytes) > 0:
            self._count(record, growth)
        if tools and isinstance(tools, dict):
            self._schemas.keep(record, tools, size)

    def hold_reply(self, record: Record, size: int, whole_size: int) -> None:
        """`size` more bytes of a reply that is not streamed. Raises ApiError."""
        self._count(record, size)
        if whole_size > self._config.max_reply_bytes:
            raise engine_errors.broken_reply(f"is larger than {self._config.max_reply_bytes} bytes")
        # The engine's work is lost with a reply, so new requests are refused well before replies are.
        if self._is_beyond(record, self._config.max_buffered_bytes + self._config.max_reply_bytes // 2):
            self.release_prompt(record)  # or the replies that arrive with it would all be refused too
            raise self._full()

    def release_prompt(self, record: Record) -> None:
        self._count(record, record.echoed_bytes - record.buffered_bytes)

    def keep_spare(self, record: Record, size: int, drop: Callable[[], None]) -> None:
        """It may use the room that no other request needs, and is dropped as soon as one does."""
        if id(record) not in self._spares:
            self._spares[id(record)] = size, drop
            self._spare_bytes += size
            self._drop_spares()

    def release(self, record: Record) -> None:
        if self._spares and (spare := self._spares.pop(id(record), None)):
            self._spare_bytes -= spare[0]
        self._buffered -= record.buffered_bytes
        record.buffered_bytes = 0
        self._schemas.release(record)

    def hold(self, record: Record, size: int) -> None:
        """`size` more bytes of a request. Raises ApiError."""
        record.buffered_bytes += size
        self._buffered += size
        if record.buffered_bytes > self._config.max_body_bytes:
            raise self._too_large()
        if self._is_beyond(record, self._config.max_buffered_bytes):
            raise self._full()

    def _count(self, record: Record, size: int) -> None:
        record.buffered_bytes += size
        self._buffered += size

    def _drop_spares(self, room: int = 0) -> None:
        most = self._config.max_buffered_bytes - self._buffered - self._schemas.size - room
        while self._spares and self._spare_bytes > most:
            size, drop = self._spares.popitem(last=False)[1]
            self._spare_bytes -= size
            drop()

    def _is_beyond(self, record: Record, most_bytes: int) -> bool:
        if self._spares:
            self._drop_spares()
        return self._buffered + self._schemas.size > most_bytes and self._held_by_others(record) > 0

    def _held_by_others(self, record: Record) -> int:
        return self._buffered + self._schemas.size - record.buffered_bytes

    def _full(self) -> ApiError:
        message = f"The proxy is at its limit of {self._config.max_buffered_bytes} bytes of requests."
        return ApiError(429, message, code="too_many_requests")

    async def _read_as_it_comes(self, request: web.BaseRequest, record: Record) -> bytes:
        if (request.content_length or 0) > self._config.max_body_bytes:
            raise self._too_large()
        if request.headers.get("Expect", "").lower() == "100-continue" and request.version >= HttpVersion11:
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        compressed = "Content-Encoding" in request.headers
        pieces = []
        async with asyncio.timeout(self._config.body_timeout_secs):
            while piece := await request.content.readany():
                self.hold(record, len(piece))
                pieces.append(piece)
                if compressed:  # the next piece is ready at once, so other streams would get no turn
                    await asyncio.sleep(0)
        return b"".join(pieces)

    def _too_large(self) -> ApiError:
        message = f"The request body is larger than {self._config.max_body_bytes} bytes."
        return ApiError(413, message, code="request_too_large")


def json_response(status: int, body: bytes) -> web.Response:
    return web.Response(status=status, body=body, content_type="application/json")
