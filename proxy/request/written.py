"""What the model has written in one attempt, kept under --recover for the next to go on from."""

from proxy.events import CallArgs, Reasoning, Text
from proxy.formats.repetition import LoopWatch, without_loop


class Written:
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
