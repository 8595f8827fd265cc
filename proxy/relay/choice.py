"""One choice of a reply: its chain, and the fast lane that bypasses it."""

from contextlib import suppress

import structlog

from proxy.apis.base import Encoder
from proxy.fixers.chain import Chain
from proxy.relay.envelope import Envelope, Piece, find, lone_piece
from proxy.relay.fast_lane import FastLane, open_lane
from proxy.relay.recovery import Recovery
from proxy.request.record import Record
from proxy.wire.events import CallArgs, CallFragment, CallStart, Event, Finish, Lane, Reasoning, Text
from proxy.wire.frames import Frame

log = structlog.get_logger()

# Some engines change the envelope with every token, and a lane that is never used is wasted work.
_UNUSED_LANES_IN_A_ROW = 4
_RETRY_EVERY = 32


class Choice:
    __slots__ = (
        "_chain",
        "_record",
        "_recovery",
        "_unused_lanes",
        "_verbatim",
        "envelope",
        "finished",
        "lane",
    )

    def __init__(
        self, chain: Chain | None, record: Record, verbatim: bool = False, recovery: Recovery | None = None
    ) -> None:
        self._chain = chain  # None relays events as they came
        self._record = record
        self._verbatim = verbatim  # even call fragments and repeated finishes pass
        self._recovery = recovery
        self._unused_lanes = 0
        self.envelope: Envelope | None = None  # of the latest lane
        self.lane: FastLane | None = None
        self.finished = False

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
        return self._recovery.screen(fixed, may_release=True) if self._recovery else fixed

    def catch_up(self) -> None:
        """Shows the chain the text that went by in the fast lane."""
        if self.lane and self.lane.skipped:
            self._record.token_events += self.lane.skipped
            self._unused_lanes = 0
            fixed = self._feed([self.lane.take_skipped()])
            if self._recovery:
                self._recovery.screen(fixed, may_release=False)

    def close_lane(self) -> None:
        self.catch_up()
        self.lane = None

    def update_lane(self, frame: Frame, encoder: Encoder) -> None:
        """Opens, keeps or closes the lane after a frame that was parsed and sent on."""
        piece = None if self.finished else lone_piece(frame)
        promise = piece and self._promise(piece)
        if not piece or not promise:
            self.lane = None
        elif not (self.lane and self.lane.promise == promise and self.lane.survives(frame)):
            self._unused_lanes += 1
            worth_it = self._unused_lanes <= _UNUSED_LANES_IN_A_ROW or self._unused_lanes % _RETRY_EVERY == 0
            self.lane = self._new_lane(frame, piece, promise, encoder) if worth_it else None

    def _new_lane(self, frame: Frame, piece: Piece, promise: Lane, encoder: Encoder) -> FastLane | None:
        if not (found := find(frame.raw, piece)):
            return None
        envelope, sample = found
        if envelope != self.envelope:  # keep an equal one, which has its `silent` flag
            self.envelope = envelope
        return open_lane(envelope, sample, promise, encoder)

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
