"""A call that both the engine and the content carry is made once.

Whichever copy comes first streams. A later call of the same name from the other source waits for the end of
the reply, and so do the calls behind it, which keeps their order.
"""

import json
from dataclasses import dataclass

from proxy.fixers.fixer import Context, Fixer
from proxy.formats.held import Held
from proxy.wire.events import CallArgs, CallEnd, CallStart, Event, Finish, Lane


@dataclass(slots=True)
class _SeenCall:
    start: CallStart
    arguments: Held
    end: CallEnd | None = None

    @property
    def origin(self) -> tuple[str, bool]:
        return self.start.name, self.start.index < 0


class DuplicateCalls(Fixer):
    name = "calls"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._sent: dict[int, _SeenCall] = {}
        self._origins: set[tuple[str, bool]] = set()
        self._waiting: dict[int, _SeenCall] = {}
        self._waiting_chars = 0

    def feed(self, event: Event, out: list[Event]) -> None:
        if type(event) is CallStart:
            call = _SeenCall(event, self._context.buffer())
            if self._waiting or (event.name, event.index >= 0) in self._origins:
                self._waiting[event.index] = call
            else:
                self._send(call, out)
        elif type(event) is CallArgs and event.index in self._waiting:
            self._waiting[event.index].arguments.add(event.text)
            self._waiting_chars += len(event.text)
            if self._waiting_chars > self._context.config.max_held_chars:
                self._count("overflow")
                self._release(out, drop_echoes=False)
        elif type(event) is CallEnd and event.index in self._waiting:
            self._waiting[event.index].end = event
        else:
            if type(event) is CallArgs:
                self._sent[event.index].arguments.remember(event.text)
            elif type(event) is Finish:
                self._release(out, drop_echoes=True)
            out.append(event)

    def lane(self, lane: Lane) -> Lane | None:
        return None if lane.output is CallArgs and lane.call_index in self._waiting else lane

    def _release(self, out: list[Event], drop_echoes: bool) -> None:
        for call in self._waiting.values():
            if drop_echoes and any(_repeats(call, sent) for sent in self._sent.values()):
                self._count("echo")
            else:
                self._send(call, out)
        self._waiting, self._waiting_chars = {}, 0

    def _send(self, call: _SeenCall, out: list[Event]) -> None:
        index = call.start.index
        self._sent[index] = call
        self._origins.add(call.origin)
        out.append(call.start)
        if call.arguments.size:
            out.append(CallArgs(index, call.arguments.peek()))
        if call.end:
            out.append(call.end)


def _repeats(call: _SeenCall, original: _SeenCall) -> bool:
    name, parsed = call.origin
    if original.origin != (name, not parsed):
        return False
    text, original_text = call.arguments.peek().strip(), original.arguments.peek().strip()
    cut_short = parsed and not call.end and original_text.startswith(text)
    return cut_short or _canonical(text) == _canonical(original_text)


def _canonical(arguments: str) -> str:
    try:
        return json.dumps(json.loads(arguments or "{}", strict=False), sort_keys=True)
    except (ValueError, RecursionError):
        return arguments
