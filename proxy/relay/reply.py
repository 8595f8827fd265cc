"""One reply, from the engine's bytes to the client's."""

import re
from collections.abc import Iterable
from operator import attrgetter

from proxy.apis.base import Api, Encoder
from proxy.apis.blocks import BlockEncoder
from proxy.events import Finish
from proxy.fixers.chain import FIXER_NAMES, build_chain
from proxy.relay.backlog import Backlog
from proxy.relay.choice import Choice
from proxy.relay.early_stop import EarlyStop
from proxy.relay.envelope import Piece, parse
from proxy.relay.fast_lane import FastLane
from proxy.relay.joined_reply import made_frame
from proxy.relay.recovery import Recovery
from proxy.request.options import Options
from proxy.request.record import Record
from proxy.rewrites import Prepared
from proxy.wire import engine_errors, frames, jsonio, sse
from proxy.wire.errors import ApiError
from proxy.wire.frames import Frame
from proxy.wire.jsonio import JsonObject

_FEWEST_EVENTS_FOR_A_LANE = 8
_MOST_SKIPPED = 256
_HEADER_KEYS = ("id", "object", "created", "model")
_INDEX = re.compile(rb'"index": ?([0-9]{1,9})')
_MOST_CHOICES_TO_TRY = 4  # beyond this, reading the index costs less than trying each envelope
_is_finished = attrgetter("finished")


class Reply:
    """The reply of one attempt. A stream is `feed` until `ended` or `close`; any other is one `whole`.

    A stream is in one of three states. It waits while the engine has sent only comments. It has `began`
    from the first chunk on: each choice then has its own fixers, and `lane` is set while plain tokens may
    skip them. It has `ended` after [DONE], an error event or `close`: `error` then says why it failed, if
    it did, and further events are ignored. An error can end a stream that never began. However a stream
    ends, each choice is flushed and the client's stream is well formed.
    """

    def __init__(
        self,
        api: Api,
        prepared: Prepared,
        encoder: Encoder,
        config: Options,
        record: Record,
        records_error: bool = True,
    ) -> None:
        """`records_error` copies `error` to the record, which is wrong if another attempt may follow."""
        self.api = api
        self._turn = prepared.turn
        self._expected_choices = prepared.choices
        self.encoder = encoder  # the client API's
        self._encoder = encoder
        self._recovery: Recovery | None = None
        self._config = config
        self._record = record
        self._splitter = sse.Splitter()
        self._backlog = Backlog(record.repairs, enabled=api.native)
        self._choices: dict[int, Choice] = {}
        self._first_doc: JsonObject = {}
        # Set only between events. The caller may offer it the next data, and `feed` only what it declines.
        self.lane: FastLane | None = None
        self._has_lanes = False  # False only when no choice has a lane or a known envelope
        self._ending = False  # [DONE] is a few events away, so a new lane would not pay
        self._records_error = records_error
        self.ended = False
        self.error: ApiError | None = None

    @property
    def began(self) -> bool:
        """Whether the engine has sent more than comments and errors."""
        return bool(self._choices or self._first_doc)

    @property
    def token_events(self) -> int:
        events = self._record.token_events
        for choice in self._choices.values():
            if choice.lane:
                events += choice.lane.skipped
        return events

    @property
    def is_final(self) -> bool:
        """Whether it has ended, and the client's reply with it."""
        return self.ended and not self.set_aside

    @property
    def set_aside(self) -> bool:
        """Whether --recover keeps this attempt's ending, or its failure, from the client."""
        return self._recovery is not None and self._recovery.reply.set_aside

    @property
    def may_be_tried_again(self) -> bool:
        return self._recovery is not None

    def join(self, recovery: Recovery) -> None:
        """Before any data: makes this one of the attempts that write the recovery's reply."""
        self._recovery, self._encoder, self.encoder = recovery, recovery.reply, recovery.reply.encoder

    def stop_loop(self) -> bytes | None:
        """Ends a stream that is in a loop, as the token limit would have. None if it is in none."""
        if not (self._recovery and self._recovery.is_looping) or self.ended or self._all_finished():
            return None
        self._close_lanes()
        ready = self._backlog.give_up()
        ready += [self._flush(index, choice, "length") for index, choice in self._choices.items()]
        return self._send(ready) + self._end(None)

    def early_stop(self) -> EarlyStop | None:
        """For a turn whose stop strings the engine was not given."""
        if self._turn.stops is None or "reasoning" in self._config.disable_fixer:
            return None
        return EarlyStop(self._turn, self._config, self._expected_choices)

    def feed(self, data: bytes) -> bytes:
        events = self._splitter.feed(data)
        self._ending = 0 < len(events) < _FEWEST_EVENTS_FOR_A_LANE and events[-1] == sse.DONE
        out = self._event(events[0]) if len(events) == 1 else b"".join(map(self._event, events))
        if self._splitter.partial:
            self.lane = None
            if len(self._splitter.partial) > self._config.max_event_bytes:
                self._splitter.flush()
                out += self.close(engine_errors.broken_reply("has an event that is too large"))
        return out

    def close(self, error: ApiError | None = None) -> bytes:
        """The end of the client's stream, once the engine's has ended or failed."""
        last = self._splitter.flush()
        out = self._event(last + b"\n\n") if is_complete(last) else b""
        if self.ended:
            return out
        complete = self._all_finished() and len(self._choices) >= self._expected_choices
        return out + self._end(None if complete else error or engine_errors.broken_reply())

    def catch_up(self) -> None:
        """Call it now and then if you use `lane`, which keeps its text until the fixers have seen it."""
        for choice in self._choices.values():
            if choice.lane and choice.lane.skipped >= _MOST_SKIPPED:
                choice.catch_up()

    def keep_alive(self) -> bytes:
        return self._encoder.keep_alive()

    def whole(self, body: bytes, doc: JsonObject | None = None) -> bytes:
        """Raises ApiError when the body is an error or unreadable. `doc` is the body, if it is parsed."""
        frame = frames.decode(body, _read_whole(body, doc))
        self._fix(frame)
        for part in frame.parts:
            # A choice without a finish_reason must be flushed too.
            part.fixed = part.fixed + self._choices[part.index].fix([Finish(None)])
        return self._encoder.whole(frame)

    def whole_as_stream(self, body: bytes) -> bytes:
        """For an engine that ignored `stream`. Raises as `whole` does."""
        doc = _read_whole(body)
        for part in frames.decode(body, doc).parts:
            if part.choice.pop("message", None):
                doc["object"], part.choice["delta"] = "chat.completion.chunk", part.message
            for index, entry in enumerate(frames.call_entries(part.message)):
                entry["index"] = index
        return self.feed(sse.encode(jsonio.dumps(doc)) + sse.DONE)

    def _event(self, event: bytes) -> bytes:
        if self.ended:
            return b""
        if self._has_lanes and (out := self._in_known_envelope(event)) is not None:
            return out
        if event == sse.DONE or (data := sse.payload(event)) == b"[DONE]":
            return self._done(event)
        doc = _read_object(data)
        if doc is None:
            return self._send(self._backlog.admit(Frame(event, None, [])))
        if engine_errors.is_error(doc):
            return self._end(engine_errors.from_doc(doc))
        frame, record = frames.decode(event, doc), self._record
        self._fix(frame)
        if record.first_token_secs is None and record.token_events:
            record.first_token_secs = record.elapsed()
        return self._pass_on(frame)

    def _in_known_envelope(self, event: bytes) -> bytes | None:
        self.lane = None
        choices: Iterable[Choice] = self._choices.values()
        if len(self._choices) > _MOST_CHOICES_TO_TRY:
            # Only a hint, since a call has an index too: the envelope decides.
            choices = [*filter(None, map(self._choices.get, map(int, _INDEX.findall(event))))]
        for choice in choices:
            if (lane := choice.lane) and (out := lane.relay(event)) is not None:
                if lane.skipped >= _MOST_SKIPPED:
                    choice.catch_up()
                self.lane = lane
                return out
        for choice in choices:
            if choice.envelope and (piece := choice.envelope.open(event)):
                return self._piece(event, piece, choice)
        return None

    def _piece(self, event: bytes, piece: Piece, choice: Choice) -> bytes:
        """Only the chain sees the text. The rest of the event is parsed if no shortcut can write it."""
        fixed = choice.fix([piece])
        self._record.token_events += 1
        if (
            not self._backlog.would_hold(piece, fixed)
            and (out := choice.write(event, piece, fixed)) is not None
        ):
            self.lane = choice.lane
            return out
        frame = parse(event)
        frame.parts[0].fixed = fixed
        return self._pass_on(frame)

    def _pass_on(self, frame: Frame) -> bytes:
        ready = self._backlog.admit(frame)
        out = self._encoder.frame(ready[0]) if len(ready) == 1 else self._send(ready)
        if self._ending or self._backlog.frames:  # nothing may overtake held frames
            if self._has_lanes:
                self._close_lanes()
            return out
        self._has_lanes = True
        for part in frame.parts:
            choice = self._choices[part.index]
            choice.update_lane(frame, self._encoder, self.api.native)
            self.lane = choice.lane
        return out

    def _fix(self, frame: Frame) -> None:
        record, doc = self._record, frame.doc or {}
        if not self._first_doc and not doc.keys().isdisjoint(_HEADER_KEYS):
            self._first_doc = doc
        if (usage := doc.get("usage")) is not None and type(usage) is dict:
            record.usage = usage
        for part in frame.parts:
            choice = self._choices.get(part.index) or self._add_choice(part.index)
            if sent := part.sent:
                part.fixed = fixed = choice.fix(sent)
                if type(sent[0]) is not Finish:
                    record.token_events += 1
                if fixed and type(last := fixed[-1]) is Finish and last.reason:
                    record.finish_reasons.append(last.reason)
            elif choice.lane:
                choice.catch_up()

    def _add_choice(self, index: int) -> Choice:
        record, disabled = self._record, self._config.disable_fixer
        all_off = bool(disabled) and set(FIXER_NAMES) <= set(disabled)
        # The other APIs need a chain to mark where calls start and end, and gRPC to take its marks out.
        verbatim = all_off and self.api.native and not self._turn.marks_spelled_brackets
        repaired = self.api.repaired and not verbatim
        recovery = None if self._choices else self._recovery
        muted = recovery is not None and recovery.reply.muted
        checks = (None, None) if muted else (record.call_checks, record.unrepaired)
        chain = build_chain(self._turn, self._config, record.repairs, *checks) if repaired else None
        choice = self._choices[index] = Choice(chain, record, verbatim, recovery)
        return choice

    def _send(self, ready: list[Frame]) -> bytes:
        return b"".join(map(self._encoder.frame, ready))

    def _done(self, event: bytes) -> bytes:
        if not self._all_finished():
            return self._end(engine_errors.broken_reply())
        out = self._end(None)
        return out.removesuffix(sse.DONE) + event if self.api.native and not self.set_aside else out

    def _end(self, error: ApiError | None) -> bytes:
        self.ended = True
        if self._has_lanes:
            self._close_lanes()
        ready = self._backlog.give_up()
        for index, choice in self._choices.items():
            if not choice.finished:
                ready.append(self._flush(index, choice))
        out = self._send(ready) + self._encoder.end(error)
        self.error = error or (self.encoder.error if isinstance(self.encoder, BlockEncoder) else None)
        if self._records_error:
            self._record.error = self.error
        return out

    def _flush(self, index: int, choice: Choice, reason: str | None = None) -> Frame:
        header = {key: self._first_doc[key] for key in _HEADER_KEYS if key in self._first_doc}
        return made_frame(header, choice.fix([Finish(reason)]), index)

    def _close_lanes(self) -> None:
        self.lane, self._has_lanes = None, False
        for choice in self._choices.values():
            if choice.lane:
                choice.close_lane()

    def _all_finished(self) -> bool:
        return bool(self._choices) and all(map(_is_finished, self._choices.values()))


def _read_object(data: bytes | None) -> JsonObject | None:
    try:
        doc = jsonio.loads(data) if data else None
    except ValueError:
        return None
    return doc if type(doc) is dict else None


def _read_whole(body: bytes, doc: JsonObject | None = None) -> JsonObject:
    doc = doc or _read_object(body)
    if doc is None:
        raise engine_errors.broken_reply("is not a JSON object")
    if engine_errors.is_error(doc):
        raise engine_errors.from_doc(doc)
    return doc


def is_complete(event: bytes) -> bool:
    """Whether an event lacks only its blank line. Half an event would break the client's parser."""
    data = sse.payload(event)
    return data == b"[DONE]" or _read_object(data) is not None
