"""The vocabulary that engines decode to, fixers work on and client APIs encode from.

Events are values: never change one, make another. (They are not frozen, since that triples their cost.)
"""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Literal, NamedTuple

# A call's own markup ended it, the end of the turn did, it was broken off, or its last value never closed.
CallEnding = Literal["markup", "turn", "cut", "unfinished"]

Ending = Literal["model", "stop_string", "limit", "loop", "broken", "other"]
_ENDINGS: dict[str | None, Ending] = {
    "stop": "model",
    "tool_calls": "model",
    "length": "limit",
    "repetition": "loop",  # vLLM's
    None: "broken",
    "abort": "broken",
    "error": "broken",
    "server_interrupted": "broken",  # SGLang's abort for Kimi K3
    "timeout": "broken",  # TensorRT-LLM's, as is the next
    "cancelled": "broken",
}
# What the caller demanded of a turn: a call, a strict tool's schema, a strict schema for the answer, or
# input for a custom tool, whose client cannot tell broken text from whole. A strict schema is unmet also
# if the output could not be checked against it.
Guarantee = Literal["tool_choice", "strict_tool", "answer_schema", "custom_input", "checked_schema"]


@dataclass(slots=True)
class Text:
    """A non-empty piece of the answer."""

    text: str


@dataclass(slots=True)
class Reasoning:
    """A non-empty piece of the model's reasoning."""

    text: str


@dataclass(slots=True)
class CallFragment:
    """One entry of an engine's `tool_calls`, faults and all. It enters a chain and never leaves one.

    A key that was absent, null or empty is None; `text` is the piece of the arguments.
    """

    index: int | None
    id: str | None
    name: str | None
    text: str


@dataclass(slots=True)
class CallStart:
    index: int
    id: str
    name: str


@dataclass(slots=True)
class CallArgs:
    """A non-empty piece of a call's JSON arguments."""

    index: int
    text: str


@dataclass(slots=True)
class CallEnd:
    index: int
    by: CallEnding = "markup"  # only the fixers read this
    doubt: str | None = None  # why the call is in doubt; its arguments are then no JSON object


@dataclass(slots=True)
class CallDoubt:
    """The text that follows was meant as a call, and has no reading. It never leaves a chain."""

    doubt: str
    tool: str | None  # the offered tool that it names; None if the turn ends behind the opener


@dataclass(slots=True)
class Finish:
    """The last event of a choice, and the signal to release held text.

    `reason` is the engine's finish_reason, or None when the stream broke before it gave one.
    """

    reason: str | None
    stop: str | None = None  # the caller's stop string that ended it
    unmet: Guarantee | None = field(default=None, compare=False)  # a server makes an error of it
    # Usage equals the token limit. An engine's parser reports `tool_calls` also for a call that this has cut.
    at_limit: bool = field(default=False, compare=False)

    @property
    def why(self) -> Ending:
        """Only the model's own ending lets a fixer close a call."""
        return "stop_string" if self.stop is not None else _ENDINGS.get(self.reason, "other")


Event = Text | Reasoning | CallFragment | CallStart | CallArgs | CallEnd | CallDoubt | Finish


class Lane(NamedTuple):
    """A chain's promise about the text that it may be fed next, which lets the relay skip parsing.

    Any non-empty text that has none of `stops`, and does not end in the start of one, would come out at once,
    whole, as a single event of type `output`, with no repair counted, and the promise would still hold
    afterwards. The relay feeds the chain all the skipped text as one event before anything else, so fixers
    may still keep track of it.
    """

    output: type[Text] | type[Reasoning] | type[CallArgs]
    stops: frozenset[str] = frozenset()  # of one or two characters
    call_index: int = 0
    # Inside a JSON string: two-character escapes (\n, \", \\) pass although \ and " are stops, also when
    # one text ends in the backslash and the next has the rest.
    passes_escapes: bool = False
    quotes: bool = False  # the text is raw, and comes out escaped as the inside of a JSON string
    holds: Literal["", "\n"] = ""  # if a text ends in this, it comes out with the next text
    # If it is set, nothing comes out at all, since the call waits. That lasts for this many characters.
    withheld_chars: int = 0


def narrowed(lane: Lane, stops: frozenset[str], passes_escapes: bool = False) -> Lane:
    """The lane with more stops. Escapes pass only if every fixer that stops at a part of one allows it."""
    if not _stops_escapes(stops):
        passes_escapes = lane.passes_escapes
    elif _stops_escapes(lane.stops) and not lane.passes_escapes:
        passes_escapes = False
    return lane._replace(stops=lane.stops | stops, passes_escapes=passes_escapes)


if not TYPE_CHECKING:  # a lane is asked for after every parsed token, and a reply has few different ones
    narrowed = lru_cache(maxsize=1024)(narrowed)


def _stops_escapes(stops: frozenset[str]) -> bool:
    return any(stop[0] in '\\"/bfnrt' for stop in stops)
