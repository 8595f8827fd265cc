"""Reasoning where none is due: a label that an engine left, a later thought, or one with thinking off.

So such a block is held. It stays reasoning if an answer or a call follows it, or if the token limit cuts it.
"""

from proxy.events import Event, Finish, Lane, Reasoning, Text, narrowed
from proxy.fixers.fixer import Context, Fixer
from proxy.formats.markers import markers_of

_LONGEST_SPACE = 256


class ReasoningLabel(Fixer):
    name = "reasoning"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._label = context.turn.family.label
        self._start: str | None = ""  # of the engine's reasoning, while it could still be the label

    def feed(self, event: Event, out: list[Event]) -> None:
        if self._start is None:
            out.append(event)
        elif type(event) is Reasoning:
            self._read(self._start + event.text, out)
        else:
            out += [Reasoning(self._start), event] if self._start else [event]
            self._start = None

    def lane(self, lane: Lane) -> Lane | None:
        return lane if self._start is None else None

    def _read(self, text: str, out: list[Event]) -> None:
        self._start = None
        if text.startswith(self._label):
            self._count("label")
            text = text.removeprefix(self._label)
        elif self._label.startswith(text):
            self._start = text
            return
        if text:
            out.append(Reasoning(text))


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


class UnaskedReasoning(Fixer):
    name = "reasoning"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._reasoning = context.buffer()
        self._space = ""  # behind the block
        self._decided = False

    def feed(self, event: Event, out: list[Event]) -> None:
        if self._decided:
            out.append(event)
        elif type(event) is Reasoning and not self._space:
            if not self._reasoning.add(event.text):
                self._count("overflow")
                self._release(Reasoning, out)
        elif type(event) is Text and event.text.isspace() and not self._reasoning.size:
            out.append(event)
        elif type(event) is Text and event.text.isspace() and len(self._space + event.text) <= _LONGEST_SPACE:
            self._space += event.text
        else:
            is_all = type(event) is Finish and event.why == "model"
            is_answer = is_all and bool(self._reasoning.peek().strip())
            if is_answer:
                self._count("misfiled")
            self._release(Text if is_answer else Reasoning, out)
            out.append(event)

    def lane(self, lane: Lane) -> Lane | None:
        return lane if self._decided else None

    def _release(self, kind: type[Text] | type[Reasoning], out: list[Event]) -> None:
        self._decided = True
        if self._reasoning.size:
            out.append(kind(self._reasoning.take()))
        if self._space:
            out.append(Text(self._space))
