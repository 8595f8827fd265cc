"""Server-sent events as bytes. Nothing is decoded, so U+2028 and cut characters cannot split an event."""

import re
from codecs import BOM_UTF8

DONE = b"data: [DONE]\n\n"
KEEP_ALIVE = b": keep-alive\n\n"

_BLANK_LINE = re.compile(rb"\n\r?\n|\r\r")
_DATA_LINE = re.compile(rb"(\A%b|[\r\n])data:" % BOM_UTF8)
_CR, _LF = b"\r\n"  # `in` finds a number faster than a string


class Splitter:
    """Cuts a byte stream into events, each with its own line ends, so that joining them gives the stream."""

    def __init__(self) -> None:
        self.partial = bytearray()

    def feed(self, data: bytes) -> list[bytes]:
        partial = self.partial
        if not partial and data[-2:] == b"\n\n" and _CR not in data:
            whole = data.split(b"\n\n")
            if not whole.pop():
                return [data] if len(whole) == 1 else [event + b"\n\n" for event in whole]
        searched = max(len(partial) - 2, 0)
        partial += data
        events, start = [], 0
        for end in [blank.end() for blank in _BLANK_LINE.finditer(partial, searched)]:
            events.append(bytes(partial[start:end]))
            start = end
        del partial[:start]
        return events

    def flush(self) -> bytes:
        """The last event, when the stream ended before its blank line."""
        rest = bytes(self.partial)
        self.partial.clear()
        return rest


def payload(event: bytes) -> bytes | None:
    """The event's data; None for a comment."""
    if event[:6] == b"data: " and _LF not in (data := event[6:-2]) and event[-2:] == b"\n\n":
        return data.strip()
    lines = [
        line[5:].strip() for line in event.removeprefix(BOM_UTF8).splitlines() if line.startswith(b"data:")
    ]
    return b"\n".join(lines) if lines else None


def with_payload(event: bytes, data: bytes) -> bytes:
    """The same event with other data; its `event:` and `id:` lines stay."""
    lines_before = b"" if event[:5] == b"data:" else _before_data(event)
    return b"%bdata: %b\n\n" % (lines_before, data)


def _before_data(event: bytes) -> bytes:
    """A comment or an id may hold "data:" too, so only the start of a line counts."""
    found = _DATA_LINE.search(event)
    return event[: found.end(1)] if found else b""


def encode(data: bytes, name: str | None = None) -> bytes:
    if name is None:
        return b"data: %b\n\n" % data
    return b"event: %b\ndata: %b\n\n" % (name.encode(), data)
