"""Runs the fixers of one choice, as `order` lists them.

In go Text, Reasoning and CallFragment, then exactly one Finish. Out come Text, Reasoning, CallStart,
CallArgs, CallEnd and one Finish, which comes early if a fixer ends the choice. While `repairs` is empty, what
has come out means the same as what went in.
"""

from collections import Counter
from collections.abc import Callable
from itertools import count

from proxy.events import CallDoubt, CallFragment, CallStart, Event, Finish, Lane, Reasoning, Text
from proxy.fixers import order
from proxy.fixers.engine_calls import EngineCalls, PlainEngineCalls
from proxy.fixers.fixer import Context, Fixer, LastStage
from proxy.request.options import Options
from proxy.request.turn import Turn
from proxy.request.written import Call

_CALL_STARTS = (CallStart, CallFragment, CallDoubt)
_OPEN_LANES: dict[type, Lane] = {Text: Lane(Text), Reasoning: Lane(Reasoning)}


def build_chain(
    turn: Turn,
    config: Options,
    repairs: Counter[tuple[str, str]],
    call_checks: Counter[str] | None = None,
    unrepaired: Counter[str] | None = None,
    last_stage: Callable[[Context], LastStage] | None = None,
    doubts: Counter[str] | None = None,
) -> "Chain":
    return Chain(Context(turn, config, repairs, count(-1, -1), unrepaired, call_checks, doubts), last_stage)


class Chain:
    def __init__(self, context: Context, last_stage: Callable[[Context], LastStage] | None) -> None:
        """`last_stage` makes the recovery's, if the request may get a second try."""
        self._context = context
        self._last_stage = last_stage(context) if last_stage else None
        self._table = order.table(tuple(context.config.disable_fixer))
        self._text_fixers = order.build(self._table.text, context)
        # Most replies make no call, so these are built when the first one comes.
        self._call_fixers: list[Fixer] = []
        self._engine_calls: EngineCalls | PlainEngineCalls | None = None
        self._last_input: type | None = None
        self.ended = False  # a fixer may end the choice before the engine does

    @property
    def withholds(self) -> bool:
        """Whether a call is being written that the client does not get yet."""
        calls = self._context.calls
        return bool(calls) and not (calls[-1].sent or calls[-1].ended)

    def feed(self, events: list[Event]) -> list[Event]:
        if events:
            self._last_input = type(events[-1])
        events = _run(self._text_fixers, events)
        if not events:
            return events
        self.ended = type(events[-1]) is Finish
        if self._engine_calls is None:
            for event in events:
                if type(event) in _CALL_STARTS or (type(event) is Finish and self._expects_call(event)):
                    self._build_call_fixers()
                    break
        if self._call_fixers:
            events = _run(self._call_fixers, events)
        stage = self._last_stage
        return _run([stage], events) if stage and (self.ended or stage.reads_all) else events

    @property
    def calls(self) -> list[Call]:
        return self._context.calls

    def _expects_call(self, finish: Finish) -> bool:
        return finish.reason == "tool_calls" or self._context.turn.forces_call

    def _build_call_fixers(self) -> None:
        self._call_fixers = order.build(self._table.calls, self._context)
        first = self._call_fixers[0]
        assert isinstance(first, (EngineCalls, PlainEngineCalls))
        self._engine_calls = first

    def lane(self, like: Text | Reasoning | CallFragment) -> Lane | None:
        """The promise for more input like this. There is one only for the type of event that was fed last."""
        if type(like) is not self._last_input:
            return None
        if type(like) is CallFragment:
            lane = self._engine_calls.lane_for(like) if self._engine_calls else None
        else:
            lane = _through(self._text_fixers, _OPEN_LANES[type(like)])
        if self._call_fixers:
            lane = _through(self._call_fixers, lane)
        stage = self._last_stage
        return stage.lane(lane) if lane and stage and stage.reads_all else lane


def _run(fixers: list[Fixer], events: list[Event]) -> list[Event]:
    for fixer in fixers:
        out: list[Event] = []
        for event in events:
            fixer.feed(event, out)
        if not out:
            return out
        events = out
    return events


def _through(fixers: list[Fixer], lane: Lane | None) -> Lane | None:
    for fixer in fixers:
        if lane is None:
            break
        lane = fixer.lane(lane)
    return lane
