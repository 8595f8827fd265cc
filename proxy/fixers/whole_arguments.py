"""The object that a call's whole text means, when that is almost JSON, a wrapper or native markup."""

import json
import re
from dataclasses import replace
from typing import Any

from proxy.events import CallArgs, CallEnd, CallStart, Text
from proxy.fixers.coercion import coerced
from proxy.fixers.fixer import Context
from proxy.formats.almost_json import AlmostJsonReader, Closing
from proxy.formats.json_scanner import read_string
from proxy.formats.names import same_tool
from proxy.formats.parser import CallParser
from proxy.formats.tape import ignore
from proxy.schemas.types import Schema
from proxy.schemas.validation import judge

# An object that starts with one of these, undeclared, may be a wrapper. "name" starts a whole call.
WRAPPER_KEYS = ("arguments", "input", "name")

_FIRST_KEY = re.compile(r"""\s*(["'])([^"'\\]*)\1\s*:""")
_WRAPPER = re.compile(
    r'\s*\{\s*(?:"name"\s*:\s*"([^"\\]*)"\s*,\s*"(arguments|parameters)"|"(arguments|input)")\s*:(.*)\}\s*',
    re.DOTALL,
)
_DEEPEST_WRAPPER = 4


def sole_call(context: Context, text: str, cut: bool = False) -> tuple[str, str] | None:
    """The tool and the arguments, if the text is one whole call in the family's markup and nothing else."""
    markup = context.turn.family.markup
    if markup is None:
        return None
    parser = CallParser(markup, replace(context.for_parser(), answer="text"))
    events = [*parser.feed(text), *parser.finish(cut)]
    names = [event.name for event in events if type(event) is CallStart]
    has_prose = any(type(event) is Text and event.text.strip() for event in events)
    if len(names) != 1 or has_prose or not any(type(e) is CallEnd and not e.doubt for e in events):
        return None
    return names[0], "".join(event.text for event in events if type(event) is CallArgs) or "{}"


class WholeArguments:
    """Reads one call's text. `faults` names the kinds of repair that the reading took."""

    def __init__(self, context: Context, tool: str) -> None:
        self._context = context
        self._tool = tool
        self._parameters = context.turn.tools.get(tool) or {}
        self._schema = Schema.of_tool(self._parameters)
        self.faults: set[str] = set()

    def read(self, text: str, closing: Closing) -> str | None:
        """None if there is no single reading."""
        value = self._as_json(text, closing)
        if value is None and (call := sole_call(self._context, text, cut=closing == "never")):
            self.faults.add("markup_in_arguments")
            value = self._as_json(call[1], closing) if call[0] == self._tool else None
        if value is None:
            return None
        if value.lstrip().startswith("["):
            self.faults.add("wrapper")
            value = AlmostJsonReader(value.strip()[1:-1].strip()).exact()
        if not (value and value.lstrip().startswith("{")):
            return None
        if inner := self._unwrapped(value, _DEEPEST_WRAPPER):
            self.faults.add("wrapper")
            value = inner
        if "lost_closer" in self.faults and not self._lacks_only_last_closers(value):
            return None
        return value

    def _lacks_only_last_closers(self, closed: str) -> bool:
        """After a closer lost further in, or a doubled opener, closers at the end give another value."""
        coercions: list[str] = []
        if "[[" in closed:
            coerced(closed, self._schema, self._context.buffer(), coercions.append)
        outer, schema = _members(closed) or {}, self._schema
        while outer and type(inner := outer[key := next(reversed(outer))]) is dict:
            own = schema.member(key)
            if any(schema.declares(each) and not (each in outer or own.declares(each)) for each in inner):
                return False
            outer, schema = inner, own
        return self._has_required(closed) and "to_string" not in coercions

    def _as_json(self, text: str, closing: Closing) -> str | None:
        key = _FIRST_KEY.match(text)
        if key and self._schema.declares(key[2]):
            self.faults.add("lost_opener")
            text = text[: key.start(1)] + "{" + text[key.start(1) :]
        reader = AlmostJsonReader(text, closing)
        value = reader.first()
        if value:
            self.faults |= reader.faults
        return value

    def _unwrapped(self, text: str, depth: int) -> str | None:
        wrapper = _WRAPPER.fullmatch(text)
        if wrapper is None or not depth or self._schema.declares(wrapper[2] or wrapper[3]):
            return None
        tools = self._context.turn.tools
        if wrapper[2] and (self._schema.declares("name") or same_tool(wrapper[1], tools) != self._tool):
            return None
        inner = AlmostJsonReader(wrapper[4].strip()).exact()
        if inner and inner.startswith('"'):
            inner = AlmostJsonReader((read_string(inner) or "").strip()).exact()
        if not (inner and inner.startswith("{")):
            return None
        return self._unwrapped(inner, depth - 1) or (inner if self._fits_better(inner, text) else None)

    def _fits_better(self, inner: str, outer: str) -> bool:
        parameters = self._parameters
        fitted = coerced(inner, self._schema, self._context.buffer(), ignore)
        members = _members(fitted)
        if members is None or not self._has_required(inner):
            return False
        verdict = judge(json.dumps(members), parameters)
        if verdict == "invalid" or (verdict == "valid" and judge(outer, parameters) == "invalid"):
            return verdict == "valid"
        # Both may fit. A tool that takes keys of any name may be meant to get the wrapper's.
        takes_any = parameters.get("additionalProperties", False) is not False
        is_free = takes_any or "patternProperties" in parameters or not self._schema.lists_members
        return not is_free and all(map(self._schema.declares, members))

    def _has_required(self, text: str) -> bool:
        required, members = self._parameters.get("required"), _members(text) or {}
        return not isinstance(required, list) or all(key in members for key in required if type(key) is str)


def _members(text: str) -> dict[str, Any] | None:
    try:
        return dict(json.loads(text, strict=False))
    except (ValueError, RecursionError):
        return None
