"""Escapes what a JSON string may not hold raw: control characters, and backslashes that start no escape."""

import json
import re
from collections.abc import Callable

from proxy.formats.almost_json import backslashes_in, with_backslashes_escaped
from proxy.formats.held import Held
from proxy.formats.json_scanner import Kind, Token

_SPECIAL = re.compile(r"[\\\x00-\x1f]")
_CONTROL = re.compile(r"[\x00-\x1f]")
_ESCAPE_OR_CONTROL = re.compile(r"\\[^\x00-\x1f]|(\\?[\x00-\x1f])")
_WHOLE_ESCAPES = re.compile(r"(?:[^\\]++|\\(?!u[0-9a-fA-F]{0,3}\Z).)*+", re.DOTALL)


class StringEscapes:
    """A string is held from its first stray backslash, since a later valid escape leaves it as written.

    That backslash itself need not wait: whatever it turns out to be, its JSON starts with one.
    """

    def __init__(self, held: Held, count: Callable[[str], None]) -> None:
        self._held = held
        self._count = count
        self._kind: Kind = "string"
        self._unfinished = ""  # an escape that the next piece completes
        self._is_ahead = False  # the backslash with which the waiting text starts has gone out
        self._as_written = False  # the string's backslashes stay, as it has a valid escape

    @property
    def holding(self) -> bool:
        return bool(self._unfinished or self._held.size)

    def feed(self, tokens: list[Token], source: str) -> list[Token]:
        if not (self._as_written or self.holding or _SPECIAL.search(source)):
            return tokens
        out: list[Token] = []
        for token in tokens:
            kind, text = token
            if kind in ("string", "key"):
                self._kind = kind
                text = self._unfinished + text
                whole = _WHOLE_ESCAPES.match(text)
                end = whole.end() if whole else 0
                self._unfinished = text[end:]
                self._read(text[:end], out)
                if self._unfinished and not (self._is_ahead or self._held.size):
                    out.append((kind, "\\"))
                    self._is_ahead = True
                continue
            if kind in ("string_end", "key_end"):
                self._end_string(out)
            out.append(token)
        return out

    def release(self) -> list[Token]:
        """Of a string that never ended."""
        out: list[Token] = []
        self._write(self._held.take() + self._unfinished, out)
        self._unfinished = ""
        return out

    def _read(self, text: str, out: list[Token]) -> None:
        if not self._as_written and (self._held.size or "\\" in text):
            self._as_written, has_stray = backslashes_in(text)
            if not self._as_written and (has_stray or self._held.size):
                if self._held.add(text):
                    return
                self._count("overflow")
                self._as_written, text = True, ""
            text = self._held.take() + text
        self._write(text, out)

    def _end_string(self, out: list[Token]) -> None:
        if self._unfinished:
            self._read(self._unfinished, out)
        if self._held.size:
            self._count("backslash")
            self._write(with_backslashes_escaped(self._held.take()), out)
        self._as_written, self._unfinished = False, ""

    def _write(self, text: str, out: list[Token]) -> None:
        if _CONTROL.search(text):
            self._count("control_character")
            text = _ESCAPE_OR_CONTROL.sub(
                lambda match: json.dumps(match[1])[1:-1] if match[1] else match[0], text
            )
        if text and self._is_ahead:
            text, self._is_ahead = text[1:], False
        if text:
            out.append((self._kind, text))
