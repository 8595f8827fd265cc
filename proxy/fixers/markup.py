"""A family's own call markup, left in the content, becomes calls. The family's shape does the parsing."""

from proxy.events import CallFragment, Event, Finish, Lane, Text
from proxy.fixers.fixer import Context, Fixer, joined, narrowed
from proxy.formats.json_scanner import STRING_STOPS, JsonScanner
from proxy.formats.shape import CallShape, ParserContext

_BEFORE_JSON = " \t\r\n`jsonJSON"  # whitespace and a fence


class MarkupCalls(Fixer):
    """Content that opens as JSON is followed, since a marker inside one of its strings is data."""

    name = "calls"

    def __init__(self, context: Context, shape: CallShape) -> None:
        super().__init__(context)
        limit = context.config.max_held_chars
        self._parser = shape.parser(
            ParserContext(context.turn.tools, context.parsed_indexes, limit, self._count)
        )
        self._at_start = True
        self._json: JsonScanner | None = None

    def feed(self, event: Event, out: list[Event]) -> None:
        if type(event) is Text:
            text = event.text
            if self._json or (self._at_start and self._opens_json(text)):
                out += joined(self._read_json(text))
            else:
                self._parser.feed(text, out)
            return
        if type(event) is CallFragment:
            self._parser.engine_called(out)
        elif type(event) is Finish:
            self._parser.finish(out)
        out.append(event)

    def lane(self, lane: Lane) -> Lane | None:
        if lane.output is not Text:
            return lane
        if self._json and self._json.in_string:
            return narrowed(lane, STRING_STOPS, True)
        own = self._parser.lane()
        return narrowed(own, lane.stops) if own and lane.stops else own

    def _opens_json(self, text: str) -> bool:
        body = text.lstrip(_BEFORE_JSON)
        self._at_start = not body
        return body.startswith(("{", "["))

    def _read_json(self, text: str) -> list[Event]:
        out: list[Event] = []
        start = 0
        if self._json is None:
            self._json, start = JsonScanner(), len(text) - len(text.lstrip(_BEFORE_JSON))
            self._parser.feed(text[:start], out)
        tokens, end = self._json.scan(text, start)
        for kind, piece in tokens:
            if kind == "string" or (kind == "key" and piece != '"'):
                out.append(Text(piece))
            else:
                self._parser.feed(piece, out)
        if self._json.ended:
            self._json = None
        self._parser.feed(text[end:], out)
        return out
