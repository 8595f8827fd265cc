"""The parts of a structural tag, as xgrammar spells them."""

import re
from collections.abc import Iterable

from proxy.wire.jsonio import JsonObject

Format = JsonObject

_MOST_WHITESPACE = 32  # in a row, between JSON tokens; without a limit a model can pad for ever


def sequence(*parts: Format | str) -> Format:
    elements = [_format(part) for part in parts if part]
    return elements[0] if len(elements) == 1 else {"type": "sequence", "elements": elements}


def either(*options: Format) -> Format:
    if len(options) == 1:
        return options[0]
    if any(map(_is_open_ended, options)):  # xgrammar 0.1.32 wants that of all the options, or of none
        options = tuple(
            each if _is_open_ended(each) else series([tag("", each)], "", many=False) for each in options
        )
    return {"type": "or", "elements": list(options)}


def escape(text: str) -> str:
    """As a pattern that every engine reads. `re.escape` also escapes spaces, which some refuse."""
    return re.sub(r"[][\\.|(){}*+?^$]", r"\\\g<0>", text)


def regex(pattern: str) -> Format:
    return {"type": "regex", "pattern": pattern}


def json_value(schema: JsonObject) -> Format:
    return {"type": "json_schema", "json_schema": schema, "max_whitespace_cnt": _MOST_WHITESPACE}


def any_text(excludes: Iterable[str] = ()) -> Format:
    return {"type": "any_text", "excludes": list(dict.fromkeys(excludes))}


def tag(begin: str, content: Format, end: str = "") -> Format:
    return {"type": "tag", "begin": begin, "content": content, "end": end}


def series(tags: list[Format], separator: str, *, many: bool) -> Format:
    """One of the tags, and more of them if `many`."""
    return {
        "type": "tags_with_separator",
        "tags": tags,
        "separator": separator,
        "at_least_one": True,
        "stop_after_first": not many,
    }


def after_optional(first: Format, rest: Format) -> Format:
    """The `optional` format would be shorter, but older engines lack it."""
    return either(sequence(first, rest), rest)


def triggered(triggers: list[str], tags: list[Format], excludes: Iterable[str] = (), *, many: bool) -> Format:
    """Free text, in which a trigger must go on as one of the tags that begin with it."""
    return {
        "type": "triggered_tags",
        "triggers": triggers,
        "tags": tags,
        "excludes": list(excludes),
        "stop_after_first": not many,
    }


def _is_open_ended(part: Format) -> bool:
    if part["type"] in ("sequence", "or"):
        return _is_open_ended(part["elements"][-1])
    return part["type"] in ("any_text", "triggered_tags", "tags_with_separator")


def _format(part: Format | str) -> Format:
    return {"type": "const_string", "value": part} if isinstance(part, str) else part
