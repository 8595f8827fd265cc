"""Putting reasoning and the answer each in its own channel.

`Need tides.</think>At six.` becomes Reasoning("Need tides."), Text("At six."). Behind an engine that has
split them, a tool section or a constrained answer that it filed as reasoning moves to the content.
"""

from typing import Literal

from proxy.catalog.family import THINK_TAGS
from proxy.events import Event, Finish, Lane, Reasoning, Text
from proxy.fixers.constrained_answer import Candidate, JsonCandidate, RegexCandidate
from proxy.fixers.fixer import Context, Fixer, continued
from proxy.fixers.reasoning_end import ReasoningEnd
from proxy.formats.markers import Held

_LONGEST_INDENT = 256  # whitespace before an opening tag


class ReasoningSplit(Fixer):
    """Moves through three states.

    In "start" it holds text that could still become the opening tag. The tag, a prompt that ended inside
    reasoning, or a Reasoning event leads to "reasoning"; other text leads to "content". In "reasoning",
    `_source` says whether the reasoning arrives as Text or as the engine's Reasoning, and `_end` looks for
    the closing tag or a call. While a `_candidate` says that the text could be the answer instead, the text
    waits in `_doubted`. In "content" text passes. A Reasoning event then returns to "reasoning", unless
    `_misfiled` says that the engine is filing the answer there.
    """

    name = "reasoning"
    _source: type[Text] | type[Reasoning] = Text  # the events in which the reasoning arrives
    _start = ""  # could still become the opening tag
    _end: ReasoningEnd  # set when reasoning begins, as is the next
    _doubted: Held
    _candidate: Candidate | None = None
    _untouched = True  # no reasoning and no tag has been read yet
    _after_tag = False  # just behind a tag, where some families write newlines to drop
    _owes_tag = False  # inlined reasoning was given an opening tag, and needs the closing one

    def __init__(self, context: Context, reads_calls: bool = True) -> None:
        self._context, self._reads_calls = context, reads_calls
        turn = self._turn = context.turn
        self._tags = None if turn.family.channels else turn.family.reasoning  # ChannelSplit reads those
        self._state: Literal["start", "reasoning", "content"] = "start" if self._tags else "content"
        # What the engine calls reasoning is content.
        self._misfiled = self._tags is not None and turn.thinking_off

    def feed(self, event: Event, out: list[Event]) -> None:
        if type(event) is Text:
            if self._state == "content" and not self._after_tag:  # most
                out.append(event)
            else:
                self._read_text(event, out)
        elif type(event) is Reasoning and self._misfiled:
            self._count_once("misfiled")
            self._read_text(Text(event.text), out)
        elif type(event) is Reasoning:
            if self._state != "reasoning" or self._source is Text:
                self._enter_engine_reasoning(out)
            self._read_reasoning(event.text, out)
        else:
            if self._state != "content":
                self._settle(event, out)
            out.append(event)

    def lane(self, lane: Lane) -> Lane | None:
        if self._after_tag:
            return None
        if self._state == "content":
            if lane.output is not Reasoning:
                return lane
            return Lane(Text) if self._misfiled and "misfiled" in self._counted else None
        if self._state == "start" or self._end.held or self._candidate or self._untouched:
            return None
        return (
            continued(lane, Lane(Reasoning, self._end.markers.stops)) if lane.output is self._source else None
        )

    def _read_text(self, event: Text, out: list[Event]) -> None:
        if self._state == "start":
            self._read_start(event.text, out)
        elif self._state == "reasoning" and self._source is Text:
            self._read_reasoning(event.text, out)
        else:
            if self._state == "reasoning":
                self._leave(out)
            if not self._after_tag:
                out.append(event)
            elif text := self._unpadded(event.text):
                out.append(Text(text))

    def _unpadded(self, text: str) -> str:
        text = text.lstrip("\n")
        self._after_tag = not text
        return text

    def _read_start(self, text: str, out: list[Event]) -> None:
        assert self._tags
        text, self._start = self._start + text, ""
        body, opener = text.lstrip(), self._tags.open
        near_start = len(text) - len(body) <= _LONGEST_INDENT
        if near_start and body.startswith(opener):
            self._enter(Text)
            self._frame(text[: len(text) - len(body) + len(opener)], out)
            self._read_reasoning(body[len(opener) :], out)
        elif near_start and opener.startswith(body):
            self._start = text
        else:
            self._start_untagged(text, out)

    def _start_untagged(self, text: str, out: list[Event]) -> None:
        if self._turn.starts_in_reasoning and not self._turn.engine_splits_reasoning:
            self._enter(Text)
            self._candidate = self._possible_answer()
            self._read_reasoning(text, out)
        else:
            self._state = "content"
            if text:
                out.append(Text(text))

    def _enter(self, source: type[Text] | type[Reasoning]) -> None:
        self._state, self._source, self._doubted = "reasoning", source, self._context.buffer()
        markup = None if self._turn.family.channels else self._turn.family.markup
        parsed = self._turn.allows_calls and self._reads_calls
        tags = self._tags if source is Text else None
        self._end = ReasoningEnd(self._context, tags, markup if parsed else None)

    def _enter_engine_reasoning(self, out: list[Event]) -> None:
        if self._state == "reasoning":
            self._leave(out)
        elif self._start:
            out.append(Text(self._start))
            self._start = ""
        self._enter(Reasoning)
        if not self._untouched:
            return
        # Reasoning from a model that was not meant to reason may be the answer, so it is held.
        turn, family = self._turn, self._turn.family
        expected = family.channels or family.reasons(turn.thinking) or turn.starts_in_reasoning
        unexpected = not expected and (turn.thinking is False or family.has_markers)
        self._candidate = self._possible_answer(unexpected)

    def _possible_answer(self, is_any_text: bool = False) -> Candidate | None:
        turn, context = self._turn, self._context
        if turn.constraint == "regex" and turn.regex is not None and not is_any_text:
            return RegexCandidate(context, self._end.another(), turn.regex)
        if is_any_text or turn.constraint in ("regex", "grammar"):
            return Candidate(context, self._end.another())
        return JsonCandidate(context, self._end.another()) if turn.constraint or turn.forces_call else None

    def _read_reasoning(self, text: str, out: list[Event]) -> None:
        if self._after_tag and self._source is Text:
            text = self._unpadded(text)
        if self._candidate is not None:
            if not self._doubted.add(text):
                self._count("overflow")
            elif self._candidate.admits(text):
                return
            self._candidate, text = None, self._doubted.take()
        self._split(text, out)

    def _split(self, text: str, out: list[Event], last: bool = False) -> None:
        reasoning, marker, rest = self._end.feed(text, last)
        self._think(reasoning, out)
        if not marker:
            return
        if self._tags and marker == self._tags.close:
            self._frame(marker, out)
            rest = rest.removeprefix(marker)
        elif self._source is Reasoning:
            self._misfiled = True
            self._count_once("misfiled")
        self._leave(out)
        if rest:
            self._read_text(Text(rest), out)

    def _settle(self, event: Event, out: list[Event]) -> None:
        """A call or the end has come, so nothing more can complete what is held."""
        if self._state == "start":
            text, self._start = self._start, ""
            self._start_untagged(text, out)
        if type(event) is Finish and event.why not in ("model", "stop_string"):
            self._leave(out, closed=False)
            return
        whole = self._doubted.peek() if self._candidate else ""
        if type(event) is Finish and self._candidate and whole.strip() and self._candidate.stands(whole):
            if self._source is Reasoning:
                self._count_once("misfiled")
            out.append(Text(whole))
        else:
            self._leave(out)

    def _leave(self, out: list[Event], closed: bool = True) -> None:
        if self._candidate is not None:
            self._candidate = None
            self._read_reasoning(self._doubted.take(), out)
        if self._state == "reasoning" and self._end.held:
            self._split("", out, last=True)
        if self._owes_tag and closed:
            out.append(Reasoning((self._tags or THINK_TAGS).close))
        self._state, self._owes_tag = "content", False

    def _think(self, text: str, out: list[Event]) -> None:
        if not text:
            return
        self._untouched = False
        if not self._turn.reasoning_inline:
            if self._source is Text:
                self._count_once("split")
        elif self._source is Reasoning and not self._owes_tag:
            self._count_once("inlined")
            self._owes_tag, text = True, (self._tags or THINK_TAGS).open + text
        out.append(Reasoning(text))

    def _frame(self, tag: str, out: list[Event]) -> None:
        self._untouched = False
        if self._turn.reasoning_inline:
            out.append(Reasoning(tag))
        else:
            self._count_once("split")
            self._after_tag = self._turn.family.padded


class InlineReasoning(Fixer):
    """For `separate_reasoning: false`: reasoning joins the content, once the other fixers have run."""

    name = "reasoning"

    def feed(self, event: Event, out: list[Event]) -> None:
        out.append(Text(event.text) if type(event) is Reasoning else event)

    def lane(self, lane: Lane) -> Lane | None:
        return lane._replace(output=Text) if lane.output is Reasoning else lane


class HiddenReasoning(Fixer):
    """For `include_reasoning: false`."""

    name = "reasoning"

    def feed(self, event: Event, out: list[Event]) -> None:
        if type(event) is Reasoning:
            self._count_once("hidden")
        else:
            out.append(event)

    def lane(self, lane: Lane) -> Lane | None:
        return None if lane.output is Reasoning else lane
