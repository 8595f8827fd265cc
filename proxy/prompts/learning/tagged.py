"""Guesses at the markers of calls that have a tag for each parameter."""

import re
from collections.abc import Iterator

from proxy.prompts.learning.framing import framings
from proxy.prompts.learning.outputs import Outputs
from proxy.prompts.learning.probes import (
    KEY,
    NAME,
    NUMBER,
    NUMBER_KEY,
    OTHER_KEY,
    OTHER_NAME,
    OTHER_VALUE,
    VALUE,
    Call,
)
from proxy.prompts.learning.text import (
    between,
    first_tag,
    leading_space,
    shared_end,
    shared_start,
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
