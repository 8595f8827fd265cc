"""Calls with JSON arguments: one object with the name inside, or a name and then the arguments.

CALL_OPEN  PADDING {"name": "…", "arguments": {…}} PADDING  CALL_CLOSE

CALL_OPEN  NAME_PREFIX name[:number]  ARGUMENTS_OPEN {"json": 1} ARGUMENTS_CLOSE  CALL_CLOSE
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from proxy.formats.almost_json import AlmostJsonReader, is_one_value
from proxy.formats.json_scanner import JsonScanner, read_string
from proxy.formats.literals import python_literal
from proxy.formats.markers import Markers, markers_of
from proxy.formats.names import offered_tool, read_kimi_id, read_name, same_tool
from proxy.formats.shape import CallShape, Place, Spellings, copy_value, note_broken_call, take_value
from proxy.formats.tape import Mismatch, Reading, Tape
from proxy.schemas.types import Schema

_ARGUMENT_KEYS = ("arguments", "parameters")
_IDLE_KEYS = ("id", "type")
_LOOSE_NAME = re.compile(r"""\s*["']?(\w++)["':=\s]++([^"'\s]+)["']?\s*""")  # "name="f"
_STARTED_KEY = re.compile(r'(?:"[^"]*"?)?')
_NAME_ENDS = markers_of(",", "}")
_BETWEEN = re.compile(r"[\s,;}]*")  # a brace too many is common
_BETWEEN_UNLISTED = re.compile(r"[\s,;}\]]*")


@dataclass(frozen=True, kw_only=True)
class JsonCalls(CallShape):
    # These say what the model writes. The reader takes either key, and an array or not.
    arguments_key: str = "arguments"
    padding: str = ""
    listed: bool = False  # one opener, then one array of all the calls
    name_key: str = "name"
    id_key: str = ""  # holds an id of the model's own
    name_as_key: bool = False  # {"NAME": {…}}

    @property
    def first_characters(self) -> tuple[str, ...]:
        return ("{", "[") if self.listed else ("{",)

    def read(self, tape: Tape, place: Place) -> Reading[None]:
        listed = place.opener and (yield from tape.accept("["))
        while True:
            yield from self._read_call_object(tape, place.wraps(self), bool(place.opener))
            if tape.call is not None:
                return
            between = yield from tape.span(_BETWEEN if listed else _BETWEEN_UNLISTED)
            following = yield from tape.peek()
            if (listed and (yield from tape.accept("]"))) or not between.isspace():
                tape.drop()
            if following != "{":
                return

    def read_whole_answer(self, tape: Tape, opener: str, closer: str) -> Reading[None]:
        """Calls with no marker of the family's. They are held until it is known that nothing else follows."""
        tape.take(opener)
        calls = []
        while (yield from tape.after_space()) == "{":
            call = yield from self._read_members(tape, framed=False, marked=False, streams=False)
            assert call
            calls.append(call)
            yield from tape.take_mark(",")
        if closer and not (yield from tape.accept(closer)):
            raise Mismatch
        yield from tape.span()
        if not (calls and (yield from tape.at_last())) or (tape.cut and not (yield from tape.peek())):
            raise Mismatch
        for name, arguments, _ in calls:
            tape.write_call(name, arguments, well_formed=False)

    def _read_call_object(self, tape: Tape, framed: bool, marked: bool) -> Reading[None]:
        # With no opener, only the closer shows that this JSON was meant as a call.
        awaits_closer = bool(self.call_close) and not marked
        call = yield from self._read_members(tape, framed, marked, streams=not awaits_closer)
        if call is None:
            return
        if awaits_closer:
            yield from tape.span()
            if (yield from tape.ahead(self.markers)) not in self.call_close:
                raise Mismatch
        name, arguments, well_formed = call
        tape.write_call(name, arguments, well_formed or not (marked or awaits_closer))

    def _read_members(
        self, tape: Tape, framed: bool, marked: bool, streams: bool
    ) -> Reading[tuple[str, str, bool] | None]:
        """The name, the arguments and whether the call is well formed. None if it has gone out already."""
        name, arguments, well_formed, started = None, None, False, False
        delimiter = "{"
        if marked and (name := (yield from self._take_mangled_name(tape))):
            delimiter = ","
        while (yield from tape.take_mark(delimiter)):
            if delimiter == "," and (yield from tape.after_space()) == "}":
                break
            delimiter = ","
            key = yield from self._read_text(tape)
            yield from tape.expect(":")
            following = yield from tape.after_space()
            if self.name_as_key and name is None and key != self.name_key:
                name, well_formed = read_name(key, tape.context.tools, framed)
                if name is None or following != "{":
                    raise Mismatch
                key = self.arguments_key
            if key == self.name_key and name is None:
                name, well_formed = read_name((yield from self._read_text(tape)), tape.context.tools, framed)
                if name is None:
                    raise Mismatch
            elif key in _IDLE_KEYS or (self.id_key and key == self.id_key):
                yield from tape.json()
            elif key not in (*_ARGUMENT_KEYS, self.arguments_key) or started or arguments:
                raise Mismatch
            elif name and streams and following == "{":
                started = True
                tape.start_call(name, well_formed or not marked)
                yield from self._copy_enclosed(tape, name)
            else:
                arguments = yield from take_value(tape, self.markers)
                if not AlmostJsonReader(arguments).exact() and not is_one_value(arguments):
                    raise Mismatch
        is_closed = yield from tape.accept("}")
        if started:
            tape.drop()
            return None
        text = "{}" if arguments in (None, "null", "None") else _unquoted(arguments or "")
        # Without a marker, JSON that merely has a tool's name in it is an answer.
        fits = marked or (
            "{" in (arguments or "") and text.startswith("{") and bool(AlmostJsonReader(text).exact())
        )
        if not (name and fits and is_closed):
            raise Mismatch
        return name, text, well_formed

    def _take_mangled_name(self, tape: Tape) -> Reading[str | None]:
        """Takes a first member that names an offered tool, and has lost a quote or its colon."""
        proper = markers_of(f'{{"{self.name_key}": "', f'{{"{self.name_key}":"')
        if (yield from tape.after_space()) != "{" or (yield from tape.ahead(proper)):
            return None
        start = tape.position
        tape.take("{")
        member, _ = yield from tape.header(_NAME_ENDS)
        loose = _LOOSE_NAME.fullmatch(member)
        is_mangled = loose and loose[1] == self.name_key and not AlmostJsonReader(f"{{{member}}}").exact()
        if loose and is_mangled and (name := same_tool(loose[2], tape.context.tools)):
            return name
        tape.back_to(start)
        return None

    def _copy_enclosed(self, tape: Tape, tool: str) -> Reading[None]:
        """The arguments, any copies of them, and declared keys that a brace too many has put beside them."""
        scanner, brace, last = JsonScanner(), "", ""

        def write(text: str) -> None:
            nonlocal brace, last
            if scanner.complete:
                text, brace = text[:-1], "}"
            last = text.rstrip()[-1:] or last
            tape.write(text)

        if not (yield from copy_value(tape, self.markers, write, True, scanner)):
            return
        if last == "}" and (yield from tape.after_space()) not in (",", "{", "}") and not tape.cut:
            brace = ""  # it is the call object's, and the fixers must judge where one was lost
        while brace and (key := (yield from self._take_declared_key(tape, tool))):
            tape.drop()
            tape.context.count("malformed_markup")
            tape.write(key.removeprefix(",") if last == "{" else key)
            last = ""
            if not (yield from copy_value(tape, self.markers, tape.write, True)):
                return
        tape.write(brace)
        while (yield from tape.peek()) == "{":
            if not (yield from copy_value(tape, self.markers, tape.write, True)):
                return
        tape.end_call()

    def _take_declared_key(self, tape: Tape, tool: str) -> Reading[str]:
        """Takes a comma, one of the tool's keys and a colon, or as much of that as the output has."""
        start = tape.position
        if (yield from tape.after_space()) == ",":
            text, colon = yield from tape.header(markers_of(":", "{", "}"))
            literal = text[1:].strip()
            if not (colon or (yield from tape.peek())) and _STARTED_KEY.fullmatch(literal):
                return text
            key = read_string(literal) if literal.startswith('"') and is_one_value(literal) else None
            if colon == ":" and key and Schema.of_tool(tape.context.tools.get(tool)).declares(key):
                if key not in (*_IDLE_KEYS, self.id_key, self.name_key):
                    return text + tape.take(colon)
                if not (self.listed or self.id_key):  # it may be the tool's key, or the call object's
                    tape.doubt = "left_outside"
        tape.back_to(start)
        return ""

    def _read_text(self, tape: Tape) -> Reading[str]:
        quote = yield from tape.after_space()
        if quote == '"':
            return read_string((yield from tape.json())) or ""
        if quote != "'":
            raise Mismatch
        return read_string(python_literal((yield from take_value(tape, self.markers))) or '""') or ""


def _unquoted(arguments: str) -> str:
    """Some models imitate the API, which sends the arguments as a string."""
    text = read_string(arguments) if arguments.startswith('"') else None
    return arguments if text is None else text.strip() or "{}"


@dataclass(frozen=True, kw_only=True)
class NamedJsonCalls(CallShape):
    arguments_open: Spellings  # whitespace around it is as the model writes it, and optional
    arguments_close: str = ""  # whitespace around it is optional too
    name_prefix: str = ""
    numbered: bool = False  # the header is Kimi's call id, functions.NAME:N
    id_open: str = ""  # may follow the name, with an id of the model's own
    id_close: str = ""  # ends such an id, where it comes before the name

    @property
    def ends_reasoning(self) -> Spellings:
        if not (self.control_tokens and self.numbered):
            return super().ends_reasoning
        # Without its section, a call's opener needs the start of a header to be more than a mention.
        return (*self.section_open, *(opener + "functions" for opener in self.call_open))

    @property
    def structure(self) -> Spellings:
        # A spelling with whitespace is ordinary text, such as a fence.
        return super().structure + tuple(marker for marker in self.arguments_open if marker == marker.strip())

    @property
    def inner_markers(self) -> Spellings:
        return tuple(filter(None, (self.name_prefix, self.id_open, self.id_close)))

    @cached_property
    def _arguments_open(self) -> Spellings:
        return tuple(marker.strip() or marker for marker in self.arguments_open)

    @cached_property
    def _header_ends(self) -> Markers:
        return Markers((*self.structure, *self._arguments_open, "{"))

    def read(self, tape: Tape, place: Place) -> Reading[None]:
        header, marker = yield from tape.header(self._header_ends)
        opened = marker in self._arguments_open
        if opened:
            tape.take(marker)
            if marker in self.structure and (yield from tape.take_repeat((marker,))):
                place.drifted = True
            is_mention = not self.control_tokens and (yield from tape.after_space()) not in ("{", "")
            if is_mention and (yield from tape.ahead(self.markers)) not in self.call_close:
                raise Mismatch
        elif marker != "{" and marker not in self.call_close:
            raise Mismatch
        name, well_formed = self._name(header.strip(), tape.context.tools, opened and place.wraps(self))
        if name is None:
            note_broken_call(tape, markers_of(*self.structure, *self.inner_markers), marker)
            tape.release()
            yield from tape.copy_json_answer(self.markers, tape.say)
            yield from tape.span()
            yield from tape.accept(*self.call_close)
            raise Mismatch
        tape.start_call(name, well_formed)
        yield from self._copy_arguments(tape, closer=self.arguments_close)
        if closer := self.arguments_close.strip():
            yield from tape.span()
            yield from tape.accept(closer)
            tape.drop()

    def _name(self, header: str, tools: Collection[str], framed: bool) -> tuple[str | None, bool]:
        """The tool that the header names, and whether the call is well formed."""
        if not self.numbered:
            header = header.rpartition(self.id_close)[2] if self.id_close else header
            header = header.partition(self.id_open)[0] if self.id_open else header
            framed = framed and header.startswith(self.name_prefix)
            return read_name(header.removeprefix(self.name_prefix), tools, framed)
        if proper := read_kimi_id(header):
            if offered := same_tool(proper[0], tools):
                return offered, framed and offered == proper[0]
            return proper[0] if framed else None, framed
        return offered_tool(header, tools), False
