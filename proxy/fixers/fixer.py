"""What a fixer is, and what the fixers of one choice share."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import Any, ClassVar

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

    def for_parser(self, count: Callable[[str], None] | None = None) -> ParserContext:
        """Without a counter, it is for a trial."""
        turn = self.turn
        context = ParserContext(turn.tools, turn.family.leak_markers, self.config.max_held_chars)
        context.answer = "call" if turn.forces_call else "json" if turn.constraint == "json" else "text"
        if count:
            context.count, context.indexes, context.notes_doubts = count, self.parsed_indexes, True
        return context


def _count(repairs: Counter[tuple[str, str]], fixer: str, kind: str) -> None:
    repairs[fixer, kind] += 1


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
    for channel, run in groupby(events, _channel):
        if channel is None:
            result += run
            continue
        pieces: list[Any] = list(run)
        if text := "".join(map(attrgetter("text"), pieces)):
            result.append(pieces[0] if len(pieces) == 1 else replace(pieces[0], text=text))
    return result


def _channel(event: Event) -> object:
    if type(event) is CallArgs:
        return event.index
    return type(event) if type(event) in (Text, Reasoning) else None
