"""Calls whose arguments are nested elements, as MiniMax-M3 writes them. A token stands before every tag.

    CALL_OPEN name="f">  TAG<key> text TAG</key>  TAG<list> TAG<ITEM> text TAG</ITEM> TAG</list>  CALL_CLOSE

Text has no type of its own, so the tool's schema gives it one.
"""

import re
from dataclasses import dataclass
from functools import cached_property

from proxy.formats.literals import quoted
from proxy.formats.markers import markers_of, pieces_of
from proxy.formats.names import read_name
from proxy.formats.shape import CallShape, Place
from proxy.formats.tape import Mismatch, Reading, Tape
from proxy.formats.values import RawValue
from proxy.schemas.types import ANYTHING, Schema

_NAME = re.compile(r"""\s*name\s*=\s*["']?([^"']*)["']?\s*""")
_KEY_AS_ATTRIBUTE = re.compile(r"""(parameter) name=["']([^"']+)["']""")  # as MiniMax-M2 writes it
_DEEPEST = 64


@dataclass(frozen=True, kw_only=True)
class NestedCalls(CallShape):
    tag_prefix: str
    item: str = "item"  # the element for a member of a list

    @property
    def inner_markers(self) -> tuple[str, ...]:
        return (self.tag_prefix,)

    @property
    def value_closers(self) -> tuple[str, ...]:
        return (self.tag_prefix + "</",)

    @cached_property
    def pieces(self) -> re.Pattern[str]:
        return pieces_of(self.inner_markers)

    def read(self, tape: Tape, place: Place) -> Reading[None]:
        header, marker = yield from tape.header(markers_of(">", self.tag_prefix))
        written = _NAME.fullmatch(header)
        name, well_formed = read_name(written[1] if written else "", tape.context.tools, place.wraps(self))
        if name is None or marker != ">":
            raise Mismatch
        tape.take(marker)
        is_json = (first := (yield from tape.after_space())) == "{"
        if not (is_json or tape.ended or (yield from tape.ahead(markers_of(self.tag_prefix)))):
            raise Mismatch
        tape.start_call(name, well_formed)
        if is_json:
            yield from self._copy_arguments(tape)
        elif first:
            schema = Schema.of_tool(tape.context.tools.get(name))
            if (yield from _Elements(self, tape).members(schema, False)):
                tape.end_call()
            else:
                tape.end_call("cut" if tape.cut else "unfinished")


class _Elements:
    """Reads the arguments of one call. Its steps return False if the output ends inside them."""

    def __init__(self, shape: NestedCalls, tape: Tape) -> None:
        self._shape = shape
        self._tape = tape
        self._opener = shape.tag_prefix + "<"
        self._tags = markers_of(self._opener)
        self._open: list[str] = []  # the elements around this place

    def members(self, schema: Schema, is_list: bool) -> Reading[bool]:
        """Reads up to a tag that closes something around them."""
        tape, count = self._tape, 0
        tape.write("[" if is_list else "{")
        while True:
            yield from tape.span()
            tape.drop()
            if not (yield from tape.copy(self._tags, tape.say_inside_call)):
                if tape.cut:
                    return False
                break
            key = yield from self._next_tag()
            if key is None or (key.startswith("/") and key[1:] in self._open):
                break
            tape.take(self._opener + key)
            if not (yield from tape.peek()):
                tape.release(tape.write)
                return False
            if key.startswith("/") or not (yield from tape.accept(">")):
                tape.release(tape.say_inside_call)
                continue
            tape.drop()
            tag = key
            if sibling := _KEY_AS_ATTRIBUTE.fullmatch(key):
                tape.context.count("malformed_markup")
                tag, key = sibling.groups()
            tape.write((", " if count else "") + ("" if is_list else f"{quoted(key)}: "))
            if not (yield from self._element(tag, schema.item(count) if is_list else schema.member(key))):
                return False
            count += 1
        tape.write("]" if is_list else "}")
        return True

    def _element(self, key: str, schema: Schema) -> Reading[bool]:
        tape = self._tape
        space = yield from tape.span()
        tape.drop()
        has_tag = bool((yield from tape.ahead(self._tags)))
        first = (yield from self._next_tag()) if has_tag else None
        text, may_nest = None, schema.types & {"array", "object"}
        if first is not None and not first.startswith("/") and may_nest:
            if len(self._open) == _DEEPEST:
                raise Mismatch
            self._open.append(key)
            is_whole = yield from self.members(schema, self._is_list(schema, first))
            self._open.pop()
        elif first == f"/{key}" and "string" not in schema.types and may_nest:
            tape.write("[]" if "array" in schema.types else "{}")
            is_whole = True
        else:
            value = RawValue(tape, schema.types, self._tags.stops)
            is_whole = yield from self._text(space, value)
            text = value.text
        if not is_whole:
            return False
        if not (yield from self._skip_closer(key)):
            tape.context.count("malformed_markup")
            # Only plain text shows where it ends. A list or an object may have taken in more.
            if not text or self._shape.pieces.search(text) or f"/{key}" in text:
                tape.doubt = "unclosed_value"
        return True

    def _skip_closer(self, key: str) -> Reading[bool]:
        """It compares characters, since markers are compiled and kept, and a model may write any key."""
        tape, closer = self._tape, f"{self._opener}/{key}>"
        for matched, expected in enumerate(closer):
            if (yield from tape.peek()) != expected:
                tape.give_back(matched)
                return False
            tape.take(expected)
        tape.held.take_last(len(closer))
        return True

    def _text(self, start: str, value: RawValue) -> Reading[bool]:
        value.open()
        if start:
            value.add(start)
        if not (yield from self._tape.copy(self._tags, value.add, value.lane)):
            value.leave_unfinished()
            return False
        value.end()
        return True

    def _next_tag(self) -> Reading[str | None]:
        """What is inside the tag that comes next, which is not taken. None if it is the call's markup."""
        tape = self._tape
        if (yield from tape.ahead(self._shape.markers)):
            return None
        tape.take(self._opener)
        inside, _ = yield from tape.header(markers_of(">", self._opener))
        tape.rewind()
        return inside

    def _is_list(self, schema: Schema, first: str) -> bool:
        if "array" not in schema.types or "object" not in schema.types:
            return "array" in schema.types
        return first == self._shape.item and schema.member(first) is ANYTHING
