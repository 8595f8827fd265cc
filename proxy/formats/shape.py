"""What every way of writing tool calls has in common.

    LEAD  SECTION_OPEN  CALL_OPEN … CALL_CLOSE  SEPARATOR  CALL_OPEN … CALL_CLOSE  SECTION_CLOSE

A shape holds its markers as data, and reads what lies inside one call.
"""

from dataclasses import dataclass
from functools import cached_property

from proxy.formats.markers import Markers
from proxy.formats.tape import Reading, Tape

# The ways in which a model writes one marker, the proper one first. None at all if the format lacks it.
Spellings = tuple[str, ...]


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

    def read(self, tape: Tape, place: "Place") -> Reading[None]:
        """Reads on from a call's opener, and leaves its closer unread. Raises Mismatch if it is no call."""
        raise NotImplementedError

    def _copy_arguments(self, tape: Tape) -> Reading[None]:
        """JSON arguments. Broken ones run to the next marker, and go out as they are."""
        yield from tape.span()
        tape.drop()
        if (yield from tape.copy_json(tape.write)) or (yield from tape.copy(self.markers, tape.write)):
            tape.end_call()


@dataclass(slots=True)
class Place:
    """Where a call was found."""

    opener: str  # empty for a bare call
    in_section: bool
    at_start: bool  # of the answer

    def wraps(self, shape: CallShape) -> bool:
        """Whether every marker that should come before the call did."""
        return bool(self.opener) and (self.in_section or not shape.section_open)
