"""What is derived from a schema is cached by the memory that it takes, since callers choose the schemas."""

import threading
from collections import OrderedDict
from typing import Generic, TypeVar

_Value = TypeVar("_Value")

_ENTRY_BYTES = 512
_MOST_ENTRIES = 4096  # or small schemas that differ with each request would fill all the room


class SizedCache(Generic[_Value]):
    """Drops the least recently used. Threads may share it."""

    def __init__(self, most_bytes: int) -> None:
        self._room = most_bytes
        self._entries: OrderedDict[bytes, tuple[_Value, int]] = OrderedDict()
        self._lock = threading.Lock()

    def __getitem__(self, source: bytes) -> _Value:
        with self._lock:
            self._entries.move_to_end(source)
            return self._entries[source][0]

    def put(self, source: bytes, value: _Value, value_bytes: int) -> None:
        size = _ENTRY_BYTES + len(source) + value_bytes
        with self._lock:
            if source not in self._entries:
                self._entries[bytes(memoryview(source))] = value, size  # orjson's bytes have room to spare
                self._room -= size
            while self._room < 0 or len(self._entries) > _MOST_ENTRIES:
                _, (_, freed) = self._entries.popitem(last=False)
                self._room += freed
