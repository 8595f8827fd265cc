"""An engine wraps each token of a choice in the same bytes, its envelope."""

import json
from dataclasses import dataclass, field

import orjson

from proxy.apis.base import PLACEHOLDER
from proxy.wire import frames, jsonio, sse
from proxy.wire.events import CallFragment, Reasoning, Text
from proxy.wire.frames import Frame

Piece = Text | Reasoning | CallFragment  # the output that one streamed event carries


@dataclass(slots=True)
class Envelope:
    prefix: bytes  # up to the text's opening quote
    suffix: bytes
    like: Piece
    # Seen to give the client nothing when the fixers hold or drop its text.
    silent: bool = field(default=False, compare=False)

    def open(self, event: bytes) -> Piece | None:
        """The event's one piece, if it has this envelope."""
        text = event.removeprefix(self.prefix).removesuffix(self.suffix)
        if not text or len(event) - len(text) != len(self.prefix) + len(self.suffix):
            return None
        try:
            return with_text(self.like, orjson.loads(b'"%b"' % text))
        except orjson.JSONDecodeError:
            return None


def lone_piece(frame: Frame) -> Piece | None:
    """The frame's one piece of output, if the next frames may differ from it in that text alone."""
    if len(frame.parts) != 1 or frame.doc is None or frame.doc.get("usage"):
        return None
    part = frame.parts[0]
    if len(part.sent) != 1 or part.choice.get("logprobs"):
        return None
    piece = part.sent[0]
    return piece if isinstance(piece, (Text, Reasoning, CallFragment)) and piece.text else None


def find(raw: bytes, piece: Piece) -> tuple[Envelope, Frame] | None:
    """The envelope around `piece` in `raw`, and a sample frame that has PLACEHOLDER in it."""
    spelled = jsonio.dumps(piece.text)
    if spelled not in raw:
        spelled = json.dumps(piece.text).encode()
    if raw.count(spelled) != 1:
        return None
    before, _, after = raw.partition(spelled)
    envelope = Envelope(before + b'"', b'"' + after, with_text(piece, PLACEHOLDER))
    # Reading the envelope with another text in it proves that the cut is in the right place.
    try:
        sample = parse(envelope.prefix + PLACEHOLDER.encode() + envelope.suffix)
    except ValueError:
        return None
    return (envelope, sample) if lone_piece(sample) == envelope.like else None


def parse(event: bytes) -> Frame:
    return frames.decode(event, jsonio.loads(sse.payload(event) or b""))


def with_text(piece: Piece, text: str) -> Piece:
    if type(piece) is Text:
        return Text(text)
    if isinstance(piece, CallFragment):
        return CallFragment(piece.index, piece.id, piece.name, text)
    return Reasoning(text)
