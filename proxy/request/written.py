"""What the model has written in one attempt: its calls, and the text that a second try goes on from."""

from dataclasses import dataclass, field

from proxy.events import CallArgs, CallEnd, CallStart, Event, Reasoning, Text
from proxy.formats.repetition import LoopWatch, without_loop
from proxy.schemas.validation import Verdict


@dataclass(slots=True)
class Call:
    """One entry of a choice's list of calls, as it stands after every repair."""

    start: CallStart
    pieces: list[str] = field(default_factory=list)
    size: int = 0  # in characters, also of pieces that were too many to keep
    is_kept: bool = True  # `pieces` has all of it
    ended: bool = False
    sent: bool = False
    verdict: Verdict | None = None  # None: not judged since its last piece

    @property
    def name(self) -> str:
        return self.start.name

    @property
    def arguments(self) -> str:
        return "".join(self.pieces)

    def events(self) -> list[Event]:
        index = self.start.index
        events: list[Event] = [self.start, CallArgs(index, self.arguments)] if self.pieces else [self.start]
        return [*events, CallEnd(index)] if self.ended else events


class Written:
    """The reasoning and the answer, before any is hidden or inlined."""

    __slots__ = ("_channel", "_pieces", "_room", "_watch", "answered", "chars", "loop", "reasoned")

    def __init__(self, most_chars: int, watches_loops: bool) -> None:
        self._pieces: dict[type, list[str]] = {Reasoning: [], Text: []}
        self._room = most_chars
        self._watch = LoopWatch() if watches_loops else None
        self._channel: type = Reasoning  # of the latest piece
        self.chars = 0
        self.reasoned = False
        self.answered = False  # with more than whitespace
        self.loop: str | None = None  # the unit that the latest channel repeats

    @property
    def is_whole(self) -> bool:
        """False when there was too much to keep."""
        return self._room >= 0

    @property
    def text(self) -> str:
        return self._kept(Text)

    @property
    def reasoning(self) -> str:
        return self._kept(Reasoning)

    def add(self, event: Text | Reasoning | CallArgs) -> None:
        channel, text = type(event), event.text
        self.chars += len(text)
        if channel is not CallArgs:
            self._room -= len(text)
            if self._room >= 0:
                self._pieces[channel].append(text)
            if channel is Reasoning:
                self.reasoned = True
            elif not self.answered:
                self.answered = not text.isspace()
        if self._watch is None:
            return
        if channel is not self._channel:
            self._watch, self._channel, self.loop = LoopWatch(), channel, None
        if self._watch.add(text):
            self.loop = self._watch.check()

    def end(self) -> None:
        if self._watch:
            self.loop = self._watch.check()

    def _kept(self, channel: type) -> str:
        """A model that saw its loop would take it up again."""
        text = "".join(self._pieces[channel])
        return without_loop(text, self.loop) if self.loop and channel is self._channel else text
