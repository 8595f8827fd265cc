"""`[BOS]Tide is at six.<|im_end|>` becomes `Tide is at six.`"""

from proxy.fixers.edges import Edges
from proxy.fixers.fixer import NATURAL_ENDS, Context, Fixer, narrowed
from proxy.wire.events import Event, Finish, Lane, Reasoning, Text


class Leaks(Fixer):
    name = "leaks"

    def __init__(self, context: Context, reasoning_is_split: bool = True) -> None:
        super().__init__(context)
        turn = context.turn
        if not reasoning_is_split or turn.reasoning_inline:
            in_text = in_reasoning = turn.family.leak_markers
        else:
            in_text, in_reasoning = turn.family.edge_markers
        count = context.counter(self.name)
        self._text = Edges(in_text, context.buffer(), count)
        self._reasoning = Edges(in_reasoning, context.buffer(), count)

    def feed(self, event: Event, out: list[Event]) -> None:
        if type(event) is Reasoning:
            if text := self._reasoning.feed(event.text):
                out.append(Reasoning(text))
            return
        if self._reasoning.holding and (text := self._reasoning.end()):
            out.append(Reasoning(text))
        if type(event) is Text:
            if text := self._text.feed(event.text):
                out.append(event if text is event.text else Text(text))
            return
        if self._text.holding and (
            text := self._text.release() if self._cuts_json(event) else self._text.end()
        ):
            out.append(Text(text))
        out.append(event)

    def lane(self, lane: Lane) -> Lane | None:
        if self._text.holding or self._reasoning.holding:
            return None
        if lane.output is Text:
            return narrowed(lane, self._text.tokens.stops)
        return narrowed(lane, self._reasoning.tokens.stops) if lane.output is Reasoning else lane

    def _cuts_json(self, event: Event) -> bool:
        """JSON that was cut short may end inside a string, where a token is data."""
        turn = self._context.turn
        is_json = turn.constraint == "json" or turn.forces_call
        return is_json and type(event) is Finish and event.reason not in NATURAL_ENDS
