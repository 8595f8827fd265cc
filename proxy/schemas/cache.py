"""What is derived from a schema is cached by the memory that it takes, since callers choose the schemas."""

from collections.abc import Hashable
from typing import Any

from cachetools import LRUCache

_ENTRY_BYTES = 512
_MOST_ENTRIES = 4096  # or small schemas that differ with each request would fill all the room


def by_memory(most_bytes: int) -> "LRUCache[Hashable, tuple[Any, int]]":
    """For a function that returns a value, and the bytes that it and its source take."""
    least = most_bytes // _MOST_ENTRIES
    return LRUCache(most_bytes, getsizeof=lambda entry: max(_ENTRY_BYTES + entry[1], least))


def source_key(source: bytes, *_: object) -> bytes:
    """A copy, since orjson's bytes have room to spare."""
    return bytes(memoryview(source))
