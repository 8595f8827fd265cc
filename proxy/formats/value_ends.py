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

A value that lacks one of its own tags has only a tolerant reading. If it then holds markup, it is in doubt.

A value that spells exactly its own end and the start of another parameter or call is read as those. Behind
prose, a drifted call to a tool that was not offered opens no call, and so becomes part of the value.
"""

import re
import sys
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property, partial
from operator import itemgetter

from proxy.formats.markers import Markers, any_of, markers_of, pieces_of
from proxy.formats.names import named_tools
from proxy.formats.shape import CallShape, Spellings, take_closing_tags
from proxy.formats.tape import Reading, Tape
from proxy.formats.values import RawValue

SPELLED_NEWLINE = "\\n"  # GLM sometimes writes one between tags
TOKEN = re.compile(r"｜\w+｜ ?")  # the dedicated token inside each of DSML's tags
_LAST_CLOSING_TAG = re.compile(r"</([\w:-]+)>\s*$")
_WORD_IN_LINE = re.compile(r" \w+ ")
_KEY_NAME = re.compile(r"[\w.-]*")
_LONGEST_HEADER = 160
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

    @property
    def inner_markers(self) -> Spellings:
        return (self.name_close, *self.key_open, self.key_close, self.value_open, *self.value_close)

    @property
    def value_closers(self) -> Spellings:
        return self.value_close

    @cached_property
    def value_tags(self) -> "ValueTags":
        return ValueTags(self)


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


def take_gap(tape: Tape) -> Reading[str]:
    """Returns its first whitespace."""
    space = yield from tape.span()
    if (yield from tape.accept(SPELLED_NEWLINE)):
        yield from tape.span()
    return space


class ValueTags:
    """The tags that matter inside a shape's values. All requests share it."""

    def __init__(self, shape: TaggedShape) -> None:
        self.shape = shape
        closer = shape.value_close[0]
        # A closer that has lost its last character, its token or its word.
        misspelt = {closer[:-1], TOKEN.sub("", closer), re.sub(r"(?<=｜) ?\w+>$", ">", closer)}
        misspelt |= {closer.replace("｜", bar) for bar in ("|", "｜｜")}
        self.near_closers = tuple(
            near for near in misspelt if len(near) > 3 and near not in shape.value_close
        )
        # Each marker, and the same without the whitespace that is framing before it.
        self.bare = {tag: tag for tag in (*shape.call_open, *filter(None, [shape.value_open]))}
        for tag in shape.value_close + self.near_closers:
            self.bare |= {tag: tag, shape.value_padding + tag: tag}
        for tag in shape.key_open + shape.closers:
            self.bare |= {tag: tag, (shape.value_padding or "\n") + tag: tag}
        self.in_value = Markers(tuple(self.bare))
        self.proper = Markers(tuple(tag for tag, bare in self.bare.items() if bare not in self.near_closers))
        # Code has a newline every few tokens, so the lane holds that itself and stops only at tags.
        self.holds_newline = shape.value_padding in ("", "\n")
        self.stops = markers_of(*self.bare.values()).stops if self.holds_newline else self.in_value.stops
        self.plain_key_open = tuple({TOKEN.sub("", tag) for tag in shape.key_open} - {*shape.key_open})
        self.closers = shape.value_close + shape.closers
        self.behind_value = Markers(shape.structure + shape.key_open + shape.value_close)
        self.between_values = Markers(shape.structure + shape.key_open)
        behind_key = filter(None, (shape.key_close, shape.value_open))
        self.key_ends = Markers((*shape.structure, *shape.key_open, *shape.value_close, *behind_key))
        self.name_ends = Markers((*shape.structure, *shape.key_open, *shape.value_close, shape.name_close))

    @cached_property
    def pieces(self) -> re.Pattern[str]:
        """Finds a part of the shape's markup, or what looks like any special token."""
        shape = self.shape
        pieces = pieces_of(shape.structure + shape.inner_markers + self.near_closers + self.plain_key_open)
        started_closer = any_of(shape.value_close[0][:size] for size in range(8))
        return re.compile(rf"{pieces.pattern}|<\|\w+\|>|(?:{started_closer})\Z")

    @cached_property
    def _pairs(self) -> re.Pattern[str]:
        openers = [self.shape.value_open] if self.shape.value_open else self.shape.key_open
        return re.compile(f"({any_of(self.shape.value_close)})|{any_of(openers)}")

    def possible_ends(self, value: str) -> Iterator[int]:
        """Where the call would go on, had this value been meant to end earlier.

        That is behind a closer that closes nothing, and at a key that is glued to a word and never closed.
        """
        if not any(stop in value for stop in self.stops):
            return
        opened: list[int] = []
        for tag in self._pairs.finditer(value):
            if not tag[1]:
                opened.append(tag.start())
            elif opened:
                opened.pop()
            else:
                yield tag.end()
        yield from (start for start in opened if value[start - 1 : start].isalnum())

    def is_repeated_end(self, text: str) -> bool:
        """Whether the text is a call's closers and nothing else, as when a model writes them twice."""
        return (
            any(tag in text for tag in self.shape.closers)
            and not self.behind_value.removed_from(text).strip()
        )

    def next_call(self, text: str, tools: Collection[str]) -> tuple[str, int] | None:
        """The tool that is named right behind a call's end with which the text starts, and where."""
        if not text.lstrip().startswith(self.shape.closers):
            return None
        words = self.name_ends.removed_from(text, "|")
        words = _WORD_IN_LINE.split(words, 1)[0]
        named = [tool for tool in tools if tool in words and re.search(rf"{re.escape(tool)}(?!\w)", words)]
        return min(((tool, text.find(tool)) for tool in named), key=itemgetter(1), default=None)

    def holds_open_call(self, value: str, tools: Collection[str]) -> bool:
        """Whether a value has the header and a key of a call to one of these tools, but not its end."""
        shape = self.shape
        start, opener = max((value.rfind(opener), opener) for opener in shape.call_open)
        if start < 0 or any(value.find(closer, start) >= 0 for closer in shape.closers):
            return False
        text = value[start + len(opener) : start + len(opener) + _LONGEST_HEADER]
        end, key = markers_of(*shape.key_open).find(text)
        return bool(key and named_tools(text[:end], tools))


def take_unopened_key(tape: Tape, shape: TaggedShape, is_awaited: Callable[[str], bool]) -> Reading[str]:
    """Takes a key whose opener is lost, is the call's, or lacks its token. It must be one that is awaited."""
    start, tags = tape.position, shape.value_tags
    if tags.plain_key_open and (yield from tape.accept(*tags.plain_key_open)):
        header, end = yield from tape.header(tags.key_ends)
        if end == shape.key_close and is_awaited(header):
            return header
        tape.back_to(start)
    if not shape.value_open:  # only a key's own closing tag shows that it is one
        return ""
    yield from tape.accept(*shape.call_open)
    key = yield from tape.span(_KEY_NAME)
    if key and (yield from tape.ahead(markers_of(shape.key_close))) and is_awaited(key):
        return key
    tape.back_to(start)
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
        tape.back_to(start)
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
        self._is_opened = True  # whether that value has its opener, where the shape has one
        self._lacks_opener = False  # the value that is being read
        self._rereads = 0
        self._is_proper = True  # the last closer had a key's tag or the call's closer behind it

    def read(self, value: RawValue, is_opened: bool, has_lines: bool) -> Reading[bool]:
        """Reads to the value's end, and takes its closer. False if the output ends first.

        `is_opened`: by its own tags. `has_lines`: in this call a key starts a line.
        """
        tape, tags = self._tape, self._tags
        self._quoted, self._lacks_opener = _Nesting(), not is_opened
        promise = partial(value.lane, tags.holds_newline)
        while found := (yield from tape.copy(tags.in_value, value.add, promise)):
            marker, tag = yield from self._take_tag(found)
            is_closed = tag in _CLOSERS or tags.bare[marker] in tags.near_closers
            # With no proper tag behind it, a closer that follows other closers may stand for another tag.
            is_doubled = not self._is_proper and value.tail.rstrip().endswith(tags.closers)
            if tag is _Tag.KEY and not (is_closed or self._is_in_place(marker, value.tail, has_lines)):
                self._quoted.add(tag)
            elif (yield from self._ends_value(tag, marker)):
                tape.rewind()
                if is_closed:
                    tape.skip(marker)
                    value.open()
                if is_doubled or not is_opened or tag not in _CLOSERS:
                    self._judge(value, is_closed)
                return True
            value.add(tape.held.take())
        return False

    def _is_in_place(self, marker: str, before: str, has_lines: bool) -> bool:
        """Whether a key stands where the template would write the next one, and so is no mention."""
        last = before[-1:]
        if marker != self._tags.bare[marker] or last in ("", "\n") or before.endswith(self._shape.structure):
            return True
        if last in "'\"`" and before.rpartition("\n")[2].count(last) % 2:
            return False
        needs_line = has_lines and not self._shape.control_tokens  # text seldom spells a dedicated token
        return bool(self._shape.value_open) or not (needs_line or last.isspace())

    def _judge(self, value: RawValue, is_closed: bool) -> None:
        """For a value that has no strict reading."""
        text = value.text
        # Behind a blank line, either the text ends in a newline, or the closer was lost from its own line.
        has_two_ends = (
            not is_closed and value.is_text and self._shape.value_padding and value.tail[-1:] == "\n"
        )
        last = None if is_closed else _LAST_CLOSING_TAG.search(value.tail)
        # A model may close a value with any tag, most often its key's, and go on in that manner.
        names = [value.label.strip('{,": '), *(last.groups() if last else ())]
        if (
            text is None
            or has_two_ends
            or self._tags.pieces.search(text)
            or any(f"</{name}>" in text and f"<{name}" not in text for name in names)
        ):
            self._tape.doubt = "unclosed_value"

    def _take_tag(self, found: str) -> Reading[tuple[str, _Tag]]:
        """Takes the marker that starts as `found` does, and tells by the text behind it what it is."""
        tape, tags = self._tape, self._tags
        marker = tape.take((yield from tape.ahead(tags.proper)) or found)
        start = tape.position
        self._is_proper = True
        tag = yield from self._identify(tags.bare[marker])
        if tag is not _Tag.KEY:
            tape.back_to(start)
        return marker, tag

    def _identify(self, marker: str) -> Reading[_Tag]:
        tape, shape, tags = self._tape, self._shape, self._tags
        if marker in shape.value_close:
            return (yield from self._identify_closer())
        is_near = marker in tags.near_closers
        if is_near:  # it counts only as a part of the key, or the call's end, that follows it
            yield from take_gap(tape)
            if self._lacks_opener and (yield from take_unopened_key(tape, shape, self._is_awaited)):
                return _Tag.CLOSER_THEN_KEY
            marker = tape.take((yield from tape.ahead(tags.between_values)))
            if marker not in shape.key_open + shape.closers:
                return _Tag.TEXT
        if marker in shape.key_open:
            is_key = (yield from self._take_key()) and self._is_opened and not self._header.endswith("/")
            return _Tag.KEY if is_key else _Tag.TEXT
        if marker == shape.value_open:
            self._header = ""
            return _Tag.KEY
        if marker in shape.call_open:
            header, end = yield from tape.header(tags.name_ends)
            if end == shape.name_close:
                tape.take(end)
            yield from take_gap(tape)
            has_key = header.strip() and (yield from tape.ahead(tags.between_values)) in shape.key_open
            return _Tag.CALL if has_key else _Tag.TEXT
        if not (
            shape.forgets_value_close or is_near
        ):  # then only the turn's end shows that a closer was lost
            is_last, _ = yield from self._take_call_end()
            return _Tag.CALL_END if is_last and not tape.cut else _Tag.TEXT
        yield from tape.span()
        is_end = (yield from tape.ahead(shape.markers)) or ((yield from tape.at_last()) and not tape.cut)
        return _Tag.CALL_END if is_end else _Tag.TEXT

    def _identify_closer(self) -> Reading[_Tag]:
        tape, shape, tags = self._tape, self._shape, self._tags
        yield from take_gap(tape)
        following = yield from tape.ahead(tags.between_values)
        if following in shape.key_open:
            tape.take(following)
            if not (yield from self._take_key()) and (yield from tape.peek()):
                return _Tag.CLOSER
            # A key with no value is no proof that the call goes on.
            return _Tag.CLOSER_THEN_KEY if self._has_value else _Tag.CLOSER_THEN_BARE_KEY
        self._is_proper = following in shape.call_close
        if following in shape.closers:
            return _Tag.LAST_CLOSER
        if (yield from take_unopened_key(tape, shape, self._is_awaited)):
            return _Tag.CLOSER_THEN_KEY
        if not self._quoted.values and (yield from take_closing_tags(tape, tags.behind_value, shape.closers)):
            return _Tag.LAST_CLOSER
        is_last = following or tape.ends_within(tags.between_values) or (yield from tape.at_last())
        return _Tag.LAST_CLOSER if is_last else _Tag.CLOSER

    def _take_key(self) -> Reading[bool]:
        tape, shape = self._tape, self._shape
        self._header, is_closed = yield from take_key(tape, self._tags, self._is_awaited)
        self._has_value = self._is_opened = True
        if not is_closed:
            return False
        if shape.value_open:
            yield from take_gap(tape)
            if not (yield from tape.accept(shape.value_open)):
                self._is_opened = False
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
            may_be_forgotten = self._shape.forgets_value_close and marker != self._tags.bare[marker]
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
            if tape.held.is_full and may_be_data:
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
            tag = (yield from self._take_tag(marker))[1] if marker else _Tag.TEXT
            if may_open_call and tag is _Tag.KEY:  # of a call whose header is malformed
                markup.add(_Tag.CALL)
            may_open_call = may_open_call and tag is _Tag.TEXT
            if tag in _ENDING_CLOSERS and not markup.calls and self._is_in_call(call_end, start):
                markup.calls = markup.values = 1
            # A closer that has nothing to close shows that the value went on.
            is_surplus = not markup.calls or (not markup.values and (in_own_call or may_be_data))
            if (tag in _ENDING_CLOSERS and is_surplus) or (tag in _CLOSERS and at_unawaited_key):
                tape.back_to(start)  # it may be the value's own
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
            if not marker and (yield from take_closing_tags(tape, self._tags.behind_value, shape.closers)):
                start, marker = tape.position, (yield from tape.ahead(shape.markers))
            if marker not in shape.closers:
                break
            tape.take(marker)
        is_last = yield from tape.at_last()
        tape.back_to(start)  # the gap may be a closer's padding
        return is_last, not (marker or is_last)
