"""Whether the reading of a call accounts for all that the model wrote. If it does not, the call is in doubt.

It sees only a call's name, its repaired arguments and the text behind it, so it is the same for every shape
and for calls that the engine parsed. A shape adds what only it can see, such as a value that lost its closer.

Arguments beyond --max-held-chars are not kept, and so get only the checks that are made as they stream.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from proxy.formats.names import PROSE, named_tools
from proxy.formats.value_ends import ValueTags
from proxy.request.turn import Turn
from proxy.schemas.types import Schema

REACH = 200  # characters behind a call, or behind a closer in a value, in which a lost argument is looked for

# A word that stands as a key would: it touches a quote or a tag's punctuation, or is assigned to.
_AS_KEY = re.compile(r"""(?<=[^\w\s.,:;(/>\]-])[\w-]++|(?<![\w-])[\w-]++(?=[^\w\s.,;!?)/])""")
_WORD = re.compile(r"[\w-]+")
_PUNCTUATED = re.compile(r"""[<>="\n]|^[^\w$@]|\W$""")
_MORE_JSON = re.compile(r"""[\s.]*[,\]}][\s,\]}]*["'][^"'\n]*["']\s*[:,\]}]""")
_DECODER = json.JSONDecoder(parse_int=len, parse_float=len)  # no number is too long for it


def doubt_about(turn: Turn, tool: str, schema: Schema, arguments: str, behind: str) -> str | None:
    """The kind of doubt, as request/repairs.py lists them."""
    try:
        members = _DECODER.decode(arguments)
    except (ValueError, RecursionError):
        return "no_object"
    if type(members) is not dict:
        return "no_object"
    return _Reading(turn, schema, members).doubt(tool, behind)


class _Reading:
    def __init__(self, turn: Turn, schema: Schema, members: dict[str, Any]) -> None:
        self._tools = turn.tools
        self._markup = turn.family.markup
        self._schema = schema
        self._members = members

    def doubt(self, tool: str, behind: str) -> str | None:
        if tool not in self._tools and ("<" in tool or self._holds_markup(tool)):
            return "markup_in_key"
        if any(map(self._is_mangled, self._members)):
            return "markup_in_key"
        for tags in self._markup.value_tags if self._markup else ():
            for value in _strings(self._members):
                if doubt := self._doubt_about_value(value, tags):
                    return doubt
        return "left_outside" if behind.strip() and self._goes_on(behind) else None

    def _doubt_about_value(self, value: str, tags: ValueTags) -> str | None:
        """Raw text has no escapes, so a slip makes a value take in what follows it."""
        if tags.holds_open_call(value, self._tools):
            return "call_in_value"
        last_end = None
        for start in tags.possible_ends(value):
            if tags.shape.control_tokens and tags.is_repeated_end(value[start : start + REACH]):
                return "unclosed_value"
            text = PROSE.split("x" + value[start : start + REACH], 1)[0][1:]  # the closer counts as a word
            if self._shows_lacking_key(text) or self._opens_lacking_key(text, tags.shape.key_open):
                return "key_in_value"
            if tags.shape.value_open and text.lstrip().startswith(tags.shape.value_open):
                return "key_in_value"  # another value, which has lost its key
            if call := tags.next_call(text, self._tools):
                # A whole example has its end, and none of its keys behind that.
                if last_end is None:
                    last_end = max(value.rfind(closer) for closer in tags.shape.closers)
                    behind = value[last_end : last_end + REACH].replace(tags.shape.key_open[0][:-1], "<")
                    if self._shows_key_of_tool(behind, named_in=value[start:]):
                        return "call_in_value"
                if last_end < start + call[1]:
                    return "call_in_value"
        return None

    def _shows_key_of_tool(self, text: str, named_in: str) -> bool:
        keys = _AS_KEY.findall(PROSE.split(text, 1)[0])
        schemas = (Schema.of_tool(schema) for tool, schema in self._tools.items() if tool in named_in)
        return any(schema.declares(key) for schema in schemas for key in keys)

    def _holds_markup(self, text: str) -> bool:
        return self._markup is not None and self._markup.pieces.search(text) is not None

    def _lacks(self, key: str) -> bool:
        return key not in self._members and self._schema.declares(key)

    def _is_mangled(self, key: str) -> bool:
        if key.isidentifier() or self._schema.declares(key):
            return False
        return self._holds_markup(key) or bool(
            _PUNCTUATED.search(key) and any(map(self._lacks, _WORD.findall(key)))
        )

    def _before_next_call(self, text: str) -> str:
        """What follows a tool's name belongs to another call."""
        return text[: min((end + 1 for _, end in named_tools(text, self._tools).values()), default=None)]

    def _shows_lacking_key(self, text: str) -> bool:
        return any(map(self._lacks, _AS_KEY.findall(self._before_next_call(text))))

    def _opens_lacking_key(self, text: str, openers: tuple[str, ...]) -> bool:
        """Whether the text starts with a key's tag that has lost a character, and so is glued to the key."""
        text = text.lstrip()
        words = (_WORD.search(text, len(tag) - 1) for tag in openers if text.startswith(tag[:-1]))
        return any(self._lacks(word[0][:size]) for word in words if word for size in range(len(word[0]) + 1))

    def _goes_on(self, behind: str) -> bool:
        """Whether the text behind the call is more of it. In prose or code, markup is only a mention."""
        text = self._before_next_call(PROSE.split(behind, 1)[0])
        if self._shows_lacking_key(text) or (self._markup and self._markup.value_end.search(text)):
            return True
        return _MORE_JSON.match(behind) is not None and not named_tools(behind, self._tools)


def _strings(members: dict[str, Any]) -> Iterator[str]:
    pending: list[Any] = [members]
    while pending:
        value = pending.pop()
        if type(value) is str:
            yield value
        elif type(value) in (dict, list):
            pending += value.values() if type(value) is dict else value
