"""The most recent capture lines, bounded in number and in bytes."""

import os
from itertools import count

_MOST_BYTES = 64 << 20
# Inside a JSON string these quotes would be escaped, so no request's text can spell it.
_TURNED_AWAY = b'"turned_away":true'
_HEAD_BYTES = 100


class Ring:
    def __init__(self, most_lines: int, most_bytes: int = _MOST_BYTES) -> None:
        self.most_lines = most_lines
        self.run = os.urandom(6).hex()  # numbers start again with each ring, and with this they never repeat
        self._most_bytes = most_bytes
        self._bytes = 0
        self._numbers = count(1)
        self._turned_away: dict[int, None] = {}  # oldest first
        self.lines: dict[int, bytes] = {}  # oldest first; callers choose request ids, so those may repeat

    def add(self, line: bytes) -> None:
        number = next(self._numbers)
        self.lines[number] = line
        self._bytes += len(line)
        if _TURNED_AWAY in line[:_HEAD_BYTES]:
            self._turned_away[number] = None
        while len(self.lines) > self.most_lines or self._bytes > self._most_bytes:
            # A flood of 401s or 429s must not push out the requests that led up to it.
            is_flooded = len(self._turned_away) > max(self.most_lines // 2, 1)
            oldest = next(iter(self._turned_away if is_flooded else self.lines))
            self._turned_away.pop(oldest, None)
            self._bytes -= len(self.lines.pop(oldest))

    def id_of(self, number: int) -> str:
        return f"{self.run}-{number}"
