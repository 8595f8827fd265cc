"""Guesses at the `[calls]` table of a profile, from where the placeholders land. The proof picks one.

before  = SECTION_OPEN CALL_OPEN
between = CALL_CLOSE SEPARATOR CALL_OPEN
after   = CALL_CLOSE SECTION_CLOSE
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from proxy.learning.outputs import Outputs
from proxy.learning.probes import (
    ANSWER,
    CALL,
    IDS,
    KEY,
    NAME,
    NUMBER,
    NUMBER_KEY,
    OTHER_CALL,
    OTHER_KEY,
    OTHER_NAME,
    OTHER_VALUE,
    VALUE,
    Call,
)
from proxy.learning.text import (
    between,
    first_tag,
    leading_space,
    shared_end,
    shared_start,
    split_markers,
    trailing_space,
)
from proxy.wire.jsonio import JsonObject

_ATTRIBUTE = re.compile(r"""([\w-]+)=["']([^"']*)["']""")
_ATTRIBUTES = r"""(?:\s*[\w-]+=["'][^"']*["'])*"""
# The two sides of a name or a key that is an attribute, with any other attributes of its tag.
_UP_TO_ATTRIBUTE = re.compile(rf"""(.*?\s){_ATTRIBUTES}\s*([\w-]+)=["']""", re.DOTALL)
_AFTER_ATTRIBUTE = re.compile(rf"""["']{_ATTRIBUTES}\s*(.+)""", re.DOTALL)
_COUNT = re.compile(r"""(?<==["'])\d+(?=["'])""")
_WIDE_CALL = Call(NAME, {KEY: VALUE, OTHER_KEY: OTHER_VALUE, NUMBER_KEY: NUMBER})

_CONTROL_TOKEN = re.compile(r"<[|｜]|[|｜]>|\[[A-Z_]+\]")

_DECODER = json.JSONDecoder()
_ID = IDS[0]


def tagged_tables(text: str, outputs: Outputs) -> Iterator[JsonObject]:
    """`text` holds one or two calls of one parameter each."""
    text = _COUNT.sub("0", text)
    wide = _COUNT.sub("0", outputs.after_reasoning(calls=[_WIDE_CALL]))
    if not re.search(f"{NAME}.*{KEY}.*{VALUE}.*{OTHER_KEY}.*{NUMBER}", wide, re.DOTALL):
        return
    after_name, after_key = between(text, NAME, KEY), between(wide, KEY, VALUE)
    after_value = between(wide, VALUE, OTHER_KEY)
    has_two = OTHER_NAME in text
    after = text.rpartition(OTHER_VALUE if has_two else VALUE)[2]

    key_open = shared_end(after_name, after_value).lstrip()
    gap = after_value.removesuffix(key_open)
    value_close = shared_start(gap, after).rstrip() or gap
    separator = gap.removeprefix(value_close).lstrip()
    name_close = after_name.removesuffix(key_open)
    table: JsonObject = {"shape": "tagged"}

    padding = trailing_space(after_key)
    if padding and padding != after_key and leading_space(value_close) == padding != value_close:
        table["value-padding"] = padding
        after_key = after_key.removesuffix(padding)
    as_attribute = _attribute(key_open, after_key)
    if as_attribute:
        typed = between(wide, OTHER_VALUE, str(NUMBER)).replace(NUMBER_KEY, OTHER_KEY)
        table |= _type_keys(between(wide, VALUE, OTHER_VALUE), typed)
        key_open, table["key-attribute"], after_key = as_attribute
    key_close = first_tag(after_key) or (">" if as_attribute and after_key.startswith(">") else after_key)
    value_open = after_key.removeprefix(key_close).lstrip()
    table |= {
        "key-open": [key_open, separator + key_open] if separator else [key_open],
        "key-close": key_close,
        **({"value-open": value_open} if value_open else {}),
        "value-close": value_close.removeprefix(table.get("value-padding", "")),
    }

    before = text.partition(NAME)[0]
    calls_gap = between(text, VALUE, OTHER_NAME).removeprefix(value_close) if has_two else None
    for framing in framings(before, calls_gap, after.removeprefix(value_close)):
        openers = framing["call-open"]
        names = {"name-close": name_close.strip() or "\n"}
        if found := _attribute(openers[0], name_close.rstrip()):
            opener, names["name-attribute"], names["name-close"] = found
            framing["call-open"] = [each.removesuffix(openers[0]) + opener for each in openers]
        yield table | framing | names


def _attribute(before: str, after: str) -> tuple[str, str, str] | None:
    """The tag's opener, the attribute's name and the tag's end, if the text between these is an attribute."""
    start, end = _UP_TO_ATTRIBUTE.fullmatch(before), _AFTER_ATTRIBUTE.fullmatch(after)
    return (start[1], start[2], end[1]) if start and end else None


def _type_keys(of_text: str, of_number: str) -> JsonObject:
    """The attribute in which the tags of a text and of a number differ."""
    number = dict(_ATTRIBUTE.findall(of_number))
    for name, value in _ATTRIBUTE.findall(of_text):
        if number.get(name, value) != value:
            return {"type-attribute": name, "text-type": value}
    return {}


def framings(before: str, between: str | None, after: str) -> Iterator[JsonObject]:
    """Each likely reading, as a profile's keys. `between` is None if the template prints only one call."""
    before, after = before.lstrip(), after.rstrip()
    if not before:
        return
    if between is None:
        between = after + before
    call_open = shared_end(before, between).lstrip()
    gap = between.removesuffix(call_open)
    call_close = shared_start(gap, after).rstrip()
    separator = gap.removeprefix(call_close)
    section_open = before.removesuffix(call_open).strip()
    section_close = after.removeprefix(call_close).strip()
    call_close = call_close.strip()
    if not call_open.strip():  # one pair of markers holds all the calls
        yield _keys("", before, after.strip(), "", separator if separator.isspace() else "")
        return
    outer, closers = first_tag(call_open), split_markers(call_close)
    inner = call_open.removeprefix(outer).lstrip()
    if outer and inner.startswith("<") and len(closers) > 1 and not (section_open or separator.strip()):
        # Each call has a section of its own. Read as two markers, any whitespace may lie between them.
        inner_close = call_close.removesuffix(closers[-1]).strip()
        if not section_close:
            yield _keys(outer, inner, inner_close, closers[-1], separator)
    yield _keys(section_open, call_open, call_close, section_close, separator)


def _keys(
    section_open: str, call_open: str, call_close: str, section_close: str, separator: str
) -> JsonObject:
    # Readers take only whitespace between calls, so any other separator is part of a second opener.
    openers = [call_open, separator.lstrip() + call_open] if separator.strip() else [call_open]
    keys = {
        "section-open": section_open,
        "call-open": openers,
        "call-close": call_close,
        "section-close": section_close,
        "separator": separator,
    }
    return {key: value for key, value in keys.items() if value} | {
        "control-tokens": bool(_CONTROL_TOKEN.search(section_open or call_open))
    }


class _Found(NamedTuple):
    start: int
    end: int
    value: JsonObject


def call_tables(outputs: Outputs) -> Iterator[JsonObject]:
    text = outputs.after_reasoning(calls=[CALL, OTHER_CALL])
    if OTHER_NAME not in text:
        text = outputs.after_reasoning(calls=[CALL])
    text = text.replace(IDS[1], _ID)
    beside_text = outputs.after_reasoning(ANSWER, [CALL]).partition(ANSWER)[2]
    lead = {"lead": space} if NAME in beside_text and (space := leading_space(beside_text)) else {}
    tables = chain(_json(text), _named_json(text), _python(text), _braced(text), tagged_tables(text, outputs))
    return (table | lead for table in tables)


def _objects(text: str) -> Iterator[_Found]:
    """Every JSON object in the text, inner ones too."""
    for brace in re.finditer("{", text):
        with suppress(ValueError):
            value, end = _DECODER.raw_decode(text, brace.start())
            yield _Found(brace.start(), end, value)


def _around(text: str, spans: list[tuple[int, int]]) -> tuple[str, str | None, str]:
    gap = text[spans[0][1] : spans[1][0]] if len(spans) > 1 else None
    return text[: spans[0][0]], gap, text[spans[-1][1] :]


def _arguments_key(found: JsonObject, call: Call) -> str | None:
    spellings = (
        call.arguments,
        json.dumps(call.arguments),
        json.dumps(call.arguments, separators=(",", ":")),
    )
    return next((key for key, value in found.items() if value in spellings), None)


def _json(text: str) -> Iterator[JsonObject]:
    found = [
        each
        for call in (CALL, OTHER_CALL)
        for each in _objects(text)
        if call.name in (*each.value, *each.value.values()) and _arguments_key(each.value, call)
    ]
    if not found:
        return
    first = found[0].value
    arguments_key = _arguments_key(first, CALL)
    name_key = next((key for key, value in first.items() if value == NAME), "")
    table: JsonObject = {"shape": "json"}
    if not name_key:
        table["name-as-key"] = True
    else:
        keys = {"name": name_key, "arguments": arguments_key}
        table |= {f"{usual}-key": key for usual, key in keys.items() if key != usual}
        if others := [key for key in first if key not in (name_key, arguments_key)]:
            table["id-key"] = next((key for key in others if key not in ("id", "type")), others[0])
    before, gap, after = _around(text, [(each.start, each.end) for each in found])
    if before.rstrip().endswith("[") and after.lstrip().startswith("]"):
        before, after = before.rstrip()[:-1], after.lstrip()[1:]
        table["listed"] = True
        gap = None if gap is None or gap.strip() == "," else gap.strip()[1:-1]
    if padding := trailing_space(before):
        table["padding"] = padding
    for framing in framings(before.rstrip(), gap and gap.removesuffix(padding), after):
        yield table | framing


def _named_json(text: str) -> Iterator[JsonObject]:
    spans, headers = [], []
    for call in (CALL, OTHER_CALL):
        start = text.find(call.name)
        for each in _objects(text):
            if each.value == call.arguments and 0 <= start < each.start:
                spans.append((start, each.end))
                headers.append(text[start + len(call.name) : each.start])
    if not spans:
        return
    before, gap, after = _around(text, spans)
    table: JsonObject = {"shape": "named-json"}
    opener, prefix = headers[0], ""
    if before.endswith("functions.") and opener.startswith(":0"):
        table |= {"name-prefix": "functions.", "numbered": True}
        opener, prefix = opener[2:], "functions."
    elif _ID in before:
        table["id-close"] = before.rpartition(_ID)[2]
        prefix = _ID + table["id-close"]
    elif _ID in opener or len(set(headers)) > 1:  # an id or a count follows the name
        table["id-open"], opener = re.split(rf"{_ID}|\d+|$", opener + " ", maxsplit=1)
        opener = opener[:-1]
    table["arguments-open"] = opener or " "
    fence = leading_space(after) + "```"
    if "```" in opener and after.startswith(fence):
        table["arguments-close"] = fence
        gap, after = gap and gap.removeprefix(fence), after.removeprefix(fence)
    for framing in framings(before.removesuffix(prefix), gap and gap.removesuffix(prefix), after):
        yield table | framing


def _spans(text: str, before: str, after: str) -> list[tuple[int, int]]:
    """Of each call, given the patterns for what lies between its name and its value, and behind that."""
    found = (re.search(call.name + before + call.arguments[KEY] + after, text) for call in (CALL, OTHER_CALL))
    return [match.span() for match in found if match]


def _python(text: str) -> Iterator[JsonObject]:
    spans = _spans(text, rf"""\(\s*{KEY}\s*=\s*["']""", r"""["'],?\s*\)""")
    if not spans:
        return
    before, gap, after = _around(text, spans)
    if before.rstrip().endswith("[") and after.lstrip().startswith("]"):
        section = {"section-open": before.rstrip()[:-1].strip(), "section-close": after.lstrip()[1:].strip()}
        yield {"shape": "python"} | {key: marker for key, marker in section.items() if marker}
    for framing in framings(before, gap, after):
        yield {"shape": "python-lines"} | framing


def _braced(text: str) -> Iterator[JsonObject]:
    quote = between(text, f"{NAME}{{{KEY}:", VALUE).strip()
    if quote and (spans := _spans(text, rf"\{{{KEY}:\s*{re.escape(quote)}", re.escape(quote + "}"))):
        for framing in framings(*_around(text, spans)):
            yield {"shape": "braced", "quote": quote} | framing
