"""Could this text, which began where reasoning was due, still be the whole constrained answer?

Once the answer is no it stays no for every longer text, so the way the text is cut cannot matter.
"""

import math
import re
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING

from proxy.fixers.fixer import Context
from proxy.fixers.leaks import Edges
from proxy.fixers.reasoning_end import ReasoningEnd
from proxy.formats.almost_json import JsonDocument
from proxy.formats.tape import ignore
from proxy.request.turn import SPELLED_BRACKET

if TYPE_CHECKING:
    import regex

_REGEX_SECONDS = 0.01
_LONGEST_PATTERN = 4096
_MOST_REPEATS = 100_000
_REPEAT = re.compile(r"\{0*([1-9][0-9]*)")


class Candidate:
    """Any text could be the answer, until a marker ends the reasoning."""

    def __init__(self, context: Context, end: ReasoningEnd) -> None:
        self._end = end
        self._edges = Edges(context.turn.family.leak_markers, context.buffer(), ignore)

    def admits(self, piece: str) -> bool:
        return not self._end.feed(piece)[1]

    def stands(self, whole: str) -> bool:
        """The verdict when the model has stopped, having written only this."""
        return not self._end.feed("", last=True)[1]


class JsonCandidate(Candidate):
    """A closing tag inside one of its strings is data, and does not end the reasoning."""

    def __init__(self, context: Context, end: ReasoningEnd) -> None:
        super().__init__(context, end)
        self._document = JsonDocument()

    def admits(self, piece: str) -> bool:
        return not any(
            kind == "prose" or (kind == "after" and text.strip("` \t\r\n"))
            for kind, text in self._document.feed(self._edges.feed(piece))
        )

    def stands(self, whole: str) -> bool:
        # A number or a word such as `true` is complete only once a character follows it.
        return self.admits(" ") and (
            self._document.scanner.complete or not self._end.feed(whole, last=True)[1]
        )


class RegexCandidate(Candidate):
    def __init__(self, context: Context, end: ReasoningEnd, pattern: str) -> None:
        super().__init__(context, end)
        self._pattern = pattern
        self._text = context.buffer()
        self._next_check = 0.0

    def admits(self, piece: str) -> bool:
        self._text.remember(self._edges.feed(piece))
        return super().admits(piece) and (self._text.size < self._next_check or self._could_match())

    def stands(self, whole: str) -> bool:
        return super().stands(whole) and self._could_match()

    def _could_match(self) -> bool:
        fits = _fits(self._text.peek().rstrip().replace(SPELLED_BRACKET, "<"), self._pattern, partial=True)
        # Each match starts from the top, so checks grow rarer to keep the total linear.
        self._next_check = math.inf if fits is None else self._text.size * 5 // 4
        return fits is not False


def breaks_pattern(answer: str, pattern: str) -> bool:
    return _fits(answer, pattern) is False


def _fits(answer: str, pattern: str, partial: bool = False) -> bool | None:
    """None if that cannot be told. Whitespace around the answer is not held against it."""
    if compiled := _compiled(pattern):
        with suppress(TimeoutError):
            forms = {answer, answer.strip()}
            return any(compiled.fullmatch(form, partial=partial, timeout=_REGEX_SECONDS) for form in forms)
    return None


@lru_cache(maxsize=32)
def _compiled(pattern: str) -> "regex.Pattern[str] | None":
    """None for a pattern that cannot be read here, or is too costly: the library unrolls counted repeats."""
    if len(pattern) > _LONGEST_PATTERN or math.prod(map(int, _REPEAT.findall(pattern))) > _MOST_REPEATS:
        return None
    import regex

    try:
        return regex.compile(pattern, cache_pattern=False)
    except (regex.error, RecursionError, OverflowError, ValueError, KeyError):
        return None
