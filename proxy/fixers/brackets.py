"""A "<" that the transport marked as ordinary text is a plain "<" again, now that no marker is looked for."""

from dataclasses import replace

from proxy.fixers.fixer import Context, Fixer, narrowed
from proxy.request.turn import SPELLED_BRACKET
from proxy.wire.events import CallArgs, CallStart, Event, Lane, Reasoning, Text

_BRACKET, _MARK = SPELLED_BRACKET[0], SPELLED_BRACKET[1]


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
        return None if self._after_bracket else narrowed(lane, _BRACKET)
