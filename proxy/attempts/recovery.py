"""Judges how each attempt's turn ended, and plans the second try for a fault that no repair can mend."""

from collections import defaultdict, deque

from proxy.apis.base import Api
from proxy.catalog.family import THINK_TAGS
from proxy.catalog.request_fields import TRANSFER_FIELDS, names
from proxy.events import CallStart, Event, Finish, Guarantee, Lane, Text
from proxy.fixers.call_gate import release, unmet_guarantee
from proxy.fixers.fixer import Context, LastStage
from proxy.formats.almost_json import canonical
from proxy.formats.names import new_call_id
from proxy.relay.reply import Reply
from proxy.request.changes import SecondTry, SoFar, WantedCall
from proxy.request.options import Fault
from proxy.request.record import Record
from proxy.request.written import Call, Written
from proxy.rewrites.draft import Draft
from proxy.rewrites.second_try import LONGEST_PINNED, can_forbid_ending, has_call_grammar

_MOST_CHARS_IN_A_TOKEN = 8  # on average; it bounds the count where an event carries many tokens
# These bind a request to one prompt, or ask for a record of one generation's tokens.
_FOR_ONE_GENERATION = TRANSFER_FIELDS | names("""
    input_ids logprobs return_token_ids return_output_ids_in_sglext return_routed_experts return_hidden_states
""")


def can_recover(api: Api, draft: Draft) -> bool:
    """Several choices would each need attempts of their own."""
    if not (draft.options.recover and api.repaired and draft.choices == 1):
        return False
    return _FOR_ONE_GENERATION.isdisjoint(draft.body) or not any(map(draft.body.get, _FOR_ONE_GENERATION))


class Recovery:
    """Belongs to one client request, and moves its Output through the states that are described there.

    There are at most two second tries: one that goes on from reasoning to the answer, and then one for
    calls. The client sees nothing of the latter but the calls that it mends.
    """

    def __init__(self, draft: Draft, reply: Reply, record: Record) -> None:
        self.output = reply.output
        self.output.wants_usage = reply.usage_follows
        self._options = draft.options
        self._target = draft.target
        self._turn = draft.turn
        self._record = record
        self._limit = reply.limit
        self._spent = 0  # tokens of that limit. It may be an estimate, so no client sees it.
        self._so_far: SoFar | None = SoFar("", "")  # None if it was too much to keep
        self._calls: list[Call] = []  # of the attempt that the client's calls come from
        self._asked_again: list[Call] = []
        self._reason = "stop"  # the client's, if nothing better comes
        self._unmet: Guarantee | None = None  # likewise
        self._owed: list[Event] = []  # by the attempt that was withheld, before anything more
        self.watch(draft, reply)

    def watch(self, draft: Draft, reply: Reply) -> None:
        """Before an attempt's first data."""
        self.fault: Fault | None = None
        self._second_try = draft.changes.second_try
        self._first_output: list[Event] | None = None  # of a second try
        self._earlier_events = self._record.token_events
        self._written = Written(self._options.max_held_chars, self._options.recover)
        draft.turn.written, reply.last_stage = self._written, self._stage
        if self._second_try:
            self.output.begin_second_try()

    def end_attempt(self) -> None:
        """For an attempt whose ending the client has not had, whatever its error."""
        record = self._record
        events = record.token_events - self._earlier_events
        estimate = max(events, self._written.chars // _MOST_CHARS_IN_A_TOKEN)
        self._spent += record.tokens("completion_tokens") or estimate
        self.output.settle_usage(wrote=events > 0)
        record.attempts[-1].outcome = self.fault or record.attempts[-1].outcome

    def plan_answer(self) -> SecondTry | None:
        if self._second_try or self._written.answered or self._calls:
            return None
        if not (self._written.reasoned or can_forbid_ending(self._target)):
            return None  # it would stop at the same place again
        tags = self._turn.family.reasoning or THINK_TAGS
        if (
            self._turn.reasoning_inline
            and self._written.reasoned
            and not self._written.reasoning.endswith(tags.close)
        ):
            self._owed = [Text(tags.close)]
        return self._plan(())

    def plan_calls(self) -> SecondTry | None:
        if self._second_try and self._second_try.calls:
            return None
        self._asked_again = self._calls_to_ask_for()
        wanted = [WantedCall(c.name or None, None if c.fault else c.arguments) for c in self._asked_again]
        return self._plan(tuple(wanted)) if wanted else None

    def conclude(self) -> bytes:
        """Ends the client's reply with the best that the attempts gave."""
        events, index = list(self._owed), 0
        is_mended = bool(self._asked_again) and not any(call.fault for call in self._calls)
        for call in self._calls:
            if not call.sent:
                events += release(call, index, self._turn)
            index += not call.is_text
        reason = "tool_calls" if index and (is_mended or self._reason == "stop") else self._reason
        unmet = unmet_guarantee(self._calls, self._turn) if Finish(reason).why == "model" else None
        self._record.finish_reasons.append(reason)
        return self.output.conclude(events, Finish(reason, unmet=unmet or (None if index else self._unmet)))

    def pass_on(self, event: Event, out: list[Event]) -> None:
        """For a muted attempt's output. One that is to give the answer now has the reply to end."""
        if self._second_try and not self._second_try.calls:
            self.output.state, self._first_output = "open", out
            out += [*self._owed, event]

    def finish(self, finish: Finish, calls: list[Call], out: list[Event]) -> None:
        self._written.check_for_loop()
        if self._second_try and self._second_try.calls:
            self._take_calls([call for call in calls if not call.is_text and finish.why == "model"])
            return
        if finish.why == "broken" and out is self._first_output:
            out.clear()  # none of it has gone out, so the first attempt stands
            self.output.state = "muted"
        is_empty = not (self._written.answered or calls)
        if self._second_try and self._record.unrepaired.pop("empty_turn", 0) and is_empty:
            self._record.unrepaired["empty_turn"] = 1  # once, for the turn that the client gets
        if self.output.state == "muted" and not any(call.fault and not call.sent for call in calls):
            self.fault = "empty_turn"
            self._reason = "length" if finish.reason == "length" else self._reason
            return
        if self.output.state == "open":
            self._owed = []
        self._calls, self.fault = calls, self._fault(finish, calls)
        if self.fault and finish.reason:
            self.output.state, self._unmet = "withheld", finish.unmet
            self._reason = "length" if self._written.loop else finish.reason
        else:
            out.append(finish)

    def _stage(self, context: Context) -> LastStage:
        return _Stage(context, self)

    def _fault(self, finish: Finish, calls: list[Call]) -> Fault | None:
        written, recover = self._written, self._options.recover
        if written.loop and finish.why in ("model", "limit", "loop") and finish.reason != "tool_calls":
            return "loop" if "loop" in recover else "reasoning_loop"
        if calls:
            return next((call.fault for call in calls if call.fault), None)
        # A model that continues the caller's message may have nothing to add.
        is_due = written.reasoned or self._turn.continues != "content"
        is_empty = finish.why == "model" and is_due and not written.answered
        return "empty_turn" if is_empty and "empty_turn" in recover else None

    def _plan(self, calls: tuple[WantedCall, ...]) -> SecondTry | None:
        """All attempts share the request's token limit."""
        if self._limit is not None and self._spent >= self._limit:
            return None
        written, so_far = self._written, self._so_far
        reasoning, tags = written.reasoning, self._turn.family.reasoning or THINK_TAGS
        if self._turn.reasoning_inline:  # then it has its tags
            reasoning = reasoning.lstrip().removeprefix(tags.open).removesuffix(tags.close)
        if so_far and written.is_whole:
            self._so_far = SoFar(so_far.reasoning + reasoning, so_far.text + written.text)
        else:
            self._so_far = None
        return SecondTry(self._so_far, calls, None if self._limit is None else self._limit - self._spent)

    def _calls_to_ask_for(self) -> list[Call]:
        """Each faulty call, behind the calls before it, which show which one is meant."""
        tools = self._turn.tools
        calls = [
            c for c in self._calls if c.fault or (c.is_kept and c.name in tools and c.verdict != "invalid")
        ]
        if not has_call_grammar(self._turn.family, self._target):
            # A named `tool_choice` gives one call, and the model takes that for the tool's first.
            firsts = {call.name: call for call in reversed(self._calls)}
            return [call for call in calls if call.fault and firsts[call.name] is call][:1]
        last = {call.name: place for place, call in enumerate(calls) if call.fault}
        end = max(last.values(), default=-1)
        return [
            call
            for place, call in enumerate(calls)
            if place <= last.get(call.name, -1) or (place < end and call.size <= LONGEST_PINNED)
        ]

    def _take_calls(self, offered: list[Call]) -> None:
        """Puts the valid calls of a second try in place of the faulty ones."""
        asked = self._asked_again
        faulty = [call for call in asked if call.fault]
        if len(offered) == len(asked) and all(
            old.name in (new.name, "") for new, old in zip(offered, asked, strict=True)
        ):
            offered = [new for new, old in zip(offered, asked, strict=True) if old.fault]
        by_name: dict[str, deque[Call]] = defaultdict(deque, {"": deque(offered)})
        for call in offered:
            by_name[call.name].append(call)
        # A copy of a call that the turn already has would be run twice.
        made = {_identity(call) for call in self._calls if not call.fault}
        ids = {call.start.id for call in self._calls}
        for call in faulty:
            candidates = by_name[call.name]
            while candidates and _identity(candidates[0]) in made:
                candidates.popleft()
            new = candidates.popleft() if candidates else None
            if new and new.verdict in ("valid", "unchecked") and new.is_kept and not new.doubt:
                self._replace(call, new, ids)
                made.add(_identity(call))
        self.fault = next((call.fault for call in faulty if call.fault), None)
        self._record.call_checks = +self._record.call_checks

    def _replace(self, call: Call, new: Call, ids: set[str]) -> None:
        record, turn = self._record, self._turn
        record.call_checks[new.verdict or "unchecked"] += 1
        if call.is_text:
            number = turn.prior_calls + len(ids) - 1
            while (call_id := new_call_id(turn.family.call_ids, new.name, number)) in ids:
                number += 1
            ids.add(call_id)
            call.start = CallStart(-1, call_id, new.name)
            for kind in ("markup", "empty_turn"):
                record.unrepaired.pop(kind, None)
        else:
            record.call_checks[call.verdict or "unchecked"] -= 1
        call.pieces, call.verdict, call.ended = new.pieces, new.verdict, True
        call.is_text, call.doubt, call.fault = False, None, None


class _Stage(LastStage):
    name = "recovery"

    def __init__(self, context: Context, recovery: Recovery) -> None:
        super().__init__(context)
        self._recovery = recovery
        self._output = recovery.output
        self.reads_all = recovery.output.state != "open"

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
