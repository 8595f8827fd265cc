"""Guesses at the `[calls]` table of a profile, from where the placeholders land. The proof picks one."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from proxy.prompts.learning.framing import framings
from proxy.prompts.learning.outputs import Outputs
from proxy.prompts.learning.probes import (
    ANSWER,
    CALL,
    IDS,
    KEY,
    NAME,
    OTHER_CALL,
    OTHER_NAME,
    OTHER_VALUE,
    VALUE,
    Call,
)
from proxy.prompts.learning.tagged import tagged_tables
from proxy.prompts.learning.text import between, leading_space, trailing_space
from proxy.wire.jsonio import JsonObject

_DECODER = json.JSONDecoder()
_ID = IDS[0]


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
    for tables in (
        _json(text),
        _named_json(text),
        _python(text),
        _braced(text),
        tagged_tables(text, outputs),
    ):
        yield from (table | lead for table in tables)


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


def _spans(text: str, pattern: str) -> list[tuple[int, int]]:
    found = (
        re.search(pattern.format(name=name, key=KEY, value=value), text)
        for name, value in ((NAME, VALUE), (OTHER_NAME, OTHER_VALUE))
    )
    return [match.span() for match in found if match]


def _python(text: str) -> Iterator[JsonObject]:
    spans = _spans(text, r"""{name}\(\s*{key}\s*=\s*["']{value}["'],?\s*\)""")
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
    literal = re.escape(quote).replace("{", "{{").replace("}", "}}")
    spans = _spans(text, rf"{{name}}\{{{{{{key}}:\s*{literal}{{value}}{literal}\}}}}") if quote else []
    if spans:
        for framing in framings(*_around(text, spans)):
            yield {"shape": "braced", "quote": quote} | framing
