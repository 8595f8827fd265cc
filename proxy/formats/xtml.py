"""Kimi K3's elements: `think` is reasoning, `response` is content, and `tools` is left for the call shape.

    <|open|>NAME ATTRIBUTES<|sep|> … <|close|>NAME<|sep|>

A tag spans several tokens, and may have spaces around its name. Those that are passed on lose the spaces.
"""

import re
from dataclasses import dataclass

from proxy.events import Reasoning, Text
from proxy.formats.markers import markers_of
from proxy.formats.quoting import QuotedTags, closes_span
from proxy.formats.shape import ChannelReader, Opening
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

    def read(self, tape: Tape, opening: Opening) -> Reading[None]:
        return _XtmlReader(self, tape, opening).read()


class _XtmlReader(ChannelReader):
    def __init__(self, tags: Xtml, tape: Tape, opening: Opening) -> None:
        self._starts = markers_of(tags.open, tags.close)
        self._ends = markers_of(tags.open, tags.close, tags.sep)
        super().__init__(tape, opening, self._starts.stops)
        self._tags = tags
        self._in_value = False
        self._examples = 0  # calls that are open inside the value
        self._quoted = QuotedTags(f"{tags.open}think{tags.sep}")

    def read(self) -> Reading[None]:
        tape, tags = self._tape, self._tags
        yield from self._between_elements()
        while marker := (yield from tape.copy(self._starts, self._write, self._lane)):
            tape.take(marker)
            inside, end = yield from tape.header(self._ends)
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
        if name == "think" and self._output is Reasoning:
            is_data = bool(self._quoted.closer()) if opens else (yield from self._is_quoted())
        if is_data or name not in _FRAMING + _CALL_ELEMENTS:
            tape.release(self._write)
            return
        output = self._output
        if name == "think" or (opens and name in ("response", "tools", "call")):
            self._output = Reasoning if opens and name == "think" else Text
        is_framing = name in _FRAMING or (name == "json" and self._opening.reads_calls)
        tag = "" if is_framing else marker + inside + self._tags.sep
        if tape.held.take() != tag or output is not self._output:
            self._drop_framing()
        if tag:
            self._write(tag)
        self._in_value = opens and name == "argument" and self._output is Text
        if is_framing and (not opens or name == "message"):
            yield from self._between_elements()
        elif opens and not self._in_value:
            yield from self._copy_json()

    def _is_quoted(self) -> Reading[bool]:
        """Whether the tag that is held is a code span."""
        tape, closer = self._tape, self._quoted.closer()
        if not closer:
            return False
        following = yield from tape.span(_SPAN_CLOSER, len(closer) + 1)
        tape.give_back(len(following))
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
        tape, start, inside = self._tape, self._tape.position, ""
        yield from tape.span()
        if marker := tape.take((yield from tape.ahead(self._starts))):
            inside, _ = yield from tape.header(self._ends)
        tape.back_to(start)
        return marker, "".join(inside.split()[:1])

    def _between_elements(self) -> Reading[None]:
        tape = self._tape
        if (yield from tape.span()) and (
            (yield from tape.ahead(self._starts)) or (self._framed and (yield from tape.at_last()))
        ):
            self._drop_framing()
        tape.release(self._write)
        yield from self._copy_json()

    def _copy_json(self) -> Reading[None]:
        if self._opening.constrained or self._output is Text:
            yield from self._tape.copy_json_answer(self._starts, self._write, self._lane)

    def _write(self, text: str) -> None:
        if self._output is Reasoning:
            self._quoted.read(text)
        super()._write(text)
