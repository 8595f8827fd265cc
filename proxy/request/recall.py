"""One request's view of the store: what it has looked up, and what it leaves there."""

from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from typing import Literal

from xxhash import xxh3_128, xxh3_128_digest

from proxy.request.written import Written
from proxy.wire.errors import ApiError
from proxy.wire.large_json import LARGE_BYTES

# A key is one of these, then a digest of the client's key, then a digest of the entry's name.
REASONING, ITEM, OUTPUT, INPUT, RESPONSE = b"t", b"i", b"o", b"I", b"R"
BULKY = (INPUT, RESPONSE)  # they hold prompts, and so are many times the size of the others
CALLER_BYTES, KEY_BYTES = 15, 32
MOST_KEYS = 8192  # in one look-up

Sought = Literal["reasoning", "item", "response"]
Keys = tuple[bytes, ...]
Values = list[bytes | None]


class NotReadyError(Exception):
    """The request must be read again: after `keys` are fetched, or, with none, where large ones are read."""

    def __init__(self, sought: Sought, keys: Keys) -> None:
        self.sought, self.keys = sought, keys


class Recall:
    """Each look-up is made once, so every attempt has the same history whatever happens to the store.

    A thread may use it. `read` is None for a store that has to be awaited.
    """

    request = b""  # the client's bytes
    found_bytes = 0
    may_keep = True  # false after `store: false`
    conversation: xxh3_128 | None = None  # its digest, if the reply's reasoning is to be kept
    shows_ids = True  # a legacy `function_call` has none

    def __init__(
        self,
        identify: Callable[[], bytes],
        read: Callable[[Keys], Values] | None,
        most_entry_bytes: int,
        most_found_bytes: int,
    ) -> None:
        self._identify = identify
        self._read = read
        self._most_found_bytes = most_found_bytes
        self.most_entry_bytes = most_entry_bytes
        self.found: dict[Keys, Values] = {}
        self.lookups: dict[tuple[str, str], int] = defaultdict(int)  # by what was sought, and the outcome
        self.unsaved: dict[bytes, bytes] = {}
        self.attempts: list[Written] = []  # those whose text is the reply's
        self.call_ids: dict[str, str] = {}  # the client's, where its API had to replace the model's

    @cached_property
    def caller(self) -> bytes:
        """The digest of the client's key, which most requests never need."""
        return self._identify()

    def key(self, kind: bytes, name: str) -> bytes:
        return kind + self.caller + xxh3_128_digest(name.encode(errors="surrogatepass"))

    def get(self, sought: Sought, keys: Keys) -> Values:
        """Raises NotReadyError, or ApiError if it is too much for one request."""
        if (values := self.found.get(keys)) is not None:
            return values
        if self._read is None:
            raise NotReadyError(sought, keys)
        self.add(sought, keys, values := self._read(keys))
        if self.found_bytes > LARGE_BYTES:
            raise NotReadyError(sought, ())
        return values

    def add(self, sought: Sought, keys: Keys, values: Values) -> None:
        self.found[keys] = values
        misses = values.count(None)
        self.lookups[sought, "hit"] += len(values) - misses
        self.lookups[sought, "miss"] += misses
        self.found_bytes += sum(map(len, filter(None, values)))
        if len(self.request) + self.found_bytes > self._most_found_bytes:
            message = f"With its stored history, the request is larger than {self._most_found_bytes} bytes."
            raise ApiError(413, message, code="request_too_large")

    def joined(self) -> bytes:
        """The request and all that was found for it, to measure what reading them takes."""
        return b"".join(
            [self.request, *(value for values in self.found.values() for value in values if value)]
        )

    def keep(self, key: bytes, value: bytes) -> None:
        if len(value) <= self.most_entry_bytes:
            self.unsaved[key] = value

    def let_go(self) -> None:
        """Once no other attempt can follow."""
        self.request = b""
        self.found.clear()
