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
from proxy.fixers.fixer import Context, Fixer, ignore
from proxy.fixers.held_arguments import HeldTokens, StringEscapes
from proxy.fixers.leaks import Edges
from proxy.fixers.whole_arguments import WholeArguments
from proxy.formats.almost_json import Closing
from proxy.formats.json_scanner import RAW_STOPS, JsonScanner
from proxy.formats.markers import markers_of
from proxy.formats.shapes.nested import NestedCalls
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
        return call is not None and bool(call.by or call.is_complete)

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
            out.append(CallEnd(index, doubt=self._calls.pop(index).doubt))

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

    @property
    def expects_more(self) -> bool:
        return self.left_open or self._last in (",", ":", "[", "{", "(")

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
        self._schema = schema = Schema.of_tool(turn.tools.get(tool))
        self._escapes = StringEscapes(context.buffer(), self._count) if on.call_shape else None
        takes_code = tool not in turn.tools and family.has_built_in(tool)
        self._waiting: HeldTokens | None = None
        self._is_judged = on.call_shape and not takes_code
        if self._is_judged:
            # Without a schema, nothing could show that a key is a wrapper.
            is_declared = schema.declares if tool in turn.tools else bool
            self._waiting = HeldTokens(context.buffer(), context.config.max_held_chars, is_declared)
        self._broken = context.buffer()
        self._coerced_to = schema if on.coercion else Schema.of_tool(None)
        item_key = family.calls.item if isinstance(family.calls, NestedCalls) else ""
        self._coercer = Coercer(self._coerced_to, context.buffer(), context.counter("coercion"), item_key)
        framing = family.leaks + family.closers if on.leaks else ()
        self._rest = Edges(markers_of(*framing), context.buffer(), context.counter("leaks"), trim_start=False)
        self._quotes = _Quotes()
        self._ending = context.buffer()  # the last brace and what follows it
        self._whole: str | None = None  # all the arguments once they have ended, unless they were too long
        self.by: CallEnding | None = None
        self.doubt: str | None = None
        self._is_unreadable = False  # as it stands, so it may keep its last brace

    @property
    def is_complete(self) -> bool:
        return self._scanner.complete

    @property
    def is_cut(self) -> bool:
        scanner = self._scanner
        if self.by in ("cut", "unfinished") or scanner.complete:
            return not scanner.complete
        if not self._is_judged:
            return self._quotes.left_open if scanner.broken else scanner.in_quotes
        return self._quotes.expects_more if scanner.broken else scanner.expects_more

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
        if end < len(text):
            fixed += self._after_json(self._rest.feed(text[end:]))
        return self._without_ending(fixed) if self._scanner.complete else fixed

    def end(self, end: CallEnd) -> str:
        self.by, self.doubt = end.by, self.doubt or end.doubt
        tokens = self._escapes.release() if self._escapes else []
        fixed = self._coercer.feed(self._waiting.feed(tokens) if self._waiting else tokens)
        fixed += self._after_json(self._rest.end())
        self._whole = self._written()
        repaired = self._repaired("never" if end.doubt else _CLOSING.get(end.by, "never"))
        fixed += self._give_up() + self._coercer.release() if repaired is None else repaired
        return self._without_ending(fixed) if self._scanner.complete else fixed

    def settle(self, behind: str) -> str:
        """Decides on `doubt`. Returns the end of the text, without the last brace if the call is in doubt."""
        is_pending = not self.by and not self._is_plain  # a repair may yet come
        if self._is_judged and not (self.doubt or is_pending):
            self.doubt = self._find_doubt(self._whole if self.by else self._written(), behind)
            self._is_unreadable = self.doubt == "no_object"
        if is_pending or (self.doubt and not self.by):
            return ""
        ending = self._ending.take()
        if self.doubt and not self._is_unreadable and ending.strip() == "}":
            self._context.repairs["chain", "doubt"] += 1
            return ""
        return ending

    def _find_doubt(self, arguments: str | None, behind: str) -> str | None:
        if self.is_cut:
            return None if self.by == "cut" else "unfinished"
        if arguments is None:
            return None if self.is_complete else "no_object"
        if arguments.lstrip().startswith('"'):  # a string that spells the object
            arguments = coerced(arguments, self._coerced_to, self._context.buffer(), ignore)
        return doubt_about(self._context.turn, self._tool, self._schema, arguments, behind)

    def _without_ending(self, text: str) -> str:
        """For text that goes out once the JSON is complete."""
        start = 0 if self._ending.size else text.rfind("}")
        if start < 0 or self._ending.add(text[start:]):
            return text if start < 0 else text[:start]
        self._count("overflow")
        return text[:start] + self._ending.take()

    @property
    def _is_plain(self) -> bool:
        return self._scanner.complete and not ((self._waiting and self._waiting.held) or self._broken.size)

    def _written(self) -> str | None:
        """The text so far, before coercion. None if it was too long to keep."""
        waiting = self._waiting
        if waiting is None or waiting.sent.size > self._context.config.max_held_chars:
            return None
        return waiting.sent.peek() + "".join(text for _, text in waiting.held) + self._broken.peek()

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

    def _repaired(self, closing: Closing) -> str | None:
        if self._is_plain or self._whole is None or self._waiting is None:
            return None
        sent, whole = self._waiting.sent.peek(), WholeArguments(self._context, self._tool)
        value = whole.read(self._whole, closing)
        if value is None or not whole.faults:
            return None
        # Whitespace around the first brace means nothing, and a wrapper's differs from its object's.
        start = sent.strip() if sent.strip() in ("", "{") else sent.lstrip()
        value = value.lstrip()
        if not value.startswith(start):
            return None
        for kind in sorted(whole.faults):
            self._count(kind)
        self._whole, self._scanner = value, JsonScanner()
        self._scanner.scan(start)
        tokens = self._scanner.scan(value, len(start))[0]
        return self._coercer.feed(self._escapes.feed(tokens, value) if self._escapes else tokens)
