"""Relays ordinary tokens without parsing them.

An engine wraps each token in the same bytes, its envelope. While the chain promises that a token's text would
come out unchanged, the text is cut from the engine's envelope and put in the client's, still JSON-escaped.
"""

import json
import re
from collections.abc import Callable
from functools import lru_cache

from proxy import frames, jsonio, sse
from proxy.apis.base import PLACEHOLDER, Encoder, Shortcut
from proxy.events import CallArgs, CallFragment, Event, Lane, Reasoning, Text
from proxy.frames import Frame

Piece = Text | Reasoning | CallFragment
_Test = Callable[[bytes], object]

_SHORT_ESCAPES = {'"': '"', "\\": "\\", "/": "/", "\b": "b", "\f": "f", "\n": "n", "\r": "r", "\t": "t"}


class FastLane:
    __slots__ = (
        "_accepts",
        "_envelope",
        "_is_plain",
        "_like",
        "_prefix",
        "_shortcut",
        "_suffix",
        "promise",
        "skipped",
    )

    def __init__(self, prefix: bytes, suffix: bytes, like: Piece, promise: Lane, shortcut: Shortcut) -> None:
        self._prefix, self._suffix, self._envelope = prefix, suffix, len(prefix) + len(suffix)
        self._like = like
        self._is_plain, self._accepts = _text_tests(promise.stops, promise.passes_escapes)
        self._shortcut = shortcut
        self.promise = promise
        self.skipped: list[bytes] = []  # relayed, but not yet seen by the chain

    def relay(self, event: bytes) -> bytes | None:
        """The client's bytes, or None when the event has to be parsed."""
        # These two cost half as much as startswith and endswith.
        text = event.removeprefix(self._prefix).removesuffix(self._suffix)
        if (
            text
            and len(event) - len(text) == self._envelope
            and (self._is_plain(text) or self._accepts(text))
        ):
            self.skipped.append(text)
            return self._shortcut(text)
        return None

    def take_skipped(self) -> Piece:
        text = (b'"%b"' % b"".join(self.skipped)).decode(errors="replace")
        self.skipped.clear()
        return _with_text(self._like, jsonio.loads_text(text))

    def survives(self, frame: Frame) -> bool:
        """Whether the envelope and the encoder's state are still the same after this parsed frame."""
        same_kind = all(_is_output(event, self.promise) for event in frame.parts[0].fixed)
        return same_kind and frame.raw.startswith(self._prefix) and frame.raw.endswith(self._suffix)


def lone_piece(frame: Frame) -> Piece | None:
    """The frame's one piece of output, if the next frames may differ from it in that text alone."""
    if len(frame.parts) != 1 or frame.doc is None or frame.doc.get("usage"):
        return None
    part = frame.parts[0]
    if len(part.sent) != 1 or part.choice.get("logprobs"):
        return None
    piece = part.sent[0]
    return piece if isinstance(piece, (Text, Reasoning, CallFragment)) and piece.text else None


def learn(raw: bytes, piece: Piece, promise: Lane, encoder: Encoder) -> FastLane | None:
    """A lane for events that have the envelope of `raw`, whose output is `piece`."""
    spelled = jsonio.dumps(piece.text)
    if spelled not in raw:
        spelled = json.dumps(piece.text).encode()
    if raw.count(spelled) != 1:
        return None
    before, _, after = raw.partition(spelled)
    prefix, suffix = before + b'"', b'"' + after

    # Reading the envelope with another text in it proves that the cut is in the right place.
    like = _with_text(piece, PLACEHOLDER)
    sample = _read(prefix + PLACEHOLDER.encode() + suffix)
    if sample is None or lone_piece(sample) != like:
        return None
    sample.parts[0].fixed = [_output(promise, PLACEHOLDER)]
    shortcut = encoder.shortcut(sample)
    return shortcut and FastLane(prefix, suffix, like, promise, shortcut)


def _read(event: bytes) -> Frame | None:
    try:
        return frames.decode(event, jsonio.loads(sse.payload(event) or b""))
    except ValueError:
        return None


def _with_text(piece: Piece, text: str) -> Piece:
    if isinstance(piece, CallFragment):
        return CallFragment(piece.index, piece.id, piece.name, text)
    return type(piece)(text)


def _output(promise: Lane, text: str) -> Event:
    if promise.output is CallArgs:
        return CallArgs(promise.call_index, text)
    return Reasoning(text) if promise.output is Reasoning else Text(text)


def _is_output(event: Event, promise: Lane) -> bool:
    if isinstance(event, CallArgs):
        return promise.output is CallArgs and event.index == promise.call_index
    return type(event) is promise.output


@lru_cache(maxsize=256)
def _text_tests(stops: str, passes_escapes: bool) -> tuple[_Test, _Test]:
    """Both pass the inside of a JSON string whose value has none of `stops`. The quicker takes no escape."""
    # The first byte of a stop stands for all of it: a few harmless characters take the slow path too.
    first_bytes = "".join(f"\\x{stop.encode()[0]:02x}" for stop in stops)
    choices = [rf'[^"\\\x00-\x1f{first_bytes}]++']
    if letters := "".join(letter for char, letter in _SHORT_ESCAPES.items() if char not in stops):
        choices.append(rf"\\[{re.escape(letters)}]")
    # Surrogates are left out, because two halves in two events would fuse in the skipped text.
    refused = "|".join(["d[89a-f]", *(f"{ord(stop):04x}" for stop in stops)])
    choices.append(rf"\\u(?i:(?!{refused})[0-9a-f]{{4}})")
    if passes_escapes:
        choices.append(r'\\\\(?:[/bfnrt]|\\["\\])')
    special = frozenset([*b'"\\', *range(32), *(stop.encode()[0] for stop in stops)])
    return special.isdisjoint, re.compile(f"(?:{'|'.join(choices)})++".encode()).fullmatch
