"""Repairs to the text of each call's arguments, as it streams.

Almost-JSON becomes JSON, values take their schema's type, and framing tokens behind the JSON go. The three
share one scan, and each obeys its own off switch. The scan also shows whether a call was cut short, so the
finish_reason is settled here, and so is whether each call is in doubt: its last brace waits for that.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from proxy.events import CallArgs, CallEnd, CallEnding, CallStart, Event, Finish, Lane, Text, narrowed
from proxy.fixers.coercion import Coercer, coerced
from proxy.fixers.doubt import REACH, doubt_about
from proxy.fixers.fixer import Context, Fixer
from proxy.fixers.held_arguments import HeldTokens, StringEscapes
from proxy.fixers.leaks import Edges
from proxy.fixers.whole_arguments import WholeArguments
from proxy.formats.almost_json import Closing
from proxy.formats.json_scanner import RAW_STOPS, JsonScanner, Token
from proxy.formats.markers import markers_of
from proxy.formats.shapes.nested import NestedCalls
from proxy.formats.tape import ignore
from proxy.schemas.types import ANYTHING, Schema
from proxy.schemas.validation import judge

_CLOSING: dict[CallEnding, Closing] = {"markup": "after_any_value", "turn": "after_closed_value"}
_CLOSED_STRINGS = re.compile(r"""(?:[^"'\\]++|\\.?|"(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+')*+""", re.DOTALL)


class ArgumentRepairs(NamedTuple):
    """Which of the repairs that share the scan are on."""

    call_shape: bool
    coercion: bool
    leaks: bool


class Arguments(Fixer):
    name = "call_shape"

    def __init__(self, context: Context, on: ArgumentRepairs) -> None:
        super().__init__(context)
        self._on = on
        self._calls: dict[int, _CallText] = {}
        self._called = False
        self._cut = False
        # The latest call, until it is settled. Once it is whole, the text behind it waits to be read with it.
        self._latest: int | None = None
        self._behind = ""

    def feed(self, event: Event, out: list[Event]) -> None:
        if type(event) is CallArgs:
            if text := self._calls[event.index].feed(event.text):
                out.append(CallArgs(event.index, text))
        elif type(event) is CallEnd:
            self._end(event, out)
        elif type(event) is Text and self._awaits_settling():
            self._behind += event.text
            if len(self._behind) >= REACH:
                self._settle_latest(out)
        elif type(event) is Finish:
            for index in [index for index, call in self._calls.items() if not call.by]:
                self._end(CallEnd(index, "unfinished" if event.why == "model" else "cut"), out)
            self._settle_latest(out)
            out.append(self._truthful(event))
        else:
            self._settle_latest(out)
            if type(event) is CallStart:
                self._calls[event.index] = _CallText(self._context, event.name, self._on)
                self._called, self._latest = True, event.index
            out.append(event)

    def lane(self, lane: Lane) -> Lane | None:
        if lane.output is not CallArgs:
            return None if self._awaits_settling() else lane
        if not self._calls[lane.call_index].streams_string:
            return None
        return lane if lane.quotes else narrowed(lane, RAW_STOPS, True)

    def _awaits_settling(self) -> bool:
        call = None if self._latest is None else self._calls[self._latest]
        return call is not None and bool(call.by or call.scanner.complete)

    def _end(self, end: CallEnd, out: list[Event]) -> None:
        call = self._calls[end.index]
        if text := call.end(end):
            out.append(CallArgs(end.index, text))
        self._cut |= call.is_cut
        if end.index != self._latest:
            self._settle(end.index, "", out)

    def _settle_latest(self, out: list[Event]) -> None:
        if self._latest is not None and self._awaits_settling():
            self._settle(self._latest, self._behind[:REACH], out)
            if self._behind:
                out.append(Text(self._behind))
            self._latest, self._behind = None, ""

    def _settle(self, index: int, behind: str, out: list[Event]) -> None:
        """A call that the engine parsed ends only with the turn, so it may be settled before that too."""
        call = self._calls[index]
        if text := call.settle(behind):
            out.append(CallArgs(index, text))
        if call.by:
            del self._calls[index]
            is_cut = call.is_cut and call.by == "cut" and not call.doubt and index == self._latest
            out.append(CallEnd(index, "cut" if is_cut else "markup", call.doubt))

    def _truthful(self, finish: Finish) -> Finish:
        if not self._on.call_shape or finish.why == "broken":  # which the client must see as an error
            return finish
        if self._cut:
            truth, kind = "length", "cut_call"
        elif finish.why in ("model", "stop_string"):
            truth, kind = "tool_calls" if self._called else "stop", "finish_reason"
        else:
            return finish
        if truth == finish.reason:
            return finish
        self._count(kind)
        return Finish(truth)


def _once_each(count: Callable[[str], None]) -> Callable[[str], None]:
    counted: set[str] = set()

    def count_once(kind: str) -> None:
        if kind not in counted:
            counted.add(kind)
            count(kind)

    return count_once


class _CallText:
    """The text streams through `_escapes`, `_waiting` and `_coercer`. What is no JSON stays in `_waiting`.

    At the end, a reading of the whole replaces what waits, if it starts with what has gone out.
    """

    by: CallEnding | None = None
    doubt: str | None = None
    is_cut = False
    _has_rest = False  # text has come that is neither JSON nor framing
    _whole: str | None = None  # all the arguments once they have ended, unless they were too long
    _waiting: HeldTokens | None = None
    _framing: Edges | None = None  # for the text behind the JSON, which few calls have

    def __init__(self, context: Context, tool: str, on: ArgumentRepairs) -> None:
        turn, family = context.turn, context.turn.family
        self._context, self._tool, self._on = context, tool, on
        self._count = _once_each(context.counter("call_shape"))
        self.scanner = JsonScanner()
        self._schema = schema = Schema.of_tool(turn.tools.get(tool))
        self._escapes = StringEscapes(context.buffer(), self._count) if on.call_shape else None
        # A built-in tool may take code.
        self._is_judged = on.call_shape and (tool in turn.tools or not family.has_built_in(tool))
        if self._is_judged:
            # Without a schema, nothing could show that a key is a wrapper.
            is_declared = schema.declares if tool in turn.tools else bool
            self._waiting = HeldTokens(context.config.max_held_chars, is_declared)
        self._coerced_to = schema if on.coercion else ANYTHING
        item_key = family.calls.item if isinstance(family.calls, NestedCalls) else ""
        self._coercer = Coercer(self._coerced_to, context.buffer(), context.counter("coercion"), item_key)
        self._ending = context.buffer()  # the last brace and what follows it

    @property
    def streams_string(self) -> bool:
        if not self.scanner.in_string or self._coercer.doubted:
            return False
        return not ((self._escapes and self._escapes.holding) or (self._waiting and self._waiting.held))

    def feed(self, text: str) -> str:
        tokens, end = self.scanner.scan(text)
        if self._escapes:
            tokens = self._escapes.feed(tokens, text)
        if end < len(text):
            self._framing = self._framing or self._framing_edges()
            tokens += self._rest(self._framing.feed(text[end:]))
        return self._without_ending(self._pass_on(tokens))

    def end(self, end: CallEnd) -> str:
        self.by, self.doubt = end.by, self.doubt or end.doubt
        tokens = self._escapes.release() if self._escapes else []
        if self._framing:
            tokens += self._rest(self._framing.end())
        fixed = self._pass_on(tokens) if tokens else ""
        self._whole = self._waiting.written() if self._waiting else None
        closing: Closing = "never" if end.doubt else _CLOSING.get(end.by, "never")
        repaired = None if self._is_plain else self._repaired(closing)
        self.is_cut = not self.scanner.complete and (end.by in ("cut", "unfinished") or self._stops_midway())
        fixed += self._give_up() + self._coercer.release() if repaired is None else repaired
        return self._without_ending(fixed)

    def settle(self, behind: str) -> str:
        """Decides on `doubt`. Returns the end of the text, without the last brace if the call is in doubt."""
        if not (self.by or self._is_plain):
            return ""  # a repair may yet come
        arguments = self._waiting.written() if self._waiting and not self.by else self._whole
        found = self._find_doubt(arguments, behind) if self._is_judged and not self.doubt else None
        self.doubt = self.doubt or found
        if not self.by and (self.doubt or self._may_break_strict(arguments)):
            return ""
        ending = self._ending.take()
        if self.doubt and found != "no_object" and ending.strip() == "}":  # else it is unreadable as it is
            self._context.repairs["chain", "doubt"] += 1
            return ""
        return ending

    def _may_break_strict(self, arguments: str | None) -> bool:
        """Then its last brace waits for the call's end, where the gate decides on it."""
        turn, tool = self._context.turn, self._tool
        return tool in turn.strict_tools and judge(arguments or "", turn.tools.get(tool, {})) != "valid"

    def _find_doubt(self, arguments: str | None, behind: str) -> str | None:
        if self.is_cut:
            return None if self.by == "cut" else "unfinished"
        if not self.scanner.complete:
            return "no_object"
        if self._coercer.has_double_key:
            return "double_key"
        if arguments is None:
            return "no_object" if self._has_rest else None
        if arguments.lstrip().startswith('"'):  # a string that spells the object
            arguments = coerced(arguments, self._coerced_to, self._context.buffer(), ignore)
        return doubt_about(self._context.turn, self._tool, self._schema, arguments, behind)

    def _stops_midway(self) -> bool:
        """Whether arguments that are not complete stop where no closers could finish them."""
        if not self._is_judged:
            return self.scanner.in_quotes
        if not self.scanner.ended:
            return self.scanner.expects_more
        held = self._waiting.held if self._waiting else []
        rest = "".join(text for kind, text in held if kind == "prose").rstrip()
        is_in_string = not (_CLOSED_STRINGS.fullmatch(rest) or rest.endswith("}"))  # or the quote is a stray
        return is_in_string or rest.endswith((",", ":", "[", "{", "("))

    def _without_ending(self, text: str) -> str:
        if not (self.scanner.complete and text):
            return text
        start = 0 if self._ending.size else text.rfind("}")
        if start < 0 or self._ending.add(text[start:]):
            return text if start < 0 else text[:start]
        self._count("overflow")
        return text[:start] + self._ending.take()

    @property
    def _is_plain(self) -> bool:
        return self.scanner.complete and not (self._waiting and self._waiting.held)

    def _framing_edges(self) -> Edges:
        context, family = self._context, self._context.turn.family
        framing = family.leaks + family.closers if self._on.leaks else ()
        return Edges(markers_of(*framing), context.buffer(), context.counter("leaks"), trim_start=False)

    def _rest(self, text: str) -> list[Token]:
        """For text that the scanner did not take. Whitespace behind whole JSON need not wait."""
        rest = text.lstrip() if self.scanner.complete else text
        self._has_rest |= bool(rest)
        tokens: list[Token] = [("gap", text[: len(text) - len(rest)]), ("prose", rest)]
        return [token for token in tokens if token[1]]

    def _pass_on(self, tokens: list[Token]) -> str:
        waiting = self._waiting
        fixed = self._coercer.feed(waiting.feed(tokens) if waiting else tokens)
        if waiting and waiting.room < 0:
            self._count("overflow")
            fixed += self._give_up()
        return fixed

    def _give_up(self) -> str:
        """What waits goes out as it was written."""
        waiting, self._waiting = self._waiting, None
        return self._coercer.feed(waiting.held) if waiting and waiting.held else ""

    def _repaired(self, closing: Closing) -> str | None:
        if self._whole is None or self._waiting is None:
            return None
        sent, whole = self._waiting.sent.peek().lstrip(), WholeArguments(self._context, self._tool)
        value = (whole.read(self._whole, closing) or "").lstrip()
        # Whitespace around the outer braces means nothing, and a wrapper's differs from its object's.
        start = sent.rstrip() if self.scanner.complete or sent.rstrip() == "{" else sent
        if not (value and whole.faults and value.startswith(start)):
            return None
        for kind in sorted(whole.faults):
            self._count(kind)
        self._whole, self.scanner = value, JsonScanner()
        self.scanner.skim(start)
        tokens = self.scanner.scan(value, len(start))[0]
        return self._coercer.feed(self._escapes.feed(tokens, value) if self._escapes else tokens)
