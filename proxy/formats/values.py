"""A parameter's raw text becomes JSON. It streams as soon as its type is certain."""

import re

from proxy.events import CallArgs, Lane, narrowed
from proxy.formats.almost_json import AlmostJsonReader, is_one_value
from proxy.formats.json_scanner import RAW_STOPS, JsonScanner, type_of
from proxy.formats.literals import python_literal, quoted
from proxy.formats.markers import Held
from proxy.formats.tape import Tape

_LONGEST_SCALAR = 64
_LONGEST_HELD_JSON = 256
_TAIL = 128
_WORDS = ("null", "None", "true", "True", "false", "False")
_SHORT_STARTS = ((re.compile(r"[-0-9][-+.0-9eE]*"), "integer"), (re.compile(r"\(.*", re.DOTALL), "array"))


class RawValue:
    """If it cannot be a string, an array or object that is still JSON after its first characters streams too.

    That goes out as written, for the fixers to repair. If it then has no reading, the call is in doubt.
    """

    def __init__(self, tape: Tape, types: frozenset[str], stops: frozenset[str], label: str = "") -> None:
        self._tape = tape
        self._types = types
        self._stops = stops
        self._held = Held(tape.held.limit)  # once the value streams, a copy
        self.is_text = False
        self._json: JsonScanner | None = None
        self.label = label  # the key as JSON, which waits until the value is known to exist
        self.is_open = False
        self.tail = ""  # its last characters

    @property
    def text(self) -> str | None:
        """None if it was too long to keep."""
        return None if self._held.is_full else self._held.peek()

    def open(self) -> None:
        if not self.is_open:
            self.is_open = True
            self._tape.write(self.label)
            if self._types == {"string"}:
                self._stream()

    def add(self, text: str) -> None:
        if not self.is_open:
            self.open()
        self.tail = (self.tail + text)[-_TAIL:]
        if self.is_text or self._json:
            self._held.remember(text)
            self._tape.write(quoted(text)[1:-1] if self.is_text else text)
            if self._json and text[self._json.skim(text) :].strip():
                self._json.complete = False
            return
        size, limit = self._held.size, self._held.limit
        has_room = self._held.add(text)
        if size <= _LONGEST_SCALAR and not self._may_be_json():
            self._stream()
        elif size <= _LONGEST_HELD_JSON < min(self._held.size, limit) and self._starts_as_container():
            self._json, text = JsonScanner(), self._held.take()
            self.add(text)
        elif not has_room:
            self._tape.context.count("overflow")
            self._stream()

    def lane(self, holds_newline: bool = False) -> Lane | None:
        """`holds_newline`: the reader holds one, until it sees whether a tag follows."""
        call = self._tape.call or 0
        if self.is_text:
            return Lane(CallArgs, self._stops, call, False, True, "\n" if holds_newline else "")
        if self._json and self._json.in_string:
            return narrowed(Lane(CallArgs, self._stops, call), RAW_STOPS, True)
        return None

    def end(self) -> None:
        if self.is_text:
            self._tape.write('"')
        elif self._json:
            if not (self._json.complete or _as_json((self.text or "").strip())):
                self._tape.doubt = "no_object"
        elif self.is_open:
            text = self._held.peek()
            source = _as_json(text.strip())
            self._tape.write(source if source and self._takes(type_of(source)) else quoted(text))

    def leave_unfinished(self) -> None:
        self.open()
        if self.is_text or self._json:
            return
        if "string" in self._types and not self._may_be_long_json():
            self._stream()
        else:
            self._tape.write(self._held.peek())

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

    def _starts_as_container(self) -> bool:
        if (
            "string" in self._types
            or self._first not in ("[", "{")
            or type_of(self._first) not in self._types
        ):
            return False
        scanner = JsonScanner()
        scanner.skim(self._held.peek()[:_LONGEST_HELD_JSON])
        return not scanner.ended

    def _stream(self) -> None:
        self.is_text = True
        self._tape.write(quoted(self._held.peek())[:-1])


def _as_json(text: str) -> str | None:
    """Templates print values the Python way, and models follow them."""
    if text[:1] in ("[", "{"):
        return AlmostJsonReader(text).exact()
    if text.startswith('"'):
        return AlmostJsonReader(text).exact() if is_one_value(text) else None
    if text.startswith("(") or text in _WORDS:
        return python_literal(text)
    return text if is_one_value(text) else None
