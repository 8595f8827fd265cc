"""--recover: judges how each attempt's turn ended, and says what a further attempt should ask for."""

from proxy.apis.base import Api, Encoder
from proxy.catalog.family import THINK_TAGS
from proxy.catalog.target import Target
from proxy.events import CallArgs, CallEnd, CallStart, Event, Finish, Reasoning, Text
from proxy.fixers.fixer import NATURAL_ENDS
from proxy.relay.held_calls import Call, HeldCalls
from proxy.relay.joined_reply import JoinedReply
from proxy.request.options import Fault, Options
from proxy.request.record import Record
from proxy.request.written import Written
from proxy.rewrites import Prepared, second_try
from proxy.rewrites.draft import Draft
from proxy.rewrites.history import History
from proxy.rewrites.second_try import SoFar, WantedCall

_TEXTS = (Text, Reasoning)
_MOST_CHARS_IN_A_TOKEN = 8  # on average; it bounds the count where an event carries many tokens


def can_recover(api: Api, prepared: Prepared) -> bool:
    """Logprobs describe one generation, and choices would each need attempts of their own."""
    return api.repaired and prepared.choices == 1 and not prepared.body.get("logprobs")


class Recovery:
    """Belongs to one client request. It has at most three attempts: the first, one that goes on from
    reasoning to the answer, and one for invalid calls. The client sees nothing of the last but its calls.
    """

    def __init__(
        self, prepared: Prepared, encoder: Encoder, target: Target, config: Options, record: Record
    ) -> None:
        options = prepared.body.get("stream_options")
        wants_usage = type(options) is dict and bool(options.get("include_usage"))
        self.reply = JoinedReply(encoder, record, wants_usage)
        self.fault: Fault | None = None  # of the latest attempt
        self.wanted: Fault | None = None  # the cause of the attempt that should follow it
        self.held_arguments = False  # whether the latest output ended in a held call's arguments
        self._target, self._config, self._record = target, config, record
        self._turn = prepared.turn
        self._limit = second_try.token_limit(prepared.body)
        self._holds_calls = "invalid_call" in config.recover and self._turn.allows_calls
        self._cause: Fault | None = None  # of the latest attempt; None for the first
        self._so_far: SoFar | None = SoFar("", "")  # None if it was too much to keep
        self._calls = HeldCalls(self._turn, config.max_held_chars)
        self._asked_again: list[Call] = []
        self._second_calls: HeldCalls | None = None
        self._called = False
        self._reason = "stop"  # the client's, if nothing better comes
        self._owed: list[Event] = []  # by the attempt that was set aside, before anything more
        self._watch(prepared)

    @property
    def is_looping(self) -> bool:
        return self._written.loop is not None

    @property
    def holds_arguments(self) -> bool:
        return self._holds_calls and (self._second_calls or self._calls).holding

    def screen(self, events: list[Event], may_release: bool) -> list[Event]:
        """What the client may have of a chain's output. Without `may_release`, the result is not sent."""
        if len(events) == 1 and not self._called and not self.reply.set_aside and type(events[0]) in _TEXTS:
            return events
        self.held_arguments = self._holds_calls and bool(events) and type(events[-1]) is CallArgs
        calls, out = self._second_calls or self._calls, list[Event]()
        for event in events:
            if isinstance(event, Finish):
                self._finish(event, out)
                break
            if self.reply.set_aside and not self.reply.muted:
                self._resume(out)
            if isinstance(event, CallStart | CallArgs | CallEnd):
                self._called = True
                if isinstance(event, CallArgs):
                    self._written.add(event)
                if self._holds_calls and calls.holding:
                    calls.add(event, out)
                    continue
            elif may_release:
                calls.release_valid(out)
            out.append(event)
        if may_release and not self.reply.set_aside:
            calls.release_overflow(out)
        return [] if self.reply.muted else out

    def end_attempt(self) -> Fault | None:
        """Once an attempt that was set aside has ended: the cause of the next, if there is to be one."""
        events = self._record.token_events - self._earlier_events
        self.reply.settle_usage(max(events, self._written.chars // _MOST_CHARS_IN_A_TOKEN))
        wanted, self.wanted = self.wanted, None
        return wanted if self._limit is None or self._spent() < self._limit else None

    def ask_again(self, cause: Fault, prepared: Prepared) -> None:
        """Makes the client's request, rewritten once more, into that of the next attempt."""
        draft = Draft(prepared.body, self._target, prepared.turn, History())
        if self._limit is not None:
            second_try.limit_tokens(prepared.body, self._limit - self._spent())
        if cause == "invalid_call":
            self._second_calls = HeldCalls(prepared.turn, self._config.max_held_chars)
            wanted = [WantedCall(c.name, None if c.invalid else c.arguments) for c in self._asked_again]
            second_try.ask_for_calls(draft, self._so_far, wanted)
        else:
            second_try.ask_for_answer(draft, self._so_far)
        self._cause, self.fault = cause, None
        self.reply.next_attempt(muted=cause == "invalid_call")
        self._watch(prepared)

    def conclude(self) -> bytes:
        """Ends the client's reply with the best that the attempts gave."""
        events, self._owed = self._owed, []
        self._calls.release_all(events)
        self._record.finish_reasons.append(self._reason)
        return self.reply.conclude([*events, Finish(self._reason)])

    def _watch(self, prepared: Prepared) -> None:
        self._written = Written(self._config.max_held_chars, "loop" in self._config.recover)
        self._earlier_events = self._record.token_events
        prepared.turn.written = self._written

    def _spent(self) -> int:
        return self._record.tokens("completion_tokens") or 0

    def _has_answer(self) -> bool:
        return self._written.answered or self._called

    def _resume(self, out: list[Event]) -> None:
        """The attempt that goes on to the answer has output, so the reply is now its to end."""
        self.reply.set_aside = False
        out += self._owed
        self._owed = []

    def _finish(self, finish: Finish, out: list[Event]) -> None:
        self._written.end()
        if self._second_calls:
            self._take_second_calls(self._second_calls, finish.reason)
            return
        if self._cause and self._record.unrepaired.pop("empty_turn", 0) and not self._has_answer():
            self._record.unrepaired["empty_turn"] = 1  # once, for the turn that the client gets
        self.fault = self._fault(finish.reason)
        if self.reply.set_aside:  # it was to go on to the answer, and wrote nothing
            self.fault = "empty_turn"
            self._reason = "length" if finish.reason == "length" else self._reason
        elif self.fault and finish.reason:
            self._set_aside(self.fault, finish.reason)
        else:
            self._calls.release_all(out)
            out.append(finish)

    def _fault(self, reason: str | None) -> Fault | None:
        written = self._written
        if written.loop and reason in ("stop", "length", "repetition"):
            return "loop"
        if reason not in NATURAL_ENDS:
            return None
        if self._called:
            return "invalid_call" if self._calls.invalid() else None
        is_empty = (written.reasoned or self._cause) and not written.answered
        return "empty_turn" if is_empty and "empty_turn" in self._config.recover else None

    def _set_aside(self, fault: Fault, reason: str) -> None:
        self.reply.set_aside = True
        self._reason = "length" if fault == "loop" else reason
        if fault == "invalid_call":
            self._asked_again = self._calls_to_ask_for()
            self.wanted = fault if self._asked_again else None
        elif self._cause is None and self._written.reasoned and not self._has_answer():
            self.wanted = fault
        if self.wanted:
            self._keep_written()

    def _keep_written(self) -> None:
        written, so_far = self._written, self._so_far
        reasoning, tags = written.reasoning, self._turn.family.reasoning or THINK_TAGS
        if self._turn.reasoning_inline:  # then it has its tags
            if self.wanted != "invalid_call" and not reasoning.endswith(tags.close):
                self._owed = [Text(tags.close)]
            reasoning = reasoning.lstrip().removeprefix(tags.open).removesuffix(tags.close)
        is_whole = so_far is not None and written.is_whole
        self._so_far = (
            SoFar(so_far.reasoning + reasoning, so_far.text + written.text) if so_far and is_whole else None
        )

    def _calls_to_ask_for(self) -> list[Call]:
        """Each invalid call, behind the calls before it, which show which one is meant."""
        calls, invalid = self._calls.all, self._calls.invalid()
        if not second_try.has_call_grammar(self._turn.family, self._target):
            # A named `tool_choice` gives one call, and the model takes that for the tool's first.
            firsts = [call for call in invalid if next(c for c in calls if c.name == call.name) is call]
            return firsts[:1]
        last = {call.name: call.start.index for call in invalid}
        end = max(last.values(), default=-1)
        return [
            call
            for call in calls
            if call.start.index <= last.get(call.name, -1)
            or (call.start.index < end and self._is_cheap(call))
        ]

    def _is_cheap(self, call: Call) -> bool:
        """Whether a call of another tool is worth writing again."""
        return call.name in self._turn.tools and len(call.arguments) <= second_try.LONGEST_PINNED

    def _take_second_calls(self, again: HeldCalls, reason: str | None) -> None:
        due = sum(bool(call.invalid) for call in self._asked_again)
        mended = self._calls.mend(self._asked_again, again) if reason in NATURAL_ENDS else 0
        self.fault = "invalid_call" if mended < due else None
        checks = self._record.call_checks
        mended = min(mended, checks["invalid"])
        checks.update(valid=mended, invalid=-mended)
        self._record.call_checks = +checks
