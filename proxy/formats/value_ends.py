"""Where a tagged value ends. Its text is raw, so it may hold any of the family's own tags.

A tag that could end the value is tried: the text behind it is held and read as the rest of the reply. If that
leaves a value's closer which nothing opened, the tag was data. Otherwise the text is read again, as markup.
"""

import re
import sys
from collections.abc import Callable
from enum import Enum, auto
from functools import partial
from typing import TYPE_CHECKING

from proxy.formats.markers import Markers, markers_of
from proxy.formats.tape import Reading, Tape
from proxy.formats.values import RawValue

if TYPE_CHECKING:
    from proxy.formats.shapes.tagged import TaggedCalls

SPELLED_NEWLINE = "\\n"  # GLM sometimes writes one between tags
_KEY_NAME = re.compile(r"[\w.-]*")
_WINDOW = 4096  # characters held while the text reads as well-formed calls, so that long ones still stream
_MOST_RETRIES = 32  # for one call: each reads its text again, and time must stay linear


class _Tag(Enum):
    TEXT = auto()
    KEY = auto()  # opens a value
    CALL = auto()  # opens a call that has a key
    CLOSER = auto()  # of a value, with text behind it
    CLOSER_THEN_KEY = auto()
    CLOSER_THEN_BARE_KEY = auto()  # one with no value
    LAST_CLOSER = auto()  # of a value, with the call's end behind it
    CALL_END = auto()  # without a value's closer


_ENDING_CLOSERS = (_Tag.CLOSER_THEN_KEY, _Tag.CLOSER_THEN_BARE_KEY, _Tag.LAST_CLOSER)
_CLOSERS = (_Tag.CLOSER, *_ENDING_CLOSERS)


def take_gap(tape: Tape) -> Reading[None]:
    yield from tape.span()
    if tape.take((yield from tape.ahead(markers_of(SPELLED_NEWLINE)))):
        yield from tape.span()


class ValueTags:
    """The tags that matter inside a shape's values. All requests share it."""

    def __init__(self, shape: "TaggedCalls") -> None:
        self.shape = shape
        ends = shape.value_close + shape.key_open + shape.closers
        padded = tuple(shape.value_padding + end for end in ends)
        unpadded = (*ends, *shape.call_open, *filter(None, [shape.value_open]))
        self.in_value = Markers((*unpadded, *padded))
        # Code has a newline every few tokens, so the lane holds that itself and stops only at tags.
        self.is_padded = shape.value_padding == "\n"
        self.stops = markers_of(*unpadded).stops if self.is_padded else self.in_value.stops
        self.between_values = Markers(shape.structure + shape.key_open)
        behind_key = filter(None, (shape.key_close, shape.value_open))
        self.key_ends = Markers((*shape.structure, *shape.key_open, *shape.value_close, *behind_key))
        self.name_ends = Markers((*shape.structure, *shape.key_open, *shape.value_close, shape.name_close))


def take_unopened_key(tape: Tape, shape: "TaggedCalls", is_awaited: Callable[[str], bool]) -> Reading[str]:
    """Takes a key whose opener is lost, or is the call's. Only a key's own closing tag shows this."""
    if not shape.value_open:
        return ""
    start = tape.position
    tape.take((yield from tape.ahead(markers_of(*shape.call_open))))
    key = yield from tape.span(_KEY_NAME)
    if key and (yield from tape.ahead(markers_of(shape.key_close))) and is_awaited(key):
        return key
    tape.give_back(tape.position - start)
    return ""


def take_key(tape: Tape, tags: ValueTags, is_awaited: Callable[[str], bool]) -> Reading[tuple[str, bool]]:
    """Takes the rest of a key's tag, and says if it is one. An awaited key may lose or double a tag."""
    shape = tags.shape
    start = tape.position
    is_doubled = yield from tape.take_repeat(shape.key_open)
    header, end = yield from tape.header(tags.key_ends)
    if end == shape.key_close and (not is_doubled or is_awaited(header)):
        tape.take(end)
        if shape.value_open:
            yield from tape.take_repeat((end,))
        return header, True
    if end and end == shape.value_open and is_awaited(header):
        return header, True
    if is_doubled:
        tape.give_back(tape.position - start)
    return "" if is_doubled else header, False


class _Nesting:
    """How many values and calls are open."""

    __slots__ = ("calls", "values")

    def __init__(self, calls: int = 0) -> None:
        self.calls = calls
        self.values = 0

    def add(self, tag: _Tag) -> None:
        if tag is _Tag.KEY:
            self.values += 1
        elif tag is _Tag.CALL:
            self.calls += 1
        elif tag in _CLOSERS and self.values:
            self.values -= 1
        if tag is _Tag.LAST_CLOSER and self.calls:
            self.calls -= 1


class ValueEnds:
    """Reads the values of one call."""

    def __init__(self, tags: ValueTags, tape: Tape, is_awaited: Callable[[str], bool]) -> None:
        self._tags = tags
        self._shape = tags.shape
        self._tape = tape
        self._is_awaited = is_awaited  # whether a key's header names a parameter that the call still lacks
        self._inner = _Nesting()  # within the value's text
        self._header = ""  # of the last key that was seen
        self._has_value = True  # whether that key has a value
        self._retries = 0

    def read(self, value: RawValue) -> Reading[bool]:
        """Reads to the value's end, and takes its closer. False if the output ends first."""
        tape = self._tape
        self._inner = _Nesting()
        promise = partial(value.lane, self._tags.is_padded)
        while marker := (yield from tape.copy(self._tags.in_value, value.add, promise)):
            tag = yield from self._take_tag(marker)
            if (yield from self._ends_value(tag, marker)):
                tape.rewind()
                if tag in _CLOSERS:
                    tape.skip(marker)
                    value.open()
                return True
            value.add(tape.held.take())
        return False

    def _take_tag(self, marker: str) -> Reading[_Tag]:
        """Takes a marker, and tells by the text behind it what it is."""
        tape, shape = self._tape, self._shape
        tape.take(marker)
        start = tape.position
        tag = yield from self._identify(marker.removeprefix(shape.value_padding))
        if tag is not _Tag.KEY:
            tape.give_back(tape.position - start)
        return tag

    def _identify(self, marker: str) -> Reading[_Tag]:
        tape, shape, tags = self._tape, self._shape, self._tags
        if marker in shape.value_close:
            yield from take_gap(tape)
            if (yield from take_unopened_key(tape, shape, self._is_awaited)):
                return _Tag.CLOSER_THEN_KEY
            following = tape.take((yield from tape.ahead(tags.between_values)))
            if following in shape.key_open:
                if not (yield from self._take_key()) and (yield from tape.peek()):
                    return _Tag.CLOSER
                # A key with no value is no proof that the call goes on.
                return _Tag.CLOSER_THEN_KEY if self._has_value else _Tag.CLOSER_THEN_BARE_KEY
            is_last = following or tape.ends_within(tags.between_values) or (yield from tape.at_last())
            return _Tag.LAST_CLOSER if is_last else _Tag.CLOSER
        if marker in shape.key_open:
            return _Tag.KEY if (yield from self._take_key()) and self._has_value else _Tag.TEXT
        if marker == shape.value_open:
            self._header = ""
            return _Tag.KEY
        if marker in shape.call_open:
            if (yield from tape.header(tags.name_ends))[1] == shape.name_close:
                tape.take(shape.name_close)
            yield from take_gap(tape)
            return _Tag.CALL if (yield from tape.ahead(tags.between_values)) in shape.key_open else _Tag.TEXT
        if not shape.forgets_value_close:  # then only the turn's end shows that a closer was lost
            is_last, _ = yield from self._take_call_end()
            return _Tag.CALL_END if is_last and not tape.cut else _Tag.TEXT
        yield from tape.span()
        is_end = (yield from tape.ahead(shape.markers)) or ((yield from tape.at_last()) and not tape.cut)
        return _Tag.CALL_END if is_end else _Tag.TEXT

    def _take_key(self) -> Reading[bool]:
        tape, shape = self._tape, self._shape
        self._header, is_closed = yield from take_key(tape, self._tags, self._is_awaited)
        self._has_value = True
        if not is_closed:
            return False
        if shape.value_open:
            yield from take_gap(tape)
            if not tape.take((yield from tape.ahead(markers_of(shape.value_open)))):
                self._has_value = not (yield from tape.ahead(self._tags.between_values))
        return True

    def _ends_value(self, tag: _Tag, marker: str) -> Reading[bool]:
        """If this is false, all that is held belongs to the value's text."""
        inner = self._inner
        in_pair, in_example = inner.values > 0, inner.calls > 0
        inner.add(tag)
        if tag is _Tag.CLOSER_THEN_KEY and not in_pair:
            return True
        is_undeclared = False
        if tag is _Tag.KEY:
            if in_example or not self._header:
                return False
            is_undeclared = not self._is_awaited(self._header)
            may_be_forgotten = self._shape.forgets_value_close and marker not in self._shape.key_open
            if is_undeclared and not may_be_forgotten:
                return False
        elif tag not in (*_ENDING_CLOSERS, _Tag.CALL_END):
            return False
        if self._retries == _MOST_RETRIES:
            return tag in _CLOSERS and not in_example
        ends = yield from self._rest_fits(tag, in_pair, in_example, is_undeclared)
        self._retries += ends
        return ends

    def _rest_fits(self, first: _Tag, in_pair: bool, in_example: bool, is_undeclared: bool) -> Reading[bool]:
        """Whether the text ahead reads as the rest of the reply, if the value ends at this tag."""
        tape = self._tape
        outer = _Nesting(calls=first is not _Tag.CALL_END)
        outer.add(first)
        is_proper = first is _Tag.LAST_CLOSER and not in_pair
        in_first_call = True
        in_doubt = in_pair  # there is a sign that this is still the value
        is_opening = False  # an opener stands right behind a call's end, and has led to no key yet
        call_end = tape.position
        tag = first
        while True:
            if tag in (_Tag.LAST_CLOSER, _Tag.CALL_END) and not outer.calls:
                is_last, is_prose = yield from self._take_call_end()
                if in_example and not is_last:
                    return False
                is_opening = not (is_prose or (in_doubt and in_first_call))
                in_first_call, call_end = False, tape.position
                in_doubt = in_doubt or is_prose
            is_checked = not in_first_call and tape.checked_to - tape.position > _WINDOW // 2
            if is_checked and (is_proper or tape.held.size > _WINDOW):
                return True
            if tape.held.size > tape.context.max_held_chars and in_doubt:
                tape.context.count("overflow")
                return False
            if tape.held.size > min(_WINDOW, tape.context.max_held_chars) and not in_doubt:
                if not in_first_call:
                    tape.checked_to = tape.position
                return not is_undeclared

            _, marker = yield from tape.header(self._tags.in_value)
            if not marker and not (yield from tape.peek()):
                if tape.cut and not is_proper and (in_doubt or is_undeclared):
                    return False
                tape.checked_to = sys.maxsize
                return True
            start = tape.position
            tag = (yield from self._take_tag(marker)) if marker else _Tag.TEXT
            if is_opening and tag is _Tag.KEY:  # of a call whose header is malformed
                outer.add(_Tag.CALL)
            is_opening = is_opening and tag is _Tag.TEXT
            if tag in _ENDING_CLOSERS and not outer.calls and self._is_in_call(call_end, start):
                outer.calls = outer.values = 1
            is_surplus = not outer.calls or (not outer.values and (in_first_call or in_doubt))
            if (tag in _ENDING_CLOSERS and is_surplus) or (tag in _CLOSERS and is_undeclared):
                tape.give_back(tape.position - start)  # it may be the value's own
                return False
            in_doubt = in_doubt or (tag is _Tag.CLOSER and in_first_call)
            outer.add(tag)
            self._inner.add(tag)

    def _is_in_call(self, start: int, end: int) -> bool:
        """Whether the held text between two positions opens a call in a way that this shape does not know."""
        tape = self._tape
        behind = tape.held.take_last(tape.position - start)
        tape.held.add(behind)
        # The wrapper may still be open, and some drifts count only inside it.
        text = "".join(self._shape.section_open[:1]) + behind[: end - start]
        return tape.ends_in_call is not None and tape.ends_in_call(text)

    def _take_call_end(self) -> Reading[tuple[bool, bool]]:
        """Takes the closers behind a call. Whether the output ends there, and whether prose follows."""
        tape, shape = self._tape, self._shape
        for _ in range(len(shape.closers) + 1):
            start = tape.position
            yield from take_gap(tape)
            marker = yield from tape.ahead(shape.markers)
            if marker not in shape.closers:
                break
            tape.take(marker)
        is_last = yield from tape.at_last()
        tape.give_back(tape.position - start)  # the gap may be a closer's padding
        return is_last, not (marker or is_last)
