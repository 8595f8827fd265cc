"""Keeps each call from the client until it is whole. An invalid one, and those behind it, wait to the end."""

from dataclasses import dataclass, field

from proxy.events import CallArgs, CallEnd, CallStart, Event
from proxy.request.turn import Turn
from proxy.schemas.validation import judge
from proxy.wire import jsonio


@dataclass(slots=True)
class Call:
    start: CallStart
    pieces: list[str] = field(default_factory=list)
    ended: bool = False
    sent: bool = False
    invalid: bool | None = None  # None: not judged since its last piece

    @property
    def name(self) -> str:
        return self.start.name

    @property
    def arguments(self) -> str:
        return "".join(self.pieces)


class HeldCalls:
    def __init__(self, turn: Turn, most_chars: int) -> None:
        self._tools = turn.tools
        self._room = most_chars
        self._next = 0  # the first call that has not been sent
        self._by_index: dict[int, Call] = {}
        self.all: list[Call] = []
        self.holding = True  # False once there is too much to hold

    def add(self, event: CallStart | CallArgs | CallEnd, out: list[Event]) -> None:
        if isinstance(event, CallStart):
            self.release_valid(out)
            call = self._by_index[event.index] = Call(event)
            self.all.append(call)
            return
        call = self._by_index[event.index]
        if call.sent:
            out.append(event)
        elif isinstance(event, CallArgs):
            call.pieces.append(event.text)
            call.invalid = None
            self._room -= len(event.text)
        else:
            call.ended = True
            self.release_valid(out)

    def release_valid(self, out: list[Event]) -> None:
        """A call that the engine parsed ends only with the turn, so whatever follows it asks for this too."""
        while self._next < len(self.all):
            call = self.all[self._next]
            if self.is_invalid(call) or not (call.ended or call.name in self._tools):
                return
            self._release_next(out)

    def release_overflow(self, out: list[Event]) -> None:
        if self._room < 0:
            self.holding = False
            self.release_all(out)

    def release_all(self, out: list[Event]) -> None:
        while self._next < len(self.all):
            self._release_next(out)

    def is_invalid(self, call: Call) -> bool:
        """A tool that was not offered has no schema to ask again with."""
        if call.invalid is None:
            schema = self._tools.get(call.name)
            call.invalid = schema is not None and judge(call.arguments, schema) == "invalid"
        return call.invalid

    def invalid(self) -> list[Call]:
        return [call for call in self.all[self._next :] if self.is_invalid(call)]

    def mend(self, asked: list[Call], again: "HeldCalls") -> int:
        """Puts valid calls of a second try in place of the invalid among `asked`. Returns how many."""
        offered = again.all
        if [call.name for call in offered] == [call.name for call in asked]:
            offered = [new for new, old in zip(offered, asked, strict=True) if old.invalid]
        mended = 0
        for call in [call for call in asked if call.invalid]:
            new = next((new for new in offered if new.name == call.name and self._is_new(new)), None)
            if new and not again.is_invalid(new):
                call.pieces, call.invalid = new.pieces, False
                mended += 1
            offered = [other for other in offered if other is not new]
        return mended

    def _is_new(self, new: Call) -> bool:
        """A copy of a call that the turn already has would be run twice."""
        return all(call.invalid or call.name != new.name or _value(call) != _value(new) for call in self.all)

    def _release_next(self, out: list[Event]) -> None:
        call = self.all[self._next]
        self._next += 1
        call.sent = True
        out.append(call.start)
        if call.pieces:
            out.append(CallArgs(call.start.index, call.arguments))
        if call.ended:
            out.append(CallEnd(call.start.index))


def _value(call: Call) -> object:
    try:
        return jsonio.loads_text(call.arguments)
    except ValueError:
        return call.arguments
