"""A parameter's raw text becomes JSON. It streams as soon as its type is certain."""

import json
import re
from typing import NoReturn

from proxy.formats.json_prefix import JsonPrefix
from proxy.formats.json_scanner import RAW_STOPS, type_of
from proxy.formats.literals import python_literal, quoted
from proxy.formats.tape import Mismatch, Tape
from proxy.wire.events import CallArgs, Lane

_LONGEST_SCALAR = 64
_PYTHON = re.compile(r"[\[{(]|(?:True|False|None)\Z")
_WORDS = ("null", "None", "true", "True", "false", "False")
_SHORT_STARTS = ((re.compile(r"[-0-9][-+.0-9eE]*"), "integer"), (re.compile(r"\(.*", re.DOTALL), "array"))
_IN_ESCAPES = frozenset('\\"/bfnrt')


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
