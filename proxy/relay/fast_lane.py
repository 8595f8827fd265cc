"""Relays ordinary tokens without parsing them.

While the chain promises that a token's text would come out unchanged, the text is cut from the engine's
envelope and put in the client's, still JSON-escaped. A stream's memory has gone cold by its next token, so
what counts here is how few objects a token touches.
"""

import re
from collections.abc import Callable
from functools import lru_cache

from proxy.apis.base import PLACEHOLDER, Encoder, Shortcut
from proxy.relay.envelope import Envelope, Piece, with_text
from proxy.wire import jsonio
from proxy.wire.events import CallArgs, Event, Lane, Reasoning, Text
from proxy.wire.frames import Frame

_Test = Callable[[bytes], object]

_SHORT_ESCAPES = {'"': '"', "\\": "\\", "/": "/", "\b": "b", "\f": "f", "\n": "n", "\r": "r", "\t": "t"}


class FastLane:
    __slots__ = (
        "_accepts",
        "_is_plain",
        "_like",
        "_prefix",
        "_shortcut",
        "_skipped_text",
        "_suffix",
        "_wrapping",
        "promise",
        "skipped",
    )

    def __init__(self, envelope: Envelope, promise: Lane, shortcut: Shortcut | None) -> None:
        """With no shortcut, events go out as they came."""
        self._prefix, self._suffix, self._like = envelope.prefix, envelope.suffix, envelope.like
        self._wrapping = len(envelope.prefix) + len(envelope.suffix)
        self._is_plain, self._accepts = _text_tests(promise.stops, promise.passes_escapes)
        self._shortcut = shortcut
        self._skipped_text = bytearray()
        self.skipped = 0  # events that were relayed, but not yet seen by the chain
        self.promise = promise

    def relay(self, event: bytes) -> bytes | None:
        """The client's bytes, or None when the chain has to see the event."""
        # These two cost half as much as startswith and endswith.
        text = event.removeprefix(self._prefix).removesuffix(self._suffix)
        if (
            text
            and len(event) - len(text) == self._wrapping
            and (self._is_plain(text) or self._accepts(text))
        ):
            self._skipped_text += text
            self.skipped += 1
            return event if self._shortcut is None else self._shortcut(text)
        return None

    def take_skipped(self) -> Piece:
        text = self._skipped_text.decode(errors="replace")
        self._skipped_text.clear()
        self.skipped = 0
        return with_text(self._like, jsonio.loads_text(f'"{text}"') if "\\" in text else text)

    def survives(self, frame: Frame) -> bool:
        """Whether the envelope and the encoder's state are still the same after this parsed frame."""
        same_kind = all(_is_output(event, self.promise) for event in frame.parts[0].fixed)
        return same_kind and frame.raw.startswith(self._prefix) and frame.raw.endswith(self._suffix)


def open_lane(envelope: Envelope, sample: Frame, promise: Lane, encoder: Encoder) -> FastLane | None:
    sample.parts[0].fixed = [_output(promise, PLACEHOLDER)]
    shortcut = encoder.shortcut(sample)
    if shortcut is None:
        return None
    return FastLane(envelope, promise, None if shortcut == "as_it_came" else shortcut)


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
