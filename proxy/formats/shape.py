"""What a call shape is: the markers of one way to write tool calls, and a parser for it."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Protocol

from proxy.events import Event, Lane


@dataclass(slots=True)
class ParserContext:
    tools: Collection[str]
    indexes: Iterator[int]  # one for each call; the chain renumbers them
    max_held_chars: int
    count: Callable[[str], None]  # counts a repair of this kind


class CallParser(Protocol):
    """Turns one choice's content into Text, CallStart (with an empty id), CallArgs and CallEnd."""

    def feed(self, text: str, out: list[Event]) -> None: ...

    def engine_called(self, out: list[Event]) -> None:
        """The engine has parsed a call itself, so markup left just before or after it is framing."""

    def finish(self, out: list[Event]) -> None:
        """Releases what is held. A call that was cut short gets no CallEnd here."""

    def lane(self) -> Lane | None: ...


class CallShape(Protocol):
    @property
    def ends_reasoning(self) -> tuple[str, ...]:
        """The openers that end the reasoning in which they appear."""

    @property
    def closers(self) -> tuple[str, ...]:
        """The markers that an engine's parser may leave at the end of a call's arguments."""

    def parser(self, context: ParserContext) -> CallParser: ...
