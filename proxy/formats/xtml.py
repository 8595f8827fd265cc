"""Kimi K3's elements: `think` is reasoning, `response` is content, and `tools` is left for the call shape.

    <|open|>NAME ATTRIBUTES<|sep|> … <|close|>NAME<|sep|>

A tag spans several tokens, and may have spaces around its name. Those that are passed on lose the spaces.
"""

import re
from dataclasses import dataclass
from functools import cached_property

from proxy.events import Lane, Reasoning, Text
from proxy.formats.markers import Markers
from proxy.formats.quoting import QuotedTags, closes_span
from proxy.formats.shape import Opening
from proxy.formats.tape import Reading, Tape

_FRAMING = ("think", "response", "message")
_SPAN_CLOSER = re.compile("[ `]*")
_CALL_ELEMENTS = ("tools", "call", "argument", "json")


@dataclass(frozen=True)
class Xtml:
    open: str = "<|open|>"
    close: str = "<|close|>"
    sep: str = "<|sep|>"
    closers: tuple[str, ...] = ()

    @cached_property
    def starts(self) -> Markers:
        return Markers((self.open, self.close))

    @cached_property
    def ends(self) -> Markers:
        return Markers((self.open, self.close, self.sep))

    def read(self, tape: Tape, opening: Opening) -> Reading[None]:
        return _XtmlReader(self, tape, opening).read()


class _XtmlReader:
    def __init__(self, tags: Xtml, tape: Tape, opening: Opening) -> None:
        self._tags = tags
        self._tape = tape
        self._opening = opening
        self._thinking = opening.channel == "reasoning"
        self._in_value = False
        self._examples = 0  # calls that are open inside the value
        self._has_framing = False
        self._quoted = QuotedTags(f"{tags.open}think{tags.sep}")

    def read(self) -> Reading[None]:
        tape, tags = self._tape, self._tags
        yield from self._between_elements()
        while marker := (yield from tape.copy(tags.starts, self._write, self._lane)):
            tape.take(marker)
            inside, end = yield from tape.header(tags.ends)
            if end == tags.sep:
                tape.take(end)
                yield from self._read_tag(marker, inside.strip())
            elif end and marker == tags.close and inside.strip() in _FRAMING:  # it lost its separator
                yield from self._read_tag(marker, inside.strip())
            else:
                tape.release(self._write)

    def _read_tag(self, marker: str, inside: str) -> Reading[None]:
        tape, opens = self._tape, marker == self._tags.open
        name = inside.split(maxsplit=1)[0] if inside else ""
        is_data = self._in_value and not (yield from self._ends_value(opens, name))
        if name == "think" and self._thinking:
            is_data = bool(self._quoted.closer()) if opens else (yield from self._is_quoted())
        if is_data or name not in _FRAMING + _CALL_ELEMENTS:
            tape.release(self._write)
            return
        was_thinking = self._thinking
        if name == "think":
            self._thinking = opens
        elif opens and name in ("response", "tools", "call"):
            self._thinking = False
        is_framing = name in _FRAMING or (name == "json" and self._opening.reads_calls)
        tag = "" if is_framing else marker + inside + self._tags.sep
        if tape.held.take() != tag or was_thinking != self._thinking:
            self._has_framing = True
            tape.context.count("framing")
        if tag:
            self._write(tag)
        self._in_value = opens and name == "argument" and not self._thinking
        if is_framing and (not opens or name == "message"):
            yield from self._between_elements()
        elif opens and not self._in_value:
            yield from self._copy_json()

    def _is_quoted(self) -> Reading[bool]:
        """Whether the tag that is held is a code span."""
        tape, closer = self._tape, self._quoted.closer()
        if not closer:
            return False
        held = tape.held.take()
        following = yield from tape.span(_SPAN_CLOSER, len(closer) + 1)
        tape.rewind()
        tape.held.add(held)
        return closes_span(following, closer)

    def _ends_value(self, opens: bool, name: str) -> Reading[bool]:
        """Whether the tag that is held is the value's closer, and not a part of its text."""
        if name == "call" and opens:
            self._examples += (yield from self._next_tag()) == (self._tags.open, "argument")
        if name != "argument" or opens:
            return False
        marker, following = yield from self._next_tag()
        if self._examples:
            self._examples -= (marker, following) == (self._tags.close, "call")
            return False
        if marker == self._tags.open:
            return following in ("argument", "call")
        return following in ("call", "tools", "message")

    def _next_tag(self) -> Reading[tuple[str, str]]:
        """The marker and the name of the tag that comes next, if one does. It is not taken."""
        tape = self._tape
        held, inside = tape.held.take(), ""
        yield from tape.span()
        if marker := tape.take((yield from tape.ahead(self._tags.starts))):
            inside, _ = yield from tape.header(self._tags.ends)
        tape.rewind()
        tape.held.add(held)
        return marker, "".join(inside.split()[:1])

    def _between_elements(self) -> Reading[None]:
        tape = self._tape
        if (yield from tape.span()) and (
            (yield from tape.ahead(self._tags.starts)) or (self._has_framing and (yield from tape.at_last()))
        ):
            tape.context.count("framing")
            tape.drop()
        tape.release(self._write)
        yield from self._copy_json()

    def _copy_json(self) -> Reading[None]:
        if self._opening.constrained or not self._thinking:
            yield from self._tape.copy_json_answer(self._tags.starts, self._write, self._lane)

    def _write(self, text: str) -> None:
        if self._thinking:
            self._quoted.read(text)
        self._tape.events.append(Reasoning(text) if self._thinking else Text(text))

    def _lane(self) -> Lane:
        return Lane(Reasoning if self._thinking else Text, self._tags.starts.stops)
