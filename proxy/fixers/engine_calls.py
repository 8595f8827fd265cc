"""An engine's `tool_calls` entries become calls, whatever it does to their ids, names and indexes.

The calls stay open until Finish, because an engine may return to any of them.
"""

import re
from dataclasses import dataclass, field

from proxy.events import CallArgs, CallFragment, CallStart, Event, Finish, Lane, Text
from proxy.fixers.fixer import Context, Fixer
from proxy.fixers.whole_arguments import sole_call
from proxy.formats.json_scanner import STRING_STOPS, JsonScanner
from proxy.formats.markers import Held
from proxy.formats.names import offered_tool, read_name, same_tool

_GLUED_TAGS = re.compile(r"[^<]+(?:<[^<>=\s]*>\s*)+")


@dataclass(slots=True, eq=False)
class _EngineCall:
    engine_index: int | None
    arguments: Held  # held until the call starts; then a copy, to recognise a call that is sent twice
    id: str | None = None
    name: str | None = None
    index: int | None = None  # set once it has started
    json: JsonScanner = field(default_factory=JsonScanner)
    named_again: bool = False  # its name came again after its arguments were complete
    faults: set[str] = field(default_factory=set)
    seen_under: set[int | None] = field(default_factory=set)  # the indexes of its fragments

    @property
    def midway(self) -> bool:
        return self.arguments.size > 0 and not self.json.ended


class EngineCalls(Fixer):
    """Gives each fragment to a call, by its id, its index or the call before it, or opens a new call for it.

    A call is first waiting: it is in `_waiting`, has no `index`, and its arguments are held. It starts once
    it has a name and either arguments, or an id and a name that cannot be the first piece of a longer one.
    A named call also starts when the next call opens. From then on its arguments stream. Once its JSON is
    complete, a new id or name followed by "{" opens another call, and an exact copy is dropped. At Finish, or
    when its buffer is full, a waiting call starts if anything names its tool, and otherwise becomes text.
    """

    name = "call_shape"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._by_index: dict[int | None, _EngineCall] = {}
        self._by_id: dict[str | None, _EngineCall] = {}
        self._waiting: dict[_EngineCall, int] = {}  # with the order in which they opened
        self._named: set[_EngineCall] = set()  # of those that wait
        self._last: _EngineCall | None = None
        self._opened = 0
        self._started = 0

    def feed(self, event: Event, out: list[Event]) -> None:
        if type(event) is CallFragment:
            self._read(event, out)
            return
        if type(event) is Finish:
            for call in self._waiting.copy():
                self._stop_waiting(call, out)
        out.append(event)

    def lane(self, lane: Lane) -> Lane | None:
        return lane

    def lane_for(self, like: CallFragment) -> Lane | None:
        call = self._owner(like)
        if call is None or call is not self._last or call.index is None or not call.json.in_string:
            return None
        if like.index != call.engine_index or like.name not in (None, call.name):
            return None
        if (like.id or like.name) and "repeated_header" not in call.faults:
            return None
        return Lane(CallArgs, STRING_STOPS, call.index, True)

    def _read(self, fragment: CallFragment, out: list[Event]) -> None:
        if not (fragment.id or fragment.name or fragment.text) and fragment.index not in self._by_index:
            self._count_once("empty_entry")
            return
        call = self._owner(fragment)
        if call is not None and self._is_sent_again(call, fragment):
            self._count("echo")
            return
        if call is None or self._starts_another(call, fragment):
            call = self._open(fragment, call, out)
        else:
            self._continue(call, fragment)
        self._last = self._by_index[fragment.index] = call
        call.seen_under.add(fragment.index)
        if call.name and call.index is None:
            self._named.add(call)
        call.json.skim(fragment.text)
        if call.index is not None:
            call.arguments.remember(fragment.text)
            if fragment.text:
                out.append(CallArgs(call.index, fragment.text))
        elif not call.arguments.add(fragment.text) and not call.name:
            self._count("overflow")
            self._stop_waiting(call, out)
        elif call.name and self._may_hold_arguments(call):
            return
        elif call.name and (call.arguments.size or (call.id and not self._may_grow(call.name))):
            self._start(call, call.name, out)

    def _owner(self, fragment: CallFragment) -> _EngineCall | None:
        """The call that the fragment points to, though it may yet turn out to start another."""
        by_id = self._by_id.get(fragment.id)
        by_index = self._last if fragment.index is None else self._by_index.get(fragment.index)
        if by_id and (fragment.index in (None, by_id.engine_index) or not (by_index or fragment.name)):
            return by_id
        last = self._last
        if by_index or last is None or fragment.id or fragment.name:
            return by_index
        # Bare arguments under a new index: some engines number the fragments, or only the later ones.
        continues = last.midway and not fragment.text.lstrip().startswith("{")
        is_awaited = bool(last.name) and not last.arguments.size
        return (
            last if continues or is_awaited or (last.engine_index is None and not last.json.ended) else None
        )

    def _is_sent_again(self, call: _EngineCall, fragment: CallFragment) -> bool:
        same_header = fragment.id is not None and (fragment.id, fragment.name) == (call.id, call.name)
        same_size = call.json.complete and len(fragment.text) == call.arguments.size
        return same_header and same_size and fragment.text == call.arguments.peek()

    def _starts_another(self, call: _EngineCall, fragment: CallFragment) -> bool:
        new_id = bool(fragment.id and call.id and fragment.id != call.id)
        if fragment.name and call.name:
            if fragment.name != call.name:
                return new_id or call.index is not None or not self._may_grow(call.name)
            if new_id and not call.midway and (fragment.text.strip()[:1] in ("", "{")):
                return True
        announced = bool(fragment.name or new_id or call.named_again)
        return announced and call.json.complete and bool(call.name) and fragment.text.lstrip().startswith("{")

    def _may_grow(self, name: str) -> bool:
        """Whether this is only the first piece of an offered tool's name."""
        tools = self._context.turn.tools
        return name not in tools and any(tool.startswith(name) for tool in tools)

    def _open(self, fragment: CallFragment, previous: _EngineCall | None, out: list[Event]) -> _EngineCall:
        for earlier in sorted(self._named, key=self._waiting.__getitem__):
            self._start(earlier, earlier.name or "", out)
        call = _EngineCall(fragment.index, self._context.buffer(), fragment.id, fragment.name)
        if previous and previous.named_again:
            call.name = call.name or previous.name
        if not fragment.name:
            self._fault(call, "late_name")
        if fragment.id:
            self._by_id[fragment.id] = call
        self._waiting[call] = self._opened
        self._opened += 1
        return call

    def _continue(self, call: _EngineCall, fragment: CallFragment) -> None:
        if fragment.index != call.engine_index:
            self._fault(call, "index")
        if fragment.id and not call.id:
            self._fault(call, "id")
            call.id = fragment.id
            self._by_id[call.id] = call
        elif fragment.id:
            self._fault(call, "repeated_header")
        if fragment.name and fragment.name != call.name:
            self._fault(call, "late_name")
            call.name = (call.name or "") + fragment.name
        elif fragment.name:
            self._fault(call, "repeated_header")
            call.named_again = call.json.complete

    def _start(self, call: _EngineCall, name: str, out: list[Event]) -> None:
        del self._waiting[call]
        self._named.discard(call)
        call.index = self._started
        self._started += 1
        if call.engine_index != call.index:
            self._fault(call, "index")
        name, arguments = self._read_header(name)
        if arguments and call.arguments.peek().strip() in ("", "{}"):
            self._count("markup_in_arguments")
            call.arguments.take()
            call.arguments.add(arguments)
        elif arguments:
            name = call.name or name  # two sets of arguments have no single reading
        out.append(CallStart(call.index, call.id or "", name))
        if call.arguments.size:
            out.append(CallArgs(call.index, call.arguments.peek()))

    def _may_hold_arguments(self, call: _EngineCall) -> bool:
        """Whether the name may have the arguments in it, and the engine has sent no others yet."""
        name = call.name or ""
        has_markup = "<" in name and name not in self._context.turn.tools
        return has_markup and call.arguments.size <= 2 and "{}".startswith(call.arguments.peek())

    def _read_header(self, name: str) -> tuple[str, str]:
        """The tool that the name means, and any arguments that the engine's parser left in it."""
        turn = self._context.turn
        if name in turn.tools:
            return name, ""
        shape = turn.family.calls
        if shape and "<" in name:
            call = sole_call(self._context, "".join((*shape.call_open[:1], name, *shape.call_close[:1])))
            if call and call[0] in turn.tools and call[1] != "{}":
                return call
        offered = same_tool(name, turn.tools)
        if not offered and (name.startswith("functions") or any(char in name for char in "<: \n")):
            offered = offered_tool(name, turn.tools)
        if not offered and _GLUED_TAGS.fullmatch(name):
            offered = read_name(name, turn.tools, framed=False)[0]
        if offered:
            self._count("mangled_name")
        return offered or name, ""

    def _stop_waiting(self, call: _EngineCall, out: list[Event]) -> None:
        """Starts the call if its name, `tool_choice` or its id gives a tool. Otherwise it becomes text."""
        turn = self._context.turn
        if name := call.name or turn.named_tool or offered_tool(call.id or "", turn.tools):
            self._start(call, name, out)
            return
        self._count("nameless")
        del self._waiting[call]
        for index in call.seen_under:
            if self._by_index.get(index) is call:
                del self._by_index[index]
        self._by_id.pop(call.id, None)
        self._last = None
        if text := call.arguments.take():
            out.append(Text(text))

    def _fault(self, call: _EngineCall, kind: str) -> None:
        if kind not in call.faults:
            call.faults.add(kind)
            self._count(kind)


class PlainEngineCalls(Fixer):
    """With call_shape off: each of the engine's indexes is one call, as its first fragment describes it."""

    name = "call_shape"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._indexes: dict[int | None, int] = {}

    def feed(self, event: Event, out: list[Event]) -> None:
        if type(event) is not CallFragment:
            out.append(event)
            return
        if event.index not in self._indexes:
            self._indexes[event.index] = len(self._indexes)
            out.append(CallStart(self._indexes[event.index], event.id or "", event.name or ""))
        if event.text:
            out.append(CallArgs(self._indexes[event.index], event.text))

    def lane(self, lane: Lane) -> Lane | None:
        return lane

    def lane_for(self, like: CallFragment) -> Lane | None:
        index = self._indexes.get(like.index)
        return None if index is None else Lane(CallArgs, call_index=index)
