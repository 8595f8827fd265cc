"""The most recent capture lines, bounded in number and in bytes."""

from itertools import count

_MOST_BYTES = 64 << 20


class Ring:
    def __init__(self, most_lines: int, most_bytes: int = _MOST_BYTES) -> None:
        self.most_lines = most_lines
        self._most_bytes = most_bytes
        self._bytes = 0
        self._numbers = count(1)
        self.lines: dict[int, bytes] = {}  # oldest first; callers choose request ids, so those may repeat

    def add(self, line: bytes) -> None:
        self.lines[next(self._numbers)] = line
        self._bytes += len(line)
        while len(self.lines) > self.most_lines or self._bytes > self._most_bytes:
            self._bytes -= len(self.lines.pop(next(iter(self.lines))))
