"""Calls that are a name and then JSON arguments, as Kimi, DeepSeek V3 and Mistral write them.

CALL_OPEN  NAME_PREFIX name[:number]  ARGUMENTS_OPEN {"json": 1} ARGUMENTS_CLOSE  CALL_CLOSE
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from proxy.formats.markers import Markers, markers_of
from proxy.formats.names import offered_tool, read_kimi_id, read_name, same_tool
from proxy.formats.shape import CallShape, Place, Spellings
from proxy.formats.tape import Mismatch, Reading, Tape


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
            tape.release()
            yield from tape.copy_json_answer(self.markers, tape.say)
            yield from tape.span()
            if (closer := (yield from tape.ahead(self.markers))) in self.call_close:
                tape.take(closer)
            raise Mismatch
        tape.start_call(name, well_formed)
        yield from self._copy_arguments(tape, closer=self.arguments_close)
        if closer := self.arguments_close.strip():
            yield from tape.span()
            tape.take((yield from tape.ahead(markers_of(closer))))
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
