"""Text that arrives in pieces, read as if it were whole.

A reader is a generator over a Tape. Each step waits until more text could not change its answer, so no reader
can see how the text was cut. What a step takes is held, until the reader drops it as framing or releases it.
"""

import itertools
import re
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeVar

from proxy.events import CallArgs, CallEnd, CallEnding, CallStart, Event, Lane, Text
from proxy.formats.json_scanner import STRING_STOPS, JsonScanner
from proxy.formats.markers import Held, Markers, always_matching, markers_of
from proxy.wire.jsonio import JsonObject

_T = TypeVar("_T")
Reading = Generator[None, None, _T]
Write = Callable[[str], None]
Promise = Callable[[], Lane | None]

_LONGEST_HEADER = 512
_LONGEST_SAID = 1024
_WORD_CHARACTER = re.compile(r"\w")
_SPACE = re.compile(r"\s*")
_before_json = always_matching(r"[ \t\r\n`jsonJSON]*")  # whitespace and a fence


class Mismatch(Exception):
    """The held text is not the markup that it began like."""


def ignore(kind: str) -> None:
    """Stands in for a counter where text is read on trial."""


@dataclass(slots=True)
class ParserContext:
    """The defaults are for a trial, which leaves no trace."""

    tools: Mapping[str, JsonObject]
    leaks: Markers
    max_held_chars: int
    answer: Literal["text", "json", "call"] = "text"  # what the request asks for
    count: Callable[[str], None] = ignore  # counts a repair of this kind
    indexes: Iterator[int] = field(default_factory=itertools.count)  # of calls; the chain renumbers them
    notes_doubts: bool = False  # emit CallDoubt, which may mean reading on a little


def no_lane() -> None:
    return None


class Tape:
    __slots__ = (
        "_at",
        "_passed",
        "_text",
        "call",
        "calls",
        "checked_to",
        "context",
        "cut",
        "doubt",
        "ended",
        "ends_in_call",
        "events",
        "held",
        "promise",
        "said",
    )

    def __init__(self, context: ParserContext, ends_in_call: Callable[[str], bool] | None = None) -> None:
        self.context = context
        self.ends_in_call = ends_in_call  # asks all of the family's shapes about a text, drifted ones too
        self._text = ""
        self._at = 0
        self._passed = 0  # characters before `_text`
        self.checked_to = 0  # the position up to which a reader has looked ahead and found nothing
        self.ended = False  # no more text will come
        self.cut = False  # the text was ended by a limit or an error, not by the model
        self.held = Held(context.max_held_chars)
        self.events: list[Event] = []
        self.promise: Promise = no_lane  # of the step that is waiting
        self.call: int | None = None  # the one that is open
        self.calls = 0
        self.doubt: str | None = None  # about the open call; it goes out with that call's end
        self.said = ""  # the end of the text that has gone out since the last call

    def play(self, reader: Reading[None], text: str) -> list[Event]:
        """What the reader makes of one more piece."""
        self._passed += self._at
        self._text, self._at = self._text[self._at :] + text, 0
        self.promise = no_lane
        self.events = []
        next(reader, None)
        return self.events

    def finish(self, reader: Reading[None], cut: bool) -> list[Event]:
        self.ended, self.cut = True, cut
        return self.play(reader, "")

    # Reading

    @property
    def position(self) -> int:
        return self._passed + self._at

    def ends_within(self, markers: Markers) -> bool:
        """Whether the output has ended here, or partway through one of the markers."""
        return self.ended and markers.match(self._text, self._at) is None

    def peek(self) -> Reading[str]:
        """The next character, or nothing at the end."""
        while self._at == len(self._text) and not self.ended:
            yield
        return self._text[self._at : self._at + 1]

    def ahead(self, markers: Markers) -> Reading[str]:
        """The marker that comes next, if one does. It is not taken."""
        while (marker := markers.match(self._text, self._at)) is None and not self.ended:
            yield
        return marker or ""

    def accept(self, *markers: str) -> Reading[str]:
        """Takes one of a profile's markers, if it comes next."""
        return self.take((yield from self.ahead(markers_of(*markers))))

    def at_last(self) -> Reading[bool]:
        """Whether the output ends here, but for a stop token."""
        return not (yield from self.peek()) or bool((yield from self.ahead(self.context.leaks)))

    def take(self, text: str) -> str:
        """Holds text that a step has just seen ahead."""
        if text:
            self._at += len(text)
            self.held.add(text)
        return text

    def skip(self, marker: str) -> None:
        """Passes over text that a step has just seen ahead."""
        self._at += len(marker)

    def span(self, pattern: re.Pattern[str] = _SPACE, limit: int = _LONGEST_HEADER) -> Reading[str]:
        """Takes a run of one class of characters, by default whitespace."""
        run = ""
        while True:
            if (match := pattern.match(self._text, self._at, self._at + limit - len(run))) and match[0]:
                run += self.take(match[0])
            if self._at < len(self._text) or self.ended or len(run) == limit:
                return run
            yield

    def take_repeat(self, markers: tuple[str, ...]) -> Reading[bool]:
        """Takes a tag that was just read and comes once more, with the whitespace before it."""
        start = self.position
        yield from self.span()
        if (yield from self.accept(*markers)):
            return True
        self.back_to(start)
        return False

    def after_space(self) -> Reading[str]:
        """Takes whitespace, and peeks."""
        if (following := self._text[self._at : self._at + 1]).strip():
            return following
        yield from self.span()
        return (yield from self.peek())

    def take_mark(self, marks: str) -> Reading[str]:
        """Takes whitespace, and one of these characters if it comes next."""
        mark = yield from self.after_space()
        return self.take(mark) if mark in marks else ""

    def expect(self, marks: str) -> Reading[str]:
        """As `take_mark`, for one that must come."""
        mark = yield from self.take_mark(marks)
        self.check_room()
        if not mark:
            raise Mismatch
        return mark

    def header(self, ends: Markers) -> Reading[tuple[str, str]]:
        """Takes a short text, and sees the marker behind it. A long text has none, nor has the last."""
        header = ""
        while True:
            room = self._at + _LONGEST_HEADER - len(header)
            start, marker = ends.find(self._text[self._at : room + ends.longest])
            start = len(self._text) if self.ended and not marker else self._at + start
            header += self.take(self._text[self._at : min(start, room)])
            if start >= room:
                return header, ""
            if marker or self.ended:
                return header, marker
            yield

    def json(self) -> Reading[str]:
        """Takes one JSON value."""
        scanner = JsonScanner()
        parts: list[str] = []
        while not scanner.ended and (yield from self.peek()):
            parts.append(self.take(self._text[self._at : scanner.skim(self._text, self._at)]))
            self.check_room()
        if not scanner.complete:
            raise Mismatch
        return "".join(parts)

    def check_room(self) -> None:
        if self.held.is_full:
            self.context.count("overflow")
            raise Mismatch

    # Streaming

    def copy(self, ends: Markers, write: Write, promise: Promise = no_lane) -> Reading[str]:
        """Writes text as it comes, up to a marker. The marker is returned, not taken."""
        while True:
            text, at = self._text, self._at
            start, marker = ends.find(text, at)
            if self.ended and not marker:
                start = len(text)
            if start > at:
                self._at = start
                write(text[at:start])
            if marker or self.ended:
                return marker
            if start == len(text):
                self.promise = promise
            yield

    def copy_json(
        self, write: Write, promise: Promise | None = None, scanner: JsonScanner | None = None
    ) -> Reading[bool]:
        """Writes one JSON value, in whose strings a marker is data. False if it breaks or never ends."""
        scanner = scanner or JsonScanner()
        lane = None if self.call is None else Lane(CallArgs, STRING_STOPS, self.call, True)

        def in_arguments() -> Lane | None:
            return lane if scanner.in_string else None

        while True:
            at, self._at = self._at, scanner.skim(self._text, self._at)
            if self._at > at:
                write(self._text[at : self._at])
            if scanner.ended or self.ended:
                return scanner.complete
            self.promise = promise or in_arguments
            yield

    def copy_json_answer(self, markers: Markers, write: Write, promise: Promise = no_lane) -> Reading[None]:
        """Writes the JSON, fenced or not, with which an answer opens. Other text is left unread."""
        while True:
            if text := _before_json(self._text, self._at)[0]:
                self.skip(text)
                write(text)
            if self._at < len(self._text) or self.ended:
                break
            self.promise = promise
            yield
        if self._text.startswith(("{", "["), self._at) and not (yield from self.ahead(markers)):
            yield from self.copy_json(write, promise)

    # Deciding

    def drop(self) -> None:
        if self.held.size:
            self.held.take()

    def release(self, write: Write | None = None) -> None:
        if self.held.size:
            (write or self.say)(self.held.take())

    def rewind(self) -> None:
        """What is held will be read again."""
        self.give_back(self.held.size)

    def back_to(self, position: int) -> None:
        """What was taken from there on will be read again."""
        self.give_back(self._passed + self._at - position)

    def give_back(self, size: int) -> None:
        """So many characters from the end of what is held will be read again."""
        text = self.held.take_last(size) if size else ""
        if size <= self._at:
            self._at -= size
        else:
            self._passed += self._at - size
            self._text, self._at = text + self._text[self._at :], 0

    def take_some(self, most: int) -> str:
        """Takes what has arrived, without waiting for more."""
        return self.take(self._text[self._at : self._at + most])

    def take_unread(self) -> str:
        text, self._at = self._text[self._at :], len(self._text)
        return text

    # Writing

    def say(self, text: str) -> None:
        self.said = (self.said + text)[-_LONGEST_SAID:]
        self.events.append(Text(text))

    def say_inside_call(self, text: str) -> None:
        """For text that is neither a key nor a value. Any word in it may be a lost argument."""
        if _WORD_CHARACTER.search(text):
            self.doubt = "left_outside"
        self.say(text)

    def start_call(self, name: str, well_formed: bool) -> None:
        """What is held was the call's framing."""
        self.drop()
        self.call = next(self.context.indexes)
        self.calls += 1
        self.said = ""
        self.context.count("markup" if well_formed else "malformed_markup")
        self.events.append(CallStart(self.call, "", name))

    def write(self, arguments: str) -> None:
        assert self.call is not None
        self.events.append(CallArgs(self.call, arguments))

    def write_call(self, name: str, arguments: str, well_formed: bool) -> None:
        self.start_call(name, well_formed)
        self.write(arguments)
        self.end_call()

    def end_call(self, by: CallEnding = "markup") -> None:
        if self.call is not None:
            self.events.append(CallEnd(self.call, by, self.doubt))
            self.call = self.doubt = None
