"""One request with its prompts and output, kept only when the inspector or a capture is on."""

from dataclasses import dataclass, field

from proxy.catalog.target import Target
from proxy.request.recall import Values
from proxy.request.record import Record
from proxy.rewrites.draft import Draft

MOST_BYTES = 4 << 20  # of each body


@dataclass(slots=True)
class Transcript:
    """The start of what one side sent."""

    kept: bytearray = field(default_factory=bytearray)
    size: int = 0  # of all of it, kept or not

    def add(self, data: bytes) -> None:
        self.kept += data[: MOST_BYTES - len(self.kept)]
        self.size += len(data)

    @property
    def cut(self) -> bool:
        return self.size > MOST_BYTES


@dataclass(slots=True)
class TracedAttempt:
    draft: Draft | None
    engine_status: int | None
    from_engine: Transcript


@dataclass(slots=True)
class Trace:
    """It holds no headers. A request that was refused early has only its first fields."""

    record: Record
    request: bytes  # the client's body
    observed: bool = False  # the engine got `request`, and `to_client` is what the client would have got
    target: Target | None = None
    draft: Draft | None = None
    engine_status: int | None = None
    from_engine: Transcript = field(default_factory=Transcript)  # SSE or JSON, Chat-shaped also over gRPC
    to_client: Transcript = field(default_factory=Transcript)
    earlier: list[TracedAttempt] = field(default_factory=list)  # the fields above are the latest attempt's
    recalled: list[Values] | None = None  # what each look-up in the store gave; None with no store
    keys: list[str] = field(default_factory=list, repr=False)  # only so that they can be hidden in an error

    @property
    def attempts(self) -> list[TracedAttempt]:
        return [*self.earlier, TracedAttempt(self.draft, self.engine_status, self.from_engine)]

    def next_attempt(self) -> None:
        if self.record.attempts:
            self.earlier = self.attempts
            self.engine_status, self.from_engine = None, Transcript()
