"""What the server needs from a transport.

Replies are pushed: a transport calls its receiver from the event loop, and no task wakes for a token.
Whatever it speaks to the engine, it hands over what an OpenAI-compatible server would have sent.
"""

from dataclasses import dataclass
from typing import Literal, Protocol

from proxy.catalog.target import Target
from proxy.config import Config
from proxy.rewrites import Prepared
from proxy.wire.errors import ApiError

Headers = list[tuple[str, str]]  # names in lower case
# Of the last discovery. It is incomplete if the engine was too busy or broken to answer a question.
Standing = Literal["holds", "incomplete", "changed"]


@dataclass(slots=True)
class EngineRequest:
    method: str
    path: str  # percent-encoded, with its query
    headers: Headers
    body: bytes | None = None  # None: write `prepared.body`
    prepared: Prepared | None = None  # for a generation that the proxy has read
    fallback: bytes | None = None  # the client's body, while the engine may still refuse the request

    def keep_only_bytes(self) -> None:
        """A transport calls it once it has read `prepared.body`, which takes many times the memory."""
        if self.prepared:
            self.prepared.body = {}

    def let_go(self) -> None:
        """Frees the prompt, once the engine has begun its reply."""
        self.body = self.fallback = None
        self.keep_only_bytes()


class Flow(Protocol):
    """A reply on its way."""

    def pause(self) -> None: ...

    def resume(self) -> None: ...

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

    async def recheck(self, authorization: str | None) -> Standing:
        """A cheap look at whether the last discovery is still right. Raises ApiError."""

    async def healthy(self, target: Target | None) -> bool:
        """The engine's cheap check."""

    def send(self, request: EngineRequest, receiver: Receiver) -> Flow:
        """The receiver is not called before this returns."""

    async def count_tokens(self, request: EngineRequest, target: Target) -> int:
        """The length of the prompt that `send` would give the model. Raises ApiError."""

    async def close(self) -> None: ...
