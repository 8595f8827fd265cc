"""Judges how each attempt's turn ended, and plans the second try for a fault that no repair can mend."""

from collections import defaultdict, deque

from proxy.apis.base import Api
from proxy.catalog.family import THINK_TAGS
from proxy.events import Event, Finish, Lane, Text
from proxy.fixers.call_list import canonical
from proxy.fixers.fixer import Context, Fixer
from proxy.relay.reply import Reply
from proxy.request.changes import SecondTry, SoFar, WantedCall
from proxy.request.options import Fault
from proxy.request.record import Record
from proxy.request.written import Call, Written
from proxy.rewrites.draft import Draft
from proxy.rewrites.fields import read_limit
from proxy.rewrites.second_try import LONGEST_PINNED, has_call_grammar

_MOST_CHARS_IN_A_TOKEN = 8  # on average; it bounds the count where an event carries many tokens


def can_recover(api: Api, draft: Draft) -> bool:
    """Logprobs describe one generation, and choices would each need attempts of their own."""
    return (
        bool(draft.options.recover) and api.repaired and draft.choices == 1 and not draft.body.get("logprobs")
    )


class Recovery:
    """Belongs to one client request, and moves its Output through the states that are described there.

    There are at most two second tries: one that goes on from reasoning to the answer, and then one for
    calls. The client sees nothing of the latter but the calls that it mends.
    """

    def __init__(self, draft: Draft, reply: Reply, record: Record) -> None:
        self.output = reply.output
        stream_options = draft.body.get("stream_options")
        self.output.wants_usage = type(stream_options) is dict and bool(stream_options.get("include_usage"))
        self._options, self._target, self._turn, self._record = (
            draft.options,
            draft.target,
            draft.turn,
            record,
        )
        self._limit = read_limit(draft.body)
        self._so_far: SoFar | None = SoFar("", "")  # None if it was too much to keep
        self._calls: list[Call] = []  # of the attempt that the client's calls come from
        self._asked_again: list[Call] = []
        self._reason = "stop"  # the client's, if nothing better comes
        self._owed: list[Event] = []  # by the attempt that was withheld, before anything more
        self.watch(draft, reply)

    def watch(self, draft: Draft, reply: Reply) -> None:
        """Before an attempt's first data."""
        self.fault: Fault | None = None
        self._second_try = draft.changes.second_try
        self._first_output: list[Event] | None = None  # of a second try
        self._earlier_events = self._record.token_events
        self._written = Written(self._options.max_held_chars, "loop" in self._options.recover)
        draft.turn.written, reply.last_stage = self._written, self._stage
        if self._second_try:
            self.output.begin_second_try()

    def end_attempt(self) -> None:
        """For an attempt whose ending the client has not had, whatever its error."""
        record = self._record
        events = record.token_events - self._earlier_events
        self.output.settle_usage(max(events, self._written.chars // _MOST_CHARS_IN_A_TOKEN))
        record.attempts[-1].outcome = self.fault or record.attempts[-1].outcome

    def plan_answer(self) -> SecondTry | None:
        if self._second_try or not self._written.reasoned or self._written.answered or self._calls:
            return None
        tags = self._turn.family.reasoning or THINK_TAGS
        if self._turn.reasoning_inline and not self._written.reasoning.endswith(tags.close):
            self._owed = [Text(tags.close)]
        return self._plan(())

    def plan_calls(self) -> SecondTry | None:
        if self._second_try and self._second_try.calls:
            return None
        self._asked_again = self._calls_to_ask_for()
        wanted = [WantedCall(c.name, None if self._is_faulty(c) else c.arguments) for c in self._asked_again]
        return self._plan(tuple(wanted)) if wanted else None

    def conclude(self) -> bytes:
        """Ends the client's reply with the best that the attempts gave."""
        calls = [event for call in self._calls if not call.sent for event in call.events()]
        self._record.finish_reasons.append(self._reason)
        return self.output.conclude([*self._owed, *calls, Finish(self._reason)])

    def pass_on(self, event: Event, out: list[Event]) -> None:
        """For a muted attempt's output. One that is to give the answer now has the reply to end."""
        if self._second_try and not self._second_try.calls:
            self.output.state, self._first_output = "open", out
            out += [*self._owed, event]

    def finish(self, finish: Finish, calls: list[Call], out: list[Event]) -> None:
        self._written.end()
        if self._second_try and self._second_try.calls:
            self._take_calls(calls if finish.why == "model" else [])
            return
        if finish.why == "broken" and out is self._first_output:
            out.clear()  # none of it has gone out, so the first attempt stands
            self.output.state = "muted"
        is_empty = not (self._written.answered or calls)
        if self._second_try and self._record.unrepaired.pop("empty_turn", 0) and is_empty:
            self._record.unrepaired["empty_turn"] = 1  # once, for the turn that the client gets
        if self.output.state == "muted" and not (calls and finish.why == "model"):
            self.fault = "empty_turn"
            self._reason = "length" if finish.reason == "length" else self._reason
            return
        if self.output.state == "open":
            self._owed = []
        self._calls, self.fault = calls, self._fault(finish, calls)
        if self.fault and finish.reason:
            self.output.state = "withheld"
            self._reason = "length" if self.fault == "loop" else finish.reason
        else:
            out.append(finish)

    def _stage(self, context: Context) -> Fixer:
        return _LastStage(context, self)

    def _fault(self, finish: Finish, calls: list[Call]) -> Fault | None:
        written = self._written
        if written.loop and finish.why in ("model", "limit", "loop") and finish.reason != "tool_calls":
            return "loop"
        if calls:
            return None if calls[-1].sent else "invalid_call"
        is_empty = finish.why == "model" and (written.reasoned or self._second_try) and not written.answered
        return "empty_turn" if is_empty and "empty_turn" in self._options.recover else None

    def _plan(self, calls: tuple[WantedCall, ...]) -> SecondTry | None:
        """All attempts share the request's token limit."""
        spent = self._record.tokens("completion_tokens") or 0
        if self._limit is not None and spent >= self._limit:
            return None
        written, so_far = self._written, self._so_far
        reasoning, tags = written.reasoning, self._turn.family.reasoning or THINK_TAGS
        if self._turn.reasoning_inline:  # then it has its tags
            reasoning = reasoning.lstrip().removeprefix(tags.open).removesuffix(tags.close)
        if so_far and written.is_whole:
            self._so_far = SoFar(so_far.reasoning + reasoning, so_far.text + written.text)
        else:
            self._so_far = None
        return SecondTry(self._so_far, calls, None if self._limit is None else self._limit - spent)

    def _is_faulty(self, call: Call) -> bool:
        return not call.sent and call.verdict == "invalid"

    def _calls_to_ask_for(self) -> list[Call]:
        """Each faulty call, behind the calls before it, which show which one is meant."""
        calls = [call for call in self._calls if call.is_kept and call.name in self._turn.tools]
        if not has_call_grammar(self._turn.family, self._target):
            # A named `tool_choice` gives one call, and the model takes that for the tool's first.
            firsts = {call.name: call for call in reversed(calls)}
            return [call for call in calls if self._is_faulty(call) and firsts[call.name] is call][:1]
        last = {call.name: call.start.index for call in calls if self._is_faulty(call)}
        end = max(last.values(), default=-1)
        return [
            call
            for call in calls
            if call.start.index <= last.get(call.name, -1)
            or (call.start.index < end and call.size <= LONGEST_PINNED)
        ]

    def _take_calls(self, offered: list[Call]) -> None:
        """Puts the valid calls of a second try in place of the faulty ones."""
        faulty = [call for call in self._asked_again if self._is_faulty(call)]
        if [call.name for call in offered] == [call.name for call in self._asked_again]:
            offered = [
                new for new, old in zip(offered, self._asked_again, strict=True) if self._is_faulty(old)
            ]
        by_name: dict[str, deque[Call]] = defaultdict(deque)
        for call in offered:
            by_name[call.name].append(call)
        # A copy of a call that the turn already has would be run twice.
        made = {_identity(call) for call in self._calls if not self._is_faulty(call)}
        mended = 0
        for call in faulty:
            candidates = by_name[call.name]
            while candidates and _identity(candidates[0]) in made:
                candidates.popleft()
            if candidates and (new := candidates.popleft()).verdict in ("valid", "unchecked") and new.is_kept:
                call.pieces, call.verdict = new.pieces, new.verdict
                made.add(_identity(call))
                mended += 1
        self.fault = "invalid_call" if mended < len(faulty) else None
        checks = self._record.call_checks
        checks.update(valid=mended, invalid=-mended)
        self._record.call_checks = +checks


class _LastStage(Fixer):
    """Hands the recovery what it must decide on, and nothing while an attempt is open and running."""

    name = "recovery"

    def __init__(self, context: Context, recovery: Recovery) -> None:
        super().__init__(context)
        self._recovery = recovery
        self._output = recovery.output

    def feed(self, event: Event, out: list[Event]) -> None:
        if type(event) is Finish:
            self._recovery.finish(event, self._context.calls, out)
        elif self._output.state == "open":
            out.append(event)
        else:
            self._recovery.pass_on(event, out)

    def lane(self, lane: Lane) -> Lane | None:
        return lane if self._output.state == "open" or lane.withheld_chars else None


def _identity(call: Call) -> tuple[str, str]:
    return call.name, canonical(call.arguments)
