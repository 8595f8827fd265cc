"""A forced call that arrives as JSON in the content becomes a call.

The JSON is the bare arguments, when only one tool can be meant, or `{"name": ..., "parameters": ...}`
call objects, alone or in an array. It is held until it is known to be a call. If it is none, it stays text.
"""

from typing import Literal

from proxy.events import CallArgs, CallEnd, CallFragment, CallStart, Event, Finish, Lane, Text, narrowed
from proxy.fixers.fixer import Context, Fixer, joined
from proxy.formats.almost_json import JsonDocument
from proxy.formats.json_scanner import STRING_STOPS, Token, read_string
from proxy.formats.names import same_tool

_ARGUMENT_KEYS = ("parameters", "arguments")
_CALL_KEYS = ("name", "id", "type", *_ARGUMENT_KEYS)
_VALUE_ENDS = ("close", "string_end", "atom_end")


class ForcedCalls(Fixer):
    """Moves through four states.

    In "header" it holds the JSON around the arguments and collects a call object's members. It enters
    "arguments" when the tool is known and its arguments open, or when a key shows that the object is itself
    the arguments. There the text streams as CallArgs. When they close it returns to "header" for the rest of
    the object or array, or goes to "after" if the JSON is complete. "after" drops whitespace and closers.
    Anything that is not a call leads to "text", which releases what is held and passes all the rest.
    """

    name = "calls"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        turn = context.turn
        self._only_tool = turn.named_tool or (next(iter(turn.tools)) if len(turn.tools) == 1 else None)
        self._document = JsonDocument()
        self._state: Literal["header", "arguments", "after", "text"] = "header"
        self._held = context.buffer()
        self._depth = 0
        self._member_depth = 1  # of a call object's members: 2 inside an array
        self._call: int | None = None  # set from CallStart to the end of the call object
        self._called = False
        self._key = ""
        self._member = context.buffer()  # the key or value being read
        self._members: dict[str, str] = {}  # the call object's values so far, as JSON

    def feed(self, event: Event, out: list[Event]) -> None:
        if self._state == "text":
            out.append(event)
        elif type(event) is Text:
            start = len(out)
            for part in self._document.feed(event.text):
                self._read(part, out)
            out[start:] = joined(out[start:])
        else:
            if type(event) is Finish or (type(event) in (CallStart, CallFragment) and not self._called):
                self._give_up(out)
            out.append(event)

    def lane(self, lane: Lane) -> Lane | None:
        if lane.output is not Text or self._state == "text":
            return lane
        if self._state == "arguments" and self._call is not None and self._document.scanner.in_string:
            return narrowed(Lane(CallArgs, lane.stops, self._call, lane.passes_escapes), STRING_STOPS, True)
        return None

    def _read(self, part: Token, out: list[Event]) -> None:
        kind, text = part
        self._depth += (kind == "open") - (kind == "close")
        if self._state == "after":
            text = text.lstrip("`}] \t\r\n" if self._document.fenced else "}] \t\r\n")
            self._state = "text" if text else "after"
        if self._state == "arguments":
            self._read_arguments(part, out)
        elif self._state != "header":
            out.append(Text(text))
        elif not self._held.add(text):
            self._count("overflow")
            self._give_up(out)
        elif not self._read_header(part, out):
            self._give_up(out)

    def _read_arguments(self, part: Token, out: list[Event]) -> None:
        assert self._call is not None
        out.append(CallArgs(self._call, part[1]))
        if part[0] in _VALUE_ENDS and self._depth == self._member_depth:
            out.append(CallEnd(self._call))
            self._state = "header" if self._depth else "after"

    def _read_header(self, part: Token, out: list[Event]) -> bool:
        """False when the text turns out not to be a call."""
        kind, text = part
        outer_depth = self._depth - (kind == "open")
        if kind == "prose":
            return False
        if kind in ("fence", "gap") and outer_depth <= self._member_depth:
            return True
        if outer_depth >= self._member_depth:
            return self._read_member(part, out)
        if text == "[" and outer_depth == 0:
            self._member_depth = 2
            return True
        if kind != "close":
            return text == "{"
        if not (self._end_call_object(out) if text == "}" else self._called):
            return False
        self._held.take()
        if self._depth == 0:
            self._state = "after"
        return True

    def _read_member(self, part: Token, out: list[Event]) -> bool:
        kind, text = part
        starts_arguments = (
            text == "{" and kind == "open" and not self._member.size and self._key in _ARGUMENT_KEYS
        )
        if starts_arguments and (name := self._named_tool(has_arguments=True)):
            self._start(name, text, out)
            return True
        self._member.add(text)
        if self._depth > self._member_depth:
            return True
        if kind in _VALUE_ENDS:
            self._members[self._key] = self._member.take()
        elif kind == "key_end":
            self._key = read_string(self._member.take()) or ""
            if self._call is not None:
                return self._key in ("id", "type")
            if self._key not in _CALL_KEYS or self._is_parameter(self._key):
                return self._start_bare(out)
        return True

    def _end_call_object(self, out: list[Event]) -> bool:
        if self._call is None:
            arguments = next((self._members[key] for key in _ARGUMENT_KEYS if key in self._members), "")
            if name := self._named_tool(has_arguments=bool(arguments)):
                self._start(name, "" if arguments == "null" else arguments, out)
            elif not self._start_bare(out):
                return False
            assert self._call is not None
            out.append(CallEnd(self._call))
        self._state, self._call, self._key, self._members = "header", None, "", {}
        return True

    def _named_tool(self, has_arguments: bool) -> str | None:
        """The call object's tool. An unoffered one counts only in an array, and with arguments."""
        literal = self._members.get("name", "")
        name = read_string(literal) if literal.startswith('"') else None
        name = name and (same_tool(name, self._context.turn.tools) or name)
        if self._member_depth == 2:
            return name if has_arguments or name in self._context.turn.tools else None
        could_be_bare = not has_arguments and self._declares("name")
        return name if name in self._context.turn.tools and not could_be_bare else None

    def _is_parameter(self, key: str) -> bool:
        return key != "name" and self._member_depth == 1 and self._declares(key)

    def _declares(self, key: str) -> bool:
        properties = self._context.turn.tools.get(self._only_tool or "", {}).get("properties")
        return isinstance(properties, dict) and key in properties

    def _start_bare(self, out: list[Event]) -> bool:
        if self._only_tool is None or self._member_depth != 1:
            return False
        text = self._held.peek()
        self._member_depth = 0
        self._start(self._only_tool, text[text.index("{") :], out)
        return True

    def _start(self, name: str, arguments: str, out: list[Event]) -> None:
        self._count("forced_json")
        self._held.take()
        self._state, self._call, self._called = "arguments", next(self._context.parsed_indexes), True
        out += [CallStart(self._call, "", name), CallArgs(self._call, arguments)]

    def _give_up(self, out: list[Event]) -> None:
        text = self._held.take() + self._document.flush()
        if text.strip(", \t\r\n") if self._called else text:
            out.append(Text(text))
        self._state = "text"
