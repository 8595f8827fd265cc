"""Keeps correct traffic byte for byte, although fixers hold text back while it could still be a marker.

engine   "a <"   " b"
chain    "a "    "< b"
client   "a <"   " b"     both frames, as they came, once the chain has let go of the "<"
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from proxy.events import Event
from proxy.request.record import Repairs
from proxy.wire.frames import Frame, Part, as_delta

_MOST_FRAMES = 4096  # a call that waits until it is whole may come a character at a time


@dataclass(slots=True)
class _Unparsed(Frame):
    """Events of a call that waits, which came in the fast lane."""

    instead: bytes  # what is left of them if the chain's output goes out in their place


class Backlog:
    def __init__(self, repairs: Repairs, enabled: bool) -> None:
        self._repairs = repairs
        self._enabled = enabled
        self._held_chars = 0
        self.frames: list[Frame] = []

    def admit(self, frame: Frame) -> list[Frame]:
        """The frames that may go out now."""
        if not self._enabled or (self._repairs and not self.frames):
            return [frame]
        if not self.frames:
            for part in frame.parts:
                if part.fixed != part.sent:
                    break
            else:
                return [frame]
        self.frames.append(frame)
        if self._repairs or len(self.frames) > _MOST_FRAMES:
            return self.give_up()
        self._held_chars += sum(_chars(part.sent) - _chars(part.fixed) for part in frame.parts)
        if self._held_chars or not self._caught_up():
            return []
        frames, self.frames = self.frames, []
        for held in frames:
            for part in held.parts:
                part.fixed = part.sent
        return frames

    def add_unparsed(self, index: int, piece: Event, raw: bytes, instead: bytes) -> None:
        """`piece` is all their text, of which the chain has let nothing go."""
        self.frames.append(_Unparsed(raw, None, [Part(index, {}, {}, [piece], [])], instead))
        self._held_chars += _chars([piece])

    def would_hold(self, piece: Event, fixed: list[Event]) -> bool:
        """Whether a frame with this one piece would wait, or have others to let go."""
        return bool(self.frames) or (self._enabled and not self._repairs and as_delta(fixed) != [piece])

    def give_up(self) -> list[Frame]:
        """From here on, frames carry what the chain made of them."""
        self._enabled = False
        frames, self.frames = self.frames, []
        return [Frame(each.instead, None, []) if type(each) is _Unparsed else each for each in frames]

    def _caught_up(self) -> bool:
        sent: dict[int, list[Event]] = defaultdict(list)
        fixed: dict[int, list[Event]] = defaultdict(list)
        for frame in self.frames:
            for part in frame.parts:
                sent[part.index] += part.sent
                fixed[part.index] += part.fixed
        return all(as_delta(sent[index]) == as_delta(fixed[index]) for index in sent)


def _chars(events: Iterable[Event]) -> int:
    return sum(len(getattr(event, "text", "")) for event in events)
