"""Calls that look like code: Llama 4's Python list, and Gemma 4's near relative.

    [name(key="text", other=2), name()]        CALL_OPEN NAME_PREFIX name{key:QUOTE text QUOTE} CALL_CLOSE

A short call is held to its end, so that code which only looks like one stays text. A long one streams.
"""

import re
from dataclasses import dataclass
from functools import cached_property

from proxy.formats.literals import LiteralReader
from proxy.formats.names import read_name, same_tool
from proxy.formats.shape import CallShape, Place
from proxy.formats.shapes.json import JsonCalls
from proxy.formats.tape import Mismatch, Reading, Tape

_NAME = re.compile(r"[\w.:/-]*")
_INDENT = re.compile(r"[ \t.]*")
_LONGEST_HELD = 128


@dataclass(frozen=True, kw_only=True)
class PythonCalls(CallShape):
    """A list of calls with keyword arguments. Its section is optional."""

    call_open: tuple[str, ...] = ("[",)
    control_tokens: bool = False
    takes_json: bool = False  # inside its section, the list may hold JSON calls instead

    @property
    def structure(self) -> tuple[str, ...]:
        return self.section_open + self.closers

    @cached_property
    def _json_calls(self) -> JsonCalls:
        return JsonCalls(call_open=self.section_open, call_close=self.section_close)

    def read(self, tape: Tape, place: Place) -> Reading[None]:
        if self.takes_json and place.in_section and (yield from tape.peek()) == "{":
            yield from self._json_calls.read(tape, place)
            if (yield from tape.accept("]")):
                tape.drop()
            return
        calls = _Calls(tape, "")
        all_offered = True
        following = ","
        while following == ",":
            written = yield from tape.span(_NAME)
            name = same_tool(written, tape.context.tools) or written
            all_offered = all_offered and name in tape.context.tools
            if not (name and (all_offered or place.in_section or place.at_start)):
                raise Mismatch
            yield from calls.read(name, "(", "=", name == written, sure=all_offered or place.in_section)
            following = yield from tape.take_mark(",")
            following = (yield from tape.take_mark("]")) or following
        if not (following or (yield from tape.at_last()) or (yield from tape.ahead(self.markers))):
            raise Mismatch
        space = ""
        if not (calls.sent or place.in_section or (place.at_start and all_offered)):
            # A list in the middle of a sentence is a mention. An unknown tool's must be the whole reply.
            space = yield from (tape.span(_INDENT) if all_offered else tape.span())
            if not ((yield from tape.at_last()) or (yield from tape.peek()) in "\r\n"):
                raise Mismatch
        calls.send()
        if space.strip():
            tape.say(space)


@dataclass(frozen=True, kw_only=True)
class PythonLineCalls(CallShape):
    """Calls with keyword arguments, a line each, between one opener and one closer."""

    def read(self, tape: Tape, place: Place) -> Reading[None]:
        while True:
            calls = _Calls(tape, "")
            written = yield from tape.span(_NAME)
            name, well_formed = read_name(written, tape.context.tools, place.wraps(self))
            if name is None:
                raise Mismatch
            yield from calls.read(name, "(", "=", well_formed, sure=True)
            calls.send()
            following = yield from tape.after_space()
            if not following.isalnum() and following != "_":
                return


@dataclass(frozen=True, kw_only=True)
class BracedCalls(CallShape):
    """One call, whose arguments are an object with bare keys."""

    quote: str
    name_prefix: str = ""

    @property
    def inner_markers(self) -> tuple[str, ...]:
        return (self.quote,)

    def read(self, tape: Tape, place: Place) -> Reading[None]:
        header = yield from tape.span(_NAME)
        framed = place.wraps(self) and header.startswith(self.name_prefix)
        name, well_formed = read_name(header.removeprefix(self.name_prefix), tape.context.tools, framed)
        if name is None:
            raise Mismatch
        yield from tape.span()
        if (yield from tape.ahead(self.markers)) in self.call_close and name in tape.context.tools:
            tape.write_call(name, "", well_formed=False)
            return
        calls = _Calls(tape, self.quote)
        if (yield from tape.peek()) != "(" or name not in tape.context.tools:
            yield from calls.read(name, "{", ":", well_formed, sure=True)
        elif (yield from _takes_parenthesis_before_object(tape)):
            yield from calls.read(name, "{", ":", well_formed=False, sure=True)
            if not ((yield from tape.take_mark(")")) or tape.ended):
                raise Mismatch
        else:
            yield from calls.read(name, "(", "=:", well_formed=False, sure=True)
        calls.send()


def _takes_parenthesis_before_object(tape: Tape) -> Reading[bool]:
    start = tape.position
    tape.take("(")
    if (yield from tape.after_space()) == "{":
        return True
    tape.back_to(start)
    return False


class _Calls(LiteralReader):
    def __init__(self, tape: Tape, quote: str) -> None:
        super().__init__(tape, quote)
        self.sent = False
        self._waiting: list[tuple[str, bool, list[str]]] = []
        self._in_call = False
        self._sure = False  # enough has been read to take this for a call
        self._converted = 0  # how much of the held text has its JSON in `parts`

    def read(self, name: str, opener: str, assigns: str, well_formed: bool, sure: bool) -> Reading[None]:
        tape = self._tape
        if (yield from tape.peek()) != opener:
            raise Mismatch
        self.parts, self._in_call, self._sure = [], True, sure
        self._waiting.append((name, well_formed, self.parts))
        if self.sent:
            self.send()
        try:
            yield from self.container(opener, assigns)
        except Mismatch:
            stops_early = tape.cut or (self._quote is not None and not (yield from tape.peek()))
            if not (stops_early and sure):
                raise
            unfinished = tape.held.peek()[self._converted :] + tape.take_unread()
            self.send()
            self._write(unfinished)
            raise
        self._in_call = False
        tape.end_call()

    def send(self) -> None:
        tape = self._tape
        self.sent, self._converted = True, 0
        tape.drop()
        for name, well_formed, parts in self._waiting:
            tape.end_call()
            tape.start_call(name, well_formed)
            if parts:
                tape.write("".join(parts))
        self._waiting.clear()
        if not self._in_call:
            tape.end_call()

    def _write(self, json_text: str) -> None:
        tape = self._tape
        if self.sent:
            tape.drop()
            if json_text:
                tape.write(json_text)
            return
        self.parts.append(json_text)
        self._converted = tape.held.size
        if self._sure and tape.held.size > _LONGEST_HELD:
            self.send()
