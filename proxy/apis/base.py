"""What a client API provides."""

from collections.abc import Callable
from dataclasses import dataclass
from types import MethodType
from typing import Literal, Protocol

from proxy.catalog.target import Target
from proxy.request.changes import Changes
from proxy.request.options import Options
from proxy.request.record import Record
from proxy.rewrites.draft import Draft
from proxy.wire.errors import ApiError
from proxy.wire.frames import Frame
from proxy.wire.jsonio import JsonObject

# Stands for a token's text in a sample frame. JSON spells it one way only, and no engine writes it.
PLACEHOLDER = "tokenmend-placeholder-5f1c9e"

Shortcut = Callable[[bytes], bytes]  # a token's text, still JSON-escaped -> the client's bytes, maybe none


class Encoder(Protocol):
    """Writes one reply. It reads each part's `fixed` events."""

    @property
    def error(self) -> ApiError | None:
        """Set by `end`, if the API has no other way to say that the reply failed."""

    def frame(self, frame: Frame) -> bytes:
        """The client's events for one frame of a stream; maybe none."""

    def shortcut(self, sample: Frame) -> Shortcut | Literal["as_it_came"] | None:
        """A quick way to do what `frame` would for frames like this one, whose one event is PLACEHOLDER.

        It is used until `frame` next gets an event for that choice. None declines. A native API is also
        asked about a frame with no event, and its shortcuts are kept while the engine's envelope lasts.
        """

    def keep_alive(self) -> bytes: ...

    def end(self, error: ApiError | None) -> bytes:
        """The end of the stream. Every choice has had its Finish."""

    def whole(self, frame: Frame) -> bytes:
        """The JSON body of a reply that is not streamed."""


MakeEncoder = Callable[[Record], Encoder]  # a second try makes none, since it adds to an earlier reply


@dataclass(frozen=True)
class Api:
    name: str
    # Checks and rewrites a request, given its X-Request-Id header. Raises ApiError.
    begin: Callable[[JsonObject, str | None, Target, Options, Changes], tuple[Draft, MakeEncoder]]
    error_body: Callable[[ApiError], bytes]
    engine_path: str = "/v1/chat/completions"
    native: bool = False  # the engine speaks it too, so what needs no change keeps its bytes
    repaired: bool = True
    id_headers: tuple[str, ...] = ("x-request-id",)  # where its SDKs look for the request id
    # For a route that only counts the prompt's tokens: the body of its reply.
    count_body: Callable[[int], bytes] | None = None


def fill_in(template: bytes) -> Shortcut:
    """The shortcut that puts each text where `template` has PLACEHOLDER."""
    # A search for one byte is the quickest, and JSON never holds a raw NUL.
    # MethodType binds the first argument as functools.partial would, and is cheaper to call.
    return MethodType(template.replace(PLACEHOLDER.encode(), b"\0").replace, b"\0")
