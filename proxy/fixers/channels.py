"""Harmony's messages and Kimi K3's elements go to their channels, and their framing goes.

`<|channel|>analysis<|message|>Hm.<|end|>` becomes Reasoning("Hm."). Both of an engine's fields are read: its
own parser may have left framing in either.
"""

from dataclasses import replace

from proxy.events import CallArgs, CallStart, Event, Finish, Lane, Reasoning, Text, narrowed
from proxy.fixers.fixer import Context, Fixer, continued, joined
from proxy.formats.shape import Channels, Opening
from proxy.formats.tape import Reading, Tape
from proxy.request.turn import SPELLED_BRACKET

_CALL_REPAIRS = ("markup", "malformed_markup")

_BRACKET, _MARK = SPELLED_BRACKET[0], SPELLED_BRACKET[1]


class ChannelSplit(Fixer):
    name = "reasoning"

    def __init__(self, context: Context, channels: Channels, reads_calls: bool = True) -> None:
        super().__init__(context)
        self._channels = channels
        self._reads_calls = reads_calls
        self._source: type | None = None  # the type of the events that are being read
        self._run: tuple[Tape, Reading[None]] | None = None
        self._engine_parsed = context.turn.engine_splits_reasoning

    def feed(self, event: Event, out: list[Event]) -> None:
        if type(event) is not self._source:
            self._end_run(out, cut=type(event) is Finish and event.why != "model")
        if type(event) is Text or type(event) is Reasoning:
            tape, reader = self._run or self._start_run(type(event))
            events = tape.play(reader, event.text)
            out += joined(events) if len(events) > 1 else events
        else:
            self._engine_parsed = True
            out.append(event)

    def lane(self, lane: Lane) -> Lane | None:
        return continued(lane, self._run[0].promise()) if self._run and lane.output is self._source else None

    def _start_run(self, source: type) -> tuple[Tape, Reading[None]]:
        turn, config = self._context.turn, self._context.config
        self._engine_parsed |= source is Reasoning
        if source is Reasoning:
            thinking = not turn.thinking_off
        else:
            thinking = turn.starts_in_reasoning and not self._engine_parsed
        if thinking != (source is Reasoning):
            self._count_once("split" if thinking else "misfiled")
        opening = Opening(
            "reasoning" if thinking else "content",
            self._engine_parsed,
            constrained=bool(turn.constraint) or turn.forces_call,
            reads_calls=self._reads_calls and (turn.allows_calls or turn.family.addressed is not None),
            marks_preambles=config.harmony_preamble == "marked",
        )
        tape = Tape(self._context.for_parser(self._count_repair))
        self._source, self._run = source, (tape, self._channels.read(tape, opening))
        return self._run

    def _end_run(self, out: list[Event], cut: bool) -> None:
        if self._run:
            tape, reader = self._run
            out += joined(tape.finish(reader, cut))
        self._source = self._run = None

    def _count_repair(self, kind: str) -> None:
        if kind in _CALL_REPAIRS:
            self._context.repairs["calls", kind] += 1
        else:
            self._count_once(kind)


class SpelledBrackets(Fixer):
    name = "chain"  # it has no off switch

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._after_bracket = False

    def feed(self, event: Event, out: list[Event]) -> None:
        if type(event) is CallStart:
            event = replace(event, name=event.name.replace(SPELLED_BRACKET, _BRACKET))
        elif isinstance(event, Text | Reasoning | CallArgs):
            text = event.text
            if _MARK in text:
                text = text.removeprefix(_MARK) if self._after_bracket else text
                text = text.replace(SPELLED_BRACKET, _BRACKET)
            self._after_bracket = event.text.endswith(_BRACKET)
            if text != event.text:
                self._count_once("spelled_bracket")
                event = replace(event, text=text)
            if not text:
                return
        out.append(event)

    def lane(self, lane: Lane) -> Lane | None:
        return None if self._after_bracket else narrowed(lane, frozenset(_BRACKET))
