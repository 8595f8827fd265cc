"""The answer as a whole: where a stop string ends it, what it holds, and whether it is what was asked for."""

from dataclasses import replace

from proxy.events import CallDoubt, Event, Finish, Lane, Reasoning, Text, narrowed
from proxy.fixers.constrained_answer import breaks_pattern
from proxy.fixers.fixer import Context, Fixer
from proxy.fixers.leaks import Edges
from proxy.formats.markers import Held
from proxy.formats.tape import ignore
from proxy.request.stops import StopMatcher
from proxy.request.turn import Turn
from proxy.schemas.validation import Verdict, is_json, judge_value

_MOST_KEPT_CHARS = 1 << 20


class StopStrings(Fixer):
    """Ends the choice at the first stop string in the answer, of those that the engine was not given.

    TensorRT-LLM ends a reply with the end token's text, in which no stop string may be found.
    """

    name = "reasoning"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        stops = context.turn.stops
        assert stops
        self._ends = Edges(context.turn.family.leak_markers, context.buffer(), ignore, trim_start=False)
        self._starts = self._ends.tokens.stops.union(stop[:2] for stop in stops.strings)
        self._matcher = StopMatcher(stops.strings, stops.keep)

    def feed(self, event: Event, out: list[Event]) -> None:
        matcher = self._matcher
        if matcher.matched:
            return
        is_text = type(event) is Text
        text, end = self._ends.feed(event.text) if type(event) is Text else self._ends.release(), ""
        if not is_text and text.rstrip().endswith(self._context.turn.family.leaks):
            text, end = "", text
        text = matcher.push(text)
        if not (is_text or matcher.matched):
            text += matcher.flush() + end
        if text:
            out.append(Text(text))
        if matcher.matched:
            self._count("stop_string")
            out.append(Finish("stop", matcher.matched))
        elif not is_text:
            out.append(event)

    def lane(self, lane: Lane) -> Lane | None:
        if self._matcher.matched or self._matcher.holding or self._ends.holding:
            return None
        return narrowed(lane, self._starts) if lane.output is Text else lane


class AnswerCheck(Fixer):
    """Notes the reasoning and the answer for a second try and for the store, and counts an empty turn.

    It changes nothing, but for saying on the Finish that a strict schema is unmet.
    """

    name = "answer_check"
    _has_text = False
    _has_call = False
    _has_doubt = False  # a second try goes on from before the broken call

    def __init__(self, context: Context) -> None:
        self._context, self._written = context, context.turn.written
        if self._written:
            self._written.calls = context.calls

    def feed(self, event: Event, out: list[Event]) -> None:
        out.append(event)
        if type(event) is Text:
            self._has_text = self._has_text or not event.text.isspace()
            if self._written and not self._has_doubt:
                self._written.add(event)
        elif type(event) is Reasoning:
            if self._written:
                self._written.add(event)
        elif type(event) is Finish:
            self._finish(event, out)
        else:
            self._has_call = True
            self._has_doubt |= type(event) is CallDoubt

    def lane(self, lane: Lane) -> Lane | None:
        return lane

    def _finish(self, finish: Finish, out: list[Event]) -> None:
        turn, why = self._context.turn, finish.why
        if self._written:
            self._written.ending = why
        if why == "model" and not self._has_call and (kind := self._fault()):
            if kind != "unchecked":
                self._context.leave_unrepaired(kind)
            if turn.answer_is_strict and turn.constraint == "json":
                out[-1] = replace(finish, unmet="checked_schema" if kind == "unchecked" else "answer_schema")

    def _fault(self) -> str | None:
        # A model that continues the last message may have nothing to add.
        return None if self._has_text or _continues_caller(self._context.turn) else "empty_turn"


class ConstraintCheck(AnswerCheck):
    """Keeps the answer, and reads it once at the end."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._answer = Held(_MOST_KEPT_CHARS)

    def feed(self, event: Event, out: list[Event]) -> None:
        if type(event) is Text:
            self._answer.remember(event.text)
        super().feed(event, out)

    def _fault(self) -> str | None:
        if not self._has_text:
            return super()._fault()
        verdict = "unchecked" if self._answer.is_full else self._verdict(self._answer.peek())
        return {"valid": None, "invalid": "constraint", "unchecked": "unchecked"}[verdict]

    def _verdict(self, answer: str) -> Verdict:
        turn = self._context.turn
        if turn.answer_schema is not None:
            return judge_value(answer, turn.answer_schema)
        fits = is_json(answer) if turn.regex is None else not breaks_pattern(answer, turn.regex)
        return "valid" if fits else "invalid"


def _continues_caller(turn: Turn) -> bool:
    return turn.continues == "content" and not turn.resumes


def answer_check(context: Context) -> AnswerCheck:
    turn = context.turn
    # Of a continued message only the end is seen here.
    is_checkable = turn.constraint in ("json", "regex") and not _continues_caller(turn)
    return ConstraintCheck(context) if is_checkable else AnswerCheck(context)
