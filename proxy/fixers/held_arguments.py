"""The parts of a call's arguments that wait, since a repair may yet change them."""

import re
from collections.abc import Callable
from operator import itemgetter

from proxy.fixers.whole_arguments import WRAPPER_KEYS
from proxy.formats.almost_json import backslashes_in, with_backslashes_escaped, with_controls_escaped
from proxy.formats.json_scanner import Token, TokenKind
from proxy.formats.markers import Held, always_matching

_WRAPPER_LITERALS = tuple(f'"{key}"' for key in WRAPPER_KEYS)
_text_of = itemgetter(1)

_SPECIAL = re.compile(r"[\\\x00-\x1f]")
_whole_escapes = always_matching(r"(?:[^\\]++|\\(?!u[0-9a-fA-F]{0,3}\Z).)*+")


class HeldTokens:
    """A comma and a number wait for the next token. All waits if it is no object, or may be a wrapper."""

    def __init__(self, limit: int, is_declared: Callable[[str], bool]) -> None:
        self.sent = Held(limit)  # a copy, complete while it is within the limit
        self.held: list[Token] = []
        self.room = limit  # for what is held
        self._is_declared = is_declared
        self._opened = False
        self._first_key: str | None = ""  # None once it is known
        self._holds_all = False

    def written(self) -> str | None:
        """The text so far. None if it was too long to keep."""
        return None if self.sent.is_full else self.sent.peek() + "".join(map(_text_of, self.held))

    def feed(self, tokens: list[Token]) -> list[Token]:
        out: list[Token] = []
        for token in tokens:
            kind, text = token
            if self._holds_all or (self._first_key is not None and self._holds_start(token)):
                waits = True
            elif kind == "gap":
                waits = text[0] == "," or (bool(self.held) and text.isspace())
            else:
                waits = kind in ("atom", "atom_end", "prose")
                if kind == "atom" and self.held and self.held[-1][0] == "gap":  # the next item of a list
                    self._release(out)
            if waits:
                self.held.append(token)
                self.room -= len(text)
                continue
            if self.held:
                self._release(out)
            out.append(token)
        self.sent.remember("".join(map(_text_of, out)))
        return out

    def _release(self, out: list[Token]) -> None:
        out += self.held
        self.held, self.room = [], self.sent.limit

    def _holds_start(self, token: Token) -> bool:
        kind, text = token
        if not self._opened:
            self._opened = text == "{"
            self._holds_all = not self._opened and kind != "gap"
            return self._holds_all
        if kind == "gap":
            return False
        key = f"{self._first_key}{text}"
        if kind == "key" and any(literal.startswith(key) for literal in _WRAPPER_LITERALS):
            self._first_key = key
            return True
        self._first_key = None
        self._holds_all = key in _WRAPPER_LITERALS and not self._is_declared(key[1:-1])
        return self._holds_all


class StringEscapes:
    """A string is held from its first stray backslash, since a later valid escape leaves it as written.

    That backslash itself need not wait: whatever it turns out to be, its JSON starts with one.
    """

    def __init__(self, held: Held, count: Callable[[str], None]) -> None:
        self._held = held
        self._count = count
        self._kind: TokenKind = "string"
        self._unfinished = ""  # an escape that the next piece completes
        self._is_ahead = False  # the backslash with which the waiting text starts has gone out
        self._as_written = False  # the string's backslashes stay, as it has a valid escape

    @property
    def holding(self) -> bool:
        return bool(self._unfinished or self._held.size)

    def feed(self, tokens: list[Token], source: str) -> list[Token]:
        if not (self._as_written or self._unfinished or self._held.size or _SPECIAL.search(source)):
            return tokens
        out: list[Token] = []
        for token in tokens:
            kind, text = token
            if kind in ("string", "key"):
                self._kind = kind
                text = self._unfinished + text
                end = _whole_escapes(text, 0).end()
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
        if (escaped := with_controls_escaped(text)) != text:
            self._count("control_character")
            text = escaped
        if text and self._is_ahead:
            text, self._is_ahead = text[1:], False
        if text:
            out.append((self._kind, text))
