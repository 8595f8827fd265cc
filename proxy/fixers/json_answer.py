"""In JSON mode the outer fence and whatever follows the value go. Nothing inside the value changes.

An answer that does not open with an object, an array or a fenced value is prose (a refusal, say) and stays.
"""

from proxy.events import Event, Finish, Lane, Text, narrowed
from proxy.fixers.fixer import Context, Fixer
from proxy.fixers.leaks import Edges
from proxy.formats.almost_json import JsonDocument
from proxy.formats.json_scanner import STRING_STOPS, Token
from proxy.formats.markers import markers_of


class JsonAnswer(Fixer):
    name = "json_answer"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._document = JsonDocument()
        self._is_document = False
        self._space = context.buffer()  # after the value: kept if nothing else follows
        # For a fenced value that breaks, whose end the scanner cannot find.
        count = context.counter(self.name)
        self._closing_fence = Edges(markers_of("```"), context.buffer(), count, trim_start=False)

    def feed(self, event: Event, out: list[Event]) -> None:
        if type(event) is Text:
            scanner, text = self._document.scanner, event.text
            inside = scanner.skim(text) if scanner.depth else 0  # all that is in the value stays
            if inside == len(text):
                out.append(event)
            elif text := text[:inside] + "".join(map(self._kept, self._document.feed(text[inside:]))):
                out.append(Text(text))
            return
        if type(event) is Finish and (
            text := self._document.flush() + self._space.take() + self._closing_fence.end()
        ):
            out.append(Text(text))
        out.append(event)

    def lane(self, lane: Lane) -> Lane | None:
        if lane.output is not Text:
            return lane
        scanner, fence = self._document.scanner, "`" * self._document.fenced
        if scanner.broken or (scanner.complete and not self._is_document):
            return None if self._closing_fence.holding else narrowed(lane, frozenset(fence))
        if scanner.depth:
            # Text passes whether the value goes on or breaks, and only its own closer can end it.
            return narrowed(lane, frozenset(scanner.last_closer + fence))
        return narrowed(lane, STRING_STOPS, True) if scanner.in_string else None

    def _kept(self, part: Token) -> str:
        kind, text = part
        if kind == "fence":
            self._count("fence")
            self._is_document = True
            return ""
        if kind == "open":
            self._is_document = True
        elif kind == "after" and self._is_document:
            return self._kept_after(text)
        elif kind == "prose" and self._document.fenced:
            return self._closing_fence.feed(text)
        return text

    def _kept_after(self, text: str) -> str:
        if text.strip("` \t\r\n" if self._document.fenced else None):
            self._count_once("trailing_text")
            self._space.take()
        elif not self._document.fenced and "trailing_text" not in self._counted and not self._space.add(text):
            self._count_once("overflow")
            return self._space.take()
        return ""
