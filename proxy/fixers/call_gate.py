"""Keeps the choice's list of calls, judges each, and decides when it may go to the client."""

from dataclasses import replace

from proxy.events import CallArgs, CallDoubt, CallEnd, CallStart, Event, Finish, Guarantee, Lane, Text
from proxy.fixers.fixer import Context, Fixer
from proxy.request.options import Fault
from proxy.request.turn import Turn
from proxy.request.written import Call
from proxy.schemas.validation import Verdict, is_json, judge, judge_for_metrics

LONGEST_WAITING = 2000  # characters; a longer call streams
_MOST_KEPT_CHARS = 1 << 20  # of the arguments that have gone out, and are kept only to be judged


class CallGate(Fixer):
    """No client acts on part of a call, so a short one waits until it is whole, and can be asked for again.

    A call with a fault that a second try may mend waits beyond the Finish, as do those behind it. The
    recovery then replaces or releases them. Text that was meant as a call waits in the same way.
    """

    name = "call_gate"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        turn, config = context.turn, context.config
        self._calls = context.calls
        self._by_index: list[Call] = []  # without the entries that are text
        self._recover = turn.written.recover if turn.written and turn.allows_calls else ()
        self._longest = LONGEST_WAITING if turn.holds_calls else 0
        if "invalid_call" in self._recover or turn.mends_calls:
            self._longest = config.max_held_chars
        self._next = 0  # the first entry that has not been sent
        self._room = config.max_held_chars  # for all that waits
        self._room_to_keep = _MOST_KEPT_CHARS
        self._broken: Call | None = None  # the entry that takes the text which follows

    def feed(self, event: Event, out: list[Event]) -> None:
        if type(event) is CallArgs:
            self._add(self._by_index[event.index], event, out)
        elif type(event) is CallEnd:
            self._end(self._by_index[event.index], event, out)
        elif type(event) is CallDoubt:
            self._take_doubt(event, out)
        elif type(event) is Text and self._broken and not self._broken.sent:
            self._add_text(self._broken, event, out)
        elif type(event) is Finish:
            self._finish(event, out)
        else:
            # A call that the engine parsed ends only with the turn, so whatever follows asks for it too.
            self._release_ready(out)
            if type(event) is CallStart:
                self._by_index.append(Call(event))
                self._calls.append(self._by_index[-1])
                self._release_if_long(self._by_index[-1], out)
                return
            is_blank = type(event) is Text and event.text.isspace()
            if self._next < len(self._calls) and not (is_blank or self._calls[self._next].fault):
                self._release_all(out)  # words do not overtake a call
            out.append(event)

    def lane(self, lane: Lane) -> Lane | None:
        if lane.output is not CallArgs:
            return None if self._next < len(self._calls) else lane
        call = self._by_index[lane.call_index]
        if call.sent:
            return lane
        room = self._room if self._calls[self._next].fault else min(self._room, self._longest - call.size - 1)
        return lane._replace(withheld_chars=room) if room > 0 else None

    def _add(self, call: Call, event: CallArgs, out: list[Event]) -> None:
        size = len(event.text)
        call.size += size
        call.verdict = None
        if written := self._context.turn.written:
            written.add(event)
        if not call.sent:
            call.pieces.append(event.text)
            self._room -= size
            self._release_if_long(call, out)
            return
        out.append(event)
        if call.is_kept and (size <= self._room_to_keep or call.name in self._context.turn.strict_tools):
            self._room_to_keep -= size
            call.pieces.append(event.text)
            call.is_kept = call.size <= self._context.config.max_held_chars
        elif call.is_kept:
            self._room_to_keep += call.size - size
            call.pieces, call.is_kept = [], False

    def _end(self, call: Call, event: CallEnd, out: list[Event]) -> None:
        call.ended, call.is_cut, call.doubt = True, event.by == "cut", event.doubt
        if event.doubt:
            self._context.count_doubt(event.doubt)
        if call.sent:
            if _breaks_strict(call, self._context.turn, self._verdict(call)):
                _take_last_brace(out, event.index)
                call.doubt = call.doubt or "strict_tool"
            out.append(CallEnd(event.index, doubt=call.doubt))
            return
        call.fault = self._fault(call)
        self._release_ready(out)

    def _take_doubt(self, event: CallDoubt, out: list[Event]) -> None:
        self._context.count_doubt(event.doubt)
        if self._asks_again("doubtful_call"):
            self._release_ready(out)
            self._broken = self._add_missing(event.tool, "doubtful_call")
            self._broken.doubt = event.doubt

    def _add_missing(self, tool: str | None, fault: Fault) -> Call:
        self._calls.append(Call(CallStart(-1, "", tool or ""), is_text=True, ended=True, fault=fault))
        return self._calls[-1]

    def _add_text(self, entry: Call, event: Text, out: list[Event]) -> None:
        if entry is not self._calls[-1] and not event.text.isspace():  # words behind a later call
            self._release_all(out)
            out.append(event)
            return
        entry.pieces.append(event.text)
        self._room -= len(event.text)
        if self._room < 0:
            self._release_all(out)

    def _finish(self, finish: Finish, out: list[Event]) -> None:
        turn, checks = self._context.turn, self._context.call_checks
        by_model = (turn.written.ending if turn.written else finish.why) == "model"
        if checks is not None:
            for call in self._by_index:
                if not call.is_cut:
                    checks[self._verdict(call)] += 1
        # Where nothing reads calls, a second try would be text too.
        is_missing = turn.forces_call and not self._calls and turn.fixers_read_calls(self._context.config)
        if by_model and is_missing and self._asks_again("strict_call"):
            self._add_missing(turn.named_tool, "strict_call")
        if not (by_model and any(call.fault for call in self._calls[self._next :])):
            self._release_all(out)
        unmet = unmet_guarantee(self._calls, turn) if finish.why == "model" else None
        out.append(replace(finish, unmet=unmet) if unmet else finish)

    def _verdict(self, call: Call) -> Verdict:
        turn = self._context.turn
        if call.name not in turn.tools:
            return "invalid" if turn.tools and not turn.family.has_built_in(call.name) else "unchecked"
        if call.verdict is None:
            is_binding = call.name in turn.strict_tools or turn.mends_calls or "invalid_call" in self._recover
            check = judge if is_binding else judge_for_metrics
            call.verdict = check(call.arguments, turn.tools[call.name]) if call.is_kept else "unchecked"
        return call.verdict

    def _fault(self, call: Call) -> Fault | None:
        """A tool that was not offered has no schema to ask again with."""
        turn = self._context.turn
        if call.name not in turn.tools or (self._verdict(call) != "invalid" and not call.doubt):
            return None
        if "invalid_call" in self._recover:
            return "invalid_call"
        if call.doubt and "doubtful_call" in self._recover:
            return "doubtful_call"
        return "strict_call" if call.name in turn.strict_tools and "strict_call" in self._recover else None

    def _asks_again(self, fault: Fault) -> bool:
        return fault in self._recover or "invalid_call" in self._recover

    def _release_if_long(self, call: Call, out: list[Event]) -> None:
        if self._room < 0 or (call.size >= self._longest and not self._calls[self._next].fault):
            self._release_all(out)

    def _release_ready(self, out: list[Event]) -> None:
        while self._next < len(self._calls):
            call = self._calls[self._next]
            if call.fault or not (call.ended or self._verdict(call) == "valid"):
                return
            self._release_next(out)

    def _release_all(self, out: list[Event]) -> None:
        while self._next < len(self._calls):
            self._release_next(out)

    def _release_next(self, out: list[Event]) -> None:
        call = self._calls[self._next]
        self._next += 1
        self._room += sum(map(len, call.pieces))
        out += release(call, call.start.index, self._context.turn)


def release(call: Call, index: int, turn: Turn) -> list[Event]:
    """The events of a call that has waited, in a form that no client would run if it must not be run."""
    call.sent, call.fault = True, None
    if call.ended and not call.is_text:
        if _breaks_strict(call, turn, call.verdict):
            call.pieces, call.doubt = [call.arguments.rstrip().removesuffix("}")], call.doubt or "strict_tool"
        is_usable = call.verdict == "valid" or turn.family.has_built_in(call.name)
        if not (is_usable or (call.arguments.lstrip().startswith("{") and is_json(call.arguments))):
            call.doubt = call.doubt or "unreadable"  # though the model made no slip
        if not call.arguments.strip() and turn.holds_calls:
            call.pieces = ["{"]  # clients read no arguments as `{}`, and run the tool on its defaults
    return call.events(index)


def unmet_guarantee(calls: list[Call], turn: Turn) -> Guarantee | None:
    """For a turn that the model ended."""
    if verdicts := {call.verdict for call in calls if _breaks_strict(call, turn, call.verdict)}:
        return "checked_schema" if "unchecked" in verdicts else "strict_tool"
    for call in calls:
        if call.doubt and call.name in turn.custom_tools and call.arguments.lstrip().startswith("{"):
            return "custom_input"
    return "tool_choice" if turn.forces_call and all(call.is_text for call in calls) else None


def _breaks_strict(call: Call, turn: Turn, verdict: Verdict | None) -> bool:
    return verdict in ("invalid", "unchecked") and call.name in turn.strict_tools


def _take_last_brace(out: list[Event], index: int) -> None:
    """It comes with the call's end, since it waits until the call is beyond doubt."""
    if out and type(last := out[-1]) is CallArgs and last.index == index:
        text = last.text.rstrip().removesuffix("}")
        out[-1:] = [CallArgs(index, text)] if text else []
