"""What every way of writing calls has in common, and the formats that frame a whole reply.

LEAD  SECTION_OPEN  CALL_OPEN … CALL_CLOSE  SEPARATOR  CALL_OPEN … CALL_CLOSE  SECTION_CLOSE

A shape holds its markers as data, and reads what lies inside one call. It finds where arguments end even
if they are only almost JSON, and leaves their repair to the fixers.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Protocol, runtime_checkable

from proxy.events import CallDoubt, Lane, Reasoning, Text
from proxy.formats.json_scanner import JsonScanner
from proxy.formats.markers import Markers, markers_of
from proxy.formats.names import PROSE, named_tools
from proxy.formats.quoting import may_start_call
from proxy.formats.tape import Mismatch, Reading, Tape, Write

# The ways in which a model writes one marker, the proper one first. None at all if the format lacks it.
Spellings = tuple[str, ...]

# Behind a whole value, these show that the arguments go on: a copy, a closer too many, or a lost first brace.
_SURPLUS = ("{", "}", "]", ",", ":")

_TAG_NAME = re.compile(r"[\w:｜-]*")
_MOST_CLOSING_CHARS = 256

# What may stand in a broken header before the tool's name, and what shows that arguments follow it.
_HEADER_WORDS = re.compile(r"(?:[\W\d_]|(?:nam|func|tool|call|type|id|invo)[a-z]*+)*+", re.IGNORECASE)
_ARGUMENTS = re.compile(r"""[{(]|["']\s*[:,]|</?[^\s<>]+[ =>]|\A[\W\d]*\Z""")

_WORD = re.compile(r"[\w.+-]*")
_LITERAL_WORD = re.compile(r"[ru]|True|False|None|true|false|null|[-+.0-9_].*")
_LONG_QUOTES = markers_of('"""', "'''")


@dataclass(frozen=True, kw_only=True)
class CallShape:
    call_open: Spellings
    call_close: Spellings = ()
    section_open: Spellings = ()
    section_close: Spellings = ()
    # Dedicated tokens open a call anywhere, and end the reasoning. Markers that look like ordinary markup
    # are data inside Markdown code, and inside reasoning they are a call only if it ends the turn.
    control_tokens: bool = True
    bare: bool = False  # a reply may open with a JSON call that has no opener

    # The whitespace that the model writes. A reader takes any.
    lead: str = ""  # between the answer and the first marker
    separator: str = ""  # between two calls

    @property
    def first_characters(self) -> tuple[str, ...]:
        """Where a family has two shapes behind one marker, these characters after it choose this one."""
        return ()

    @property
    def openers(self) -> Spellings:
        return self.section_open + self.call_open

    @property
    def closers(self) -> Spellings:
        return self.call_close + self.section_close

    @property
    def ends_reasoning(self) -> Spellings:
        return self.openers if self.control_tokens else ()

    @property
    def structure(self) -> Spellings:
        """The markers that are never part of a name, and that an engine's parser may leave behind."""
        return self.openers + self.closers

    @cached_property
    def markers(self) -> Markers:
        return Markers(self.structure)

    @property
    def inner_markers(self) -> Spellings:
        """The markers around a call's name, keys and values."""
        return ()

    @property
    def value_closers(self) -> Spellings:
        """Where values are raw text."""
        return ()

    def read(self, tape: Tape, place: "Place") -> Reading[None]:
        """Reads on from a call's opener, and leaves its closer unread. Raises Mismatch if it is no call."""
        raise NotImplementedError

    def _copy_arguments(self, tape: Tape, closer: str = "") -> Reading[None]:
        """JSON arguments, or what was written in their place, with any surplus behind them."""
        ends = markers_of(*self.structure, closer, closer.strip()) if closer else self.markers
        yield from tape.span()
        tape.drop()
        if not (yield from tape.peek()):
            return  # it stops behind its header
        needs_value, is_object = True, (yield from tape.peek()) == "{"
        while not needs_value or (yield from copy_value(tape, ends, tape.write)):
            space = yield from tape.span()
            following = yield from tape.peek()
            goes_on = following in _SURPLUS and not (yield from tape.ahead(ends))
            if goes_on and is_object and following in ",:":
                goes_on = not (yield from _precedes_prose(tape, following, ends))
            if not goes_on:
                tape.give_back(len(space))
                tape.end_call()
                return
            needs_value = following not in "}]"
            if following != "{":
                tape.take(following)
            if tape.held.size:
                tape.write(tape.held.take())


def take_closing_tags(tape: Tape, own: Markers, closers: Collection[str]) -> Reading[bool]:
    """Takes closing tags that are not the family's `own`, if one of its `closers` or the end follows them."""
    start = whole = tape.position
    while not (marker := (yield from tape.ahead(own))):
        if whole - start > _MOST_CLOSING_CHARS or not (yield from tape.accept("</")):
            break
        yield from tape.span(_TAG_NAME)
        if not (yield from tape.accept(">")):
            break
        yield from tape.span()
        whole = tape.position
    if start < whole == tape.position and (
        marker in closers or ((yield from tape.at_last()) and not tape.cut)
    ):
        return True
    tape.back_to(start)
    return False


def drop_closing_tags(tape: Tape, own: Markers, closers: Collection[str]) -> Reading[bool]:
    if found := (yield from take_closing_tags(tape, own, closers)):
        tape.context.count("malformed_markup")
        tape.drop()
    return found


def note_broken_call(tape: Tape, markers: Markers, following: str = "") -> None:
    """For held markup that is about to go out as text: says so, if it was plainly meant as a call."""
    if not (tape.context.notes_doubts and may_start_call(tape.said)):
        return
    text = markers.removed_from(tape.held.peek()[:_MOST_CLOSING_CHARS], " ") + following
    tools = named_tools(text := PROSE.split(text.replace("```", ""), 1)[0], tape.context.tools)
    for tool, (start, end) in tools.items():
        arguments = _ARGUMENTS.search(text[end:])
        if arguments and _HEADER_WORDS.fullmatch(text, 0, start):
            if sum(other < end + arguments.start() for other, _ in tools.values()) == 1:
                tape.events.append(CallDoubt("broken_markup", tool))
            return


def _precedes_prose(tape: Tape, mark: str, ends: Markers) -> Reading[bool]:
    size = len(tape.take(mark) + (yield from tape.span()))
    is_prose = (yield from tape.peek()) not in "\"'{}]" and not (yield from tape.ahead(ends))
    tape.give_back(size)
    return is_prose


@dataclass(slots=True)
class Place:
    """Where a call was found."""

    opener: str  # empty for a bare call
    in_section: bool
    at_start: bool  # of the answer
    drifted: bool = False  # the markup is not the family's own

    def wraps(self, shape: CallShape) -> bool:
        """Whether every marker that should come before the call did."""
        return bool(self.opener) and not self.drifted and (self.in_section or not shape.section_open)


@dataclass(frozen=True, slots=True)
class Opening:
    """How a run of text in one of the engine's fields begins, and what is to be made of it."""

    channel: Literal["reasoning", "content"]
    engine_parsed: bool  # the engine's parser has run, so a marker is more likely to be data
    constrained: bool  # a constrained answer may come with no framing, even where reasoning is due
    reads_calls: bool
    marks_preambles: bool


class Channels(Protocol):
    @property
    def closers(self) -> tuple[str, ...]:
        """The markers that an engine's parser may leave at the end of a call's arguments."""

    def read(self, tape: Tape, opening: Opening) -> Reading[None]:
        """Reads to the end, and counts "framing" before it changes anything."""


@runtime_checkable
class AddressedChannels(Channels, Protocol):
    """Channels that read the calls too: a call is a message to a tool, and cannot stay text."""

    @property
    def preamble_open(self) -> str:
        """Opens the wrapper in which a client may send back what the model said before a call."""

    def unwrapped(self, content: str) -> str:
        """The content as it would have been without wrappers."""

    def is_built_in(self, tool: str) -> bool:
        """Whether the model knows this tool without being offered it."""


class ChannelReader:
    """Writes the text between a format's markers to the channel that is open."""

    def __init__(self, tape: Tape, opening: Opening, stops: frozenset[str]) -> None:
        self._tape = tape
        self._opening = opening
        self._stops = stops
        self._output: type[Text] | type[Reasoning] = Reasoning if opening.channel == "reasoning" else Text
        self._framed = False  # framing has been dropped
        self._is_prose = True  # the message is no call
        self._used: set[type] = set()  # the outputs that have had prose
        self._owed = ""  # goes before the message's first text

    def _begin(self, output: type[Text] | type[Reasoning], is_call: bool = False) -> None:
        self._output, self._is_prose = output, not is_call
        self._owed = "\n" if output in self._used and not is_call else ""

    def _drop_framing(self) -> None:
        self._framed = True
        self._tape.context.count("framing")
        self._tape.drop()

    def _write(self, text: str) -> None:
        if self._is_prose:
            self._used.add(self._output)
        self._tape.events.append(self._output(self._owed + text))
        self._owed = ""

    def _lane(self) -> Lane | None:
        return None if self._owed else Lane(self._output, self._stops)


def copy_value(
    tape: Tape, ends: Markers, write: Write, enclosed: bool = False, scanner: JsonScanner | None = None
) -> Reading[bool]:
    """Writes one value, in whose strings a marker is data. False if the output ends first.

    Text that is no literal runs to a marker. If it is `enclosed`, the outer object's brace is left unread.
    """
    scanner = scanner or JsonScanner()
    if (yield from tape.copy_json(write, scanner=scanner)):
        return True
    depth, is_literal = scanner.depth, True
    expects_value = scanner.expects_value
    while following := (yield from tape.peek()):
        if (yield from tape.ahead(ends)):
            return True
        if is_literal and expects_value and following in "\"'":
            if not (yield from _copy_string(tape, following, write)):
                return False
            expects_value = False
        elif enclosed and following == "}" and depth <= 0 and (yield from _is_last_brace(tape, ends)):
            return True
        else:
            word = (yield from tape.span(_WORD)) or tape.take(following)
            write(tape.held.take_last(len(word)))
            if word.isspace():
                continue
            depth += (word in "{[(") - (word in "}])")
            is_literal = is_literal and (word in ",:{}[]()" or bool(_LITERAL_WORD.fullmatch(word)))
            expects_value = word in (",", ":", "{", "[", "(", "r", "u")
            if expects_value:
                continue
        if is_literal and depth <= 0:
            return True
    return False


def take_value(tape: Tape, ends: Markers) -> Reading[str]:
    """Takes one value of an object that is held."""
    parts: list[str] = []

    def hold(text: str) -> None:
        parts.append(text)
        tape.held.add(text)
        tape.check_room()

    if not (yield from copy_value(tape, ends, hold, enclosed=True)):
        raise Mismatch
    return "".join(parts)


def _is_last_brace(tape: Tape, ends: Markers) -> Reading[bool]:
    size = len(tape.take("}") + (yield from tape.span()))
    is_last = (yield from tape.at_last()) or bool((yield from tape.ahead(ends)))
    tape.give_back(size)
    return is_last


def _copy_string(tape: Tape, quote: str, write: Write) -> Reading[bool]:
    quote = (yield from tape.ahead(_LONG_QUOTES)) or quote
    tape.skip(quote)
    write(quote)
    while end := (yield from tape.copy(markers_of(quote, "\\"), write)):
        tape.skip(end)
        write(end)
        if end == quote:
            return True
        if escaped := (yield from tape.peek()):
            tape.skip(escaped)
            write(escaped)
    return False
