"""Trimming framing tokens from the two ends of a text that arrives in pieces."""

from collections.abc import Callable

from proxy.formats.held import Held
from proxy.formats.markers import Markers


class Edges:
    """Tokens in the middle are data. Whitespace is never held, except behind a token that may be the end."""

    __slots__ = ("_at_start", "_count", "_run", "_tail", "holding", "tokens")

    def __init__(
        self, tokens: Markers, run: Held, count: Callable[[str], None], trim_start: bool = True
    ) -> None:
        self.tokens = tokens
        self._count = count
        self._at_start = trim_start
        self._run = run  # tokens and whitespace, with nothing else after them yet
        self._tail = ""  # could still become a token
        self.holding = False  # whether `_run` or `_tail` has text

    def feed(self, text: str) -> str:
        if not self.holding and not self.tokens.may_start(text):  # most pieces
            self._at_start = self._at_start and not text.strip()
            return text
        text, kept, at = self._tail + text, "", 0
        while True:
            start, token = self.tokens.find(text, at)
            if start > at:
                kept += self._read_plain(text[at:start])
            if not token:
                self._tail = text[start:]
                self.holding = bool(self._tail or self._run.size)
                return kept
            if self._at_start:
                self._count("leading_token")
            else:
                kept += self._hold(token)
            at = start + len(token)

    def end(self) -> str:
        """The held text that must still go out when the channel ends."""
        if self._tail:
            return self.release()
        self.holding = False
        if self._run.take():
            self._count("trailing_token")
        return ""

    def release(self) -> str:
        text, self._tail = self._run.take() + self._tail, ""
        self.holding = False
        return text

    def _read_plain(self, text: str) -> str:
        if text.isspace():
            return self._hold(text) if self._run.size else text
        self._at_start = False
        return self._run.take() + text if self._run.size else text

    def _hold(self, text: str) -> str:
        if self._run.add(text):
            return ""
        self._count("overflow")
        return self._run.take()
