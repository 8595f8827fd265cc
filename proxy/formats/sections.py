"""Calls in a section, each a header and JSON arguments between control tokens, as Kimi writes them.

    SECTION_OPEN  CALL_OPEN header ARGUMENTS_OPEN {"json": 1} CALL_CLOSE  ...  SECTION_CLOSE

Markup is held until its header names a tool. Then it was framing; otherwise it goes out as text.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from proxy.events import CallArgs, CallEnd, CallStart, Event, Lane, Text
from proxy.formats.held import Held
from proxy.formats.json_scanner import STRING_STOPS, JsonScanner
from proxy.formats.markers import Markers
from proxy.formats.names import offered_tool, read_kimi_id
from proxy.formats.shape import ParserContext

_Role = Literal["section_open", "section_close", "call_open", "arguments_open", "call_close"]
_LONGEST_HEADER = 512
_SHORTEST_STUB = 3  # "<" and "<|" before a call could be prose


@dataclass(frozen=True)
class SectionCalls:
    """Each field lists a marker's spellings, the proper one first."""

    section_open: tuple[str, ...]
    call_open: tuple[str, ...]
    arguments_open: tuple[str, ...]
    call_close: tuple[str, ...]
    section_close: tuple[str, ...]

    @cached_property
    def ends_reasoning(self) -> tuple[str, ...]:
        # Without its section, a call's opener needs the start of a header to be more than a mention.
        return (*self.section_open, *(opener + "functions" for opener in self.call_open))

    @property
    def closers(self) -> tuple[str, ...]:
        return self.call_close + self.section_close

    @cached_property
    def roles(self) -> dict[str, _Role]:
        roles: tuple[_Role, ...] = (
            "section_open",
            "call_open",
            "arguments_open",
            "call_close",
            "section_close",
        )
        return {marker: role for role in roles for marker in getattr(self, role)}

    @cached_property
    def markers(self) -> Markers:
        return Markers(tuple(self.roles))

    def parser(self, context: ParserContext) -> "_Parser":
        return _Parser(self, context)


class _Parser:
    def __init__(self, shape: SectionCalls, context: ParserContext) -> None:
        self._shape = shape
        self._context = context
        self._state: Literal["text", "between", "header", "arguments"] = "text"
        self._tail = ""  # could still become a marker
        self._markup = Held(context.max_held_chars)
        self._header = ""
        self._refused = False  # the last header named no tool, so its call is text up to its closer
        self._in_section = False
        self._owed: set[_Role] = set()  # closers that belong to a call, and so are framing
        self._engine_called_last = False
        self._json = JsonScanner()
        self._call: int | None = None  # None while the arguments of a refused header pass as text
        self._has_arguments = False

    def feed(self, text: str, out: list[Event]) -> None:
        text, self._tail = self._tail + text, ""
        at = 0
        while at < len(text):
            if self._state == "arguments" and not self._json.broken:
                at = self._read_json(text, at, out)
                continue
            start, marker = self._shape.markers.find(text, at)
            if self._state == "header" and (brace := text.find("{", at, start)) >= 0:
                self._read_plain(text[at:brace], out)
                if self._state == "header":
                    self._end_header("", out)
                at = brace
                continue
            if start > at:
                self._read_plain(text[at:start], out)
            if not marker:
                self._tail = text[start:]
                return
            self._read_marker(marker, out)
            at = start + len(marker)

    def engine_called(self, out: list[Event]) -> None:
        if self._state == "arguments":
            return
        header = self._header.strip() if self._state == "header" else ""
        if header and not offered_tool(header, self._context.tools):
            self._release(out)
        stub, self._tail = self._tail, ""
        if len(stub) < _SHORTEST_STUB:
            _say(stub, out)
            stub = ""
        if self._markup.take() or stub:
            self._context.count("residue")
        self._state, self._owed = "text", {"call_close", "section_close"}
        self._engine_called_last = True

    def finish(self, out: list[Event]) -> None:
        if self._state == "arguments":
            self._write_arguments(self._tail, out)
        else:
            self._release(out)
            _say(self._tail, out)

    def lane(self) -> Lane | None:
        if self._state == "text" and not self._tail:
            return Lane(Text, self._shape.markers.stops)
        if self._state == "arguments" and self._call is not None and self._json.in_string:
            return Lane(CallArgs, STRING_STOPS, self._call, True)
        return None

    def _read_plain(self, text: str, out: list[Event]) -> None:
        if self._state == "text":
            out.append(Text(text))
        elif self._state == "arguments":
            self._write_arguments(text, out)
        elif self._state == "header" and len(self._header) + len(text) <= _LONGEST_HEADER:
            self._header += text
            self._hold(text, out)
        elif self._state == "between" and text.isspace():
            self._hold(text, out)
        else:
            self._release(out)
            out.append(Text(text))

    def _read_marker(self, marker: str, out: list[Event]) -> None:
        role = self._shape.roles[marker]
        if self._state == "header":
            if role == "arguments_open":
                self._end_header(marker, out)
                return
            if role == "call_close":
                self._end_header("", out)
            else:
                self._release(out)
        if self._state == "arguments":
            self._end_call(out)
        if role in self._owed:
            self._drop_closer(role)
        elif role == "call_open":
            self._state, self._header = "header", ""
            self._hold(marker, out)
        elif role == "call_close" and self._refused:
            self._refused = False
            _say(self._markup.take() + marker, out)
        else:
            self._state = "between"
            self._hold(marker, out)
        if role in ("section_open", "section_close"):
            self._in_section = role == "section_open"

    def _drop_closer(self, role: _Role) -> None:
        self._markup.take()
        if self._engine_called_last:
            self._context.count("residue")
        self._owed -= {role, "call_close"}
        self._state = "between" if role == "call_close" else "text"

    def _end_header(self, opener: str, out: list[Event]) -> None:
        header, tools = self._header.strip(), self._context.tools
        proper = read_kimi_id(header)
        well_formed = bool(proper and opener and self._in_section)
        if proper and (well_formed or proper[0] in tools):
            name: str | None = proper[0]
        else:
            name = None if proper else offered_tool(header, tools)
        self._refused = name is None
        if name is None:
            self._owed.discard("call_close")
            _say(self._markup.take() + opener, out)
        else:
            self._markup.take()
            self._owed, self._engine_called_last = {"call_close", "section_close"}, False
            self._call = next(self._context.indexes)
            self._context.count("markup" if well_formed else "malformed_markup")
            out.append(CallStart(self._call, "", name))
        self._state, self._json, self._has_arguments = "arguments", JsonScanner(), False

    def _read_json(self, text: str, at: int, out: list[Event]) -> int:
        _, end = self._json.scan(text, at)
        self._write_arguments(text[at:end], out)
        if self._json.complete:
            self._end_call(out)
        return end

    def _write_arguments(self, text: str, out: list[Event]) -> None:
        if self._call is None:
            _say(text, out)
        elif text := text if self._has_arguments else text.lstrip():
            self._has_arguments = True
            out.append(CallArgs(self._call, text))

    def _end_call(self, out: list[Event]) -> None:
        if self._call is not None:
            out.append(CallEnd(self._call))
        self._state, self._call = "between", None

    def _hold(self, text: str, out: list[Event]) -> None:
        if not self._markup.add(text):
            self._context.count("overflow")
            self._release(out)

    def _release(self, out: list[Event]) -> None:
        _say(self._markup.take(), out)
        self._state = "text"


def _say(text: str, out: list[Event]) -> None:
    if text:
        out.append(Text(text))
