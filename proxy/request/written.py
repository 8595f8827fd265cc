"""What the model has written in one attempt: its calls, and the text that a second try goes on from."""

from collections.abc import Collection
from dataclasses import dataclass, field

from proxy.events import CallArgs, CallEnd, CallStart, Ending, Event, Reasoning, Text
from proxy.formats.repetition import LoopWatch, without_loop
from proxy.request.options import Fault
from proxy.schemas.validation import Verdict

_CHANNELS = (Reasoning, Text, CallArgs)


@dataclass(slots=True)
class Call:
    """One entry of a choice's list of calls, as it stands after every repair.

    An entry with `is_text` stands for a call that was meant or demanded, and not made. Its pieces are the
    text that came in its place, and its name is empty if any tool may be meant.
    """

    start: CallStart
    pieces: list[str] = field(default_factory=list)
    is_text: bool = False
    size: int = 0  # in characters, also of pieces that were too many to keep
    is_kept: bool = True  # `pieces` has all of it
    ended: bool = False
    is_cut: bool = False  # by a limit or a failure, and so no fault of the model's
    sent: bool = False
    verdict: Verdict | None = None  # None: not judged since its last piece
    doubt: str | None = None
    fault: Fault | None = None  # for which it waits for a second try

    @property
    def name(self) -> str:
        return self.start.name

    @property
    def arguments(self) -> str:
        return "".join(self.pieces)

    def events(self, index: int) -> list[Event]:
        if self.is_text:
            return [Text(self.arguments)] if self.pieces else []
        events: list[Event] = [CallStart(index, self.start.id, self.name)]
        if self.pieces:
            events.append(CallArgs(index, self.arguments))
        return [*events, CallEnd(index, doubt=self.doubt)] if self.ended else events


class Written:
    """The reasoning and the answer, before any is hidden or inlined."""

    __slots__ = (
        "_channel",
        "_pieces",
        "_room",
        "_watch",
        "_watched",
        "answered",
        "calls",
        "chars",
        "ending",
        "loop",
        "reasoned",
        "recover",
    )

    def __init__(self, most_chars: int, recover: Collection[Fault]) -> None:
        self._pieces: dict[type, list[str]] = {Reasoning: [], Text: []}
        self._room = most_chars
        self.recover = recover  # empty if no second try can follow, and only the store reads this
        # Repetition in the answer or in arguments may have been asked for.
        self._watched = _CHANNELS if "loop" in recover else _CHANNELS[: "reasoning_loop" in recover]
        self._watch: LoopWatch | None = None
        self._channel: type | None = None  # of the latest piece
        self.ending: Ending | None = None  # before a cut call makes the limit of it
        self.calls: list[Call] = []  # the chain's own list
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
        if channel is not self._channel:
            self._channel, self.loop = channel, None
            self._watch = LoopWatch() if channel in self._watched else None
        if self._watch and self._watch.add(text):
            self.loop = self._watch.check()

    def check_for_loop(self) -> None:
        if self._watch:
            self.loop = self._watch.check()

    def _kept(self, channel: type) -> str:
        """A model that saw its loop would take it up again."""
        text = "".join(self._pieces[channel])
        return without_loop(text, self.loop) if self.loop and channel is self._channel else text
