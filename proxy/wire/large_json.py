"""Large JSON, read in a thread in a way that lets the event loop run.

orjson holds the interpreter until it is done, which takes seconds for millions of values.
"""

import os
import re
from typing import Any, NamedTuple

import orjson

from proxy.wire import jsonio

LARGE_BYTES = 1 << 20  # anything smaller is read within a few milliseconds

_STEP_BYTES = 1 << 16
_MOST_VALUES_AT_ONCE = 400_000
_VALUE_BYTES, _CONTAINER_BYTES = 56, 200
_NO_VALUE_FOLLOWS = bytes(byte for byte in range(256) if byte not in b",[{")
_WIDE_ESCAPE = re.compile(rb"\\u(?!00)")

# What an engine sends for each token. The proxy only passes it on.
_PER_TOKEN_FIELD = re.compile(rb'"(?:(?:prompt_)?(?:logprobs|token_ids)|hidden_states)"\s*:\s*(?=[\[{])')
_STRING = rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"'
_LEVELS_AT_ONCE = 4


def _balanced(levels: int) -> bytes:
    nested = rb"|[\[{]%b[\]}]" % _balanced(levels - 1) if levels else b""
    return rb'(?:[^"\[\]{}]++|%b%b)*+' % (_STRING, nested)


_BALANCED = re.compile(_balanced(_LEVELS_AT_ONCE))
_WHOLE_STRING = re.compile(_STRING)


class Size(NamedTuple):
    """An upper estimate of what JSON becomes once it is parsed. Punctuation in strings counts too."""

    values: int
    value_bytes: int
    text_bytes: int


def measure(data: bytes) -> Size:
    values = commas = 0
    is_wide = False
    for start in range(0, len(data), _STEP_BYTES):
        piece = data[start : start + _STEP_BYTES]
        marks = piece.translate(None, _NO_VALUE_FOLLOWS)
        values += len(marks)
        commas += marks.count(b",")
        is_wide = is_wide or not piece.isascii() or bool(_WIDE_ESCAPE.search(piece))
    # One emoji makes each character of its string take four bytes.
    text_bytes = len(data) * (4 if is_wide else 1)
    return Size(values, commas * _VALUE_BYTES + (values - commas) * _CONTAINER_BYTES, text_bytes)


def loads(data: bytes) -> Any:
    """As jsonio.loads."""
    if len(data) > LARGE_BYTES and measure(data).values > _MOST_VALUES_AT_ONCE:
        return jsonio.loads_slowly(data)
    return jsonio.loads(data)


def loads_reply(data: bytes) -> Any:
    """As `loads`, but a reply's per-token fields stay bytes, which jsonio.dumps writes as they came."""
    label = os.urandom(12).hex()
    kept: dict[str, orjson.Fragment] = {}
    rest, position = [], 0
    while field := _PER_TOKEN_FIELD.search(data, position):
        start, name = field.end(), f"{label}{len(kept)}"
        end = _end_of_container(data, start)
        kept[name] = orjson.Fragment(data[start:end])
        rest += [data[position:start], jsonio.dumps(name)]
        position = end
    doc = loads(b"".join([*rest, data[position:]]))
    choices = doc.get("choices") if type(doc) is dict else None
    for holder in [doc, *choices] if type(choices) is list else ():
        if type(holder) is dict:
            holder |= {key: kept.pop(own) for key, own in holder.items() if type(own) is str and own in kept}
    # Anywhere else, such as in a call's arguments, the fixers have to see the value.
    return loads(data) if kept else doc


def _end_of_container(data: bytes, start: int) -> int:
    """Raises ValueError if the list or object at `start` has no end."""
    depth, position = 1, start + 1
    while depth:
        skipped = _BALANCED.match(data, position, position + _STEP_BYTES)
        assert skipped
        position = skipped.end()
        mark = data[position : position + 1]
        if not mark:
            raise ValueError("a list or object has no end")
        if mark == b'"':
            string = _WHOLE_STRING.match(data, position)
            if string is None:
                raise ValueError("a string has no end")
            position = string.end()
        else:
            depth += (mark in b"[{") - (mark in b"]}")
            position += 1
    return position
