"""What Messages and Responses share: a reply is a row of blocks, each opened, filled and closed in turn.

in    start 0, '{"a":', start 1, '{}', '1}', Finish
out   start 0, '{"a":', '1}', end 0, start 1, '{}', end 1, Finish

Only what arrives behind an unfinished call waits. A call gets a CallEnd only if its JSON is complete.
"""

import base64
import os
from abc import ABC, abstractmethod
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import orjson

from proxy.apis.base import Shortcut
from proxy.events import CallArgs, CallEnd, CallStart, Event, Finish, Reasoning, Text
from proxy.formats.json_scanner import JsonScanner
from proxy.request.record import Record
from proxy.rewrites.draft import Draft
from proxy.wire import engine_errors, jsonio, sse
from proxy.wire.errors import ApiError
from proxy.wire.frames import Frame, Part
from proxy.wire.jsonio import JsonObject

Head = Text | Reasoning | CallStart  # the event that begins a block

# What a prefill worker tells its router, at the top of a reply or on its choice.
_HANDOVER_KEYS = frozenset({"kv_transfer_params", "ec_transfer_params", "disaggregated_params"})
_BACKSLASH = ord("\\")
_SEAL = "tokenmend.1."


@dataclass(slots=True)
class _QueuedCall:
    index: int
    unsent: list[Event]
    json: JsonScanner = field(default_factory=JsonScanner)
    ended: bool = False
    in_doubt: bool = False


class InOrder:
    """Puts interleaved output in a row. Only a call that a client may run is followed by its CallEnd."""

    def __init__(self) -> None:
        self._row: deque[_QueuedCall | Event] = deque()
        self._calls: dict[int, _QueuedCall] = {}  # those in the row

    def feed(self, events: list[Event]) -> list[Event]:
        out: list[Event] = []
        for event in events:
            self._add(event)
            self._release(out)
        return out

    def scanner_of(self, index: int) -> JsonScanner | None:
        """For arguments that go past `feed`."""
        call = self._calls.get(index)
        return call.json if call else None

    def _add(self, event: Event) -> None:
        if type(event) is CallArgs:
            if call := self._calls.get(event.index):
                call.json.scan(event.text)
                call.unsent.append(event)
            elif not event.text.isspace():  # it trails complete JSON, whose block has closed
                self._row.append(Text(event.text))
        elif type(event) is CallStart:
            if earlier := self._calls.get(event.index):  # unrepaired engines reuse indexes
                earlier.ended = True
            self._calls[event.index] = _QueuedCall(event.index, [event])
            self._row.append(self._calls[event.index])
        elif type(event) is CallEnd:
            if call := self._calls.get(event.index):
                call.ended, call.in_doubt = True, event.doubt is not None
        else:
            if type(event) is Finish:
                for call in self._calls.values():
                    call.ended = True
            self._row.append(event)

    def _release(self, out: list[Event]) -> None:
        row = self._row
        while row:
            head = row[0]
            if isinstance(head, _QueuedCall):
                out += head.unsent
                head.unsent.clear()
                # Calls that the engine parsed end only at Finish, so the next block shows their end.
                if not (head.ended or (head.json.complete and len(row) > 1)):
                    return
                if head.json.complete and not head.in_doubt:
                    out.append(CallEnd(head.index))
                if self._calls.get(head.index) is head:
                    del self._calls[head.index]
            else:
                out.append(head)
            row.popleft()


class Block(Protocol):
    """Each method gives the client's events."""

    @property
    def shortcut(self) -> Shortcut | None:
        """What `write` does, for text that is still JSON-escaped."""

    def open(self) -> bytes: ...

    def write(self, text: str) -> bytes: ...

    def close(self, cut: bool) -> bytes:
        """`cut`: the reply ended before the block did."""


class Usage(NamedTuple):
    prompt: int  # cached tokens included
    cached: int
    completion: int
    reasoning: int | None  # None if it is not known


class BlockEncoder(ABC):
    """Encodes the one choice of a reply. A reply that is not streamed takes the same steps."""

    def __init__(self, draft: Draft, record: Record, shows_reasoning: bool = True) -> None:
        self._record = record
        self._turn = draft.turn
        self._model = draft.body.get("model") or ""
        target = draft.target
        # Of any other name, only the engine's reply can say which model answers it.
        self._knows_model = not target.listed or self._model in target.listed
        self._kinds: set[type] = set()  # of the events so far
        self._shows_reasoning = shows_reasoning
        self._order = InOrder()
        self._started = False
        self._block: Block | None = None
        self._fills_with: type = Text  # the type of event that the open block takes
        self._call_index = 0
        self._stop_string: str | None = None
        self._finish_reason: str | None = None
        self._ended_early = self._is_at_limit = False
        self._handover: JsonObject = {}
        self._has_broken_call = False
        self.error: ApiError | None = None  # set by `end`, if the API has no other way to say it

    @abstractmethod
    def _start(self) -> bytes: ...

    @abstractmethod
    def _new_block(self, head: Head) -> Block: ...

    @abstractmethod
    def _ping(self) -> bytes: ...

    @abstractmethod
    def _stop(self, error: ApiError | None) -> bytes: ...

    @abstractmethod
    def _body(self) -> JsonObject: ...

    def frame(self, frame: Frame) -> bytes:
        if frame.doc:
            self._keep_handover(frame.doc)
            if not (self._knows_model or self._started) and type(name := frame.doc.get("model")) is str:
                self._model = name or self._model
        # SGLang's first chunk has only the role. Its next may have the prompt's size, which the start needs.
        if not frame.parts or not (self._started or frame.parts[0].sent or frame.parts[0].fixed):
            return b""
        out = [self._start_once()]
        for part in frame.parts:
            out += map(self._event, self._in_this_api(self._order.feed(self._read(part))))
        return b"".join(out)

    def shortcut(self, sample: Frame) -> Shortcut | None:
        (event,) = sample.parts[0].fixed
        if type(event) is Reasoning and not self._shows_reasoning:
            return lambda _: b""
        if self._block is None or type(event) is not self._fills_with:
            return None
        write = self._block.shortcut
        if type(event) is not CallArgs:
            return write
        scanner = self._order.scanner_of(event.index) if event.index == self._call_index else None
        if write is None or scanner is None:
            return None

        def write_arguments(text: bytes) -> bytes:
            # The text is inside a string, so only an escape that is cut in two matters to the scanner.
            if scanner.in_escape or text[-1] == _BACKSLASH:
                scanner.scan(unescaped(text))
            return write(text)

        return write_arguments

    def keep_alive(self) -> bytes:
        return self._start_once() + self._ping()

    def end(self, error: ApiError | None) -> bytes:
        out = [self._start_once(), *map(self._event, self._order.feed([Finish(None)]))]
        if error is None:
            error = self.error = self._failure()
        return b"".join(out) + self._stop(error)

    def whole(self, frame: Frame) -> bytes:
        if not frame.parts:
            raise engine_errors.broken_reply("has no choices")
        self.frame(frame)
        if error := self._failure():
            raise error
        return self._write_whole(self._body() | self._handover)

    def _write_whole(self, body: JsonObject) -> bytes:
        return jsonio.dumps(body)

    def _in_this_api(self, events: list[Event]) -> list[Event]:
        return events

    def _failure(self) -> ApiError | None:
        return None

    def _keep_handover(self, source: JsonObject) -> None:
        if not _HANDOVER_KEYS.isdisjoint(source):
            self._handover |= {key: source[key] for key in _HANDOVER_KEYS if source.get(key) is not None}

    def _usage(self) -> Usage:
        record = self._record
        prompt, completion = record.tokens("prompt_tokens") or 0, record.tokens("completion_tokens") or 0
        details = (record.usage or {}).get("completion_tokens_details")
        counted = details.get("reasoning_tokens") if type(details) is dict else None
        if type(counted) is not int or counted <= 0:
            counted = record.tokens("reasoning_tokens") or self._evident_reasoning_tokens(completion)
        return Usage(prompt, min(record.cached_tokens() or 0, prompt), completion, counted)

    def _evident_reasoning_tokens(self, completion: int) -> int | None:
        """An engine that does not split reasoning off gives no count of it, or 0."""
        if not (self._turn.include_reasoning and self._turn.separate_reasoning):
            return None
        if Reasoning not in self._kinds:
            return 0
        return completion if self._kinds <= {Reasoning, Finish} else None

    def _start_once(self) -> bytes:
        if self._started:
            return b""
        self._started = True
        return self._start()

    def _read(self, part: Part) -> list[Event]:
        events = part.fixed
        self._kinds.update(map(type, events))
        if events and type(last := events[-1]) is Finish:
            reason = "length" if last.reason == "repetition" else last.reason  # vLLM cut a loop short
            self._finish_reason, self._stop_string = reason, last.stop
            self._is_at_limit = last.why == "limit"
            self._keep_handover(part.choice)
            # A whole reply is complete even if it gives no reason.
            is_early = last.why in ("limit", "loop", "broken") or reason == "content_filter"
            self._ended_early = is_early and not (reason is None and part.sent)
        return events if self._shows_reasoning else [e for e in events if type(e) is not Reasoning]

    def _event(self, event: Event) -> bytes:
        if isinstance(event, Text | Reasoning | CallArgs):
            if self._block is not None and type(event) is self._fills_with:
                return self._block.write(event.text)
            return self._switch(Text(event.text) if isinstance(event, CallArgs) else event)
        if isinstance(event, CallStart):
            return self._switch(event)
        if type(event) is CallEnd:
            return self._close(cut=False)
        return self._close(cut=self._ended_early or self._fills_with is CallArgs)

    def _switch(self, head: Head) -> bytes:
        out = self._close(cut=self._fills_with is CallArgs)
        block = self._block = self._new_block(head)
        if isinstance(head, CallStart):
            self._fills_with, self._call_index = CallArgs, head.index
            return out + block.open()
        self._fills_with = type(head)
        return out + block.open() + block.write(head.text)

    def _close(self, cut: bool) -> bytes:
        block, self._block = self._block, None
        if block is None:
            return b""
        self._has_broken_call |= cut and self._fills_with is CallArgs
        return block.close(cut)


def new_id(prefix: str) -> str:
    return f"{prefix}_{os.urandom(12).hex()}"


def seal(reasoning: str) -> str:
    """For a field that clients send back unread. It is encoded, and not encrypted."""
    return _SEAL + base64.b64encode(reasoning.encode(errors="surrogatepass")).decode()


def unseal(content: str) -> str:
    """Empty for another server's content."""
    if not content.startswith(_SEAL):
        return ""
    try:
        return base64.b64decode(content.removeprefix(_SEAL)).decode(errors="surrogatepass")
    except ValueError:
        return ""


def named_event(kind: str, **fields: object) -> bytes:
    return sse.encode(jsonio.dumps({"type": kind, **fields}), kind)


def escaped(text: str) -> bytes:
    """The text as it stands inside a JSON string."""
    return jsonio.dumps(text)[1:-1]


def unescaped(data: bytes | bytearray) -> str:
    try:
        text: str = orjson.loads(b'"' + data + b'"')
    except orjson.JSONDecodeError:  # a lone surrogate, or bytes that are not UTF-8
        text = jsonio.loads_text(f'"{data.decode(errors="replace")}"')
    return text
