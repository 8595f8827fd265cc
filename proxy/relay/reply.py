"""One reply, from the engine's bytes to the client's."""

import re
from collections.abc import Callable, Iterable
from operator import attrgetter

from proxy.apis.base import Api
from proxy.catalog.dialects import HARMONY_CALL_TOKEN, NEEDS_HARMONY_PARSER
from proxy.events import Event, Finish
from proxy.fixers.chain import build_chain
from proxy.fixers.fixer import Context, LastStage
from proxy.relay.backlog import Backlog
from proxy.relay.choice import Choice
from proxy.relay.envelope import Piece, parse
from proxy.relay.fast_lane import FastLane
from proxy.relay.output import HEADER_KEYS, Output, made_frame, usage_frame
from proxy.request.options import FIXER_NAMES, Options
from proxy.request.record import Record
from proxy.request.written import Call
from proxy.rewrites.draft import Draft
from proxy.rewrites.fields import read_limit
from proxy.wire import engine_errors, frames, jsonio, sse
from proxy.wire.errors import ApiError
from proxy.wire.frames import Frame, Part
from proxy.wire.jsonio import JsonObject

_FEWEST_EVENTS_FOR_A_LANE = 8
_INDEX = re.compile(rb'"index": ?([0-9]{1,9})')
_MOST_CHOICES_TO_TRY = 4  # beyond this, reading the index costs less than trying each envelope
_is_finished = attrgetter("finished")


class Reply:
    """The reply of one attempt. A stream is `feed` until `ended` or `close`; any other is one `whole`.

    A stream is in one of three states. It waits while the engine has sent only comments. It has `began`
    from the first chunk on: each choice then has its own fixers, and `lane` is set while plain tokens may
    skip them. It has `ended` after [DONE], an error event or `close`, or when it is `abandoned` at a stop
    string or a loop: `error` then says why it failed, if it did, and further events are ignored. An error
    can end a stream that never began. However a stream ends, each choice is flushed and the client's stream
    is well formed.
    """

    def __init__(self, api: Api, draft: Draft, output: Output, config: Options, record: Record) -> None:
        self.api = api
        self.output = output
        self.last_stage: Callable[[Context], LastStage] | None = None  # the recovery's; set before any data
        self._turn = turn = draft.turn
        turn.holds_calls, output.engine = True, draft.target.dialect.name
        self._expected_choices = draft.choices
        self._may_lose_calls = (
            draft.target.dialect.rewrites_harmony(turn.family) and turn.tool_choice == "auto"
        )
        output.hides_usage = turn.stops is not None and turn.stops.hides_usage
        self.limit = read_limit(draft.body)
        options = draft.body.get("stream_options")
        self.usage_follows = type(options) is dict and bool(options.get("include_usage"))
        self._waiting_finish: Frame | None = None  # for the usage that follows it
        self._config = config
        self._record = record
        self._splitter = sse.Splitter()
        self._backlog = Backlog(record.repairs, enabled=api.native)
        self._choices: dict[int, Choice] = {}
        self.began = False  # the engine has sent more than comments and errors
        # Set only between events. The caller may offer it the next data, and `feed` only what it declines.
        self.lane: FastLane | None = None
        self._has_lanes = False  # False only when no choice has a lane or a known envelope
        self._ending = False  # [DONE] is a few events away, so a new lane would not pay
        self._has_early_end = False
        # A lane can copy logprobs, but another API's encoder has to read them.
        self._reads_logprobs = not api.native and bool(draft.body.get("logprobs"))
        self._tokens: int | None = 0  # of the finished choices, if the engine counts as it goes
        self.abandoned = False  # the engine goes on, and its work should be ended
        self.ended = False
        self.error: ApiError | None = None

    @property
    def token_events(self) -> int:
        events = self._record.token_events
        for choice in self._choices.values():
            if choice.lane:
                events += choice.lane.skipped
        return events

    @property
    def calls(self) -> dict[int, list[Call]]:
        return {index: choice.calls for index, choice in self._choices.items()}

    @property
    def is_final(self) -> bool:
        """Whether it has ended, and the client's reply with it."""
        return self.ended and self.output.state == "open"

    def feed(self, data: bytes) -> bytes:
        events = self._splitter.feed(data)
        self._ending = 0 < len(events) < _FEWEST_EVENTS_FOR_A_LANE and events[-1] == sse.DONE
        out = self._event(events[0]) if len(events) == 1 else b"".join(map(self._event, events))
        if (written := self._turn.written) and written.loop:
            out += self._end_loop()
        if self._splitter.partial:
            self.lane = None
            if len(self._splitter.partial) > self._config.max_event_bytes:
                self._splitter.flush()
                out += self.close(engine_errors.broken_reply("has an event that is too large"))
        return out

    def close(self, error: ApiError | None = None) -> bytes:
        """The end of the client's stream, once the engine's has ended or failed."""
        last = self._splitter.flush()
        out = self._event(last + b"\n\n") if _is_complete(last) else b""
        out += self._release_finish(None)
        if self.ended:
            return out
        complete = self._all_finished() and len(self._choices) >= self._expected_choices
        return out + self._end(None if complete else error or engine_errors.broken_reply())

    def whole(self, body: bytes, doc: JsonObject | None = None) -> bytes:
        """Raises ApiError when the body is an error or unreadable. `doc` is the body, if it is parsed."""
        frame = frames.decode(body, _read_whole(body, doc))
        if self._may_lose_calls and self._has_lost_call(frame):
            raise _lost_call()
        if self.limit:
            self._note_limit(frame, frame.doc)
        self._fix(frame)
        for part in frame.parts:
            # A choice without a finish_reason must be flushed too.
            part.fixed = part.fixed + self._choices[part.index].fix([Finish(None)])
        out = self.output.whole(frame)
        self.ended = True
        return out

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
        if self._waiting_finish:
            return self._release_finish(_read_object(sse.payload(event))) + self._event(event)
        if self._has_lanes:
            if (out := self._in_known_envelope(event)) is not None:
                return out
            if self._backlog.frames:
                self._close_lanes()  # so that what they hold keeps its place
        if event == sse.DONE or (data := sse.payload(event)) == b"[DONE]":
            return self._done(event)
        doc = _read_object(data)
        if doc is None:
            return self._send(self._backlog.admit(Frame(event, None, [])))
        if engine_errors.is_error(doc):
            return self._end(engine_errors.from_doc(doc))
        frame = frames.decode(event, doc)
        if self._may_lose_calls and self._has_lost_call(frame):
            return self._end(_lost_call())
        if self._has_early_end and not self._drop_ended_choices(frame, doc):
            return self._end_if_unwanted()
        if self.limit and self._note_limit(frame, doc):
            self._close_lanes()
            self._waiting_finish = frame
            return b""
        return self._frame(frame)

    def _note_limit(self, frame: Frame, doc: JsonObject | None) -> bool:
        """Marks a finish of `tool_calls` if `doc` shows usage at the limit. True if usage is yet to come."""
        sent = frame.parts[0].sent if frame.parts and self._expected_choices == 1 else None
        if not sent or type(finish := sent[-1]) is not Finish or finish.reason != "tool_calls":
            return False
        if type(usage := (doc or {}).get("usage")) is not dict:
            return self.usage_follows
        if usage.get("completion_tokens") == self.limit:
            sent[-1] = Finish(finish.reason, at_limit=True)
        return False

    def _release_finish(self, following: JsonObject | None) -> bytes:
        frame, self._waiting_finish = self._waiting_finish, None
        if frame is None:
            return b""
        self._note_limit(frame, following)
        return self._frame(frame)

    def _frame(self, frame: Frame) -> bytes:
        record = self._record
        self._fix(frame)
        if record.first_token_secs is None and record.token_events:
            record.first_token_secs = record.elapsed()
        out = self._pass_on(frame)
        return out + self._end_if_unwanted() if self._has_early_end else out

    def _in_known_envelope(self, event: bytes) -> bytes | None:
        self.lane = None
        choices: Iterable[Choice] = self._choices.values()
        if len(self._choices) > _MOST_CHOICES_TO_TRY:
            # Only a hint, since a call has an index too: the envelope decides.
            choices = [*filter(None, map(self._choices.get, map(int, _INDEX.findall(event))))]
        for choice in choices:
            if (lane := choice.lane) and (out := lane.relay(event)) is not None:
                self.lane = lane
                return out
        for choice in choices:
            if choice.envelope and not choice.finished and (piece := choice.envelope.open(event)):
                return self._piece(event, piece, choice)
        return None

    def _piece(self, event: bytes, piece: Piece, choice: Choice) -> bytes:
        """Only the chain sees the text. The rest of the event is parsed if no shortcut can write it."""
        fixed = choice.fix([piece])
        self._record.token_events += 1
        may_skip_parse = not (choice.finished or self._backlog.would_hold(piece, fixed))
        if may_skip_parse and (out := choice.write(event, piece, fixed)) is not None:
            self.lane = choice.lane
            return out
        frame = parse(event)
        frame.parts[0].fixed = fixed
        if not choice.finished:
            return self._pass_on(frame)
        self._note_finish(choice, fixed, frame)
        return self._pass_on(frame) + self._end_if_unwanted()

    def _pass_on(self, frame: Frame) -> bytes:
        ready = self._backlog.admit(frame)
        out = self.output.frame(ready[0]) if len(ready) == 1 else self._send(ready)
        if (
            self._ending
            or self._reads_logprobs
            or (self._backlog.frames and not self._only_choice_withholds())
        ):
            if self._has_lanes:
                self._close_lanes()
            return out
        self._has_lanes = True
        for part in frame.parts:
            choice = self._choices[part.index]
            choice.update_lane(frame, self.output, self.api.native)
            self.lane = choice.lane
        return out

    def _only_choice_withholds(self) -> bool:
        return len(self._choices) == 1 and next(iter(self._choices.values())).withholds

    def _fix(self, frame: Frame) -> None:
        record, doc = self._record, frame.doc or {}
        if not (self.began and self.output.first_doc) and not doc.keys().isdisjoint(HEADER_KEYS):
            self.began, self.output.first_doc = True, self.output.first_doc or doc
        if (usage := doc.get("usage")) is not None and type(usage) is dict:
            record.usage = usage
        for part in frame.parts:
            choice = self._choices.get(part.index) or self._add_choice(part.index)
            if sent := part.sent:
                was_finished = choice.finished
                if self._turn.stop_strings and type(sent[-1]) is Finish:
                    sent[-1] = self._with_stop_string(sent[-1], part)
                part.fixed = fixed = choice.fix(sent)
                if type(sent[0]) is not Finish:
                    record.token_events += 1
                if choice.finished and not was_finished:
                    self._note_finish(choice, fixed, frame)
            elif choice.lane:
                choice.catch_up()

    def _has_lost_call(self, frame: Frame) -> bool:
        """The model ended its turn with a call, and the engine reports none."""
        endings = [(part.choice.get("finish_reason"), part.choice.get("stop_reason")) for part in frame.parts]
        return ("stop", HARMONY_CALL_TOKEN) in endings and bool(self._turn.tools)

    def _with_stop_string(self, finish: Finish, part: Part) -> Finish:
        matched = part.choice.get("matched_stop") or part.choice.get("stop_reason")
        return Finish(finish.reason, matched) if matched in self._turn.stop_strings else finish

    def _note_finish(self, choice: Choice, fixed: list[Event], frame: Frame) -> None:
        if fixed and type(last := fixed[-1]) is Finish and last.reason:
            self._record.finish_reasons.append(last.reason)
            if last.unmet or last.why == "broken":
                fixed[-1] = self.output.checked(last)
        if self._turn.stops is None:
            return
        self._has_early_end |= choice.ended_early
        has_usage = frame.doc is not None and type(frame.doc.get("usage")) is dict
        count = self._record.tokens("completion_tokens") if has_usage else None
        self._tokens = None if count is None or self._tokens is None else self._tokens + count

    def _drop_ended_choices(self, frame: Frame, doc: JsonObject) -> bool:
        """Takes out what follows a stop string. Says whether the frame still has something to say."""
        kept = [
            p for p in frame.parts if not (p.index in self._choices and self._choices[p.index].ended_early)
        ]
        if len(kept) == len(frame.parts):
            return True
        frame.parts, doc["choices"] = kept, [part.choice for part in kept]
        frame.raw = sse.with_payload(frame.raw, jsonio.dumps(doc))
        return bool(kept) or (self._tokens is None and type(doc.get("usage")) is dict)

    def _end_if_unwanted(self) -> bytes:
        """Once every choice has its ending. An engine that counts only at its end is read that far."""
        stops = self._turn.stops
        if not (stops and self._all_finished() and len(self._choices) >= self._expected_choices):
            return b""
        if stops.sends_usage and self._tokens is None:
            return b""
        ready = self._backlog.give_up()
        if stops.sends_usage:
            counts = {"completion_tokens": self._tokens}
            if (prompt := self._record.tokens("prompt_tokens")) is not None:
                counts["total_tokens"] = prompt + (self._tokens or 0)
            self._record.usage = (self._record.usage or {}) | counts
            ready.append(usage_frame(self.output.header(), self._record.usage))
        self.abandoned = True
        return self._send(ready) + self._end(None)

    def _end_loop(self) -> bytes:
        """Ends a stream that is in a loop, as the token limit would have."""
        if self.ended or self._all_finished():
            return b""
        self._close_lanes()
        ready = self._backlog.give_up()
        if self._turn.usage_so_far:
            self._record.usage = self._turn.usage_so_far()
        ready += [self._flush(index, choice, "length") for index, choice in self._choices.items()]
        self.abandoned = True
        return self._send(ready) + self._end(None)

    def _add_choice(self, index: int) -> Choice:
        record, turn, disabled = self._record, self._turn, self._config.disable_fixer
        all_off = bool(disabled) and set(FIXER_NAMES) <= set(disabled)
        # The other APIs need a chain to mark where calls start and end, and gRPC to take its marks out.
        verbatim = all_off and self.api.native and not turn.marks_spelled_brackets
        chain = None
        if self.api.repaired and not verbatim:
            # A second try's calls are counted where they replace the first's.
            checks, faults = (None, None) if turn.mends_calls else (record.call_checks, record.unrepaired)
            last_stage = None if self._choices else self.last_stage
            chain = build_chain(turn, self._config, record.repairs, checks, faults, last_stage, record.doubts)
        choice = self._choices[index] = Choice(index, chain, record, self._backlog, verbatim)
        self.began = True
        return choice

    def _send(self, ready: list[Frame]) -> bytes:
        return b"".join(map(self.output.frame, ready))

    def _done(self, event: bytes) -> bytes:
        if not self._all_finished():
            return self._end(engine_errors.broken_reply())
        out = self._end(None)
        return out.removesuffix(sse.DONE) + event if self.api.native and out.endswith(sse.DONE) else out

    def _end(self, error: ApiError | None) -> bytes:
        self.ended = True
        if self._has_lanes:
            self._close_lanes()
        ready = self._backlog.give_up() if self._backlog.frames else []
        for index, choice in self._choices.items():
            if not choice.finished:
                ready.append(self._flush(index, choice))
        out = self._send(ready) if ready else b""
        try:
            out += self.output.end(error)
        except ApiError as failure:
            error = failure.with_traceback(None)  # which would make a reference cycle
        self.error = error or self.output.error
        return out

    def _flush(self, index: int, choice: Choice, reason: str | None = None) -> Frame:
        return made_frame(self.output.header(), choice.fix([Finish(reason)]), index)

    def _close_lanes(self) -> None:
        self.lane, self._has_lanes = None, False
        for choice in self._choices.values():
            if choice.lane:
                choice.close_lane()

    def _all_finished(self) -> bool:
        return bool(self._choices) and all(map(_is_finished, self._choices.values()))


def _lost_call() -> ApiError:
    return ApiError(400, NEEDS_HARMONY_PARSER, param="tools", code="engine_needs_tool_parser")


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


def _is_complete(event: bytes) -> bool:
    """Whether an event lacks only its blank line. Half an event would break the client's parser."""
    data = sse.payload(event)
    return data == b"[DONE]" or _read_object(data) is not None
