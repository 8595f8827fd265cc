"""The fixers of one choice, in order.

In go Text, Reasoning and CallFragment, then exactly one Finish. Out come Text, Reasoning, CallStart,
CallArgs, CallEnd and Finish. While `repairs` is empty, what has come out means the same as what went in.
"""

from collections import Counter
from itertools import count

from proxy.fixers.arguments import Arguments
from proxy.fixers.brackets import SpelledBrackets
from proxy.fixers.call_check import CallCheck
from proxy.fixers.call_list import CallList
from proxy.fixers.calls_in_reasoning import CallsInReasoning
from proxy.fixers.channels import ChannelSplit
from proxy.fixers.duplicate_calls import DuplicateCalls
from proxy.fixers.engine_calls import EngineCalls, PlainEngineCalls
from proxy.fixers.fixer import Context, Fixer
from proxy.fixers.forced import ForcedCalls
from proxy.fixers.json_answer import JsonAnswer
from proxy.fixers.label import ReasoningLabel
from proxy.fixers.leaks import Leaks
from proxy.fixers.markup import MarkupCalls
from proxy.fixers.reasoning import HiddenReasoning, InlineReasoning, ReasoningSplit
from proxy.request.options import Options
from proxy.request.turn import Turn
from proxy.wire.events import CallArgs, CallFragment, CallStart, Event, Finish, Lane, Reasoning, Text

FIXER_NAMES: tuple[str, ...] = ("reasoning", "calls", "call_shape", "coercion", "json_answer", "leaks")

_CALL_STARTS = (CallStart, CallFragment)
_OPEN_LANES: dict[type, Lane] = {Text: Lane(Text), Reasoning: Lane(Reasoning)}


def build_chain(
    turn: Turn, config: Options, repairs: Counter[tuple[str, str]], call_checks: Counter[str] | None = None
) -> "Chain":
    return Chain(Context(turn, config, repairs, count(-1, -1)), call_checks)


def _text_fixers(context: Context) -> list[Fixer]:
    turn, family = context.turn, context.turn.family
    fixers: list[Fixer] = [ChannelSplit(context, family.channels)] if family.channels else []
    if family.label:
        fixers.append(ReasoningLabel(context))
    fixers.append(ReasoningSplit(context))
    if turn.allows_calls and (markup := family.markup):
        if family.reasoning and markup.drafts.stops:
            fixers.append(CallsInReasoning(context, markup))
        fixers.append(MarkupCalls(context, markup))
    if family.leaks or family.reasoning:
        fixers.append(Leaks(context))
    if turn.marks_spelled_brackets:
        fixers.append(SpelledBrackets(context))
    if turn.forces_call:
        fixers.append(ForcedCalls(context))
    if turn.constraint == "json":
        fixers.append(JsonAnswer(context))
    if turn.reasoning_inline:
        fixers.append(InlineReasoning(context))
    if not turn.include_reasoning:
        fixers.append(HiddenReasoning(context))
    disabled = context.config.disable_fixer
    return [fixer for fixer in fixers if fixer.name not in disabled] if disabled else fixers


def _call_fixers(context: Context) -> tuple[EngineCalls | PlainEngineCalls, list[Fixer]]:
    plain = "call_shape" in context.config.disable_fixer
    fragments = PlainEngineCalls(context) if plain else EngineCalls(context)
    return fragments, [fragments, DuplicateCalls(context), CallList(context), Arguments(context)]


class Chain:
    def __init__(self, context: Context, call_checks: Counter[str] | None) -> None:
        self._context = context
        self._call_checks = call_checks
        self._text_fixers = _text_fixers(context)
        # Most replies make no call, so these are built when the first one comes.
        self._call_fixers: list[Fixer] = []
        self._fragments: EngineCalls | PlainEngineCalls | None = None
        self._last_input: type | None = None

    def feed(self, events: list[Event]) -> list[Event]:
        if events:
            self._last_input = type(events[-1])
        events = _run(self._text_fixers, events)
        if self._fragments is None:
            for event in events:
                if type(event) in _CALL_STARTS or (type(event) is Finish and event.reason == "tool_calls"):
                    break
            else:
                return events
            self._fragments, self._call_fixers = _call_fixers(self._context)
            if self._call_checks is not None:
                self._call_fixers.append(CallCheck(self._context, self._call_checks))
        return _run(self._call_fixers, events)

    def lane(self, like: Text | Reasoning | CallFragment) -> Lane | None:
        """The promise for more input like this. There is one only for the type of event that was fed last."""
        if type(like) is not self._last_input:
            return None
        if type(like) is CallFragment:
            return _through(self._call_fixers, self._fragments.lane_for(like) if self._fragments else None)
        lane = _through(self._text_fixers, _OPEN_LANES[type(like)])
        return _through(self._call_fixers, lane) if lane and lane.output is CallArgs else lane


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
