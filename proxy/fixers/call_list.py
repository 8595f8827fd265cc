"""The calls as clients get them: dense indexes, unique ids, and `{}` for no arguments.

Whichever copy comes first streams. A later call of the same name from the other source waits for the end of
the reply, and so do the calls behind it, which keeps their order. An engine's call with no arguments,
beside markup for the same tool, is what its parser made of that markup: the two are one call.
"""

from dataclasses import dataclass

from proxy.events import CallArgs, CallEnd, CallEnding, CallStart, Event, Finish, Lane
from proxy.fixers.fixer import Context, Fixer
from proxy.formats.almost_json import canonical
from proxy.formats.markers import Held
from proxy.formats.names import new_call_id, read_kimi_id, same_tool
from proxy.formats.shapes.tagged import TaggedCalls


@dataclass(slots=True)
class _SeenCall:
    start: CallStart
    arguments: Held
    end: CallEnd | None = None

    @property
    def is_empty(self) -> bool:
        return self.arguments.size <= 2 and "{}".startswith(self.arguments.peek())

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
        # The engine's latest call, while it is empty. Its `}` waits, as markup may bring the arguments.
        self._empty: _SeenCall | None = None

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
                self._pass_arguments(self._sent[event.index], event, out)
                return
            if type(event) is Finish:
                self._release(out, drop_echoes=True)
            out.append(event)

    def _pass_arguments(self, call: _SeenCall, event: CallArgs, out: list[Event]) -> None:
        text = event.text
        if call is self._empty:
            written = call.arguments.peek() + text
            if written == "{}":
                text = text[:-1]
            elif written != "{":
                self._close_empty(out)
        call.arguments.remember(event.text)
        if text:
            out.append(event if text is event.text else CallArgs(event.index, text))

    def _close_empty(self, out: list[Event]) -> None:
        if self._empty and self._empty.arguments.size == 2:
            out.append(CallArgs(self._empty.start.index, "}"))
        self._empty = None

    def lane(self, lane: Lane) -> Lane | None:
        return None if lane.output is CallArgs and lane.call_index in self._waiting else lane

    def _release(self, out: list[Event], drop_echoes: bool) -> None:
        for call in self._waiting.values():
            empty, text = self._empty, call.arguments.peek().lstrip()
            if not drop_echoes:
                self._send(call, out)
            elif any(_repeats(call, sent) for sent in self._sent.values()):
                self._count("echo")
            elif empty and call.origin == (empty.start.name, True) and call.end and text.startswith("{"):
                self._count("echo")
                index, self._empty = empty.start.index, None
                if rest := text[bool(empty.arguments.size) :]:
                    out.append(CallArgs(index, rest))
                out.append(CallEnd(index, call.end.by, call.end.doubt))
            else:
                self._send(call, out)
        self._close_empty(out)
        self._waiting, self._waiting_chars = {}, 0

    def _send(self, call: _SeenCall, out: list[Event]) -> None:
        self._close_empty(out)
        index = call.start.index
        self._sent[index] = call
        self._empty = call if index >= 0 and not call.arguments.size else None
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
    return cut_short or (call.is_empty and not parsed) or canonical(text) == canonical(original_text)


class CallList(Fixer):
    """With call_shape off it still numbers and ends calls, and gives ids to those that the proxy parsed."""

    name = "call_shape"

    def __init__(self, context: Context, repairing: bool = True) -> None:
        super().__init__(context)
        self._repairing = repairing
        self._open: dict[int, int] = {}  # the client's index of each call that is open
        self._blank: set[int] = set()  # those with no arguments yet
        self._ids: set[str] = set()
        self._total = 0

    def feed(self, event: Event, out: list[Event]) -> None:
        if type(event) is CallArgs:
            if (index := self._open.get(event.index)) is not None:
                if self._blank and not event.text.isspace():
                    self._blank.discard(index)
                out.append(CallArgs(index, event.text))
        elif type(event) is CallStart:
            self._start(event, out)
        elif type(event) is CallEnd:
            if event.index in self._open:
                self._end(self._open.pop(event.index), out, event.by, doubt=event.doubt)
        elif type(event) is Finish:
            for source, index in self._open.items():
                if source < 0 and (index in self._blank or self._reads_tags()):
                    continue  # it stops behind its header or in a value: Arguments ends it, as unfinished
                is_natural = event.why == "model" and not event.at_limit
                self._end(index, out, "turn" if is_natural else "cut", index == self._total - 1)
            out.append(event)
        else:
            out.append(event)

    def lane(self, lane: Lane) -> Lane | None:
        if lane.output is not CallArgs:
            return lane
        index = self._open.get(lane.call_index)
        return None if index is None else Lane(CallArgs, lane.stops, index, *lane[3:])

    def _reads_tags(self) -> bool:
        family = self._context.turn.family
        return isinstance(family.calls, TaggedCalls) or isinstance(family.other_calls, TaggedCalls)

    def _start(self, call: CallStart, out: list[Event]) -> None:
        if not self._repairing and self._is_ruled_out(call.name):
            self._context.repairs["chain", "ruled_out"] += 1
            return
        if self._repairing and (refusal := self._refusal(call)):
            self._count(refusal)
            return
        call_id = call.id
        if call.index < 0:
            call_id = self._new_id(call.name)
        elif self._repairing and not self._is_usable(call_id):
            self._count("id")
            call_id = self._new_id(call.name)
        self._ids.add(call_id)
        self._open[call.index] = self._total
        self._blank.add(self._total)
        out.append(CallStart(self._total, call_id, call.name))
        self._total += 1

    def _is_ruled_out(self, tool: str) -> bool:
        turn = self._context.turn
        if turn.tool_choice == "none" or turn.named_tool not in (None, tool):
            return True
        return tool not in turn.tools and same_tool(tool, turn.ruled_out) is not None

    def _refusal(self, call: CallStart) -> str | None:
        turn = self._context.turn
        policy, addressed = self._context.config.unknown_tools, turn.family.addressed
        if self._is_ruled_out(call.name):
            return "tool_choice"
        if policy == "auto" and addressed and turn.tools and not addressed.is_built_in(call.name):
            policy = "drop"
        if policy == "drop" and call.name not in turn.tools:
            return "unknown_tool"
        return "extra_call" if self._total and not turn.parallel_calls else None

    def _is_usable(self, call_id: str) -> bool:
        turn = self._context.turn
        # TensorRT-LLM counts Kimi's ids from 0 in every reply, which repeats those of the history.
        kimi = read_kimi_id(call_id) if turn.family.call_ids == "kimi" else None
        return bool(call_id) and call_id not in self._ids and not (kimi and kimi[1] < turn.prior_calls)

    def _new_id(self, name: str) -> str:
        turn = self._context.turn
        number = turn.prior_calls + self._total
        while (call_id := new_call_id(turn.family.call_ids, name, number)) in self._ids:
            number += 1
        return call_id

    def _end(
        self, index: int, out: list[Event], by: CallEnding, is_last: bool = False, doubt: str | None = None
    ) -> None:
        if (
            index in self._blank
            and self._repairing
            and not (doubt or by == "unfinished" or (by == "cut" and is_last))
        ):
            self._count("empty_arguments")
            out.append(CallArgs(index, "{}"))
        self._blank.discard(index)
        out.append(CallEnd(index, by, doubt))
