"""Every fixer, in the order in which they run. No other module in this package reads --disable-fixer.

A new fixer is one class and one row here. The kinds of repair that it counts go in request/repairs.py.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from proxy.fixers.answer import StopStrings, answer_check
from proxy.fixers.arguments import ArgumentRepairs, Arguments
from proxy.fixers.call_gate import CallGate
from proxy.fixers.call_list import CallList, DuplicateCalls
from proxy.fixers.channels import ChannelSplit, SpelledBrackets
from proxy.fixers.engine_calls import EngineCalls, PlainEngineCalls
from proxy.fixers.fixer import Context, Fixer
from proxy.fixers.forced import ForcedCalls
from proxy.fixers.json_answer import JsonAnswer
from proxy.fixers.leaks import Leaks
from proxy.fixers.markup import CallsInReasoning, MarkupCalls
from proxy.fixers.reasoning import HiddenReasoning, InlineReasoning, ReasoningSplit
from proxy.fixers.stray_reasoning import LaterThoughts, ReasoningLabel, UnaskedReasoning
from proxy.formats.parser import Markup
from proxy.formats.shape import Channels
from proxy.request.turn import Turn

_ALWAYS = None


@dataclass(frozen=True, slots=True)
class Row:
    switch: str | None  # the name by which --disable-fixer removes it; None if it always runs
    applies: Callable[[Turn], object] | None
    build: Callable[[Context], Fixer]


@dataclass(frozen=True, slots=True)
class Table:
    text: tuple[Row, ...]
    # Built when a reply's first call comes. The first row turns the engine's fragments into calls.
    calls: tuple[Row, ...]


@lru_cache(maxsize=64)
def table(disabled: tuple[str, ...]) -> Table:
    """The rows that these off switches leave. It is cached, so a request only asks which rows apply."""
    reasoning, calls, call_shape = (name not in disabled for name in ("reasoning", "calls", "call_shape"))
    in_arguments = ArgumentRepairs(call_shape, "coercion" not in disabled, "leaks" not in disabled)
    text_rows = (
        Row("reasoning", lambda turn: turn.family.channels, lambda c: ChannelSplit(c, _channels(c), calls)),
        Row("reasoning", lambda turn: turn.family.label, ReasoningLabel),
        Row("reasoning", _ALWAYS, lambda c: ReasoningSplit(c, calls)),
        Row("reasoning", lambda turn: turn.stops, StopStrings),
        Row("calls", _may_call_in_reasoning, lambda c: CallsInReasoning(c, _markup(c))),
        Row(
            "calls",
            lambda turn: turn.allows_calls and turn.family.markup,
            lambda c: MarkupCalls(c, _markup(c)),
        ),
        Row("reasoning", _may_think_again, LaterThoughts),
        Row("leaks", lambda turn: turn.family.leaks or turn.family.reasoning, lambda c: Leaks(c, reasoning)),
        Row("reasoning", _was_told_not_to_think, UnaskedReasoning),
        Row(None, lambda turn: turn.marks_spelled_brackets, SpelledBrackets),
        Row("calls", lambda turn: turn.forces_call, ForcedCalls),
        Row("json_answer", lambda turn: turn.constraint == "json", JsonAnswer),
        Row(None, _ALWAYS, answer_check),
        Row("reasoning", lambda turn: turn.reasoning_inline, InlineReasoning),
        Row("reasoning", lambda turn: not turn.include_reasoning, HiddenReasoning),
    )
    # The encoders need calls that start, end and are numbered, so a switch only makes these repair less.
    call_rows = (
        Row(None, _ALWAYS, EngineCalls if call_shape else PlainEngineCalls),
        Row(None, _ALWAYS, DuplicateCalls),
        Row(None, _ALWAYS, lambda c: CallList(c, call_shape)),
        Row(None, _ALWAYS, lambda c: Arguments(c, in_arguments)),
        Row(None, _ALWAYS, CallGate),
    )
    return Table(
        *(tuple(row for row in rows if row.switch not in disabled) for rows in (text_rows, call_rows))
    )


def build(rows: tuple[Row, ...], context: Context) -> list[Fixer]:
    turn, fixers = context.turn, []
    for row in rows:
        applies = row.applies
        if applies is None or applies(turn):
            fixers.append(row.build(context))
    return fixers


def _may_call_in_reasoning(turn: Turn) -> bool:
    markup = turn.family.markup if turn.allows_calls and turn.family.reasoning else None
    return markup is not None and bool(markup.ordinary_openers.stops)


def _was_told_not_to_think(turn: Turn) -> bool:
    return turn.thinking is False and turn.thinking_off and not turn.reasoning_inline


def _may_think_again(turn: Turn) -> bool:
    is_free_text = not (turn.constraint or turn.forces_call or turn.reasoning_inline)
    return bool(turn.family.label and turn.family.reasoning) and is_free_text


def _channels(context: Context) -> Channels:
    channels = context.turn.family.channels
    assert channels
    return channels


def _markup(context: Context) -> Markup:
    markup = context.turn.family.markup
    assert markup
    return markup
