"""JSON Schema's keywords, in one table: which hold schemas, which type each is about, what a grammar does."""

from collections.abc import Collection, Iterator
from typing import Any, Literal, NamedTuple

from proxy.schemas.types import type_of
from proxy.wire import jsonio
from proxy.wire.jsonio import JsonObject


class UnusableSchema(Exception):
    """It carries no message, since a message could quote the schema."""


class Keyword(NamedTuple):
    # "schemas" is one or a list, "map" holds them by name, and "data" is any JSON, which may look like one.
    holds: Literal["schemas", "map", "data"] | None = None
    # What its schemas describe: the value itself, its members and items, or nothing until a `$ref` says so.
    applies_to: Literal["value", "parts"] | None = None
    # A grammar follows it, or allows more than it does. With None, a grammar loses nothing by leaving it out.
    grammar: Literal["follows", "loosens"] | None = None
    about: tuple[str, ...] = ()  # the types that it limits, where a grammar follows it


_OBJECT, _ARRAY, _STRING, _NUMBER = ("object",), ("array",), ("string",), ("number", "integer")

KEYWORDS = {
    "type": Keyword(grammar="follows"),
    "$ref": Keyword(grammar="follows"),
    "enum": Keyword("data", grammar="follows"),
    "const": Keyword("data", grammar="follows"),
    "default": Keyword("data"),
    "examples": Keyword("data"),
    "$defs": Keyword("map"),
    "definitions": Keyword("map"),
    "allOf": Keyword("schemas", "value", "follows"),
    "anyOf": Keyword("schemas", "value", "follows"),
    "oneOf": Keyword("schemas", "value", "follows"),
    "not": Keyword("schemas", "value", "loosens"),
    "if": Keyword("schemas", "value", "loosens"),
    "then": Keyword("schemas", "value"),
    "else": Keyword("schemas", "value"),
    # Objects
    "properties": Keyword("map", "parts", "follows", _OBJECT),
    "required": Keyword(grammar="follows", about=_OBJECT),
    "additionalProperties": Keyword("schemas", "parts", "follows", _OBJECT),
    "minProperties": Keyword(grammar="follows", about=_OBJECT),
    "maxProperties": Keyword(grammar="follows", about=_OBJECT),
    "patternProperties": Keyword("map", "parts", "loosens"),
    "propertyNames": Keyword("schemas", "parts", "loosens"),
    "unevaluatedProperties": Keyword("schemas", "parts", "loosens"),
    "dependencies": Keyword("map", "value", "loosens"),
    "dependentSchemas": Keyword("map", "value", "loosens"),
    "dependentRequired": Keyword(grammar="loosens"),
    # Arrays
    "items": Keyword("schemas", "parts", "follows", _ARRAY),
    "prefixItems": Keyword("schemas", "parts", "follows", _ARRAY),
    "minItems": Keyword(grammar="follows", about=_ARRAY),
    "maxItems": Keyword(grammar="follows", about=_ARRAY),
    "additionalItems": Keyword("schemas", "parts"),
    "unevaluatedItems": Keyword("schemas", "parts", "loosens"),
    "contains": Keyword("schemas", "parts", "loosens"),
    "uniqueItems": Keyword(grammar="loosens"),
    # Strings
    "pattern": Keyword(grammar="follows", about=_STRING),
    "format": Keyword(grammar="follows", about=_STRING),
    "minLength": Keyword(grammar="follows", about=_STRING),
    "maxLength": Keyword(grammar="follows", about=_STRING),
    "contentSchema": Keyword("schemas", "parts"),
    # Numbers
    "minimum": Keyword(grammar="follows", about=_NUMBER),
    "maximum": Keyword(grammar="follows", about=_NUMBER),
    "exclusiveMinimum": Keyword(grammar="follows", about=_NUMBER),
    "exclusiveMaximum": Keyword(grammar="follows", about=_NUMBER),
    "multipleOf": Keyword(grammar="loosens"),
}

BY_TYPE = {
    name: tuple(key for key, keyword in KEYWORDS.items() if name in keyword.about)
    for name in ("object", "array", "string", "number", "integer", "boolean", "null")
}
NOT_ENFORCED = frozenset(key for key, keyword in KEYWORDS.items() if keyword.grammar == "loosens")
ON_THE_VALUE = frozenset(key for key, keyword in KEYWORDS.items() if keyword.applies_to == "value")
ON_ITS_PARTS = frozenset(key for key, keyword in KEYWORDS.items() if keyword.applies_to == "parts")
_ASSERTIONS = frozenset(key for key, keyword in KEYWORDS.items() if keyword.grammar)
_WITH_SCHEMAS = frozenset(key for key, keyword in KEYWORDS.items() if keyword.holds in ("schemas", "map"))


def subschemas(node: JsonObject, keywords: Collection[str] = _WITH_SCHEMAS) -> Iterator[JsonObject]:
    """Those directly below these keywords. `true`, `false` and values of a wrong type are passed over."""
    for key, value in node.items():
        if key not in keywords:
            continue
        if KEYWORDS[key].holds == "map":
            listed = list(value.values()) if isinstance(value, dict) else []
        else:
            listed = value if isinstance(value, list) else [value]
        yield from (each for each in listed if isinstance(each, dict))


def rebased(schema: Any, root: str) -> Any:
    """A copy whose local references still hold once it has moved to `root`."""
    if isinstance(schema, list):
        return [rebased(item, root) for item in schema]
    if not isinstance(schema, dict):
        return schema
    moved: JsonObject = {}
    for key, value in schema.items():
        holds = KEYWORDS[key].holds if key in KEYWORDS else None
        if key == "$ref" and isinstance(value, str) and (value == "#" or value.startswith("#/")):
            moved[key] = root + value[1:]
        elif holds == "map" and isinstance(value, dict):
            moved[key] = {name: rebased(item, root) for name, item in value.items()}
        elif key != "$id":  # it would change what "#" means
            moved[key] = value if holds == "data" else rebased(value, root)
    return moved


def may_hold_null_keywords(value: Any) -> bool:
    """Serializing and searching takes a fraction of the time of a walk."""
    source = jsonio.dumps(value)
    return b'"required":null' in source or b'"properties":null' in source


def without_null_keywords(schema: JsonObject) -> JsonObject:
    """A copy with no null `required` or `properties` at any depth, or itself if it has none."""
    if not may_hold_null_keywords(schema):
        return schema
    try:
        copy: JsonObject = jsonio.loads(jsonio.dumps(schema))
    except ValueError:  # nested too deeply
        return schema
    changed, waiting = False, [copy]
    while waiting:
        node = waiting.pop()
        for key in ("required", "properties"):
            if key in node and node[key] is None:
                del node[key]
                changed = True
        waiting += subschemas(node)
    return copy if changed else schema


def assertions(schema: Any) -> JsonObject:
    """A copy without annotations, which only make the request longer."""
    if schema is True:
        return {}
    if not isinstance(schema, dict) or not _is_list_of_names(schema.get("required", [])):
        raise UnusableSchema
    return {key: value for key, value in schema.items() if key in _ASSERTIONS}


def _is_list_of_names(value: Any) -> bool:
    return type(value) is list and all(type(name) is str for name in value)


def types(node: JsonObject) -> list[str]:
    """Those that it names, or else the one that its keywords are about. Empty for any."""
    if "type" not in node:
        return [kind for kind, keys in BY_TYPE.items() if not node.keys().isdisjoint(keys)][:1]
    kinds = [node["type"]] if isinstance(node["type"], str) else list(node["type"])
    if not kinds or not BY_TYPE.keys() >= set(kinds):
        raise UnusableSchema
    return kinds


def common_types(first: JsonObject, second: JsonObject) -> list[str]:
    ours, theirs = ([*kinds, *["integer"] * ("number" in kinds)] for kinds in map(types, (first, second)))
    common = [kind for kind in BY_TYPE if kind in ours and kind in theirs]
    return [kind for kind in common if kind != "integer" or "number" not in common]


def _kinds(option: JsonObject) -> set[str | None]:
    """None stands for any."""
    kinds: list[Any] = [type_of(value) for value in option.get("enum", ())] or [option.get("type")]
    return {"number" if kind == "integer" else kind for kind in kinds}


def are_distinct(options: list[JsonObject]) -> bool:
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
