"""Values in Python's syntax or Gemma's become JSON as they arrive. They are parsed, never evaluated.

A backslash means what it does in JSON, so `'D:\\2031\\apples'` is a path, with no octal escape or bell.
Beyond that, only the escapes that Python itself prints are read. A string with an escape and a backslash that
starts none has no single reading.
"""

import json
import math
import re
import sys
from contextlib import suppress

from proxy.events import CallArgs, Lane
from proxy.formats.json_scanner import NUMBER
from proxy.formats.markers import Markers, markers_of
from proxy.formats.tape import Mismatch, ParserContext, Reading, Tape

quoted = json.JSONEncoder(ensure_ascii=False).encode

_DEEPEST = 64
_KEY = re.compile(r"""[^=:,(){}\[\]"'<\n]*""")
_PYTHON_ATOM = re.compile(r"[\w.+-]*")
_BARE_TEXT = re.compile(r"[^,}\]<]*")
_BARE_TEXT_IN_PARENTHESES = re.compile(r"[^,)}\]<]*")
_HEX = re.compile("[0-9a-fA-F]*")
_PRINTED_CODE = re.compile(r"x(?:[01].|7f|a[0d])|u.{4}|U00(?:0.|10).{4}")  # not the x64 or x86 of a path
_LONG_QUOTES = markers_of('"""', "'''")
_WORDS = {"True": "true", "False": "false", "None": "null", "true": "true", "false": "false", "null": "null"}
_ESCAPES = dict(zip("\\'\"bfnrt", "\\'\"\b\f\n\r\t", strict=True))
_HEX_DIGITS = {"x": 2, "u": 4, "U": 8}
_CLOSERS = {"[": "]", "(": ")", "{": "}"}
_BEFORE_STRING = (":", "[", ",", "{")
_AFTER_STRING = (",", "}", "]", ":", "<", "")  # "<" starts the call's closer, where the brace is lost


class LiteralReader:
    """With a `quote`, strings are raw text between two of it, and keys and words need none."""

    def __init__(self, tape: Tape, quote: str = "") -> None:
        self._tape = tape
        self._quote = markers_of(quote) if quote else None
        self._closers: list[str] = []  # of the containers that are open
        self._last = ""  # the string's last character so far, apart from whitespace
        self.parts: list[str] = []

    def _write(self, json_text: str) -> None:
        """The JSON for what has been taken from the tape."""
        self.parts.append(json_text)

    def _write_string(self, text: str) -> None:
        self._write(quoted(text)[1:-1])

    def _string_lane(self, ends: Markers) -> Lane | None:
        call = self._tape.call
        return None if call is None else Lane(CallArgs, ends.stops, call, quotes=True)

    def value(self) -> Reading[None]:
        tape = self._tape
        first = yield from tape.after_space()
        if first in _CLOSERS:
            yield from self.container(first, ":" if first == "{" else "")
        elif not (yield from self._string()):
            bare_text = _BARE_TEXT_IN_PARENTHESES if self._closers[-1:] == [")"] else _BARE_TEXT
            word = (yield from tape.span(bare_text if self._quote else _PYTHON_ATOM)).strip()
            if word in ("r", "u") and not self._quote and (yield from self._string(raw=word == "r")):
                return
            if self._quote and word and not tape.ended:
                self._write(_WORDS.get(word) or (word if NUMBER.fullmatch(word) else quoted(word)))
            else:
                self._write(_WORDS.get(word) or _number(word))

    def container(self, opener: str, assigns: str) -> Reading[None]:
        """An object, if there are characters that assign values to keys; otherwise an array."""
        tape, closer = self._tape, _CLOSERS[opener]
        self._closers.append(closer)
        if len(self._closers) > _DEEPEST:
            raise Mismatch
        tape.take(opener)
        self._write("{" if assigns else "[")
        separator = ""
        while (following := (yield from tape.after_space())) != closer:
            if not following:
                raise Mismatch
            if separator:
                self._write(separator)
            if assigns:
                yield from self._key(assigns)
            yield from self.value()
            tape.check_room()
            separator = ", "
            if not (yield from tape.take_mark(",")) and (yield from tape.peek()) != closer:
                raise Mismatch
        tape.take(closer)
        self._write("}" if assigns else "]")
        self._closers.pop()

    def _key(self, assigns: str) -> Reading[None]:
        tape = self._tape
        is_string = assigns == ":" and (yield from self._string())
        key = "" if is_string else (yield from tape.span(_KEY)).strip()
        if not ((is_string or key) and (yield from tape.take_mark(assigns))):
            raise Mismatch
        self._write(": " if is_string else f"{quoted(key)}: ")

    def _string(self, raw: bool = False) -> Reading[bool]:
        """False if no string comes next."""
        tape = self._tape
        if self._quote and (quote := (yield from tape.ahead(self._quote))):
            ends = self._quote
        elif (quote := (yield from tape.peek())) in ('"', "'"):
            quote = (yield from tape.ahead(_LONG_QUOTES)) or quote
            ends = markers_of(quote, "\\")
        else:
            return False
        tape.take(quote)
        self._write('"')
        in_pair = False  # of quotes inside the string
        are_escapes: set[bool] = set()  # of its backslashes
        self._last = ""
        while end := (yield from tape.copy(ends, self._copied, lambda: self._string_lane(ends))):
            if end == "\\":
                tape.take(end)
                are_escapes.add((yield from self._escape(raw)))
                if len(are_escapes) > 1:
                    raise Mismatch
            elif ends is self._quote and (in_pair or not (yield from self._ends_string(end))):
                if not in_pair and self._last not in _BEFORE_STRING and self._closers[-1:] == ["]"]:
                    raise Mismatch  # it may as well end an item that has lost its comma
                in_pair = not in_pair and self._last in _BEFORE_STRING
                tape.skip(end)
                self._copied(end)
            else:
                break
        if not end:
            raise Mismatch
        tape.take(quote)
        self._write('"')
        return True

    def _ends_string(self, quote: str) -> Reading[bool]:
        """Raw text has no escapes, so a quote ends it only if the call goes on behind it."""
        tape = self._tape
        start = tape.position
        tape.take(quote)
        following = yield from tape.after_space()
        is_doubled = yield from tape.ahead(markers_of(quote))
        tape.back_to(start)
        return (following in _AFTER_STRING or [following] == self._closers[-1:]) and not is_doubled

    def _copied(self, text: str) -> None:
        self._last = text.rstrip()[-1:] or self._last
        self._tape.held.add(text)
        self._write_string(text)
        self._tape.check_room()

    def _escape(self, raw: bool) -> Reading[bool]:
        """False if the backslash that was taken starts none."""
        tape = self._tape
        code = tape.take((yield from tape.peek()))
        if not raw and code in _ESCAPES:
            self._write_string(_ESCAPES[code])
            return True
        if not raw and code in _HEX_DIGITS:
            code += yield from tape.span(_HEX, _HEX_DIGITS[code])
            if _PRINTED_CODE.fullmatch(code):
                self._write(json.dumps(chr(int(code[1:], 16)))[1:-1])  # escaped, as it may be half of a pair
                return True
        self._write_string("\\" + code)
        return False


def python_literal(text: str) -> str | None:
    """The JSON for a text that is one value in Python's syntax."""
    tape = Tape(ParserContext({}, markers_of(), sys.maxsize))
    tape.ended = True
    reader = LiteralReader(tape)
    try:
        tape.play(reader.value(), text)
    except Mismatch:
        return None
    return None if tape.take_unread() else "".join(reader.parts)


def _number(word: str) -> str:
    if NUMBER.fullmatch(word):
        return word
    with suppress(ValueError):
        return str(int(word, 0))
    with suppress(ValueError):
        if not word.lstrip("+-").isdigit() and math.isfinite(number := float(word)):
            return repr(number)
    raise Mismatch
