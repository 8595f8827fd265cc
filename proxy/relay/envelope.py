"""An engine wraps each token of a choice in the same bytes, its envelope, but for one varying stretch."""

import json
from dataclasses import dataclass

import orjson

from proxy.apis.base import PLACEHOLDER
from proxy.relay.stretch import Stretch, cut_stretch
from proxy.request.record import Record
from proxy.wire import frames, jsonio, sse
from proxy.wire.events import CallFragment, Reasoning, Text
from proxy.wire.frames import Frame

Piece = Text | Reasoning | CallFragment  # the output that one streamed event carries


@dataclass(slots=True)
class Envelope:
    prefix: bytes  # up to the text's opening quote
    suffix: bytes
    like: Piece
    silent: bool = False  # released, and no longer read
    stretch: Stretch | None = None  # between the text and the suffix

    def open(self, event: bytes) -> Piece | None:
        """The event's one piece, if it has this envelope."""
        text = event.removeprefix(self.prefix).removesuffix(self.suffix)
        if len(event) - len(text) != len(self.prefix) + len(self.suffix):
            return None
        if stretch := self.stretch:
            text, _, varying = text.partition(stretch.lead)
        try:
            value = orjson.loads(b'"%b"' % text)
        except orjson.JSONDecodeError:
            return None
        return with_text(self.like, value) if value and (not stretch or stretch.read(varying)) else None

    def sample(self, text: str = PLACEHOLDER) -> Frame:
        """A frame with this text, and gaps for the stretch. Raises ValueError if the cuts are misplaced."""
        varying = self.stretch.numbered() if self.stretch else b""
        frame = parse(self.prefix + text.encode() + varying + self.suffix)
        if lone_piece(frame) != with_text(self.like, text):
            raise ValueError("the text is elsewhere")
        if frame.doc and type(frame.doc.get("usage")) is dict:
            raise ValueError("the usage is outside the stretch")
        if self.stretch and not self.stretch.leave_gaps(frame):
            raise ValueError("a value is elsewhere")
        return frame


def lone_piece(frame: Frame) -> Piece | None:
    """The frame's piece of output, if it has one and nothing else."""
    if len(frame.parts) != 1 or len(frame.parts[0].sent) != 1:
        return None
    piece = frame.parts[0].sent[0]
    return piece if isinstance(piece, (Text, Reasoning, CallFragment)) and piece.text else None


def find(raw: bytes, piece: Piece, record: Record | None = None) -> tuple[Envelope, Frame] | None:
    """The envelope around `piece` in `raw`, and its sample. `record` gets the usage of later events."""
    for spelled in (jsonio.dumps(piece.text), json.dumps(piece.text).encode()):
        before, found, after = raw.partition(spelled)
        if not found:
            continue
        try:
            stretch, suffix = cut_stretch(b'"' + after, record)
            envelope = Envelope(before + b'"', suffix, with_text(piece, PLACEHOLDER), stretch=stretch)
            # Reading the envelope with other values in it proves that the cuts are in the right places.
            return envelope, envelope.sample()
        except (ValueError, RecursionError):
            break
    return None


def parse(event: bytes) -> Frame:
    return frames.decode(event, jsonio.loads(sse.payload(event) or b""))


def with_text(piece: Piece, text: str) -> Piece:
    if type(piece) is Text:
        return Text(text)
    if isinstance(piece, CallFragment):
        return CallFragment(piece.index, piece.id, piece.name, text)
    return Reasoning(text)
