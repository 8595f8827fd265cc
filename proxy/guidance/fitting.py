"""A tool's schema, restated in the part of JSON Schema that xgrammar reads as the standard does.

Elsewhere xgrammar fails, or silently reads something else: `allOf` allows anything, `anyOf` hides what is
beside it, and a required key without a schema can never be written. What cannot be restated is left out.
"""

import math
import re
import threading
import time
from contextvars import ContextVar
from typing import Any, NamedTuple

import orjson
from cachetools import cached

from proxy.schemas.keywords import (
    BY_TYPE,
    NOT_ENFORCED,
    UnusableSchema,
    are_distinct,
    assertions,
    common_types,
    rebased,
    types,
    without_null_keywords,
)
from proxy.schemas.survey import MOST_BYTES, by_memory, resolve, source_key, survey
from proxy.schemas.types import type_of
from proxy.wire import jsonio, large_json
from proxy.wire.jsonio import JsonObject

DEADLINE: ContextVar[float | None] = ContextVar("deadline", default=None)  # by time.monotonic()

_ANY_TEXT = r'[^"\\\x00-\x1f]*'
# The kinds of syntax that mean the same in JSON text as in the string, and that xgrammar reads.
_PLAIN_PATTERN = re.compile(
    r"""(?:
        \\[dwsDWS] | \\[^\w"\\]
      | \[ (?: \\[dws] | \\[^\w"\\] | [^]["\\\x00-\x1f] )++ \]
      | \( (?: \?: | (?!\?) )
      | [^][("\\^$\x00-\x1f]
    )*+""",
    re.VERBOSE,
)
_NO_STRUCTURE = re.compile(r"\\.|\[(?:\\.|[^]\\])*\]")

ANY_OBJECT: JsonObject = {"type": "object", "additionalProperties": True}

_FORMATS = (
    *("email", "date", "time", "date-time", "duration", "ipv4", "ipv6", "hostname", "uuid", "uri"),
    *("uri-reference", "uri-template", "json-pointer", "relative-json-pointer"),
)
# What none of vLLM's grammar engines takes. A match in a name or a description only costs a fitting.
_REFUSED = re.compile(
    rb'"(?:uniqueItems|contains|minContains|maxContains|not|if|propertyNames|dependent\w+|unevaluated\w+)":'
    rb'|"format":"(?!(?:%b)")' % "|".join(_FORMATS).encode()
)

_MOST_STEPS = 8000  # merging can multiply a schema
_MOST_DEPTH = 48
_LARGEST_BOUND = 2**53
# A string with a length limit can hold no escape, so one that may be prose or code is left unlimited.
_LONGEST_COUNTED = 256


class OutOfTimeError(Exception):
    pass


def _check_deadline() -> None:
    deadline = DEADLINE.get()
    if deadline is not None and time.monotonic() > deadline:
        raise OutOfTimeError


def anchored(pattern: str) -> str | None:
    """The pattern with its open end filled in, or None if the grammar cannot follow it.

    One with no anchor is left out too: it may be meant for long text, which needs escapes.
    """
    is_closed = pattern.endswith("$") and not pattern.endswith("\\$")
    body = (pattern[:-1] if is_closed else pattern).removeprefix("^")
    if body == pattern or not _PLAIN_PATTERN.fullmatch(body) or _has_outer_choice(body):
        return None
    return f"^{'' if pattern.startswith('^') else _ANY_TEXT}{body}{'' if is_closed else _ANY_TEXT}$"


def _has_outer_choice(body: str) -> bool:
    """In `^a|b$`, each anchor belongs to one side alone."""
    depth = 0
    for character in _NO_STRUCTURE.sub("", body):
        depth += (character == "(") - (character == ")")
        if character == "|" and not depth:
            return True
    return False


class Fitted(NamedTuple):
    schema: JsonObject  # shared between requests, so never to be changed
    complete: bool  # whatever it allows, the caller's schema allows too


def fit(schema: JsonObject) -> Fitted | None:
    """None if no grammar can be made of it. Raises OutOfTimeError if the caller has set a deadline."""
    try:
        source = orjson.dumps(schema)
    except TypeError:
        return None
    return _fit_and_measure(source)[0] if len(source) <= MOST_BYTES else None


def fit_answer(schema: JsonObject) -> JsonObject:
    """The same for an answer, which may be of any type. A schema that engines take stays as it is.

    Some prompts print it, and an engine may follow more of it than xgrammar does.
    """
    if not _REFUSED.search(jsonio.dumps(schema)):
        return schema
    fitted = fit({"properties": {"answer": rebased(schema, "#/properties/answer")}})
    if fitted is None or "answer" not in fitted.schema["properties"]:
        return schema
    definitions = {key: value for key, value in fitted.schema.items() if key == "$defs"}
    return {**fitted.schema["properties"]["answer"], **definitions}


@cached(by_memory(64 << 20), key=source_key, lock=threading.Lock())
def _fit_and_measure(source: bytes) -> tuple[Fitted | None, int]:
    fitted = _fit(source)
    size = large_json.measure(jsonio.dumps(fitted and fitted.schema))
    return fitted, len(source) + size.text_bytes + size.value_bytes


def _fit(source: bytes) -> Fitted | None:
    _check_deadline()
    root = without_null_keywords(jsonio.loads(source))
    try:
        survey(root)
        return _Fitting(root).fitted()
    except (UnusableSchema, TypeError, AttributeError, ValueError):  # or a keyword has the wrong type
        return None


class _Fitting:
    def __init__(self, root: JsonObject) -> None:
        self._root = root
        self._complete = True
        self._steps = 0
        self._names: dict[str, str] = {}  # of the definitions, by the caller's reference
        self._waiting: list[str] = []

    def fitted(self) -> Fitted:
        schema, definitions = self._restate(self._merge(self._root, {"type": "object"}), 0), {}
        while self._waiting:
            reference = self._waiting.pop()
            definitions[self._names[reference]] = self._restate(resolve(reference, self._root), 1)
        return Fitted(schema | {"$defs": definitions} if definitions else schema, self._complete)

    def _restate(self, given: Any, depth: int) -> JsonObject:
        self._steps += 1
        _check_deadline()
        if self._steps > _MOST_STEPS or depth > _MOST_DEPTH:
            raise UnusableSchema
        node = assertions(given)
        if list(node) == ["$ref"]:
            return self._refer(node["$ref"])
        if "$ref" in node:
            return self._restate(self._merge(resolve(node.pop("$ref"), self._root), node), depth)
        if "allOf" in node:
            for part in node.pop("allOf"):
                node = self._merge(node, part)
            return self._restate(node, depth)
        if key := next((key for key in ("anyOf", "oneOf") if key in node), None):
            branches = [self._merge(node, branch) for branch in node.pop(key)]
            options = [self._restate(branch, depth + 1) for branch in branches]
            # A branch that names no type also fits the values that its keywords say nothing about.
            is_typed = all(branch.keys() & {"type", "enum", "const"} for branch in branches)
            self._complete &= key == "anyOf" or (is_typed and are_distinct(options))
            return _either(options)
        self._complete &= not any(node.get(key) not in (None, False) for key in NOT_ENFORCED)
        if "const" in node or "enum" in node:
            return self._choices(node)
        return _either([self._of_type(kind, node, depth) for kind in types(node)] or [{}])

    def _refer(self, reference: str) -> JsonObject:
        if reference not in self._names:
            self._names[reference] = f"d{len(self._names)}"
            self._waiting.append(reference)
        return {"$ref": f"#/$defs/{self._names[reference]}"}

    def _merge(self, first: Any, second: Any) -> JsonObject:
        """One schema for the values that fit both. Where two keywords clash, the second's stands."""
        merged, other = assertions(first), assertions(second)
        for one, another in ((merged, other), (other, merged)):
            if one.get("additionalProperties", True) is not True:  # it would come to cover fewer keys
                self._complete &= another.get("properties", {}).keys() <= one.get("properties", {}).keys()
            if "items" in one:  # the same, for the first items
                self._complete &= "prefixItems" not in another
        for key, value in other.items():
            if key not in merged or merged[key] == value:
                merged[key] = value
            elif key in ("required", "allOf"):
                merged[key] = [*merged[key], *value]
            elif key == "properties":
                shared = {
                    name: {"allOf": [own, value[name]]} for name, own in merged[key].items() if name in value
                }
                merged[key] = merged[key] | value | shared
            elif key == "$ref":
                merged["allOf"] = [*merged.get("allOf", ()), resolve(value, self._root)]
            elif key == "type" and (common := common_types(merged, other)):
                merged[key] = common
            else:
                self._complete, merged[key] = False, value
        return merged

    def _choices(self, node: JsonObject) -> JsonObject:
        kinds = types(node) if "type" in node else list(BY_TYPE)
        kinds += ["integer"] * ("number" in kinds)
        listed = [node["const"]] if "const" in node else node["enum"]
        values = [value for value in listed if type_of(value) in kinds]
        if not values or not isinstance(listed, list):
            raise UnusableSchema
        self._complete &= len(node.keys() - {"type", "format"}) == 1
        return {"enum": values}

    def _of_type(self, kind: str, node: JsonObject, depth: int) -> JsonObject:
        own = {key: node[key] for key in BY_TYPE[kind] if key in node}
        if kind == "object":
            own |= self._members(node, depth)
        elif kind == "array":
            own |= self._items(node, depth)
        elif kind == "string":
            own = self._string(own)
        else:
            own = self._bounds(own, whole=kind == "integer")
        return {"type": kind, **own}

    def _members(self, node: JsonObject, depth: int) -> JsonObject:
        declared, required = node.get("properties", {}), list(dict.fromkeys(node.get("required", ())))
        # Keys that nobody asked for are a model's slip, unless the object is there to hold any.
        is_map = "patternProperties" in node or not (declared or (depth == 0 and "properties" in node))
        others = "patternProperties" in node or node.get("additionalProperties", is_map)
        members = {name: each for name, each in declared.items() if each is not False}
        members |= {
            name: others or node.get("additionalProperties", True) for name in required if name not in members
        }
        return {
            "properties": {name: self._restate(each, depth + 1) for name, each in members.items()},
            "required": required,
            "additionalProperties": others if isinstance(others, bool) else self._restate(others, depth + 1),
        }

    def _items(self, node: JsonObject, depth: int) -> JsonObject:
        first, rest = node.get("prefixItems", []), node.get("items", True)
        if isinstance(rest, list):  # a tuple, before draft 2020-12
            first, rest = rest, False
        fitted = {"items": rest if isinstance(rest, bool) else self._restate(rest, depth + 1)}
        return fitted | ({"prefixItems": [self._restate(each, depth + 1) for each in first]} if first else {})

    def _string(self, own: JsonObject) -> JsonObject:
        lengths: JsonObject = {key: int(own[key]) for key in ("minLength", "maxLength") if key in own}
        if lengths.get("minLength") == 0:
            del lengths["minLength"]
        pattern = anchored(own["pattern"]) if "pattern" in own else None
        is_short = lengths.get("maxLength", math.inf) <= _LONGEST_COUNTED
        # xgrammar follows only one of the three.
        self._complete &= bool(pattern) == ("pattern" in own) and (not lengths or (is_short and not pattern))
        if pattern:
            return {"pattern": pattern}
        if is_short:
            return lengths
        return {"format": own["format"]} if own.get("format") in _FORMATS else {}

    def _bounds(self, own: JsonObject, whole: bool) -> JsonObject:
        usable = {key: value for key, value in own.items() if type(value) is not bool}
        usable = {key: value for key, value in usable.items() if abs(value) <= _LARGEST_BOUND}
        self._complete &= len(usable) == len(own)
        if not whole:
            return usable
        upward = ("minimum", "exclusiveMaximum")
        return {key: (math.ceil if key in upward else math.floor)(value) for key, value in usable.items()}


def _either(options: list[JsonObject]) -> JsonObject:
    if not options:
        raise UnusableSchema
    return options[0] if len(options) == 1 else {"anyOf": options}
