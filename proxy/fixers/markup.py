"""A family's own call markup becomes calls: in the content, or where it ends the turn inside reasoning.

Qwen and GLM also write calls that they are only considering. So markup in the reasoning is held, and stays
reasoning if anything but more calls follows it. Markup inside Markdown code is never held.
"""

from proxy.events import CallEnd, CallFragment, CallStart, Event, Finish, Lane, Reasoning, Text, narrowed
from proxy.fixers.fixer import Context, Fixer, continued, joined
from proxy.fixers.leaks import Edges
from proxy.formats.markdown import Lookahead
from proxy.formats.parser import CallParser, Markup
from proxy.formats.tape import ignore


class MarkupCalls(Fixer):
    name = "calls"

    def __init__(self, context: Context, markup: Markup) -> None:
        super().__init__(context)
        self._markup = markup
        self._parser: CallParser | None = None  # much of a reply is reasoning, which needs none

    def feed(self, event: Event, out: list[Event]) -> None:
        if type(event) is Text:
            events = (self._parser or self._start()).feed(event.text)
            out += joined(events) if len(events) > 1 else events
            return
        if type(event) is CallFragment:
            out += (self._parser or self._start()).engine_called()
        elif type(event) is Finish and self._parser:
            out += joined(self._parser.finish(cut=event.why != "model"))
            if self._parser.left_markup:
                self._context.leave_unrepaired("markup")
        out.append(event)

    def lane(self, lane: Lane) -> Lane | None:
        return continued(lane, (self._parser or self._start()).lane()) if lane.output is Text else lane

    def _start(self) -> CallParser:
        self._parser = CallParser(self._markup, self._context.for_parser(self._context.counter(self.name)))
        return self._parser


class CallsInReasoning(Fixer):
    name = "calls"

    def __init__(self, context: Context, markup: Markup) -> None:
        super().__init__(context)
        self._markup = markup
        self._quoting = markup.quoting()
        self._tail = ""  # could still become an opener
        self._held: _HeldMarkup | None = None

    def feed(self, event: Event, out: list[Event]) -> None:
        if type(event) is Reasoning:
            events = self._read(event.text)
            out += joined(events) if len(events) > 1 else events
            return
        if self._tail:
            self._add(self._tail, out)
            self._tail = ""
        held = self._held
        if held and type(event) is Text:
            if not held.admits_content(event.text):
                self._release(out)
            return
        if held and type(event) is Finish and event.why == "model" and held.is_calls():
            self._count("call_in_reasoning")
            out.append(Text(held.reasoning.take() + held.content.take()))
        elif held:
            self._release(out)
        out.append(event)

    def lane(self, lane: Lane) -> Lane | None:
        if self._held or self._tail:
            return None
        return narrowed(lane, self._markup.ordinary_openers.stops) if lane.output is Reasoning else lane

    def _read(self, text: str) -> list[Event]:
        out: list[Event] = []
        if self._held and self._held.content.size:
            self._release(out)
        text, at = self._tail + text, 0
        while True:
            start, opener = self._markup.ordinary_openers.find(text, at)
            if start > at:
                self._add(text[at:start], out)
            if not opener:
                self._tail = text[start:]
                return out
            if self._held and not self._held.admits(opener):
                self._release(out)
            if self._held is None:
                self._held = self._start(opener)
            if self._held:
                self._held.reasoning.add(opener)
            else:
                out.append(Reasoning(opener))
            self._quoting.read(opener)
            at = start + len(opener)

    def _start(self, opener: str) -> "_HeldMarkup | None":
        quoted = self._quoting.verdict(opener)
        if quoted:
            return None
        lookahead = Lookahead(self._quoting.fences) if quoted is None else None
        held = _HeldMarkup(self._context, self._markup, lookahead)
        held.admits(opener)
        return held

    def _add(self, text: str, out: list[Event]) -> None:
        self._quoting.read(text)
        if self._held is None:
            out.append(Reasoning(text))
        elif not self._held.reasoning.add(text):
            self._count("overflow")
            self._release(out)
        elif not self._held.admits(text):
            self._release(out)

    def _release(self, out: list[Event]) -> None:
        assert self._held
        out.append(Reasoning(self._held.reasoning.take()))
        if text := self._held.content.take():
            out.append(Text(text))
        self._held = None


class _HeldMarkup:
    """It parses the markup on trial, to learn whether that is calls and nothing else."""

    def __init__(self, context: Context, markup: Markup, lookahead: Lookahead | None) -> None:
        self._lookahead = lookahead  # set while the opener may still turn out to be in a code span
        self.reasoning = context.buffer()
        self.content = context.buffer()
        self._parser = CallParser(markup, context.for_parser())
        self._prose = Edges(context.turn.family.edge_markers[0], context.buffer(), ignore)
        self._started = self._ended = 0

    def admits(self, text: str) -> bool:
        if self._lookahead:
            self._lookahead.read(text)
            if self._lookahead.found:
                return False
        return self._holds_no_prose(self._parser.feed(text))

    def admits_content(self, content: str) -> bool:
        return self.content.add(content) and self._holds_no_prose([Text(content)])

    def is_calls(self) -> bool:
        if self._lookahead:
            self._lookahead.end()
            if self._lookahead.found:
                return False
        is_clean = self._holds_no_prose(self._parser.finish(cut=True)) and not self._prose.end().strip()
        return is_clean and 0 < self._started == self._ended

    def _holds_no_prose(self, events: list[Event]) -> bool:
        self._started += sum(type(event) is CallStart for event in events)
        self._ended += sum(type(event) is CallEnd for event in events)
        return not any(self._prose.feed(event.text).strip() for event in events if type(event) is Text)
