"""A family's own call markup, left in the content, becomes calls. The family's shape does the parsing."""

from proxy.events import CallFragment, Event, Finish, Lane, Text
from proxy.fixers.fixer import Context, Fixer, narrowed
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
            text = self._find_json(event.text, out) if self._at_start else event.text
            self._parser.feed(self._read_json(self._json, text, out) if self._json else text, out)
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

    def _find_json(self, text: str, out: list[Event]) -> str:
        body = text.lstrip(_BEFORE_JSON)
        self._at_start = not body
        if not body.startswith(("{", "[")):
            return text
        self._json = JsonScanner()
        self._parser.feed(text[: -len(body)], out)
        return body

    def _read_json(self, scanner: JsonScanner, text: str, out: list[Event]) -> str:
        tokens, end = scanner.scan(text)
        pieces: list[Event] = []
        for kind, piece in tokens:
            if kind == "string" or (kind == "key" and piece != '"'):
                pieces.append(Text(piece))
            else:
                self._parser.feed(piece, pieces)
        # Up to its end the value holds no marker, so all of this is text.
        if passed := "".join([piece.text for piece in pieces if type(piece) is Text]):
            out.append(Text(passed))
        if scanner.ended:
            self._json = None
        return text[end:]
