"""A family's own call markup, left in the content, becomes calls. The family's shapes do the parsing."""

from proxy.fixers.fixer import NATURAL_ENDS, Context, Fixer, continued, joined
from proxy.formats.parser import CallParser, Markup
from proxy.wire.events import CallFragment, Event, Finish, Lane, Text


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
            events = self._parser.finish(cut=event.reason not in NATURAL_ENDS)
            out += joined(events) if len(events) > 1 else events
            if self._parser.left_markup:
                self._context.leave_unrepaired("markup")
        out.append(event)

    def lane(self, lane: Lane) -> Lane | None:
        return continued(lane, (self._parser or self._start()).lane()) if lane.output is Text else lane

    def _start(self) -> CallParser:
        context = self._context
        self._parser = CallParser(self._markup, context.for_parser(context.counter(self.name)))
        return self._parser
