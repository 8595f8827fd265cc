"""A tool's schema, restated in the part of JSON Schema that xgrammar reads as the standard does.

Elsewhere xgrammar fails, or silently reads something else: `allOf` allows anything, `anyOf` hides what is
beside it, and a required key without a schema can never be written. What cannot be restated is left out.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import orjson

from proxy import jsonio
from proxy.guidance import patterns
from proxy.guidance.survey import MOST_BYTES, UnusableSchema, resolve, survey
from proxy.jsonio import JsonObject

ANY_OBJECT: JsonObject = {"type": "object", "additionalProperties": True}

_CACHED_SCHEMAS = 256
_MOST_STEPS = 8000  # merging can multiply a schema
_MOST_DEPTH = 48
_LARGEST_BOUND = 2**53
# A string with a length limit can hold no escape, so one that may be prose or code is left unlimited.
_LONGEST_COUNTED = 256

_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array", dict: "object"}
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_BY_TYPE = {
    "object": ("properties", "required", "additionalProperties", "minProperties", "maxProperties"),
    "array": ("items", "prefixItems", "minItems", "maxItems"),
    "string": ("pattern", "format", "minLength", "maxLength"),
    "number": _BOUNDS,
    "integer": _BOUNDS,
    "boolean": (),
    "null": (),
}
_NOT_ENFORCED = frozenset(
    {"not", "if", "contains", "uniqueItems", "multipleOf", "patternProperties", "propertyNames"}
    | {"dependencies", "dependentRequired", "dependentSchemas", "unevaluatedItems", "unevaluatedProperties"}
)
_KEYWORDS = _NOT_ENFORCED.union(
    ("type", "enum", "const", "$ref", "allOf", "anyOf", "oneOf"), *_BY_TYPE.values()
)


class Fitted(NamedTuple):
    schema: JsonObject  # shared between requests, so never to be changed
    complete: bool  # whatever it allows, the caller's schema allows too


def fit(schema: JsonObject) -> Fitted | None:
    """None if no grammar can be made of it."""
    try:
        source = orjson.dumps(schema)
    except TypeError:
        return None
    return _fit(source) if len(source) <= MOST_BYTES else None


@lru_cache(maxsize=_CACHED_SCHEMAS)
def _fit(source: bytes) -> Fitted | None:
    root = jsonio.loads(source)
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
        if self._steps > _MOST_STEPS or depth > _MOST_DEPTH:
            raise UnusableSchema
        node = _keywords(given)
        if list(node) == ["$ref"]:
            return self._refer(node["$ref"])
        if "$ref" in node:
            return self._restate(self._merge(resolve(node.pop("$ref"), self._root), node), depth)
        if "allOf" in node:
            for part in node.pop("allOf"):
                node = self._merge(node, part)
            return self._restate(node, depth)
        if key := next((key for key in ("anyOf", "oneOf") if key in node), None):
            branches = node.pop(key)
            options = [self._restate(self._merge(node, branch), depth + 1) for branch in branches]
            self._complete &= key == "anyOf" or _are_distinct(options)
            return _either(options)
        self._complete &= not any(node.get(key) not in (None, False) for key in _NOT_ENFORCED)
        if "const" in node or "enum" in node:
            return self._choices(node)
        return _either([self._of_type(kind, node, depth) for kind in _types(node)] or [{}])

    def _refer(self, reference: str) -> JsonObject:
        if reference not in self._names:
            self._names[reference] = f"d{len(self._names)}"
            self._waiting.append(reference)
        return {"$ref": f"#/$defs/{self._names[reference]}"}

    def _merge(self, first: Any, second: Any) -> JsonObject:
        """One schema for the values that fit both. Where two keywords clash, the second's stands."""
        merged, other = _keywords(first), _keywords(second)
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
            else:
                self._complete &= key == "type" and set(_types(other)) <= set(_types(merged))
                merged[key] = value
        return merged

    def _choices(self, node: JsonObject) -> JsonObject:
        kinds = _types(node) if "type" in node else list(_BY_TYPE)
        kinds += ["integer"] * ("number" in kinds)
        listed = [node["const"]] if "const" in node else node["enum"]
        values = [value for value in listed if _TYPES.get(type(value), "null") in kinds]
        if not values or not isinstance(listed, list):
            raise UnusableSchema
        self._complete &= node.keys() <= {"type", "const", "enum", "format"}
        return {"enum": values}

    def _of_type(self, kind: str, node: JsonObject, depth: int) -> JsonObject:
        own = {key: node[key] for key in _BY_TYPE[kind] if key in node}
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
        members |= {name: others or True for name in required if name not in members}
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
        lengths = {key: int(own[key]) for key in ("minLength", "maxLength") if key in own}
        if lengths.get("minLength") == 0:
            del lengths["minLength"]
        pattern = patterns.anchored(own["pattern"]) if "pattern" in own else None
        is_short = lengths.get("maxLength", math.inf) <= _LONGEST_COUNTED
        # xgrammar follows only one of the three.
        self._complete &= bool(pattern) == ("pattern" in own) and (not lengths or (is_short and not pattern))
        if pattern:
            return {"pattern": pattern}
        return lengths if is_short else {key: own[key] for key in own.keys() & {"format"}}

    def _bounds(self, own: JsonObject, whole: bool) -> JsonObject:
        usable = {key: value for key, value in own.items() if type(value) is not bool}
        usable = {key: value for key, value in usable.items() if abs(value) <= _LARGEST_BOUND}
        self._complete &= len(usable) == len(own)
        if not whole:
            return usable
        upward = ("minimum", "exclusiveMaximum")
        return {key: (math.ceil if key in upward else math.floor)(value) for key, value in usable.items()}


def _keywords(schema: Any) -> JsonObject:
    """A copy without annotations, which only make the request longer."""
    return {} if schema is True else {key: value for key, value in schema.items() if key in _KEYWORDS}


def _types(node: JsonObject) -> list[str]:
    """Those that it names, or else the one that its keywords are about. Empty for any."""
    if "type" not in node:
        return [kind for kind, keys in _BY_TYPE.items() if not node.keys().isdisjoint(keys)][:1]
    kinds = [node["type"]] if isinstance(node["type"], str) else list(node["type"])
    if not kinds or not _BY_TYPE.keys() >= set(kinds):
        raise UnusableSchema
    return kinds


def _either(options: list[JsonObject]) -> JsonObject:
    if not options:
        raise UnusableSchema
    return options[0] if len(options) == 1 else {"anyOf": options}


def _kinds(option: JsonObject) -> set[str | None]:
    """None stands for any."""
    kinds = [_TYPES.get(type(value), "null") for value in option.get("enum", ())] or [option.get("type")]
    return {"number" if kind == "integer" else kind for kind in kinds}


def _are_distinct(options: list[JsonObject]) -> bool:
    """Whether their types, or one key that tells them apart, show that no value fits two."""
    kinds = [kind for each in options for kind in _kinds(each)]
    if None not in kinds and len(set(kinds)) == len(kinds):
        return True
    for key in options[0].get("required", ()) if all("required" in each for each in options) else ():
        tags = [each["properties"][key].get("enum") if key in each["required"] else None for each in options]
        values = [jsonio.dumps(value) for tag in tags for value in tag or ()]
        if all(tags) and len(set(values)) == len(values):
            return True
    return False
