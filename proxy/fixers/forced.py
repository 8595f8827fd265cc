"""A forced call that arrives as JSON in the content becomes a call.

The JSON is the bare arguments, when only one tool can be meant, or `{"name": ..., "parameters": ...}`
call objects, alone or in an array. It is held until it is known to be a call. If it is none, it stays text.
"""

import re

from proxy.events import CallFragment, CallStart, Event, Finish, Lane, Text
from proxy.fixers.fixer import Context, Fixer, continued, joined
from proxy.formats.almost_json import FENCE
from proxy.formats.json_scanner import read_string
from proxy.formats.markers import markers_of
from proxy.formats.names import same_tool
from proxy.formats.tape import Mismatch, Reading, Tape

_ARGUMENT_KEYS = ("parameters", "arguments")
_IDLE_KEYS = ("id", "type")
_BEFORE_JSON = re.compile(r"[\s`json5c]*", re.IGNORECASE)
_CLOSERS, _FENCED_CLOSERS = re.compile(r"[}\] \t\r\n]*"), re.compile(r"[`}\] \t\r\n]*")


class ForcedCalls(Fixer):
    name = "calls"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        count = context.counter(self.name)
        self._tape = Tape(context.for_parser(lambda kind: count("forced_json" if kind == "markup" else kind)))
        self._reader = _ForcedJson(self._tape, context.turn.named_tool).read()

    def feed(self, event: Event, out: list[Event]) -> None:
        tape = self._tape
        if type(event) is Text and not tape.ended:
            out += joined(tape.play(self._reader, event.text))
            return
        if type(event) is Finish or (type(event) in (CallStart, CallFragment) and not tape.calls):
            out += joined(tape.finish(self._reader, cut=True))
        out.append(event)

    def lane(self, lane: Lane) -> Lane | None:
        return continued(lane, self._tape.promise()) if lane.output is Text and not self._tape.ended else lane


class _ForcedJson:
    def __init__(self, tape: Tape, named_tool: str | None) -> None:
        self._tape, self._tools = tape, tape.context.tools
        self._only_tool = named_tool or (next(iter(self._tools)) if len(self._tools) == 1 else None)
        parameters = self._tools.get(self._only_tool or "", {}).get("properties")
        self._parameters = parameters if isinstance(parameters, dict) else {}

    def read(self) -> Reading[None]:
        tape = self._tape
        fence = (yield from tape.span(_BEFORE_JSON)).strip()
        try:
            if fence and not FENCE.fullmatch(fence):
                raise Mismatch
            if (yield from tape.peek()) != "[":
                yield from self._read_object(listed=False)
            else:
                while (yield from tape.expect("[" if not tape.calls else ",]")) != "]":
                    yield from self._read_object(listed=True)
            while tape.held.size or (yield from tape.span(_FENCED_CLOSERS if fence else _CLOSERS)):
                tape.drop()
        except Mismatch:
            if tape.ended and tape.calls and not tape.held.peek().strip(", \t\r\n"):
                tape.drop()
            tape.release()
        if tape.call is None:
            yield from tape.copy(markers_of(), tape.say, lambda: Lane(Text))
        else:  # its arguments broke, so nothing shows where they end
            yield from tape.copy(markers_of(), tape.write)

    def _read_object(self, listed: bool) -> Reading[None]:
        """A call object, or the bare arguments."""
        tape, start, calls = self._tape, self._tape.position, self._tape.calls
        members: dict[str, str] = {}  # as JSON
        yield from tape.expect("{")
        mark = yield from tape.take_mark("}")
        while mark != "}":
            if (yield from tape.after_space()) != '"':
                raise Mismatch
            key = read_string((yield from tape.json())) or ""
            if tape.calls > calls:
                if key not in _IDLE_KEYS:
                    raise Mismatch
            elif key != "name" and (key not in _IDLE_KEYS + _ARGUMENT_KEYS or self._declares(key, listed)):
                return (yield from self._read_bare(start, listed))
            elif not members.keys().isdisjoint(_ARGUMENT_KEYS if key in _ARGUMENT_KEYS else [key]):
                raise Mismatch  # two names, or two sets of arguments
            yield from tape.expect(":")
            opens_arguments = (yield from tape.after_space()) == "{" and key in _ARGUMENT_KEYS
            if opens_arguments and (name := self._named_tool(members, listed, has_arguments=True)):
                yield from self._copy_call(name)
            else:
                members[key] = yield from tape.json()
            mark = yield from tape.expect(",}")
        if tape.calls == calls:
            arguments = next((members[key] for key in _ARGUMENT_KEYS if key in members), "")
            if not (name := self._named_tool(members, listed, has_arguments=bool(arguments))):
                return (yield from self._read_bare(start, listed))
            tape.write_call(name, "" if arguments == "null" else arguments, well_formed=True)
        tape.drop()

    def _read_bare(self, start: int, listed: bool) -> Reading[None]:
        if self._only_tool is None or listed:
            raise Mismatch
        self._tape.back_to(start)
        yield from self._copy_call(self._only_tool)

    def _copy_call(self, name: str) -> Reading[None]:
        self._tape.start_call(name, well_formed=True)
        if not (yield from self._tape.copy_json(self._tape.write)):
            raise Mismatch
        self._tape.end_call()

    def _named_tool(self, members: dict[str, str], listed: bool, has_arguments: bool) -> str | None:
        """The call object's tool. An unoffered one counts only in an array, and with arguments."""
        literal = members.get("name", "")
        name = read_string(literal) if literal.startswith('"') else None
        name = name and (same_tool(name, self._tools) or name)
        if not has_arguments and self._declares("name", listed):
            return None  # the object could be the bare arguments
        return name if name in self._tools or (listed and has_arguments) else None

    def _declares(self, key: str, listed: bool) -> bool:
        return not listed and key in self._parameters
