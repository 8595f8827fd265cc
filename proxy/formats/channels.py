"""Formats that frame the whole reply, not only its calls. Their framing goes even with no tools offered."""

from dataclasses import dataclass
from typing import Literal, Protocol, runtime_checkable

from proxy.formats.tape import Reading, Tape


@dataclass(frozen=True, slots=True)
class Opening:
    """How a run of text in one of the engine's fields begins, and what is to be made of it."""

    channel: Literal["reasoning", "content"]
    engine_parsed: bool  # the engine's parser has run, so a marker is more likely to be data
    constrained: bool  # a constrained answer may come with no framing, even where reasoning is due
    reads_calls: bool
    marks_preambles: bool


class Channels(Protocol):
    @property
    def closers(self) -> tuple[str, ...]:
        """The markers that an engine's parser may leave at the end of a call's arguments."""

    def read(self, tape: Tape, opening: Opening) -> Reading[None]:
        """Reads to the end, and counts "framing" before it changes anything."""


@runtime_checkable
class AddressedChannels(Channels, Protocol):
    """Channels that read the calls too: a call is a message to a tool, and cannot stay text."""

    @property
    def preamble_open(self) -> str:
        """Opens the wrapper in which a client may send back what the model said before a call."""

    def unwrapped(self, content: str) -> str:
        """The content as it would have been without wrappers."""

    def is_built_in(self, tool: str) -> bool:
        """Whether the model knows this tool without being offered it."""
