"""Streams an array or object for as long as it is strict JSON, stopping only where it could be closed."""

import re

from proxy.formats.held import Held
from proxy.formats.json_scanner import JsonScanner
from proxy.formats.literals import python_literal

_VALID_ESCAPES = re.compile(r'(?:[^\\]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+')
_STARTED_ESCAPE = re.compile(r"(?:\\(?:u[0-9a-fA-F]{0,3})?)?")
_SCALAR_PARTS = frozenset(("string_start", "string", "string_end", "atom_end"))


class JsonPrefix:
    """Nothing goes out before the first scalar, since `[draft]` and `['a']` also start with a bracket."""

    def __init__(self, held: Held) -> None:
        self._held = held  # the text behind what has gone out
        self._sent = held.sibling()  # a copy
        self._scanner = JsonScanner()
        self._opened = ""  # the closers of the containers that are open
        self._escape = ""  # one that the next piece completes
        self._is_strict = True
        self.is_forgotten = False  # more has gone out than the copy can hold
        self.closing = ""  # what would make JSON of all that has gone out
        self.is_full = False  # the owner must stop holding

    @property
    def has_started(self) -> bool:
        return self._sent.size > 0

    @property
    def streams_string(self) -> bool:
        return self._is_strict and self._scanner.in_string and not self._escape

    def feed(self, text: str) -> str:
        """What can go out now."""
        text, self._escape = self._escape + text, ""
        out, end = "", 0
        if self._is_strict:
            valid = _VALID_ESCAPES.match(text)
            out, end = self._scan(text[: valid.end() if valid else 0])
            self._is_strict = not (self._scanner.ended or self.is_full)
        if self._is_strict and _STARTED_ESCAPE.fullmatch(text, end):
            self._escape = text[end:]
        else:
            self._is_strict = False
            self.is_full = not self._held.add(text[end:])
        if out:
            self.is_forgotten = self.is_forgotten or not self._sent.add(out)
        return out

    def _scan(self, text: str) -> tuple[str, int]:
        """What can go out, and how much of the text is dealt with."""
        tokens, _ = self._scanner.scan(text)
        out: list[str] = []
        end = 0
        for kind, piece in tokens:
            end += len(piece)
            if kind == "open":
                self._opened = ("}" if piece == "{" else "]") + self._opened
            elif kind == "close":
                self._opened = self._opened[1:]
            if kind in _SCALAR_PARTS or (kind == "close" and (out or self.has_started)):
                out.append(self._held.take() + piece)
                self.closing = '"' * (kind in ("string_start", "string")) + self._opened
            elif not self._held.add(piece):
                self.is_full = True
                break
        return "".join(out), end

    def take_rest(self) -> str:
        """The text that has not gone out."""
        rest, self._escape = self._held.take() + self._escape, ""
        return rest

    @property
    def sent(self) -> str:
        """Nothing, if it was too long to keep."""
        return "" if self.is_forgotten else self._sent.peek()

    def completion(self, literal: str) -> str | None:
        """What makes the text that has gone out equal this JSON, which `python_literal` has spelled."""
        closed = python_literal(self.sent + self.closing)
        start = closed and closed.removesuffix(self.closing)
        return literal[len(start) :] if start and literal.startswith(start) else None
