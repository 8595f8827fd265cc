"""Makes one reply for the client out of several attempts, with the one encoder that outlives them."""

from typing import Any, Literal

from proxy.apis.base import Encoder, Shortcut, fill_in
from proxy.events import Event
from proxy.relay.fast_lane import nothing
from proxy.request.record import Record
from proxy.wire import jsonio, sse
from proxy.wire.errors import ApiError
from proxy.wire.frames import Frame, Part
from proxy.wire.jsonio import JsonObject

_HEADER_KEYS = ("id", "object", "created", "model")


class JoinedReply:
    """An Encoder for each attempt in turn. Until one is set aside, it hands everything on untouched."""

    def __init__(self, encoder: Encoder, record: Record, wants_usage: bool) -> None:
        self.encoder = encoder
        self._record = record
        self._header: JsonObject | None = None
        self._first: Frame | None = None  # of a reply that is not streamed
        self._earlier: JsonObject | None = None  # the usage of the attempts before this one
        self.wants_usage = wants_usage
        self.set_aside = False  # the attempt's end is not the client's, who is owed `conclude` or another
        self.muted = False  # nothing of the attempt is for the client

    @property
    def adds_usage(self) -> bool:
        """Whether the client's counts are not the engine's, as there was an earlier attempt."""
        return self._earlier is not None

    def next_attempt(self, muted: bool) -> None:
        """It stays set aside until it has something to show."""
        self._earlier, self._record.usage = self._record.usage or {}, None
        self.muted = muted

    def settle_usage(self, estimate: int) -> None:
        """An engine gives no usage for a stream that was cut, or that did not ask for it."""
        if self._record.usage is None:
            self._record.usage = _total(self._earlier or {}, {"completion_tokens": estimate})

    def frame(self, frame: Frame) -> bytes:
        if self._header is None and frame.parts and frame.doc:
            self._header = {key: frame.doc[key] for key in _HEADER_KEYS if key in frame.doc}
        if self.set_aside or self._earlier is not None:
            frame = Frame(frame.raw, frame.doc, frame.parts)  # the lane learns from the engine's own bytes
            if not self._fit(frame):
                return b""
        return self.encoder.frame(frame)

    def shortcut(self, sample: Frame) -> Shortcut | Literal["as_it_came"] | None:
        if self.muted:
            return nothing
        if self._earlier is None:
            return self.encoder.shortcut(sample)
        if self.set_aside:
            return None
        self._fit(sample)
        shortcut = self.encoder.shortcut(sample)
        return fill_in(sample.raw) if shortcut == "as_it_came" else shortcut

    def keep_alive(self) -> bytes:
        return self.encoder.keep_alive()

    def end(self, error: ApiError | None) -> bytes:
        return b"" if self.set_aside else self.encoder.end(error)

    def whole(self, frame: Frame) -> bytes:
        if self._first is None:
            if not self.set_aside:
                return self.encoder.whole(frame)
            self._first = frame
            return b""
        self._add_usage(frame.doc or {})
        events = [event for part in frame.parts[:1] for event in part.fixed]
        first = self._first.parts[0]
        if not self.set_aside:
            first.choice |= frame.parts[0].choice | {"message": first.message}  # it says why the turn ended
            return self.conclude(events)
        first.fixed = first.fixed + events
        return b""

    def conclude(self, events: list[Event]) -> bytes:
        """The end of the client's reply. The last event is its Finish."""
        self.set_aside = False
        usage = self._record.usage = _total(self._record.usage or {}, {})
        if (first := self._first) and first.doc:
            first.parts[0].fixed = first.parts[0].fixed + events
            if "usage" in first.doc:
                first.doc["usage"] = usage
            first.raw = jsonio.dumps(first.doc)
            return self.encoder.whole(first)
        out = self.encoder.frame(made_frame(self._header or {}, events))
        if self.wants_usage:
            doc = {**(self._header or {}), "choices": [], "usage": usage}
            out += self.encoder.frame(Frame(sse.encode(jsonio.dumps(doc)), doc, []))
        return out + self.encoder.end(None)

    def _fit(self, frame: Frame) -> bool:
        """Makes the frame one of the client's reply, or says that it has no place there."""
        doc = frame.doc
        if doc is None:
            return not self.muted
        if self._add_usage(doc) and self.set_aside:
            self.wants_usage |= not self.muted
            del doc["usage"]
        if self.muted or (self.set_aside and not frame.parts):
            return False
        if self._earlier is not None:
            doc |= self._header or {}
            for part in frame.parts:
                if part.message.get("role"):  # SDKs would join it to the first
                    del part.message["role"]
        if frame.raw:
            frame.raw = sse.with_payload(frame.raw, jsonio.dumps(doc))
        return True

    def _add_usage(self, doc: JsonObject) -> bool:
        if type(doc.get("usage")) is not dict:
            return False
        if self._earlier is not None:
            self._record.usage = doc["usage"] = _total(self._earlier, doc["usage"])
        return True


def made_frame(header: JsonObject, events: list[Event], index: int = 0) -> Frame:
    entry: JsonObject = {"index": index, "delta": {}, "finish_reason": None}
    return Frame(b"", {**header, "choices": [entry]}, [Part(index, entry, entry["delta"], [], events)])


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
