"""Puts interleaved output in a row, for APIs whose clients read one block at a time.

in    start 0, '{"a":', start 1, '{}', '1}', Finish
out   start 0, '{"a":', '1}', end 0, start 1, '{}', end 1, Finish

Only what arrives behind an unfinished call waits. A call gets a CallEnd only if its JSON is complete.
"""

from collections import deque
from dataclasses import dataclass, field

from proxy.formats.json_scanner import JsonScanner
from proxy.wire.events import CallArgs, CallEnd, CallStart, Event, Finish, Text


@dataclass(slots=True)
class _QueuedCall:
    index: int
    unsent: list[Event]
    json: JsonScanner = field(default_factory=JsonScanner)
    ended: bool = False


class InOrder:
    def __init__(self) -> None:
        self._row: deque[_QueuedCall | Event] = deque()
        self._calls: dict[int, _QueuedCall] = {}  # those in the row

    def feed(self, events: list[Event]) -> list[Event]:
        out: list[Event] = []
        for event in events:
            self._add(event)
            self._release(out)
        return out

    def scanner_of(self, index: int) -> JsonScanner | None:
        """For arguments that go past `feed`."""
        call = self._calls.get(index)
        return call.json if call else None

    def _add(self, event: Event) -> None:
        if type(event) is CallArgs:
            if call := self._calls.get(event.index):
                call.json.scan(event.text)
                call.unsent.append(event)
            elif not event.text.isspace():  # it trails complete JSON, whose block has closed
                self._row.append(Text(event.text))
        elif type(event) is CallStart:
            if earlier := self._calls.get(event.index):  # unrepaired engines reuse indexes
                earlier.ended = True
            self._calls[event.index] = _QueuedCall(event.index, [event])
            self._row.append(self._calls[event.index])
        elif type(event) is CallEnd:
            if call := self._calls.get(event.index):
                call.ended = True
        else:
            if type(event) is Finish:
                for call in self._calls.values():
                    call.ended = True
            self._row.append(event)

    def _release(self, out: list[Event]) -> None:
        row = self._row
        while row:
            head = row[0]
            if isinstance(head, _QueuedCall):
                out += head.unsent
                head.unsent.clear()
                # Calls that the engine parsed end only at Finish, so the next block shows their end.
                if not (head.ended or (head.json.complete and len(row) > 1)):
                    return
                if head.json.complete:
                    out.append(CallEnd(head.index))
                if self._calls.get(head.index) is head:
                    del self._calls[head.index]
            else:
                out.append(head)
            row.popleft()
