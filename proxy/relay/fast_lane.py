"""Relays ordinary tokens without parsing them.

While the chain promises that a token's text would come out unchanged, the text is cut from the engine's
envelope and put in the client's, still JSON-escaped. A stream's memory has gone cold by its next token, so
what counts here is how few objects a token touches.

The chain sees the skipped text in one piece before its next event. A token misses the lane if its event has
a changing field that `envelope` does not know.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from string import punctuation
from typing import Literal

import orjson

from proxy.apis.base import PLACEHOLDER, Encoder, Shortcut
from proxy.apis.blocks import escaped, unescaped
from proxy.events import CallArgs, Event, Lane, Reasoning, Text
from proxy.relay.envelope import Envelope, Piece, with_text
from proxy.wire.frames import Frame

_Test = Callable[[bytes], object]
_Match = Callable[[bytes], re.Match[bytes] | None]

_MOST_SKIPPED_BYTES = 1024  # then the chain sees them, so that a loop is found soon
_SHORT_ESCAPES = {'"': '"', "\\": "\\", "/": "/", "\b": "b", "\f": "f", "\n": "n", "\r": "r", "\t": "t"}

Output = Text | Reasoning | CallArgs

_OTHER_TEXT = "x"  # any but PLACEHOLDER


class FastLane:
    __slots__ = (
        "_accepts",
        "_is_plain",
        "_like",
        "_prefix",
        "_room",
        "_shortcut",
        "_silent",
        "_skipped_text",
        "_suffix",
        "_tail",
        "_varying",
        "_wrapping",
        "promise",
        "skipped",
    )

    def __init__(
        self,
        envelope: Envelope,
        promise: Lane,
        shortcut: Shortcut | Literal["as_it_came"] | None,
        silent: Shortcut | None = None,
    ) -> None:
        """With no shortcut, events go out as they came. `silent` is for one whose whole text is held."""
        self._prefix, self._suffix, self._like = envelope.prefix, envelope.suffix, envelope.like
        self._wrapping = len(envelope.prefix) + len(envelope.suffix)
        self._is_plain, self._accepts = _text_tests(
            promise.stops, promise.passes_escapes, promise.holds, promise.withheld_chars > 0
        )
        self._tail = b""  # a held newline, or half an escape or stop, to be judged again with the next text
        self._varying = envelope.varying
        self._shortcut = None if shortcut == "as_it_came" else shortcut
        self._silent = silent
        self._skipped_text = bytearray()
        self._room = min(promise.withheld_chars or _MOST_SKIPPED_BYTES, _MOST_SKIPPED_BYTES)
        self.skipped = 0  # events that were relayed, but not yet seen by the chain
        self.promise = promise

    def relay(self, event: bytes) -> bytes | None:
        """The client's bytes, or None when the chain has to see the event."""
        # These two cost half as much as startswith and endswith.
        text = event.removeprefix(self._prefix).removesuffix(self._suffix)
        if len(event) - len(text) != self._wrapping:
            return None
        if (varying := self._varying) is not None:
            text, _, values = text.partition(varying.lead)
        if len(self._skipped_text) + len(text) > self._room:
            return None
        output, tail, shortcut = text, self._tail, self._shortcut
        if tail or not self._is_plain(text):
            output, tail = self._promised(text)
        if not output and not (text and tail and (shortcut := self._silent)):
            return None
        if varying is not None and not varying.read(values):
            return None
        self._tail = tail
        self._skipped_text += text
        self.skipped += 1
        if shortcut is None:
            return event
        out = shortcut(output)
        return varying.fill(out) if varying is not None and out else out

    def _promised(self, text: bytes) -> tuple[bytes, bytes]:
        """The chain's output for a text, or nothing if its promise does not say. And the new tail."""
        match = self._accepts(self._tail + text)
        if match is None:
            return b"", b""
        if self.promise.holds:
            text = match[1]
        if self.promise.quotes and b"\\" in text:
            try:
                text = orjson.dumps(orjson.loads(b'"%b"' % text))[1:-1]  # as the chain spells escapes
            except orjson.JSONDecodeError:
                return b"", b""
            text = text.replace(b"\\", b"\\\\").replace(b'"', b'\\"')
        return text, match[2]

    def take_skipped(self) -> Piece:
        text = unescaped(self._skipped_text)
        self._skipped_text.clear()
        self.skipped = 0
        return with_text(self._like, text)


class BacklogLane(FastLane):
    """For a call that the engine parsed and that waits. Its events are kept, to go out as they came."""

    __slots__ = ("events", "outputs")

    def __init__(self, envelope: Envelope, promise: Lane, silent: Shortcut) -> None:
        super().__init__(envelope, promise, silent, silent)
        self.events: list[bytes] = []
        self.outputs: list[bytes] = []

    def relay(self, event: bytes) -> bytes | None:
        if (out := FastLane.relay(self, event)) is None:
            return None
        self.events.append(event)
        self.outputs.append(out)
        return b""


@lru_cache(maxsize=256)
def _text_tests(
    pairs: frozenset[str], passes_escapes: bool, holds: str, withheld: bool
) -> tuple[_Test, _Match]:
    """Both pass the inside of a JSON string whose value has none of a lane's stops.

    The quicker takes no escape. The other has two groups: the text before its tail, and the tail.
    """
    stops = "".join(pair[0] for pair in pairs)
    choices, tails = [_characters_but(stops)], []
    for first in set(stops) - pairs:
        if first in punctuation and first not in _SHORT_ESCAPES:
            seconds = "".join(pair[1] for pair in pairs if pair[0] == first)
            choices.append(f"{re.escape(first)}(?={_characters_but(seconds)})")
            if withheld:  # nothing comes out, whether or not the chain holds it
                tails.append(re.escape(first))
    # Surrogates are left out, because two halves in two events would fuse in the skipped text.
    refused = "|".join(["d[89a-f]", *(f"{ord(stop):04x}" for stop in stops + holds)])
    choices.append(rf"\\u(?i:(?!{refused})[0-9a-f]{{4}})")
    if passes_escapes:
        choices.append(r'\\\\(?:[/bfnrt]|\\["\\])')
        tails.append(r"\\\\")
    elif holds == "\n" and holds not in stops:
        tails.append(r"\\n")
    tail = "|".join(tails)
    body = rf"(?:(?!(?:{tail})\Z)(?:{'|'.join(choices)}))*+"
    special = frozenset([*b'"\\', *range(32), *(stop.encode()[0] for stop in stops)])
    return special.isdisjoint, re.compile(f"({body})(|{tail})".encode()).fullmatch


def _characters_but(refused: str) -> str:
    """A pattern. The first byte of a character stands for all of it, so a few harmless ones fail too."""
    first_bytes = "".join(f"\\x{char.encode()[0]:02x}" for char in refused)
    letters = "".join(letter for char, letter in _SHORT_ESCAPES.items() if char not in refused)
    return rf'[^"\\\x00-\x1f{first_bytes}]++' + (rf"|\\[{re.escape(letters)}]" if letters else "")


class Shortcuts:
    """A native API's encoder edits the engine's event, so its edit of a sample is a template for the rest.
    Any other reads only the chain's output, so one sample can stand for every event.
    """

    __slots__ = ("_encoder", "_sample", "_templates", "_unedited", "envelope")

    def __init__(self, envelope: Envelope, sample: Frame, encoder: Encoder, native: bool) -> None:
        self.envelope = envelope
        self._sample = None if native else sample
        self._unedited = [sample] if native else []
        self._encoder = encoder
        self._templates: dict[object, Shortcut | Literal["as_it_came"] | None] = {}

    def get(
        self, kind: type[Output] | None, call_index: int = 0, changed: bool = False
    ) -> Shortcut | Literal["as_it_came"] | None:
        """For events that become one event of this kind, or none. `changed`: with another text."""
        if (template := self._templates.get(key := (kind, call_index, changed))) is not None:
            return template
        if self._sample and kind is None:
            return nothing
        if self._unedited and not changed:
            sample = self._unedited.pop()
        else:
            sample = self._sample or self.envelope.sample(_OTHER_TEXT if changed else PLACEHOLDER)
        sample.parts[0].fixed = [placeholder(kind, call_index)] if kind else []
        shortcut = self._encoder.shortcut(sample)
        if self._sample is None:
            self._templates[key] = shortcut
        return shortcut

    def write(self, event: bytes, piece: Piece, fixed: list[Event]) -> bytes | None:
        """For the event that the envelope last opened. None if it must be parsed."""
        if sample := self._sample:
            sample.parts[0].fixed = fixed
            return self._encoder.frame(sample) if fixed else b""
        if not fixed:
            text, template = "", self.get(None)
        elif len(fixed) == 1 and isinstance(only := fixed[0], (CallArgs, Text, Reasoning)):
            text = only.text
            # Content that becomes arguments is rewritten whatever its text, so it shares the lane's template.
            changed = text != piece.text and not (type(only) is CallArgs and type(piece) is Text)
            template = self.get(type(only), only.index if type(only) is CallArgs else 0, changed)
        else:
            return None
        if template is None or template == "as_it_came":
            return template and event
        out, varying = template(escaped(text)), self.envelope.varying
        return varying.fill(out) if varying else out


def placeholder(kind: type[Output], call_index: int) -> Event:
    if kind is CallArgs:
        return CallArgs(call_index, PLACEHOLDER)
    return Reasoning(PLACEHOLDER) if kind is Reasoning else Text(PLACEHOLDER)


def nothing(text: bytes) -> bytes:
    return b""
