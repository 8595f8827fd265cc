"""Every reason to ask the engine again, in the order in which they are tried.

A rule takes an attempt's outcome, and gives the next attempt's changes or nothing. A new kind of retry is
one function and one row here. One budget bounds them all.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from proxy.attempts import refusals
from proxy.attempts.recovery import Recovery
from proxy.attempts.refusals import Refusal
from proxy.request.changes import Changes, SecondTry
from proxy.request.options import Fault

MOST_ATTEMPTS = 9  # the first, and eight more
GRAMMAR_REFUSED = "grammar_refused"


class Outcome(NamedTuple):
    """How an attempt ended, as far as a rule needs to know."""

    changes: Changes  # its own
    refusal: Refusal | None = None  # the engine's error, if it came before any output
    recovery: Recovery | None = None  # if the attempt's ending was kept from the client


class Rule(NamedTuple):
    cause: str  # of the next attempt, as logs, metrics and captures name it
    change: Callable[[Outcome], Changes | None]


def _refused(cause: str, change: Callable[[Refusal], Changes | None]) -> Rule:
    def change_if_refused(outcome: Outcome) -> Changes | None:
        refusal = outcome.refusal
        return change(refusal) if refusal and not refusals.is_final(refusal) else None

    return Rule(cause, change_if_refused)


def _faulty(fault: Fault, plan: Callable[[Recovery], SecondTry | None]) -> Rule:
    def change(outcome: Outcome) -> Changes | None:
        recovery = outcome.recovery
        second_try = plan(recovery) if recovery and recovery.fault == fault else None
        return replace(outcome.changes, second_try=second_try, without_stream=False) if second_try else None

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


def next_attempt(outcome: Outcome, attempts_made: int) -> tuple[str, Changes] | None:
    """Its cause and its changes. A rule that would change nothing does not apply."""
    if attempts_made < MOST_ATTEMPTS:
        for cause, change in RULES:
            if (changes := change(outcome)) and changes != outcome.changes:
                return cause, changes
    return None
