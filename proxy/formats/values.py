"""A parameter's raw text becomes JSON. It streams as soon as its type is certain."""

import json
import re
from typing import NoReturn

from proxy.events import CallArgs, Lane
from proxy.formats.json_scanner import RAW_STOPS, JsonScanner, type_of
from proxy.formats.literals import python_literal, quoted
from proxy.formats.markers import Held
from proxy.formats.tape import Mismatch, Tape

_VALID_ESCAPES = re.compile(r'(?:[^\\]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+')
_STARTED_ESCAPE = re.compile(r"(?:\\(?:u[0-9a-fA-F]{0,3})?)?")
_SCALAR_PARTS = frozenset(("string_start", "string", "string_end", "atom_end"))

_LONGEST_SCALAR = 64
_PYTHON = re.compile(r"[\[{(]|(?:True|False|None)\Z")
_WORDS = ("null", "None", "true", "True", "false", "False")
_SHORT_STARTS = ((re.compile(r"[-0-9][-+.0-9eE]*"), "integer"), (re.compile(r"\(.*", re.DOTALL), "array"))
_IN_ESCAPES = frozenset('\\"/bfnrt')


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


def _refuse(constant: str) -> NoReturn:
    raise ValueError(constant)


_DECODER = json.JSONDecoder(strict=False, parse_int=str, parse_constant=_refuse)


class RawValue:
    """With a `key`, an array or object streams too, if the value cannot be a string.

    Should it then turn out to be no JSON, what has gone out is closed, and the key is written again with the
    right value. A JSON parser keeps the last of the two.
    """

    def __init__(
        self, tape: Tape, types: frozenset[str], stops: str, label: str = "", key: str | None = None
    ) -> None:
        self._tape = tape
        self._types = types
        self._stops = stops
        self._held = tape.held.sibling()
        self._is_text = False
        self._json: JsonPrefix | None = None
        self._label = label  # the key as JSON, which waits until the value is known to exist
        self._key = key
        self.is_open = False

    def open(self) -> None:
        if not self.is_open:
            self.is_open = True
            self._tape.write(self._label)
            if self._types == {"string"}:
                self._stream()

    def add(self, text: str) -> None:
        if not self.is_open:
            self.open()
        if self._is_text:
            self._tape.write(quoted(text)[1:-1])
            return
        if self._json:
            self._add_json(self._json, text)
            return
        was_short = self._held.size <= _LONGEST_SCALAR
        has_room = self._held.add(text)
        if was_short and not self._may_be_json():
            self._stream()
        elif was_short and self._must_be_container():
            self._start_json()
        elif not has_room:
            self._overflow()

    def lane(self, is_padded: bool = False) -> Lane | None:
        """`is_padded`: the reader holds a newline, until it sees whether a tag follows."""
        call = self._tape.call or 0
        if self._is_text:
            return Lane(CallArgs, self._stops, call, False, True, "\n" if is_padded else "")
        if self._json and self._json.streams_string and _IN_ESCAPES.isdisjoint(self._stops):
            return Lane(CallArgs, RAW_STOPS + self._stops, call, True, False, "\\")
        return None

    def end(self) -> None:
        if not self.is_open:
            return
        if self._json and not self._is_text:
            self._end_json(self._json)
        elif not self._is_text:
            self._tape.write(self._read(self._held.take()))
        if self._is_text:
            if self._json and self._json.is_forgotten:
                raise Mismatch  # its start could not be written again, so the call stays unfinished
            self._tape.write('"')

    def leave_unfinished(self) -> None:
        self.open()
        if not self._is_text and "string" in self._types and not self._may_be_long_json():
            self._stream()
        elif text := self._json.take_rest() if self._json else self._held.take():
            self._tape.write(text)

    def _read(self, text: str) -> str:
        source = _as_json(text.strip())
        return source if source and self._takes(type_of(source)) else quoted(text)

    def _takes(self, kind: str) -> bool:
        """Whether JSON of this type is a better reading than the text itself."""
        if "string" not in self._types:
            return True
        return kind != "string" and (kind in self._types or (kind == "integer" and "number" in self._types))

    @property
    def _first(self) -> str:
        return self._held.peek()[:_LONGEST_SCALAR].lstrip()[:1]

    def _may_be_long_json(self) -> bool:
        return self._first in ("[", "{", '"') and self._takes(type_of(self._first))

    def _may_be_json(self) -> bool:
        """Once this is false, no more text can make it true."""
        if self._may_be_long_json():
            return True
        if self._held.size > _LONGEST_SCALAR:
            return False
        start = self._held.peek().strip()
        kinds = [type_of(word.lower()) for word in _WORDS if word.startswith(start)]
        kinds += [kind for pattern, kind in _SHORT_STARTS if pattern.fullmatch(start)]
        return not start or any(map(self._takes, kinds))

    def _must_be_container(self) -> bool:
        if self._key is None or "string" in self._types:
            return False
        return self._first in ("[", "{") and type_of(self._first) in self._types

    def _stream(self) -> None:
        self._is_text = True
        self._tape.write(quoted(self._held.take())[:-1])

    def _start_json(self) -> None:
        text = self._held.take()
        body = text.lstrip()
        if self._held.add(text[: -len(body)]):  # the whitespace is part of it only if it ends as text
            self._json = JsonPrefix(self._held.sibling())
            self._add_json(self._json, body)
        else:
            self._held.add(body)
            self._overflow()

    def _add_json(self, prefix: JsonPrefix, text: str) -> None:
        if streamed := prefix.feed(text):
            self._tape.write(streamed)
        if prefix.is_full:
            self._give_up(prefix, prefix.take_rest())

    def _give_up(self, prefix: JsonPrefix, rest: str) -> None:
        self._held.add(prefix.sent + rest)
        self._write_key_again(prefix)
        self._overflow()

    def _overflow(self) -> None:
        self._tape.context.count("overflow")
        self._stream()

    def _end_json(self, prefix: JsonPrefix) -> None:
        rest = prefix.take_rest()
        if prefix.has_started and not prefix.closing and not rest.strip():
            return
        if prefix.is_forgotten:
            self._give_up(prefix, rest)
            return
        value = self._read(self._held.take() + prefix.sent + rest)
        completion = prefix.completion(value)
        if completion is None:
            self._write_key_again(prefix)
        self._tape.write(completion or value)

    def _write_key_again(self, prefix: JsonPrefix) -> None:
        if prefix.has_started:
            self._tape.context.count("repeated_key")
            self._tape.write(f"{prefix.closing}, {quoted(self._key)}: ")


def _as_json(text: str) -> str | None:
    try:
        _DECODER.decode(text)
    except (ValueError, RecursionError):
        # Templates print values the Python way, and models follow them.
        return python_literal(text) if _PYTHON.match(text) else None
    return text
