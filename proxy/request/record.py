"""What is known about one request: the source of its log line, its metrics and its nvext timing."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, Protocol, get_args

from proxy.request.options import Fault
from proxy.wire.errors import ApiError
from proxy.wire.jsonio import JsonObject

Repairs = Counter[tuple[str, str]]  # by fixer and kind

# An empty one needs no __init__, which is slow Python.
_new_counter: Callable[[], Counter[Any]] = partial(Counter.__new__, Counter)


FIRST_ATTEMPT = "first"
_FAULTS = get_args(Fault)


@dataclass(slots=True)
class Attempt:
    """One try at the engine. Its times are seconds since the request arrived."""

    cause: str  # FIRST_ATTEMPT, or why the engine was asked again
    start_secs: float
    end_secs: float | None = None
    outcome: Literal["ok", "error", "client_left"] | Fault | None = None  # None while it runs


class Traced(Protocol):
    """The spans of one request."""

    def begin_attempt(self, engine: str | None, model: str | None) -> dict[str, str]:
        """Returns the headers that carry the attempt's span to the engine."""

    def end(self, record: "Record") -> None: ...


@dataclass(slots=True)
class Record:
    """It never holds a prompt, output or key."""

    api: str  # one of a few fixed names, so fit for a metric label
    path: str
    request_id: str
    engine_id: str | None = None
    response_id: str | None = None
    traceparent: str | None = None
    model: str | None = None  # as the engine lists it, so fit for a metric label
    client: str | None = None  # its kind, one of a few fixed names
    stream: bool = False
    buffered_bytes: int = 0  # of its body, while that is in memory

    received_at: float = field(default_factory=time.time)
    started: float = field(default_factory=time.monotonic)
    first_token_secs: float | None = None
    duration_secs: float | None = None

    rewrites: list[str] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)
    message_hashes: list[str] | None = None
    repairs: Repairs = field(default_factory=_new_counter)
    guidance: str | None = None  # what became of the grammar for its calls, if one was due
    call_checks: Counter[str] = field(default_factory=_new_counter)  # by how each call fits its schema
    doubts: Counter[str] = field(default_factory=_new_counter)  # the calls in doubt, by kind

    token_events: int = 0  # the engine's events that carried output
    usage: JsonObject | None = None
    usage_is_partial: bool = False  # the engine gave no count of an attempt, as of one that was stopped
    finish_reasons: list[str] = field(default_factory=list)
    outcome: str | None = None  # once it has ended, if it is a generation
    status: int | None = None  # None when the client left before it got one
    observed: bool = False  # the rewrites and repairs were only counted
    answered: bool = False  # SDKs hang up as soon as they have the last event, and that is not leaving
    client_left: bool = False
    error: ApiError | None = None  # of the last attempt, or the proxy's own refusal
    attempts: list[Attempt] = field(default_factory=list)
    unrepaired: Counter[str] = field(default_factory=_new_counter)  # choices that are still wrong, by kind
    echoed_bytes: int = 0  # of the parts that its reply repeats, which stay in memory to the end
    spans: Traced | None = None

    def elapsed(self) -> float:
        return time.monotonic() - self.started

    def was_tried_again(self) -> bool:
        """Or would have been, had --recover seen a way to."""
        attempts = self.attempts
        return len(attempts) > 1 or (bool(attempts) and attempts[0].outcome in _FAULTS)

    def named_repairs(self) -> dict[str, int]:
        return {f"{fixer}.{kind}": count for (fixer, kind), count in self.repairs.items()}

    def complete_usage(self) -> JsonObject | None:
        return None if self.usage_is_partial else self.usage

    def tokens(self, kind: str) -> int | None:
        """A count from the engine's usage, such as "prompt_tokens"."""
        count = self.usage.get(kind) if self.usage else None
        return count if type(count) is int and count >= 0 else None

    def cached_tokens(self) -> int | None:
        details = self.usage.get("prompt_tokens_details") if self.usage else None
        count = details.get("cached_tokens") if isinstance(details, dict) else None
        return count if type(count) is int and count >= 0 else None
