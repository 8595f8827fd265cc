"""The attempt loop, and every reason to ask the engine again, in the order in which they are tried.

A rule looks at how an attempt ended, and gives the next one's changes or nothing. A new kind of retry
is one function and one row here. One budget bounds them all.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from proxy.apis.base import Api
from proxy.attempts import refusals
from proxy.attempts.recovery import Recovery, can_recover
from proxy.attempts.refusals import Refusal
from proxy.relay.output import Output
from proxy.relay.reply import Reply
from proxy.request.changes import NO_CHANGES, Changes, SecondTry
from proxy.request.options import Fault
from proxy.request.record import FIRST_ATTEMPT, Record
from proxy.rewrites.draft import Draft

MOST_ATTEMPTS = 9  # the first, and eight more
GRAMMAR_REFUSED = "grammar_refused"


class Attempts:
    """One request's loop without its I/O, so that the server and a replay run the same one.

    For each attempt, take the request in with `changes` and `output`, call `begin`, read the engine's reply,
    and call `end`. Repeat while `go_on` says so. An ending that is then still `withheld` must be concluded.
    """

    def __init__(self, changes: Changes = NO_CHANGES) -> None:
        self.cause, self.changes = FIRST_ATTEMPT, changes
        self.recovery: Recovery | None = None
        self.refusal: Refusal | None = None  # the engine's error, if it came before any output
        self.withheld: Recovery | None = None  # the recovery, if it has kept the ending from the client
        self._made = 1

    @property
    def output(self) -> Output | None:
        """The client's reply, if this attempt adds to one that an earlier attempt began."""
        return self.recovery.output if self.changes.second_try and self.recovery else None

    def begin(self, api: Api, draft: Draft, reply: Reply, record: Record) -> None:
        if self.changes.second_try and self.recovery:
            self.recovery.watch(draft, reply)
        else:
            self.recovery = Recovery(draft, reply, record) if can_recover(api, draft) else None

    def end(self) -> None:
        """The caller then sets `refusal`, if there was one."""
        self.refusal = None
        self.withheld = self.recovery if self.recovery and self.recovery.output.state != "open" else None
        if self.withheld:
            self.withheld.end_attempt()

    def go_on(self) -> bool:
        """Whether another attempt follows. A rule that would change nothing does not apply."""
        if (self.refusal or self.withheld) and self._made < MOST_ATTEMPTS:
            for cause, change in RULES:
                if (changes := change(self)) and changes != self.changes:
                    self.cause, self.changes, self._made = cause, changes, self._made + 1
                    self.refusal = None  # or its parsed prompt would last as long as the next stream
                    return True
        return False


class Rule(NamedTuple):
    cause: str  # of the next attempt, as logs, metrics and captures name it
    change: Callable[[Attempts], Changes | None]


def _refused(cause: str, change: Callable[[Refusal], Changes | None]) -> Rule:
    def change_if_refused(attempts: Attempts) -> Changes | None:
        refusal = attempts.refusal
        return change(refusal) if refusal and not refusals.is_final(refusal) else None

    return Rule(cause, change_if_refused)


def _faulty(fault: Fault, plan: Callable[[Recovery], SecondTry | None]) -> Rule:
    def change(attempts: Attempts) -> Changes | None:
        recovery = attempts.withheld
        second_try = plan(recovery) if recovery and recovery.fault == fault else None
        return replace(attempts.changes, second_try=second_try, without_stream=False) if second_try else None

    return Rule(fault, change)


RULES = (
    _refused("media_refused", refusals.leave_media_out),
    _refused("limit_lowered", refusals.lower_limit),
    _refused("field_refused", refusals.leave_field_out),
    _refused("stream_cut", refusals.ask_without_stream),
    _refused(GRAMMAR_REFUSED, refusals.leave_grammar_out),
    _refused(GRAMMAR_REFUSED, refusals.fit_forced_call),
    _faulty("empty_turn", Recovery.plan_answer),
    _faulty("reasoning_loop", Recovery.plan_answer),
    _faulty("loop", Recovery.plan_answer),
    _faulty("doubtful_call", Recovery.plan_calls),
    _faulty("strict_call", Recovery.plan_calls),
    _faulty("invalid_call", Recovery.plan_calls),
)
