"""What a fixer is, and what the fixers of one choice share."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar

from proxy.events import CallArgs, Event, Lane, Reasoning, Text, narrowed
from proxy.formats.markers import Held
from proxy.formats.tape import ParserContext
from proxy.request.options import Options
from proxy.request.turn import Turn
from proxy.request.written import Call


@dataclass(slots=True)
class Context:
    turn: Turn
    config: Options
    repairs: Counter[tuple[str, str]]
    # Calls that the proxy parses count down from -1, and the engine's up from 0, until they are numbered.
    parsed_indexes: Iterator[int]
    unrepaired: Counter[str] | None = None  # what is still wrong, by kind; None if nobody counts it
    call_checks: Counter[str] | None = None  # the calls, by how each fits its schema; likewise
    doubts: Counter[str] | None = None  # the calls in doubt, by kind; likewise
    calls: list[Call] = field(default_factory=list)  # in the order in which they were written

    def leave_unrepaired(self, kind: str) -> None:
        if self.unrepaired is not None:
            self.unrepaired[kind] += 1

    def count_doubt(self, kind: str) -> None:
        if self.doubts is not None:
            self.doubts[kind] += 1

    def buffer(self) -> Held:
        return Held(self.config.max_held_chars)

    def counter(self, fixer: str) -> Callable[[str], None]:
        """A counter for a fixer's helpers. A bound method of the fixer would make a reference cycle."""
        return partial(_count, self.repairs, fixer)

    def for_parser(self, count: Callable[[str], None]) -> ParserContext:
        turn, limit = self.turn, self.config.max_held_chars
        context = ParserContext(turn.tools, turn.family.leak_markers, self.parsed_indexes, limit, count)
        if turn.forces_call:
            context.answer = "call"
        elif turn.constraint == "json":
            context.answer = "json"
        return context


def _count(repairs: Counter[tuple[str, str]], fixer: str, kind: str) -> None:
    repairs[fixer, kind] += 1


def ignore(kind: str) -> None:
    """Stands in for a counter where text is read on trial."""


class Fixer:
    """A fixer counts a repair no later than it lets the changed output go, and flushes on Finish."""

    name: ClassVar[str]  # its repairs are counted under this name, as request/repairs.py declares
    _counted: tuple[str, ...] = ()

    def __init__(self, context: Context) -> None:
        self._context = context

    def feed(self, event: Event, out: list[Event]) -> None:
        raise NotImplementedError

    def lane(self, lane: Lane) -> Lane | None:
        """Given the lane up to this fixer, the lane through it. None sends every token through `feed`."""
        return None

    def _count(self, kind: str) -> None:
        self._context.repairs[self.name, kind] += 1

    def _count_once(self, kind: str) -> None:
        if kind not in self._counted:
            self._counted += (kind,)
            self._count(kind)


class LastStage(Fixer):
    """Decides whether an attempt's ending is the client's."""

    reads_all = False  # else it is given only what comes with the Finish


def continued(lane: Lane, own: Lane | None) -> Lane | None:
    """The lane through a fixer that makes its own promise about what `lane` delivers."""
    return narrowed(own, lane.stops, lane.passes_escapes) if own and lane.stops else own


def joined(events: list[Event]) -> list[Event]:
    """One event for each run of text or of one call's arguments, and none that is empty."""
    result: list[Event] = []
    texts: list[str] = []
    first: Text | Reasoning | CallArgs | None = None  # of the run
    for event in (*events, None):
        if first and not _continues(first, event):
            if text := "".join(texts):
                result.append(first if text is first.text else replace(first, text=text))
            first, texts = None, []
        if type(event) is Text or type(event) is CallArgs or type(event) is Reasoning:
            first = first or event
            texts.append(event.text)
        elif event:
            result.append(event)
    return result


def _continues(first: Event, event: Event | None) -> bool:
    if type(first) is CallArgs:
        return type(event) is CallArgs and event.index == first.index
    return type(event) is type(first)
