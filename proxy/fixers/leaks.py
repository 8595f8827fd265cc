"""`[BOS]Tide is at six.<|im_end|>` becomes `Tide is at six.`"""

from collections.abc import Callable

from proxy.events import Event, Finish, Lane, Reasoning, Text, narrowed
from proxy.fixers.fixer import Context, Fixer
from proxy.formats.markers import Held, Markers, markers_of


class Edges:
    """Tokens in the middle are data. Whitespace is never held, except behind a token that may be the end."""

    __slots__ = ("_at_start", "_count", "_run", "_tail", "holding", "tokens")

    def __init__(
        self, tokens: Markers, run: Held, count: Callable[[str], None], trim_start: bool = True
    ) -> None:
        self.tokens = tokens
        self._count = count
        self._at_start = trim_start
        self._run = run  # tokens and whitespace, with nothing else after them yet
        self._tail = ""  # could still become a token
        self.holding = False  # whether `_run` or `_tail` has text

    def feed(self, text: str) -> str:
        if not self.holding and not self.tokens.may_start(text):  # most pieces
            self._at_start = self._at_start and not text.strip()
            return text
        text, kept, at = self._tail + text, "", 0
        while True:
            start, token = self.tokens.find(text, at)
            if start > at:
                kept += self._read_plain(text[at:start])
            if not token:
                self._tail = text[start:]
                self.holding = bool(self._tail or self._run.size)
                return kept
            if self._at_start:
                self._count("leading_token")
            else:
                kept += self._hold(token)
            at = start + len(token)

    def end(self) -> str:
        """The held text that must still go out when the channel ends."""
        if self._tail:
            return self.release()
        self.holding = False
        if self._run.take():
            self._count("trailing_token")
        return ""

    def release(self) -> str:
        text, self._tail = self._run.take() + self._tail, ""
        self.holding = False
        return text

    def _read_plain(self, text: str) -> str:
        if text.isspace():
            return self._hold(text) if self._run.size else text
        self._at_start = False
        return self._run.take() + text if self._run.size else text

    def _hold(self, text: str) -> str:
        if self._run.add(text):
            return ""
        self._count("overflow")
        return self._run.take()


class Leaks(Fixer):
    name = "leaks"

    def __init__(self, context: Context, reasoning_is_split: bool = True) -> None:
        super().__init__(context)
        turn = context.turn
        if not reasoning_is_split or turn.reasoning_inline:
            in_text = in_reasoning = turn.family.leak_markers
        else:
            in_text, in_reasoning = turn.family.edge_markers
            if turn.allows_calls and (markup := turn.family.markup) and markup.leftovers:
                in_reasoning = markers_of(*turn.family.leaks, *turn.family.reasoning or (), *markup.leftovers)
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
        return is_json and type(event) is Finish and event.why != "model"
