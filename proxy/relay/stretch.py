"""The part of an envelope that changes with each token: usage, logprobs and the like."""

import json
import re
from collections.abc import Sequence

import orjson

from proxy.request.record import Record
from proxy.wire.frames import Frame
from proxy.wire.jsonio import JsonObject

# The client gets these as they are. Usage, which is also recorded, is the only one outside a choice.
_KEY = re.compile(rb'"(usage|logprobs|token_ids|avg_decoded_tokens_per_iter)": ?+(?!null)')
_GAP = b"\1"  # where a value goes in the client's bytes; JSON never holds this byte raw
_CR, _LF = b"\r\n"
_read_value = json.JSONDecoder().raw_decode


class Stretch:
    """JSON values with fixed bytes between them. Each is proved to be one value, so it can hide nothing."""

    __slots__ = ("_keys", "_record", "_separators", "_values", "lead")

    def __init__(self, keys: list[str], leads: list[bytes], record: Record | None) -> None:
        """`leads` are the bytes before each value. The first begins with the quote that ends the text."""
        self._keys = keys
        self.lead, *self._separators = leads
        self._record = record if keys[-1] == "usage" else None  # outside the choice, so after its values
        self._values: Sequence[bytes] = ()  # of the latest event

    def read(self, data: bytes) -> bool:
        """Whether `data`, which follows `lead`, is this stretch. If so, its usage is recorded."""
        if _LF in data or _CR in data:  # blank in JSON, but they end a line of the event
            return False
        values = self._split(data) if self._separators else (data,)
        try:
            for value in values:
                if (parsed := orjson.loads(value)) is None:  # a frame with nothing else to say is dropped
                    return False
        except orjson.JSONDecodeError:
            return False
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
        """The stretch with its lead, and 0, 1, 2 for its values."""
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


def cut_stretch(tail: bytes, record: Record | None) -> tuple[Stretch | None, bytes]:
    """The stretch in what follows an event's text, and the bytes after it. Raises ValueError."""
    keys, leads = [], []
    while found := _KEY.search(tail):
        keys.append(found[1].decode())
        leads.append(tail[: found.end()])
        tail = tail[_read_value(tail.decode("latin-1"), found.end())[1] :]
    return Stretch(keys, leads, record) if keys else None, tail
