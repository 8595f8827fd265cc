"""Finding markers in text that arrives in pieces, and the buffer for text that waits for a decision."""

import re
from collections.abc import Callable, Iterable
from functools import cache
from typing import cast

_FIRST_LETTERS = re.compile(r"\W+\w{1,4}")
_LAST_WORD = re.compile(r"\w+[^\w\s]+$")


class Markers:
    """A set of markers. Where one is the start of another, the shorter wins. All requests share it."""

    def __init__(self, markers: tuple[str, ...]) -> None:
        self.stops = frozenset(marker[:2] for marker in markers)  # for a Lane
        self._stop = re.compile(any_of(marker[0] for marker in markers))
        self.may_start = self._stop.search  # somewhere in a text
        self._whole = re.compile("|".join(map(re.escape, sorted(markers, key=len))) or "(?!)")
        self._prefixes = {marker[:size] for marker in markers for size in range(1, len(marker))}
        self.longest = max(map(len, markers), default=0)
        self._nests = any(inner in outer[1:-1] for outer in markers for inner in markers)

    def find(self, text: str, at: int = 0) -> tuple[int, str]:
        """The first marker from `at` on, and where it starts.

        With none, the marker is empty and the position is that of the tail that could still become one.
        """
        stop = self._stop.search(text, at)
        if stop is None:
            return len(text), ""
        whole = self._whole.search(text, stop.start())
        if whole and not self._nests:
            return whole.start(), whole[0]
        # A marker inside an unfinished one waits for that, or the answer would depend on the cut.
        end = whole.start() if whole else len(text)
        for tail in self._stop.finditer(text, max(stop.start(), len(text) - self.longest), end):
            if text[tail.start() :] in self._prefixes:
                return tail.start(), ""
        return end, whole[0] if whole else ""

    def match(self, text: str, at: int) -> str | None:
        """The marker that starts at `at`: empty if none does, and None if that takes more text to tell."""
        if whole := self._whole.match(text, at):
            return whole[0]
        return None if at == len(text) or text[at : at + self.longest] in self._prefixes else ""

    def removed_from(self, text: str, gap: str = "") -> str:
        return self._whole.sub(gap, text)


@cache
def markers_of(*markers: str) -> Markers:
    """For a profile's markers only, never for text that a model or a client wrote: each is kept for good."""
    return Markers(markers)


def any_of(texts: Iterable[str]) -> str:
    """A pattern for one of them, the longest first."""
    return "|".join(map(re.escape, sorted(set(filter(None, texts)), key=len, reverse=True))) or "(?!)"


def always_matching(pattern: str) -> Callable[[str, int], re.Match[str]]:
    """The `match` of a pattern that also matches the empty text."""
    return cast(Callable[[str, int], re.Match[str]], re.compile(pattern, re.DOTALL).match)


def pieces_of(markers: Iterable[str]) -> re.Pattern[str]:
    """Finds a marker, or what a slip leaves of one: `</para` and `parameter>` of `</parameter>`."""
    pieces = []
    for marker in filter(lambda marker: len(marker.strip()) > 2, markers):
        ends = _FIRST_LETTERS.match(marker), _LAST_WORD.search(marker)
        pieces += [marker if marker[0].isalnum() else marker[:-1], *(end[0] for end in ends if end)]
    return re.compile(any_of(pieces))


class Held:
    __slots__ = ("_parts", "limit", "size")

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._parts: list[str] = []
        self.size = 0

    def add(self, text: str) -> bool:
        """Keeps the text. False means that the limit is passed, and the owner must stop holding."""
        self._parts.append(text)
        self.size += len(text)
        return self.size <= self.limit

    def remember(self, text: str) -> None:
        """For a copy of text that has gone out already: beyond the limit it is simply not kept."""
        if self.size <= self.limit:
            self._parts.append(text)
            self.size += len(text)

    def peek(self) -> str:
        self._parts = ["".join(self._parts)]
        return self._parts[0]

    def take(self) -> str:
        text = "".join(self._parts)
        self._parts.clear()
        self.size = 0
        return text

    def take_last(self, size: int) -> str:
        """Costs time for the part that is taken, not for all that is held."""
        parts: list[str] = []
        self.size -= size
        while size > 0:
            parts.append(self._parts.pop())
            size -= len(parts[-1])
        text = "".join(reversed(parts))
        if size:
            self._parts.append(text[:-size])
        return text[-size:]

    @property
    def is_full(self) -> bool:
        return self.size > self.limit
