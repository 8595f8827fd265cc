"""The client's bytes for events in one known envelope, made without parsing them."""

from typing import Literal

from proxy.apis.base import PLACEHOLDER, Encoder, Shortcut
from proxy.apis.blocks import escaped
from proxy.relay.envelope import Envelope, Piece
from proxy.wire.events import CallArgs, Event, Reasoning, Text
from proxy.wire.frames import Frame

Output = Text | Reasoning | CallArgs

_OTHER_TEXT = "x"  # any but PLACEHOLDER


class Shortcuts:
    """A native API's encoder edits the engine's event, so its edit of a sample is a template for the rest.
    Any other reads only the chain's output, so one sample can stand for every event.
    """

    __slots__ = ("_encoder", "_sample", "_templates", "envelope")

    def __init__(self, envelope: Envelope, sample: Frame, encoder: Encoder, native: bool) -> None:
        self.envelope = envelope
        self._sample = None if native else sample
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
        out, stretch = template(escaped(text)), self.envelope.stretch
        return stretch.fill(out) if stretch else out


def placeholder(kind: type[Output], call_index: int) -> Event:
    if kind is CallArgs:
        return CallArgs(call_index, PLACEHOLDER)
    return Reasoning(PLACEHOLDER) if kind is Reasoning else Text(PLACEHOLDER)


def nothing(text: bytes) -> bytes:
    return b""
