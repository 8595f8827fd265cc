"""Gemma may open its thought channel again in the answer, or write the channel's token twice."""

from proxy.fixers.fixer import Context, Fixer, narrowed
from proxy.formats.markers import markers_of
from proxy.wire.events import Event, Lane, Reasoning, Text


class LaterThoughts(Fixer):
    """It runs behind the calls, so a tag in an argument stays data. So does one behind a backtick."""

    name = "reasoning"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        family = context.turn.family
        assert family.reasoning
        token = family.reasoning.open.removesuffix(family.label.strip())
        self._openers = markers_of(token + family.label, token + token + family.label)
        self._closer = markers_of(family.reasoning.close)
        self._thinking = False
        self._tail = ""  # could still become a tag
        self._last = ""  # the character before it

    def feed(self, event: Event, out: list[Event]) -> None:
        if type(event) is not Text:
            self._write(self._tail, out)
            self._tail, self._thinking = "", False
            out.append(event)
            return
        text, at = self._tail + event.text, 0
        while True:
            start, tag = (self._closer if self._thinking else self._openers).find(text, at)
            self._write(text[at:start], out)
            if not tag:
                self._tail = text[start:]
                return
            if self._last == "`":
                self._write(tag, out)
            else:
                self._count_once("later_thought")
                self._thinking = not self._thinking
            at = start + len(tag)

    def lane(self, lane: Lane) -> Lane | None:
        if self._tail or self._thinking:
            return None
        return narrowed(lane, self._openers.stops) if lane.output is Text else lane

    def _write(self, text: str, out: list[Event]) -> None:
        if text:
            self._last = text[-1]
            out.append(Reasoning(text) if self._thinking else Text(text))
