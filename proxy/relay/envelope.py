"""An engine wraps each token of a choice in the same bytes, its envelope, but for a few values."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

import orjson

from proxy.apis.base import PLACEHOLDER
from proxy.events import CallFragment, Reasoning, Text
from proxy.request.record import Record
from proxy.wire import frames, jsonio, sse
from proxy.wire.frames import Frame
from proxy.wire.jsonio import JsonObject

# The client gets these as they are. Usage, which is also recorded, is the only one outside a choice.
_KEY = re.compile(rb'"(usage|logprobs|token_ids|avg_decoded_tokens_per_iter)": ?+(?!null)')
_GAP = b"\1"  # where a value goes in the client's bytes; JSON never holds this byte raw
_CR, _LF, _BACKSLASH = b"\r\n\\"
_NOT_STRUCTURE = bytes(byte for byte in range(256) if byte not in b'"\\[]{}')
_read_value = json.JSONDecoder().raw_decode

Piece = Text | Reasoning | CallFragment  # the output that one streamed event carries


class VaryingValues:
    """JSON values with fixed bytes between them. Each is proved to be one value, so it can hide nothing.

    Parsing is the proof. Logprobs are dear to parse, so it also counts for later ones whose quotes and
    brackets come in the same order: those can differ only within their strings and numbers.
    """

    __slots__ = ("_has_logprobs", "_keys", "_proved", "_record", "_separators", "_values", "lead")

    def __init__(self, keys: list[str], leads: list[bytes], record: Record | None) -> None:
        """`leads` are the bytes before each value. The first begins with the quote that ends the text."""
        self._keys = keys
        self.lead, *self._separators = leads
        self._record = record if keys[-1] == "usage" else None  # outside the choice, so after its values
        self._values: Sequence[bytes] = ()  # of the latest event
        self._has_logprobs = keys[0] == "logprobs"
        self._proved: bytes | None = None  # their quotes and brackets

    def read(self, data: bytes) -> bool:
        """Whether `data`, which follows `lead`, holds these values. If so, their usage is recorded."""
        if _LF in data or _CR in data:  # blank in JSON, but they end a line of the event
            return False
        values = self._split(data) if self._separators else (data,)
        structure = values[0].translate(None, _NOT_STRUCTURE) if self._has_logprobs else b""
        is_proved = structure == self._proved
        try:
            for value in values[1:] if is_proved else values:
                if (parsed := orjson.loads(value)) is None:  # a frame with nothing else to say is dropped
                    return False
        except orjson.JSONDecodeError:
            return False
        # Without its letter, an escape could pass for that of a quote.
        if structure and not is_proved and _BACKSLASH not in structure:
            self._proved = structure
        if self._record is not None and type(parsed) is dict:
            self._record.usage = parsed
        self._values = values
        return True

    def fill(self, out: bytes) -> bytes:
        """Puts the values that were last read in the gaps of the client's bytes."""
        for value in self._values:
            out = out.replace(_GAP, value, 1)
        return out

    def numbered(self) -> bytes:
        """The lead and the separators, with 0, 1, 2 for the values."""
        return b"".join(b"%b%d" % (lead, at) for at, lead in enumerate([self.lead, *self._separators]))

    def leave_gaps(self, sample: Frame) -> bool:
        """Puts a gap for each value of a `numbered` frame. False if one is not where it belongs."""
        for at, key in enumerate(self._keys):
            holder: JsonObject = (sample.doc or {}) if key == "usage" else sample.parts[0].choice
            if holder.get(key) != at:
                return False
            holder[key] = orjson.Fragment(_GAP)
        return True

    def _split(self, data: bytes) -> list[bytes]:
        values = []
        for separator in self._separators:
            value, _, data = data.partition(separator)
            values.append(value)
        return [*values, data]


def cut_varying(tail: bytes, record: Record | None) -> tuple[VaryingValues | None, bytes]:
    """The varying values in what follows an event's text, and the bytes after them. Raises ValueError."""
    keys, leads = [], []
    while found := _KEY.search(tail):
        keys.append(found[1].decode())
        leads.append(tail[: found.end()])
        tail = tail[_read_value(tail.decode("latin-1"), found.end())[1] :]
    return VaryingValues(keys, leads, record) if keys else None, tail


@dataclass(slots=True)
class Envelope:
    prefix: bytes  # up to the text's opening quote
    suffix: bytes
    like: Piece
    varying: VaryingValues | None = None  # between the text and the suffix

    def open(self, event: bytes) -> Piece | None:
        """The event's one piece, if it has this envelope."""
        text = event.removeprefix(self.prefix).removesuffix(self.suffix)
        if len(event) - len(text) != len(self.prefix) + len(self.suffix):
            return None
        if varying := self.varying:
            text, _, values = text.partition(varying.lead)
        try:
            value = orjson.loads(b'"%b"' % text)
        except orjson.JSONDecodeError:
            return None
        return with_text(self.like, value) if value and (not varying or varying.read(values)) else None

    def sample(self, text: str = PLACEHOLDER) -> Frame:
        """A frame with this text, and gaps for the values. Raises ValueError if the cuts are misplaced."""
        values = self.varying.numbered() if self.varying else b""
        frame = parse(self.prefix + text.encode() + values + self.suffix)
        if lone_piece(frame) != with_text(self.like, text):
            raise ValueError("the text is elsewhere")
        if frame.doc and type(frame.doc.get("usage")) is dict:
            raise ValueError("the usage is outside the varying values")
        if self.varying and not self.varying.leave_gaps(frame):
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
            varying, suffix = cut_varying(b'"' + after, record)
            envelope = Envelope(before + b'"', suffix, with_text(piece, PLACEHOLDER), varying=varying)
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
