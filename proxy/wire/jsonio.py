"""JSON that survives a round trip: orjson where it is exact, a slower path where it is not.

orjson refuses a BOM, lone surrogates and -Infinity, and reads integers beyond 64 bits as floats.
Real traffic has all four.
"""

import json
import math
import re
from typing import Any, Self

import orjson

JsonObject = dict[str, Any]

MOST_DEPTH = 254  # what orjson writes

_DIGITS_AS_ZERO = bytes(48 if 48 <= byte <= 57 else 32 for byte in range(256))
_LONG_RUN = b"0" * 19
_SHORT = 1024  # as most events are: sampling them costs more than reading them whole
_SAMPLE_STEP = 6  # 19 digits in a row hold at least three samples in a row
_SAMPLES_AT_ONCE = 64
# Where a value may start, an integer that may not fit in 64 bits. A string can hold the same bytes.
_HUGE_INT = re.compile(rb"(?<![^\s:,\[])(?:-\d{19}|\d{20})")
_LONGEST_INT = 4000  # int() is quadratic, and refuses more than 4300 digits


class VerbatimNumber(float):
    """A number that Python cannot hold, written back as it was read."""

    source: str

    def __new__(cls, source: str) -> Self:
        number = super().__new__(cls, source)
        number.source = source
        return number


def loads(data: bytes) -> Any:
    """Raises ValueError, whose text gives a position and never the data."""
    has_few_digits = len(data) < _SHORT and data.translate(_DIGITS_AS_ZERO).find(_LONG_RUN) < 0
    if has_few_digits or not _may_hold_huge_int(data):
        try:
            return orjson.loads(data)
        except orjson.JSONDecodeError:
            pass
    return loads_slowly(data)


def loads_slowly(data: bytes) -> Any:
    """As `loads`. It calls Python for each number and object, and other threads may run then."""
    try:
        text = data.decode("utf-8-sig", "surrogatepass")
        return json.loads(
            text,
            parse_int=_read_int,
            parse_float=_read_float,
            parse_constant=VerbatimNumber,
            object_hook=lambda read: read,
        )
    except UnicodeDecodeError as error:
        raise ValueError(f"invalid UTF-8 at byte {error.start}") from None
    except RecursionError:
        raise ValueError("nested too deeply") from None


def loads_text(text: str) -> Any:
    return loads(text.encode("utf-8", "surrogatepass"))


def dumps(value: Any) -> bytes:
    try:
        return orjson.dumps(value)
    except TypeError:
        return _dumps_exactly(value)


def dumps_shallow(value: Any) -> bytes:
    """Raises ValueError beyond MOST_DEPTH, so that no later walk of the value runs out of stack."""
    try:
        return orjson.dumps(value)
    except TypeError:
        level = [value]
        for _ in range(MOST_DEPTH):
            groups = [each.values() if isinstance(each, dict) else each for each in level]
            if not (level := [item for group in groups for item in group if isinstance(item, dict | list)]):
                return _dumps_exactly(value)
        raise ValueError(f"nested more than {MOST_DEPTH} levels deep") from None


def dumps_text(value: Any) -> str:
    return dumps(value).decode()


def _may_hold_huge_int(data: bytes) -> bool:
    """Reads only the stretches where three samples in a row are digits."""
    # A bytearray is sliced and translated in half the time.
    samples = bytearray(data)[::_SAMPLE_STEP].translate(_DIGITS_AS_ZERO)
    hit = samples.find(b"000")
    while hit >= 0:
        start, end = max(hit - 1, 0) * _SAMPLE_STEP, (hit + _SAMPLES_AT_ONCE + 3) * _SAMPLE_STEP
        run = bytearray(data[start:end]).translate(_DIGITS_AS_ZERO).find(_LONG_RUN)
        if run >= 0 and _HUGE_INT.search(data, start, end):
            return True
        hit = samples.find(b"000", hit + _SAMPLES_AT_ONCE)
    return False


def _read_int(source: str) -> int | float:
    return int(source) if len(source) <= _LONGEST_INT else VerbatimNumber(source)


def _read_float(source: str) -> float:
    number = float(source)
    return number if math.isfinite(number) else VerbatimNumber(source)


def _dumps_exactly(value: Any) -> bytes:
    if isinstance(value, dict):
        return b"{%b}" % b",".join([b"%b:%b" % (dumps(key), dumps(item)) for key, item in value.items()])
    if isinstance(value, list | tuple):
        return b"[%b]" % b",".join([dumps(item) for item in value])
    if isinstance(value, VerbatimNumber):
        return value.source.encode()
    return json.dumps(value).encode()
