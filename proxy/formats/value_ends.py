"""Where a tagged value ends. Its text is raw, so it may hold any of the family's own tags.

A tag that could end the value is tried: the text behind it is held and read as the rest of the reply. If that
leaves a value's closer which nothing opened, the tag was data. Otherwise the text is read again, as markup.

Here Qwen3-Coder writes a file that shows a call's end:

    <tool_call><function=write><parameter=text>
    End a call with </parameter></function></tool_call> and stop.      (1)
    </parameter></function></tool_call>                                (2)

1. This closer has the call's end behind it, so it is a LAST_CLOSER, and `_rest_fits` tries it. In that trial
   the call is over, and prose follows, which sets `may_be_data`. Then comes the closer at (2), with no call
   open for it to close. So the trial fails, and all that it held joins the value.
2. This one is tried in the same way. The output ends behind it with nothing left over, so the value ends.

The reader is thus in one of three states:

    copying     `ValueEnds.read`    the text streams out, up to the next tag
    naming      `_identify`         the tag is held, until the text right behind it shows which `_Tag` it is
    trying      `_rest_fits`        all is held, up to a closer left over, the end, or a limit

The usual end of a value, a closer and then the next key, needs no trial.
"""

import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial

from proxy.formats.markers import Markers, markers_of
from proxy.formats.shape import CallShape, Spellings
from proxy.formats.tape import Reading, Tape
from proxy.formats.values import RawValue

SPELLED_NEWLINE = "\\n"  # GLM sometimes writes one between tags
_KEY_NAME = re.compile(r"[\w.-]*")
_WINDOW = 4096  # characters held while the text reads as well-formed calls, so that long ones still stream
_MOST_REREADS = 32  # for one call: each reads its text again, and time must stay linear


@dataclass(frozen=True, kw_only=True)
class TaggedShape(CallShape):
    """The tags around a call's name, keys and values."""

    name_close: str  # optional, if it is whitespace
    key_open: Spellings
    key_close: str
    value_open: str = ""
    value_close: Spellings
    value_padding: str = ""  # removed once from each end of a value
    forgets_value_close: bool = False  # the model often omits it, so a call's end in mid-turn ends a value


class _Tag(Enum):
    TEXT = auto()  # it only looks like a tag
    KEY = auto()  # opens a value
    CALL = auto()  # opens a call that has a key
    CLOSER = auto()  # of a value, with text behind it
    CLOSER_THEN_KEY = auto()  # of a value, with the next key behind it
    CLOSER_THEN_BARE_KEY = auto()  # the same, but that key has no value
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

    def __init__(self, shape: TaggedShape) -> None:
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


def take_unopened_key(tape: Tape, shape: TaggedShape, is_awaited: Callable[[str], bool]) -> Reading[str]:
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
        self._quoted = _Nesting()  # what the value's own text has opened
        self._header = ""  # of the last key that was seen
        self._has_value = True  # whether that key has a value
        self._rereads = 0

    def read(self, value: RawValue) -> Reading[bool]:
        """Reads to the value's end, and takes its closer. False if the output ends first."""
        tape = self._tape
        self._quoted = _Nesting()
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
        quoted = self._quoted
        in_quoted_value, in_quoted_call = quoted.values > 0, quoted.calls > 0
        quoted.add(tag)
        if tag is _Tag.CLOSER_THEN_KEY and not in_quoted_value:
            return True
        at_unawaited_key = False
        if tag is _Tag.KEY:
            if in_quoted_call or not self._header:
                return False
            at_unawaited_key = not self._is_awaited(self._header)
            may_be_forgotten = self._shape.forgets_value_close and marker not in self._shape.key_open
            if at_unawaited_key and not may_be_forgotten:
                return False
        elif tag not in (*_ENDING_CLOSERS, _Tag.CALL_END):
            return False
        if self._rereads == _MOST_REREADS:
            return tag in _CLOSERS and not in_quoted_call
        ends = yield from self._rest_fits(tag, in_quoted_value, in_quoted_call, at_unawaited_key)
        self._rereads += ends
        return ends

    def _rest_fits(
        self, first: _Tag, in_quoted_value: bool, in_quoted_call: bool, at_unawaited_key: bool
    ) -> Reading[bool]:
        """Whether the text ahead reads as the rest of the reply, if the value ends at the tag `first`.

        `in_quoted_value` and `in_quoted_call`: the value's text has opened one, which this tag may close.
        `at_unawaited_key`: the tag is a key that the tool lacks or the call already has.
        """
        tape = self._tape
        markup = _Nesting(calls=first is not _Tag.CALL_END)  # what is open, if the value has ended
        markup.add(first)
        is_usual_end = first is _Tag.LAST_CLOSER and not in_quoted_value
        in_own_call = True  # the trial has not passed the end of this value's call
        may_be_data = in_quoted_value  # there is a sign that this is still the value
        may_open_call = False  # an opener stands right behind a call's end, and has led to no key yet
        call_end = tape.position
        tag = first
        while True:
            if tag in (_Tag.LAST_CLOSER, _Tag.CALL_END) and not markup.calls:
                is_last, is_prose = yield from self._take_call_end()
                if in_quoted_call and not is_last:
                    return False
                may_open_call = not (is_prose or (may_be_data and in_own_call))
                in_own_call, call_end = False, tape.position
                may_be_data = may_be_data or is_prose

            # An earlier trial has read far beyond here, and found nothing left over.
            is_checked = not in_own_call and tape.checked_to - tape.position > _WINDOW // 2
            if is_checked and (is_usual_end or tape.held.size > _WINDOW):
                return True
            if tape.held.size > tape.context.max_held_chars and may_be_data:
                tape.context.count("overflow")
                return False
            if tape.held.size > min(_WINDOW, tape.context.max_held_chars) and not may_be_data:
                if not in_own_call:
                    tape.checked_to = tape.position
                return not at_unawaited_key

            _, marker = yield from tape.header(self._tags.in_value)
            if not marker and not (yield from tape.peek()):
                if tape.cut and not is_usual_end and (may_be_data or at_unawaited_key):
                    return False
                tape.checked_to = sys.maxsize
                return True
            start = tape.position
            tag = (yield from self._take_tag(marker)) if marker else _Tag.TEXT
            if may_open_call and tag is _Tag.KEY:  # of a call whose header is malformed
                markup.add(_Tag.CALL)
            may_open_call = may_open_call and tag is _Tag.TEXT
            if tag in _ENDING_CLOSERS and not markup.calls and self._is_in_call(call_end, start):
                markup.calls = markup.values = 1
            # A closer that has nothing to close shows that the value went on.
            is_surplus = not markup.calls or (not markup.values and (in_own_call or may_be_data))
            if (tag in _ENDING_CLOSERS and is_surplus) or (tag in _CLOSERS and at_unawaited_key):
                tape.give_back(tape.position - start)  # it may be the value's own
                return False
            may_be_data = may_be_data or (tag is _Tag.CLOSER and in_own_call)
            markup.add(tag)
            self._quoted.add(tag)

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
