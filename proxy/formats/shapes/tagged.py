"""Calls with a tag for each parameter and raw text for its value: Qwen3-Coder, GLM, MiniMax, DSML and K3.

CALL_OPEN name NAME_CLOSE  KEY_OPEN key KEY_CLOSE VALUE_OPEN text VALUE_CLOSE  …  CALL_CLOSE
"""

import re
from dataclasses import dataclass
from functools import cached_property, partial

from proxy.formats.literals import quoted
from proxy.formats.markers import Markers, markers_of
from proxy.formats.names import read_name, same_tool
from proxy.formats.shape import Place, drop_closing_tags
from proxy.formats.tape import Mismatch, Reading, Tape
from proxy.formats.value_ends import (
    SPELLED_NEWLINE,
    TaggedShape,
    ValueEnds,
    take_gap,
    take_key,
    take_unopened_key,
)
from proxy.formats.values import RawValue
from proxy.schemas.types import ANYTHING, PYTHON_NAMES, Schema
from proxy.wire.jsonio import JsonObject

_ATTRIBUTE = re.compile(r"""(?<![\w-])([\w-]++)\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s"']*[^\s"'/]))""")
_TYPE_WORDS = frozenset((*ANYTHING.types, *PYTHON_NAMES, "true", "false", ""))
_IDLE_ATTRIBUTES = ("index", "id", "type")  # that a template may print in a call's tag
_WORD = re.compile(r"[\w-]+")
_CDATA_OPEN, _CDATA_CLOSE = "<![CDATA[", "]]>"
_TEXT = frozenset({"string"})
_NOT_TEXT = ANYTHING.types - _TEXT


@dataclass(frozen=True, kw_only=True)
class TaggedCalls(TaggedShape):
    # If set, the name or the key is this attribute of its tag, not the tag's whole text.
    name_attribute: str = ""
    key_attribute: str = ""
    escapes_attributes: bool = False
    # The attribute that types a value, and what it says for text. Without one, the tool's schema decides.
    type_attribute: str = ""
    text_type: str = "string"
    doubles_name: bool = False  # a tool with no namespace may be called as NAME.NAME
    cdata: bool = False  # a value may be an XML CDATA section

    @cached_property
    def _name_ends(self) -> Markers:
        key_close = (self.key_close,) if self.value_open else ()
        brace = ("{",) if self.name_close.isspace() else ()
        return Markers(
            (*self.structure, *self.key_open, *key_close, *brace, self.name_close, SPELLED_NEWLINE)
        )

    def read(self, tape: Tape, place: Place) -> Reading[None]:
        header, marker = yield from tape.header(self._name_ends)
        if marker == self.name_close:
            tape.take(marker)
        elif marker == self.key_close:
            header = _take_name_before_key(tape, header)
        elif not (marker and self.name_close.isspace()):
            raise Mismatch
        framed = place.wraps(self) and marker != "{"
        written = self._attributes(header).get(self.name_attribute, "") if self.name_attribute else header
        if self.doubles_name and written not in tape.context.tools:
            half = written[: len(written) // 2]
            written = half if written == f"{half}.{half}" else written
        name, well_formed = read_name(written, tape.context.tools, framed)
        if name is None:
            raise Mismatch
        if self.name_attribute and _has_junk(header):
            well_formed = False
        doubt = "left_outside" if self._has_argument_before(tape, name, header) else None
        if self.name_attribute and header.endswith("/"):
            tape.doubt = doubt
            tape.write_call(name, "{}", well_formed)
            return
        has_lines = "\n" in (yield from take_gap(tape))
        is_json = (yield from tape.peek()) == "{"
        marker = yield from tape.ahead(self.value_tags.between_values)
        if not (is_json or marker in self.key_open + self.closers or (framed and tape.ended)):
            start, schema = tape.position, Schema.of_tool(tape.context.tools.get(name))
            is_declared = partial(self._is_declared, schema=schema)
            if schema is ANYTHING or not (yield from take_unopened_key(tape, self, is_declared)):
                raise Mismatch
            tape.back_to(start)
            well_formed = False
        tape.start_call(name, well_formed)
        tape.doubt = doubt
        yield from (self._copy_arguments(tape) if is_json else self._read_parameters(tape, name, has_lines))

    def _has_argument_before(self, tape: Tape, tool: str, header: str) -> bool:
        """Whether one stands just before the call's tag, or inside it as in `<invoke name="f" path="a"/>`."""
        said = tape.said.rstrip()
        if said.endswith(self.value_close) and any(opener in said for opener in self.key_open):
            return True
        tools = tape.context.tools
        return bool(self.name_attribute) and self._mentions_key(header, self.name_attribute, tools.get(tool))

    def _mentions_key(self, header: str, subject: str, parameters: JsonObject | None) -> bool:
        """Outside the attributes that the tag should have."""
        own = (subject, self.type_attribute, *_IDLE_ATTRIBUTES)
        words = _WORD.findall(_ATTRIBUTE.sub(lambda found: "" if found[1] in own else found[0], header))
        return bool(words) and any(map(Schema.of_tool(parameters).declares, words))

    def _has_value_in_tag(self, header: str) -> bool:
        """As in `<parameter name="path" value="a"/>`."""
        attributes = self._attributes(header) if self.key_attribute else {}
        return any(
            text not in _TYPE_WORDS or name == "value"
            for name, text in attributes.items()
            if name != self.key_attribute
        )

    def _read_parameters(self, tape: Tape, tool: str, has_lines: bool) -> Reading[None]:
        parameters = tape.context.tools.get(tool)
        schema = Schema.of_tool(parameters)
        keys: set[str] = set()
        key: str | None = None

        def is_awaited(header: str) -> bool:
            other = self._key(header, schema)[0]
            if other is None or other == key or other in keys:
                return False
            if self.key_attribute and len(self._attributes(header)) > 1 + bool(self.type_attribute):
                return False  # an XML element that only resembles a key
            return schema.member(other) is not ANYTHING or not (parameters or {}).get("properties")

        tags = self.value_tags
        ends = ValueEnds(tags, tape, is_awaited)
        while True:
            marker = yield from tape.ahead(tags.between_values)
            start = tape.position
            if marker in self.key_open:
                tape.take(marker)
                header, is_key = yield from take_key(tape, tags, is_awaited)
                is_proper = tape.position - start == len(marker + header + self.key_close)
            elif marker in self.closers:
                break
            elif header := (yield from take_unopened_key(tape, self, is_awaited)):
                is_key, is_proper = bool(tape.take(self.key_close)), False
            elif marker or not (yield from tape.peek()):
                break
            else:
                if not (yield from drop_closing_tags(tape, tags.behind_value, self.closers)):
                    # A tag in which the output ends holds no argument.
                    write = tape.say if tape.ends_within(tags.between_values) else tape.say_inside_call
                    yield from tape.copy(tags.between_values, write)
                continue
            if is_key and not is_proper:
                tape.context.count("malformed_markup")
            key, types = self._key(header, schema)
            if is_key and key is not None:
                if self.key_attribute and _has_junk(header):
                    tape.context.count("malformed_markup")
                    tape.doubt = tape.doubt if schema.declares(key) else "markup_in_key"
                if self.key_attribute and self._mentions_key(header, self.key_attribute, parameters):
                    tape.doubt = tape.doubt or "left_outside"
                label = f"{', ' if keys else '{'}{quoted(key)}: "
                value = RawValue(tape, types, tags.stops.union("]" * self.cdata), label)
                if not (yield from self._read_value(tape, value, ends, is_proper, has_lines)):
                    return
                has_lines = "\n" in (yield from take_gap(tape))
                tape.drop()
                if not value.tail and self._has_value_in_tag(header):
                    tape.doubt = "left_outside"
                if value.is_open:
                    keys.add(key)
                else:
                    tape.context.count("malformed_markup")
            elif not is_key and tape.ended and not (yield from tape.peek()):
                tape.drop()
                tape.write((", " if keys else "{") + quoted(header)[:-1])
                return
            else:
                tape.doubt = "left_outside"
                tape.release()
        # With no closer, it may have been cut, or stop behind its header or inside the next key's tag.
        if marker or (keys and not (tape.cut or self._begins_key(tape.said.strip()))):
            tape.write("}" if keys else "{}")
            tape.end_call()

    def _begins_key(self, text: str) -> bool:
        fits = [tag for tag in self.key_open + self.structure if tag.startswith(text)]
        return bool(fits) and all(tag in self.key_open for tag in fits)

    def _is_declared(self, header: str, schema: Schema) -> bool:
        return schema.declares(self._key(header, schema)[0] or "")

    def _key(self, header: str, schema: Schema) -> tuple[str | None, frozenset[str]]:
        """The key, and the types that its value may have."""
        attributes = self._attributes(header) if self.key_attribute else {"": header.strip()}
        key = attributes.get(self.key_attribute)
        if not self.type_attribute:
            return key, schema.member(key or "").types
        is_text = attributes.get(self.type_attribute, self.text_type) == self.text_type
        return key, _TEXT if is_text else _NOT_TEXT

    def _read_value(
        self, tape: Tape, value: RawValue, ends: ValueEnds, is_opened: bool, has_lines: bool
    ) -> Reading[bool]:
        """False if the output ends inside it. The value stays unopened if the key has none."""
        if self.value_open:
            yield from take_gap(tape)
            if (yield from tape.accept(self.value_open)):
                value.open()
            elif (yield from tape.ahead(self.value_tags.between_values)):
                return True
            is_opened = is_opened and value.is_open
        if self.value_padding:
            has_lines = bool((yield from tape.accept(self.value_padding)))
        tape.drop()
        is_cdata = self.cdata and (yield from tape.accept(_CDATA_OPEN))
        reading = self._read_cdata(tape, value) if is_cdata else ends.read(value, is_opened, has_lines)
        if not (yield from reading):
            value.leave_unfinished()
            return False
        value.end()
        return True

    def _read_cdata(self, tape: Tape, value: RawValue) -> Reading[bool]:
        """It ends where the value's closer follows its own. False if the output ends first."""
        tape.drop()
        value.open()
        while tape.take((yield from tape.copy(markers_of(_CDATA_CLOSE), value.add, value.lane))):
            yield from tape.span()
            if (yield from tape.accept(*self.value_close)):
                tape.drop()
                return True
            tape.release(value.add)
        return False

    def _attributes(self, header: str) -> dict[str, str]:
        found = {key: "".join(values) for key, *values in _ATTRIBUTE.findall(header)}
        if self.escapes_attributes:
            return {key: value.replace("&quot;", '"').replace("&amp;", "&") for key, value in found.items()}
        return found


def _take_name_before_key(tape: Tape, header: str) -> str:
    """Parts a name from the key that is glued to it, if just one offered tool and one of its keys fit."""
    tools = tape.context.tools
    places = [
        place
        for place in range(1, len(header))
        if (tool := same_tool(header[:place], tools)) and Schema.of_tool(tools[tool]).declares(header[place:])
    ]
    if len(places) != 1:
        raise Mismatch
    tape.give_back(len(header) - places[0])
    return header[: places[0]]


def _has_junk(header: str) -> bool:
    return bool(_ATTRIBUTE.sub("", header).strip("/ \t\r\n"))
