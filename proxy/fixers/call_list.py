"""The calls as clients get them: dense indexes, unique ids, and `{}` for no arguments."""

from proxy.fixers.fixer import NATURAL_ENDS, Context, Fixer
from proxy.formats.names import new_call_id, read_kimi_id
from proxy.formats.shapes.tagged import TaggedCalls
from proxy.wire.events import CallArgs, CallEnd, CallEnding, CallStart, Event, Finish, Lane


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
                self._end(self._open.pop(event.index), out, event.by)
        elif type(event) is Finish:
            for source, index in self._open.items():
                if source < 0 and index not in self._blank and self._reads_tags():
                    continue  # its last value never closed: Arguments ends it, as a call that was cut
                is_natural = event.reason in NATURAL_ENDS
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

    def _refusal(self, call: CallStart) -> str | None:
        turn = self._context.turn
        policy, addressed = self._context.config.unknown_tools, turn.family.addressed
        # Such calls cannot stay text, and the model makes them unasked.
        if addressed and (turn.tool_choice == "none" or turn.named_tool not in (None, call.name)):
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

    def _end(self, index: int, out: list[Event], by: CallEnding, is_last: bool = False) -> None:
        if index in self._blank and self._repairing and not (by == "cut" and is_last):
            self._count("empty_arguments")
            out.append(CallArgs(index, "{}"))
        self._blank.discard(index)
        out.append(CallEnd(index, by))
