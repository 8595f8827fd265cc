"""What the server needs from a transport.

Replies are pushed: a transport calls its receiver from the event loop, and no task wakes for a token.
Whatever it speaks to the engine, it hands over what an OpenAI-compatible server would have sent.
"""

import asyncio
import zlib
from dataclasses import dataclass
from typing import Literal, Protocol

from proxy.catalog.target import Target
from proxy.config import Config
from proxy.rewrites.draft import Draft
from proxy.wire import engine_errors
from proxy.wire.errors import ApiError

Headers = list[tuple[str, str]]  # names in lower case
# A discovery is incomplete if the engine was too busy or broken to answer a question.
DiscoveryStatus = Literal["holds", "incomplete", "changed"]

_ENCODINGS = ("gzip", "x-gzip", "deflate")
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_PIECE_BYTES = 1 << 18


@dataclass(slots=True)
class EngineRequest:
    method: str
    path: str  # percent-encoded, with its query
    headers: Headers
    body: bytes | None = None  # None: write `draft.body`
    draft: Draft | None = None  # for a generation that the proxy has read

    def keep_only_bytes(self) -> None:
        """A transport calls it once it has read `draft.body`, which takes many times the memory."""
        if self.draft:
            self.draft.body = {}

    def let_go(self) -> None:
        """Frees the prompt, once the engine has begun its reply."""
        self.body = None
        self.keep_only_bytes()


class Flow(Protocol):
    """A reply on its way."""

    def pause(self) -> None: ...

    def resume(self) -> None: ...

    def tick(self) -> None:
        """Called at a steady pace while tokens come."""

    def close(self) -> None:
        """Ends the engine's work if it is still going. The receiver hears no more."""


class Receiver(Protocol):
    def on_head(self, status: int, headers: Headers) -> None: ...

    def on_body(self, data: bytes) -> None: ...

    def on_end(self, error: ApiError | None) -> None:
        """The last call, which may also be the first."""


class Transport(Protocol):
    def configure(self, config: Config, reread_model: bool) -> None:
        """Takes reloaded settings. With `reread_model`, the next discovery reuses nothing."""

    async def discover(self, authorization: str | None) -> Target:
        """Raises ApiError: 503 while the engine is not up, 401 when it wants a key."""

    async def recheck(self, authorization: str | None) -> DiscoveryStatus:
        """A cheap look at whether the last discovery is still right. Raises ApiError."""

    async def healthy(self, target: Target | None) -> bool:
        """The engine's cheap check."""

    def send(self, request: EngineRequest, receiver: Receiver) -> Flow:
        """The receiver is not called before this returns."""

    async def count_tokens(self, request: EngineRequest, target: Target) -> int:
        """The length of the prompt that `send` would give the model. Raises ApiError."""

    async def close(self) -> None: ...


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


class _Collector:
    def __init__(self) -> None:
        self.status = 0
        self.body = bytearray()
        self.ended: asyncio.Future[ApiError | None] = asyncio.get_running_loop().create_future()

    def on_head(self, status: int, headers: Headers) -> None:
        self.status = status

    def on_body(self, data: bytes) -> None:
        self.body += data

    def on_end(self, error: ApiError | None) -> None:
        if not self.ended.done():
            self.ended.set_result(error)


async def collect(transport: Transport, request: EngineRequest) -> tuple[int, bytes]:
    """The status and the body. Raises ApiError when there is no complete reply."""
    collector = _Collector()
    flow = transport.send(request, Inflating(collector))
    try:
        if error := await collector.ended:
            raise error
    finally:
        flow.close()
    return collector.status, bytes(collector.body)
