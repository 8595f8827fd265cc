"""Repairs to the text of each call's arguments, as it streams.

Raw control characters in a string are escaped, values take their schema's type, and framing tokens behind the
JSON go. The three share one scan, and each obeys its own off switch. The scan also shows whether a call
was cut short, so the finish_reason is settled here.
"""

import json
import re
from collections import Counter
from typing import NamedTuple

from proxy.fixers.coercion import Coercer
from proxy.fixers.edges import Edges
from proxy.fixers.fixer import NATURAL_ENDS, Context, Fixer, narrowed
from proxy.formats.json_scanner import RAW_STOPS, JsonScanner, Token
from proxy.formats.markers import markers_of
from proxy.schemas.types import Schema
from proxy.wire.events import CallArgs, CallEnd, CallStart, Event, Finish, Lane

_CONTROL = re.compile(r"[\x00-\x1f]")
_ESCAPE_OR_CONTROL = re.compile(r"\\[^\x00-\x1f]|(\\?[\x00-\x1f])")
_ESCAPE_OR_QUOTE = re.compile(r"""\\.?|["']""", re.DOTALL)
_FAILURES = (None, "abort", "error")  # the client must see these as the errors that they are


class ArgumentRepairs(NamedTuple):
    """Which of the repairs that share the scan are on."""

    call_shape: bool = True
    coercion: bool = True
    leaks: bool = True


_ALL_ON = ArgumentRepairs()


class Arguments(Fixer):
    name = "call_shape"

    def __init__(self, context: Context, on: ArgumentRepairs = _ALL_ON) -> None:
        super().__init__(context)
        self._on = on
        self._calls: dict[int, _CallText] = {}
        self._called = False
        self._cut = False

    def feed(self, event: Event, out: list[Event]) -> None:
        if type(event) is CallArgs:
            if text := self._calls[event.index].feed(event.text):
                out.append(CallArgs(event.index, text))
            return
        if type(event) is CallStart:
            self._calls[event.index] = _CallText(self._context, event.name, self._on)
            self._called = True
        elif type(event) is CallEnd:
            self._end(event.index, out, closed=True)
            return
        elif type(event) is Finish:
            for index in list(self._calls):
                self._end(index, out, closed=False)
            event = Finish(self._truthful(event.reason))
        out.append(event)

    def lane(self, lane: Lane) -> Lane | None:
        if lane.output is not CallArgs:
            return lane
        return narrowed(lane, RAW_STOPS, True) if self._calls[lane.call_index].streams_string else None

    def _end(self, index: int, out: list[Event], closed: bool) -> None:
        call = self._calls.pop(index)
        if text := call.end():
            out.append(CallArgs(index, text))
        out.append(CallEnd(index))
        if call.ends_in_string or not (closed or call.is_complete):
            self._cut = True

    def _truthful(self, reason: str | None) -> str | None:
        if not self._on.call_shape or reason in _FAILURES:
            return reason
        if self._cut:
            truth, kind = "length", "cut_call"
        elif reason in NATURAL_ENDS:
            truth, kind = "tool_calls" if self._called else "stop", "finish_reason"
        else:
            return reason
        if truth != reason:
            self._count(kind)
        return truth


class _Quotes:
    """Follows the strings of arguments that have stopped being JSON, such as a Python literal."""

    def __init__(self) -> None:
        self._quote = ""
        self._backslash = ""  # one that ended the last piece
        self._last = ""

    @property
    def left_open(self) -> bool:
        """Whether a string is open. If the text ends in a brace, the quote is taken to be a stray one."""
        return bool(self._quote) and self._last != "}"

    def read(self, text: str) -> None:
        self._last = text.rstrip()[-1:] or self._last
        marks = _ESCAPE_OR_QUOTE.findall(self._backslash + text)
        self._backslash = "\\" if marks[-1:] == ["\\"] else ""
        for mark in marks:
            if mark == self._quote:
                self._quote = ""
            elif not self._quote and mark[0] != "\\":
                self._quote = mark


class _CallText:
    def __init__(self, context: Context, tool: str, on: ArgumentRepairs) -> None:
        family = context.turn.family
        self._repairs: Counter[tuple[str, str]] = context.repairs
        self._scanner = JsonScanner()
        self._escapes = on.call_shape
        self._has_escaped = False
        self._after_backslash = False
        schema = context.turn.tools.get(tool) if on.coercion else None
        self._coercer = Coercer(Schema.of_tool(schema), context.buffer(), context.counter("coercion"))
        framing = family.leaks + family.closers if on.leaks else ()
        self._rest = Edges(markers_of(*framing), context.buffer(), context.counter("leaks"), trim_start=False)
        self._quotes = _Quotes()

    @property
    def is_complete(self) -> bool:
        return self._scanner.complete

    @property
    def ends_in_string(self) -> bool:
        return self._quotes.left_open if self._scanner.broken else self._scanner.in_quotes

    @property
    def streams_string(self) -> bool:
        return self._scanner.in_string and not self._coercer.holding

    def feed(self, text: str) -> str:
        tokens, end = self._scanner.scan(text)
        if self._escapes and _CONTROL.search(text):
            tokens = [self._escaped(token, first=place == 0) for place, token in enumerate(tokens)]
        self._after_backslash = self._scanner.in_escape
        fixed = self._coercer.feed(tokens)
        if end == len(text):
            return fixed
        rest = self._rest.feed(text[end:])
        self._quotes.read(rest)
        return fixed + self._coercer.release() + rest

    def end(self) -> str:
        return self._coercer.release() + self._rest.end()

    def _escaped(self, token: Token, first: bool) -> Token:
        kind, text = token
        if kind not in ("string", "key") or not _CONTROL.search(text):
            return token
        if not self._has_escaped:
            self._has_escaped = True
            self._repairs["call_shape", "control_character"] += 1
        # A backslash that ended the last piece has gone out already, but decides how this one starts.
        sent = "\\" if first and self._after_backslash else ""
        escaped = _ESCAPE_OR_CONTROL.sub(
            lambda match: json.dumps(match[1])[1:-1] if match[1] else match[0], sent + text
        )
        return kind, escaped[len(sent) :]
