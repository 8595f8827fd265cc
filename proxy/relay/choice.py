"""One choice of a reply: its chain, and the fast lane that bypasses it."""

from contextlib import suppress

import structlog

from proxy.apis.base import Encoder
from proxy.events import CallArgs, CallFragment, CallStart, Event, Finish, Lane, Reasoning, Text
from proxy.fixers.chain import Chain
from proxy.relay.backlog import Backlog
from proxy.relay.envelope import Envelope, Piece, find, lone_piece
from proxy.relay.fast_lane import BacklogLane, FastLane, Shortcuts
from proxy.request.record import Record
from proxy.request.written import Call
from proxy.wire.frames import Frame

log = structlog.get_logger()

# Some engines change the envelope with every token, and finding one that is never used is wasted work.
_UNUSED_IN_A_ROW = 4
_RETRY_EVERY = 32


class Choice:
    __slots__ = (
        "_backlog",
        "_chain",
        "_index",
        "_record",
        "_shortcuts",
        "_unused",
        "_verbatim",
        "ended_early",
        "envelope",
        "finished",
        "lane",
    )

    def __init__(
        self, index: int, chain: Chain | None, record: Record, backlog: Backlog, verbatim: bool
    ) -> None:
        self._index = index
        self._backlog = backlog
        self._chain = chain  # None relays events as they came
        self._record = record
        self._verbatim = verbatim  # even call fragments and repeated finishes pass
        self._unused = 0  # events since an envelope was last of use
        self.envelope: Envelope | None = None  # the latest
        self._shortcuts: Shortcuts | None = None  # for that envelope
        self.lane: FastLane | None = None
        self.finished = False
        self.ended_early = False  # a fixer has ended it, and the engine goes on

    @property
    def calls(self) -> list[Call]:
        return self._chain.calls if self._chain else []

    def fix(self, events: list[Event]) -> list[Event]:
        """`events` is not empty."""
        if self.lane:
            self.catch_up()
        if self._verbatim:
            self.finished |= type(events[-1]) is Finish
            return [event for event in events if event != Finish(None)]
        if self.finished:  # TensorRT-LLM repeats the finish of an ended choice
            return _as_they_came([event for event in events if not isinstance(event, Finish)])
        self.finished = type(events[-1]) is Finish
        fixed = self._feed(events)
        if self._chain and self._chain.ended and not self.finished:
            self.finished = self.ended_early = True
        return fixed

    def catch_up(self) -> None:
        """Shows the chain the text that went by in the fast lane."""
        lane = self.lane
        if lane and lane.skipped:
            self._record.token_events += lane.skipped
            self._unused = 0
            self._feed([piece := lane.take_skipped()])
            if type(lane) is BacklogLane:
                self._backlog.add_unparsed(self._index, piece, b"".join(lane.events), b"".join(lane.outputs))
                lane.events, lane.outputs = [], []

    @property
    def withholds(self) -> bool:
        return self._chain is not None and self._chain.withholds

    def close_lane(self) -> None:
        self.catch_up()
        self.lane = None

    def write(self, event: bytes, piece: Piece, fixed: list[Event]) -> bytes | None:
        """The client's bytes for an event that `envelope` opened, or None if it must be parsed."""
        self._unused = 0
        out = self._shortcuts.write(event, piece, fixed) if self._shortcuts else None
        # Markup mostly comes to nothing, and more follows. A held call's arguments do too, but in a lane.
        if out is not None and (fixed or self.withholds):
            self._renew_lane(piece)
        else:
            self.lane = None
        return out

    def update_lane(self, frame: Frame, encoder: Encoder, native: bool = False) -> None:
        """Learns the envelope of a frame that was parsed and sent on, and opens or closes the lane."""
        piece = None if self.finished else lone_piece(frame)
        if piece and (
            (self.envelope and self.envelope.open(frame.raw)) or self._learn(frame, encoder, native)
        ):
            self._renew_lane(piece)
        else:
            self.lane = None

    def _renew_lane(self, piece: Piece) -> None:
        self.lane = None
        if self.finished or not self._shortcuts or not (promise := self._promise(piece)):
            return
        if self._backlog.frames:  # nothing may overtake them
            silent = self._shortcuts.get(None) if promise.withheld_chars else None
            if callable(silent) and self._shortcuts.get(CallArgs, promise.call_index) == "as_it_came":
                self.lane = BacklogLane(self._shortcuts.envelope, promise, silent)
            return
        if promise.withheld_chars:
            shortcut = self._shortcuts.get(None)
        else:
            shortcut = self._shortcuts.get(promise.output, promise.call_index)
        if shortcut is not None:
            silent = self._shortcuts.get(None) if promise.holds else None
            envelope = self._shortcuts.envelope
            self.lane = FastLane(envelope, promise, shortcut, None if silent == "as_it_came" else silent)

    def _learn(self, frame: Frame, encoder: Encoder, native: bool) -> bool:
        self._unused += 1
        if self._unused > _UNUSED_IN_A_ROW and self._unused % _RETRY_EVERY:
            return False
        piece = lone_piece(frame)
        if not (piece and (found := find(frame.raw, piece, self._record))):
            return False
        self.envelope, self._shortcuts = found[0], Shortcuts(*found, encoder, native)
        return True

    def _promise(self, piece: Piece) -> Lane | None:
        if self._chain is None:
            return Lane(type(piece)) if isinstance(piece, Text | Reasoning) else None
        try:
            return self._chain.lane(piece)
        except Exception:
            return None  # the lane is an optimisation; a broken chain shows when it is fed

    def _feed(self, events: list[Event]) -> list[Event]:
        if self._chain is None:
            return _as_they_came(events)
        try:
            return self._chain.feed(events)
        except Exception:
            log.exception("fixer_failed", request_id=self._record.request_id)
            self._record.repairs["chain", "fixer_failed"] += 1
            return self._abandon(self._chain) + _as_they_came(events)

    def _abandon(self, chain: Chain) -> list[Event]:
        """What a broken chain still holds, if it will give it up."""
        self._chain = None
        with suppress(Exception):
            return [
                event
                for event in chain.feed([Finish(None)])
                if isinstance(event, Text | Reasoning | CallArgs)
            ]
        return []


def _as_they_came(events: list[Event]) -> list[Event]:
    out: list[Event] = []
    for event in events:
        if not isinstance(event, CallFragment):
            out.append(event)
            continue
        index = event.index or 0
        if event.name:
            out.append(CallStart(index, event.id or f"call_{index}", event.name))
        if event.text:
            out.append(CallArgs(index, event.text))
    return out
