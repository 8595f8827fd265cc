"""Repairs to the text of each call's arguments, as it streams.

Almost-JSON becomes JSON, values take their schema's type, and framing tokens behind the JSON go. The three
share one scan, and each obeys its own off switch. The scan also shows whether a call was cut short, so the
finish_reason is settled here.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from proxy.events import CallArgs, CallEnd, CallEnding, CallStart, Event, Finish, Lane
from proxy.fixers.coercion import Coercer
from proxy.fixers.fixer import Context, Fixer, narrowed
from proxy.fixers.held_arguments import HeldTokens, StringEscapes
from proxy.fixers.leaks import Edges
from proxy.fixers.whole_arguments import WholeArguments
from proxy.formats.almost_json import Closing
from proxy.formats.json_scanner import RAW_STOPS, JsonScanner
from proxy.formats.markers import markers_of
from proxy.schemas.types import Schema

_CLOSING: dict[CallEnding, Closing] = {"markup": "after_any_value", "turn": "after_closed_value"}
_ESCAPE_OR_QUOTE = re.compile(r"""\\.?|["']""", re.DOTALL)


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
            self._end(event.index, out, event.by)
            return
        elif type(event) is Finish:
            for index in list(self._calls):
                self._end(index, out, "unfinished")
            event = self._truthful(event)
        out.append(event)

    def lane(self, lane: Lane) -> Lane | None:
        if lane.output is not CallArgs:
            return lane
        if not self._calls[lane.call_index].streams_string:
            return None
        return lane if lane.quotes else narrowed(lane, RAW_STOPS, True)

    def _end(self, index: int, out: list[Event], by: CallEnding) -> None:
        call = self._calls.pop(index)
        if text := call.end(_CLOSING.get(by, "never")):
            out.append(CallArgs(index, text))
        out.append(CallEnd(index))
        if call.ends_in_string or (by in ("cut", "unfinished") and not call.is_complete):
            self._cut = True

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


def _once_each(count: Callable[[str], None]) -> Callable[[str], None]:
    counted: set[str] = set()

    def count_once(kind: str) -> None:
        if kind not in counted:
            counted.add(kind)
            count(kind)

    return count_once


class _CallText:
    """JSON streams through `_escapes`, `_waiting` and `_coercer`. Text that is no JSON waits in `_broken`.

    At the end, a reading of the whole replaces what waits, if it starts with what has gone out.
    """

    def __init__(self, context: Context, tool: str, on: ArgumentRepairs) -> None:
        turn, family = context.turn, context.turn.family
        self._context = context
        self._tool = tool
        self._count = _once_each(context.counter("call_shape"))
        self._scanner = JsonScanner()
        schema = Schema.of_tool(turn.tools.get(tool))
        self._escapes = StringEscapes(context.buffer(), self._count) if on.call_shape else None
        takes_code = tool not in turn.tools and family.has_built_in(tool)
        self._waiting: HeldTokens | None = None
        if on.call_shape and not takes_code:
            # Without a schema, nothing could show that a key is a wrapper.
            is_declared = schema.declares if tool in turn.tools else bool
            self._waiting = HeldTokens(context.buffer(), context.config.max_held_chars, is_declared)
        self._broken = context.buffer()
        coerced = schema if on.coercion else Schema.of_tool(None)
        self._coercer = Coercer(coerced, context.buffer(), context.counter("coercion"))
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
        if not self._scanner.in_string or self._coercer.holding:
            return False
        return not ((self._escapes and self._escapes.holding) or (self._waiting and self._waiting.held))

    def feed(self, text: str) -> str:
        tokens, end = self._scanner.scan(text)
        if self._escapes:
            tokens = self._escapes.feed(tokens, text)
        waiting = self._waiting
        fixed = self._coercer.feed(waiting.feed(tokens) if waiting else tokens)
        if waiting and waiting.is_full:
            self._count("overflow")
            fixed += self._give_up()
        return fixed if end == len(text) else fixed + self._after_json(self._rest.feed(text[end:]))

    def end(self, closing: Closing) -> str:
        tokens = self._escapes.release() if self._escapes else []
        fixed = self._coercer.feed(self._waiting.feed(tokens) if self._waiting else tokens)
        fixed += self._after_json(self._rest.end())
        repaired = self._repaired(self._waiting, closing) if self._waiting else None
        return fixed + (self._give_up() + self._coercer.release() if repaired is None else repaired)

    def _after_json(self, text: str) -> str:
        if not text:
            return ""
        self._quotes.read(text)
        if self._waiting is None:
            return self._coercer.release() + text
        space = ""
        if self._scanner.complete and not (self._waiting.held or self._broken.size):
            space = text[: len(text) - len(text.lstrip())]
        if self._broken.add(text[len(space) :]):
            return space
        self._count("overflow")
        return space + self._give_up()

    def _give_up(self) -> str:
        """What waits goes out as it was written."""
        waiting, self._waiting = self._waiting, None
        text = self._coercer.feed(waiting.held) if waiting and waiting.held else ""
        return text + self._coercer.release() + self._broken.take() if self._broken.size else text

    def _repaired(self, waiting: HeldTokens, closing: Closing) -> str | None:
        is_plain = self._scanner.complete and not (waiting.held or self._broken.size)
        if is_plain or waiting.sent.size > self._context.config.max_held_chars:
            return None
        sent, whole = waiting.sent.peek(), WholeArguments(self._context, self._tool)
        value = whole.read(sent + "".join(text for _, text in waiting.held) + self._broken.peek(), closing)
        if value is None or not whole.faults:
            return None
        # Whitespace around the first brace means nothing, and a wrapper's differs from its object's.
        start = sent.strip() if sent.strip() in ("", "{") else sent.lstrip()
        value = value.lstrip()
        if not value.startswith(start):
            return None
        for kind in sorted(whole.faults):
            self._count(kind)
        self._scanner = JsonScanner()
        self._scanner.scan(start)
        tokens = self._scanner.scan(value, len(start))[0]
        return self._coercer.feed(self._escapes.feed(tokens, value) if self._escapes else tokens)
