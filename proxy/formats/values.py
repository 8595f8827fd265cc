"""A parameter's raw text becomes JSON. Text streams; only a value whose type is in doubt is held."""

import json
import re
from typing import NoReturn

from proxy.formats.json_scanner import type_of
from proxy.formats.literals import python_literal, quoted
from proxy.formats.tape import Tape
from proxy.wire.events import CallArgs, Lane

_LONGEST_SCALAR = 64
_PYTHON = re.compile(r"[\[{(]|(?:True|False|None)\Z")


def _refuse(constant: str) -> NoReturn:
    raise ValueError(constant)


_DECODER = json.JSONDecoder(strict=False, parse_int=str, parse_constant=_refuse)


class RawValue:
    def __init__(self, tape: Tape, types: frozenset[str], stops: str, label: str = "") -> None:
        self._tape = tape
        self._types = types
        self._stops = stops
        self._held = tape.held.sibling()
        self._is_text = False
        self._label = label  # the key as JSON, which waits until the value is known to exist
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
        was_short = self._held.size <= _LONGEST_SCALAR
        if not self._held.add(text):
            self._tape.context.count("overflow")
            self._stream()
        elif was_short and self._held.size > _LONGEST_SCALAR and not self._may_be_long_json():
            self._stream()

    def lane(self, is_padded: bool = False) -> Lane | None:
        """`is_padded`: the reader holds a newline, until it sees whether a tag follows."""
        if not self._is_text:
            return None
        return Lane(CallArgs, self._stops, self._tape.call or 0, False, True, "\n" if is_padded else "")

    def end(self) -> None:
        if not self.is_open:
            return
        if self._is_text:
            self._tape.write('"')
            return
        text = self._held.take()
        source = _as_json(text.strip())
        self._tape.write(source if source and self._takes(type_of(source)) else quoted(text))

    def leave_unfinished(self) -> None:
        self.open()
        if not self._is_text and "string" in self._types and not self._may_be_long_json():
            self._stream()
        elif text := self._held.take():
            self._tape.write(text)

    def _takes(self, kind: str) -> bool:
        """Whether JSON of this type is a better reading than the text itself."""
        if "string" not in self._types:
            return True
        return kind != "string" and (kind in self._types or (kind == "integer" and "number" in self._types))

    def _may_be_long_json(self) -> bool:
        first = self._held.peek()[:_LONGEST_SCALAR].lstrip()[:1]
        return first in ("[", "{", '"') and self._takes(type_of(first))

    def _stream(self) -> None:
        self._is_text = True
        self._tape.write(quoted(self._held.take())[:-1])


def _as_json(text: str) -> str | None:
    try:
        _DECODER.decode(text)
    except (ValueError, RecursionError):
        # Templates print values the Python way, and models follow them.
        return python_literal(text) if _PYTHON.match(text) else None
    return text
