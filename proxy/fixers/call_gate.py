"""Keeps the choice's list of calls, judges each, and decides when it may go to the client."""

from proxy.events import CallArgs, CallDoubt, CallEnd, CallStart, Event, Finish, Lane
from proxy.fixers.fixer import Context, Fixer
from proxy.request.written import Call
from proxy.schemas.validation import Verdict, is_json, judge, judge_for_metrics

_MOST_KEPT_CHARS = 1 << 20  # of the arguments that have gone out, and are kept only to be judged


class CallGate(Fixer):
    """If an invalid call may be asked for again, each call waits until it is whole.

    An invalid one, and those behind it, then wait beyond the Finish, for the recovery to replace or release.
    """

    name = "call_gate"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        turn, config = context.turn, context.config
        self._calls = context.calls
        self._holds = turn.written is not None and "invalid_call" in config.recover and turn.allows_calls
        self._next = 0  # the first call that has not been sent
        self._room = config.max_held_chars  # for calls that wait
        self._room_to_keep = _MOST_KEPT_CHARS

    def feed(self, event: Event, out: list[Event]) -> None:
        if type(event) is CallArgs:
            self._add(self._calls[event.index], event, out)
        elif type(event) is CallDoubt:
            return
        elif type(event) is CallEnd:
            call = self._calls[event.index]
            call.ended = True
            if call.sent:
                out.append(event)
            self._release_valid(out)
        else:
            # A call that the engine parsed ends only with the turn, so whatever follows asks for it too.
            self._release_valid(out)
            if type(event) is CallStart:
                self._calls.append(Call(event))
                if not self._holds:
                    self._release_next(out)
                return
            if type(event) is Finish:
                self._finish(event, out)
            out.append(event)

    def lane(self, lane: Lane) -> Lane | None:
        if lane.output is not CallArgs or self._calls[lane.call_index].sent:
            return lane
        return lane._replace(withheld_chars=self._room) if self._room else None

    def _add(self, call: Call, event: CallArgs, out: list[Event]) -> None:
        size = len(event.text)
        call.size += size
        call.verdict = None
        if written := self._context.turn.written:
            written.add(event)
        if not call.sent:
            call.pieces.append(event.text)
            self._room -= size
            if self._room < 0:
                self._holds = False
                self._release_all(out)
            return
        out.append(event)
        if call.is_kept and size <= self._room_to_keep:
            self._room_to_keep -= size
            call.pieces.append(event.text)
        elif call.is_kept:
            self._room_to_keep += call.size - size
            call.pieces, call.is_kept = [], False

    def _finish(self, finish: Finish, out: list[Event]) -> None:
        calls, checks = self._calls, self._context.call_checks
        if finish.why != "model" and calls and not is_json(calls[-1].arguments):
            calls = calls[:-1]  # it was cut short
        if checks is not None:
            for call in calls:
                checks[self._verdict(call)] += 1
        faulty = [call for call in self._calls[self._next :] if self._is_faulty(call)]
        if finish.why != "model" or not faulty:
            self._release_all(out)

    def _verdict(self, call: Call) -> Verdict:
        turn = self._context.turn
        if call.name not in turn.tools:
            return "invalid" if turn.tools and not turn.family.has_built_in(call.name) else "unchecked"
        if call.verdict is None:
            check = judge_for_metrics if call.sent else judge
            call.verdict = check(call.arguments, turn.tools[call.name]) if call.is_kept else "unchecked"
        return call.verdict

    def _is_faulty(self, call: Call) -> bool:
        """A tool that was not offered has no schema to ask again with."""
        return call.name in self._context.turn.tools and self._verdict(call) == "invalid"

    def _release_valid(self, out: list[Event]) -> None:
        while self._next < len(self._calls):
            call = self._calls[self._next]
            if self._is_faulty(call) or not (call.ended or call.name in self._context.turn.tools):
                return
            self._release_next(out)

    def _release_all(self, out: list[Event]) -> None:
        while self._next < len(self._calls):
            self._release_next(out)

    def _release_next(self, out: list[Event]) -> None:
        call = self._calls[self._next]
        self._next += 1
        call.sent = True
        out += call.events()
