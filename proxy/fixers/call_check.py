"""Counts each finished call by how it fits its schema. It stands last in a chain, and changes nothing."""

from collections import Counter
from dataclasses import dataclass

from proxy.fixers.fixer import NATURAL_ENDS, Context, Fixer
from proxy.schemas.validation import Verdict, is_json, judge_for_metrics
from proxy.wire.events import CallArgs, CallStart, Event, Finish, Lane

_MOST_KEPT_CHARS = 1 << 20  # of one choice's arguments


@dataclass(slots=True)
class _KeptCall:
    tool: str
    pieces: list[str] | None  # None once there are too many to keep


class CallCheck(Fixer):
    name = "call_check"

    def __init__(self, context: Context, verdicts: Counter[str]) -> None:
        super().__init__(context)
        self._verdicts = verdicts
        self._calls: dict[int, _KeptCall] = {}
        self._room = _MOST_KEPT_CHARS

    def feed(self, event: Event, out: list[Event]) -> None:
        out.append(event)
        if type(event) is CallArgs:
            self._keep(self._calls[event.index], event.text)
        elif type(event) is CallStart:
            self._calls[event.index] = _KeptCall(event.name, [])
        elif type(event) is Finish:
            calls, self._calls = list(self._calls.values()), {}
            if calls and event.reason not in NATURAL_ENDS and not is_json("".join(calls[-1].pieces or ())):
                calls.pop()  # it was cut short
            for call in calls:
                self._verdicts[self._judge(call)] += 1

    def lane(self, lane: Lane) -> Lane | None:
        return lane

    def _keep(self, call: _KeptCall, text: str) -> None:
        if call.pieces is None:
            return
        if len(text) <= self._room:
            self._room -= len(text)
            call.pieces.append(text)
        else:
            self._room += sum(map(len, call.pieces))
            call.pieces = None

    def _judge(self, call: _KeptCall) -> Verdict:
        turn = self._context.turn
        if call.tool not in turn.tools:
            return "invalid" if turn.tools and not turn.family.has_built_in(call.tool) else "unchecked"
        if call.pieces is None:
            return "unchecked"
        return judge_for_metrics("".join(call.pieces), turn.tools[call.tool])
