"""The client's one reply, which may be made of several attempts, or folded from an engine's stream."""

from typing import Any, Literal

import orjson

from proxy.apis.base import Encoder, Shortcut, fill_in
from proxy.apis.blocks import unescaped
from proxy.events import CallArgs, Event, Finish, Reasoning, Text
from proxy.fixers.fixer import joined
from proxy.relay.fast_lane import nothing
from proxy.request.record import Record
from proxy.wire import engine_errors, jsonio, sse
from proxy.wire.errors import ApiError
from proxy.wire.frames import Frame, Part
from proxy.wire.jsonio import JsonObject

HEADER_KEYS = ("id", "object", "created", "model")
_IN_EVENTS = ("content", "reasoning_content", "reasoning", "tool_calls")
_PER_TOKEN = ("logprobs", "token_ids")

State = Literal["open", "withheld", "muted"]


class Output:
    """Stands between each attempt and the client API's encoder, which outlives them all.

    "open"      The attempt's frames go out, and its ending is the client's.
    "withheld"  The attempt ended with a fault. What it wrote goes out, but not its ending or its usage.
    "muted"     A second try is running, and nothing of it goes out.

    A turn of reasoning alone, for example, is open while it reasons, and withheld from its Finish on. The
    second try starts muted. Its first word opens it, and it then ends the reply. If it fails before that,
    it stays muted, and `conclude` gives the client the first attempt's ending.
    """

    __slots__ = (
        "_earlier_usage",
        "_fold",
        "_is_later",
        "_native",
        "_record",
        "encoder",
        "engine",
        "failure",
        "first_doc",
        "hides_usage",
        "state",
        "wants_usage",
    )

    def __init__(self, encoder: Encoder, record: Record, native: bool) -> None:
        self.encoder = encoder
        self.state: State = "open"
        self.wants_usage = False  # a stream's client asked for it
        self.hides_usage = False  # only the proxy asked for it in each chunk
        self.failure: ApiError | None = None  # its ending, although the engine's stream is sound
        self.first_doc: JsonObject = {}  # the engine's first that had any of HEADER_KEYS
        self.engine = ""  # its dialect's name
        self._record = record
        self._native = native  # the encoder passes on the engine's bytes, so those must be edited
        self._fold: _Fold | None = None
        self._is_later = False  # the attempt is not the first
        self._earlier_usage: JsonObject | None = None  # not yet added to the record's

    def fold(self) -> None:
        """The client does not stream, so frames are gathered until the end."""
        self._fold = self._fold or _Fold()

    def begin_second_try(self) -> None:
        self.state, self._is_later = "muted", True
        self._earlier_usage, self._record.usage = self._record.usage or {}, None

    def settle_usage(self, wrote: bool = True) -> None:
        """The record gets the sum of the attempts that the engine counted. `wrote`: the latest had output."""
        record = self._record
        record.usage_is_partial |= wrote and record.tokens("completion_tokens") is None
        if self._earlier_usage is not None:
            record.usage, self._earlier_usage = _total(self._earlier_usage, record.usage or {}), None

    def checked(self, finish: Finish) -> Finish:
        """The Finish that the client gets. One that is no success makes the reply end with an error."""
        if finish.unmet:
            self.failure = self.failure or engine_errors.unmet(finish.unmet, self.engine)
            return Finish("error")
        if finish.why == "broken" and finish.reason:
            self.failure = self.failure or engine_errors.broken_reply(f"was broken off ({finish.reason})")
        return finish

    def header(self) -> JsonObject:
        return {key: self.first_doc[key] for key in HEADER_KEYS if key in self.first_doc}

    def frame(self, frame: Frame) -> bytes:
        if self.state == "muted":
            return b""
        if self._fold:
            self._fold.add(frame)
            return b""
        if self._native and (self._is_later or self.hides_usage or self.state != "open"):
            frame = Frame(frame.raw, frame.doc, frame.parts)  # the lane learns from the engine's own bytes
            if not self._edit(frame):
                return b""
        return self.encoder.frame(frame)

    def shortcut(self, sample: Frame) -> Shortcut | Literal["as_it_came"] | None:
        if self.state != "open":
            return None if sample.parts[0].fixed else nothing
        if self._fold:
            return self._fold.shortcut(sample.parts[0])
        if not (self._native and (self._is_later or self.hides_usage)):
            return self.encoder.shortcut(sample)
        if not self.hides_usage and sample.doc and sample.doc.get("usage") is not None:
            return None  # each count must have the earlier attempts' added
        self._edit(sample)
        shortcut = self.encoder.shortcut(sample)
        return fill_in(sample.raw) if shortcut == "as_it_came" else shortcut

    @property
    def error(self) -> ApiError | None:
        """Once it has ended: the error of its own, or the encoder's."""
        return self.failure or self.encoder.error

    def keep_alive(self) -> bytes:
        return self.encoder.keep_alive()

    def end(self, error: ApiError | None) -> bytes:
        """If the reply is folded, it raises its error."""
        if self.state != "open":
            return b""
        if self._is_later:
            self.settle_usage()
        error = error or self.failure
        if self._fold is None:
            return self.encoder.end(error)
        if error:
            raise error
        return self.encoder.whole(self._fold.whole(self._record.complete_usage()))

    def whole(self, frame: Frame) -> bytes:
        if self.state == "open" and not (self._is_later or self.failure):
            return self.encoder.whole(frame)
        self.fold()
        return self.frame(frame) + self.end(None)

    def conclude(self, events: list[Event], finish: Finish) -> bytes:
        """Ends a reply that no attempt has ended. Raises as `end` does."""
        self.state, self._is_later = "open", False
        out = self.frame(made_frame(self.header(), [*events, self.checked(finish)]))
        if self.wants_usage and (usage := self._record.complete_usage()):
            out += self.frame(usage_frame(self.header(), usage))
        return out + self.end(None)

    def _edit(self, frame: Frame) -> bool:
        """Makes the frame one of the client's stream, or says that it has no place there."""
        doc = frame.doc
        if doc is None:
            return True
        hides_all = self.state == "withheld" or self._record.usage_is_partial
        if hides_all and not frame.parts:
            self.wants_usage |= type(doc.get("usage")) is dict
            return False
        if hides_all or (self.hides_usage and frame.parts):
            self.wants_usage |= type(doc.pop("usage", None)) is dict
        elif self._earlier_usage is not None and type(doc.get("usage")) is dict:
            doc["usage"] = _total(self._earlier_usage, doc["usage"])
        if self._is_later:
            doc |= self.header()
            for part in frame.parts:
                if part.message.get("role"):  # SDKs would join it to the first
                    del part.message["role"]
        if frame.raw:
            frame.raw = sse.with_payload(frame.raw, jsonio.dumps(doc))
        return True


class _Fold:
    """The repaired events of a reply, and the fields beside them, as the one frame of a whole reply."""

    def __init__(self) -> None:
        self._doc: JsonObject = {}
        self._parts: dict[int, Part] = {}

    def add(self, frame: Frame) -> None:
        for part in frame.parts:
            kept = self._part(part.index)
            _pack_entries(part.choice.get("logprobs"))
            _merge(kept.message, _without(part.message, _IN_EVENTS))
            _merge(kept.choice, _without(part.choice, ("delta", "message", "finish_reason")))
            kept.fixed += part.fixed
        if frame.doc:
            known = self._doc.keys() & HEADER_KEYS
            _merge(self._doc, _without(frame.doc, ("choices", "usage", *known)))

    def shortcut(self, sample: Part) -> Shortcut | None:
        if any(sample.choice.get(key) is not None for key in _PER_TOKEN):
            return None
        if not sample.fixed:
            return nothing
        events, like = self._part(sample.index).fixed, sample.fixed[0]
        assert isinstance(like, Text | Reasoning | CallArgs)

        def keep(text: bytes) -> bytes:
            piece = unescaped(text)
            events.append(CallArgs(like.index, piece) if isinstance(like, CallArgs) else type(like)(piece))
            return b""

        return keep

    def whole(self, usage: JsonObject | None) -> Frame:
        parts = [self._parts[index] for index in sorted(self._parts)]
        for part in parts:
            part.fixed = joined(part.fixed)
        doc = {**self._doc, "object": "chat.completion", "choices": [part.choice for part in parts]}
        if usage:
            doc["usage"] = usage
        return Frame(b"", doc, parts)

    def _part(self, index: int) -> Part:
        if index not in self._parts:
            message = {"role": "assistant", "content": None}
            choice = {"index": index, "message": message, "finish_reason": None}
            self._parts[index] = Part(index, choice, message, [], [])
        return self._parts[index]


def made_frame(header: JsonObject, events: list[Event], index: int = 0) -> Frame:
    entry: JsonObject = {"index": index, "delta": {}, "finish_reason": None}
    return Frame(b"", {**header, "choices": [entry]}, [Part(index, entry, entry["delta"], [], events)])


def usage_frame(header: JsonObject, usage: JsonObject) -> Frame:
    doc = {**header, "choices": [], "usage": usage}
    return Frame(sse.encode(jsonio.dumps(doc)), doc, [])


def _total(earlier: JsonObject, later: JsonObject) -> JsonObject:
    """Every generated token counts. The prompt counts once, since clients size their context by it."""
    total = later | earlier
    for key in ("completion_tokens", "reasoning_tokens", "completion_tokens_details"):
        if key in total:
            total[key] = _sum(earlier.get(key), later.get(key))
    counts = [total.get("prompt_tokens"), total.get("completion_tokens")]
    if all(type(count) is int for count in counts):
        total["total_tokens"] = _sum(*counts)
    return total


def _sum(first: Any, second: Any) -> Any:
    if type(first) is dict and type(second) is dict:
        return {key: _sum(first.get(key), second.get(key)) for key in first | second}
    if type(first) is int and type(second) is int:
        return first + second
    return second if first is None else first


def _without(fields: JsonObject, keys: tuple[str, ...]) -> JsonObject:
    return {key: value for key, value in fields.items() if key not in keys}


def _pack_entries(logprobs: object) -> None:
    """Each token's entry is kept as bytes, since parsed it takes several times the memory."""
    for entries in logprobs.values() if type(logprobs) is dict else ():
        if type(entries) is list:
            # Copied, because orjson's bytes have room to spare.
            entries[:] = [orjson.Fragment(bytes(memoryview(jsonio.dumps(each)))) for each in entries]


def _merge(whole: JsonObject, more: JsonObject) -> None:
    """Lists, such as logprobs, grow. Of other values the last one that is not null stands."""
    for key, value in more.items():
        before: Any = whole.get(key)
        if type(before) is dict and type(value) is dict:
            _merge(before, value)
        elif type(before) is list and type(value) is list:
            before += value
        elif value is not None or key not in whole:
            whole[key] = value
