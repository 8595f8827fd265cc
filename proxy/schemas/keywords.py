"""What JSON Schema's keywords say about a value's type."""

from typing import Any

from proxy.schemas.survey import UnusableSchema
from proxy.schemas.types import type_of
from proxy.wire import jsonio
from proxy.wire.jsonio import JsonObject

_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
BY_TYPE = {
    "object": ("properties", "required", "additionalProperties", "minProperties", "maxProperties"),
    "array": ("items", "prefixItems", "minItems", "maxItems"),
    "string": ("pattern", "format", "minLength", "maxLength"),
    "number": _BOUNDS,
    "integer": _BOUNDS,
    "boolean": (),
    "null": (),
}
NOT_ENFORCED = frozenset(
    {"not", "if", "contains", "uniqueItems", "multipleOf", "patternProperties", "propertyNames"}
    | {"dependencies", "dependentRequired", "dependentSchemas", "unevaluatedItems", "unevaluatedProperties"}
)
_KEYWORDS = NOT_ENFORCED.union(
    ("type", "enum", "const", "$ref", "allOf", "anyOf", "oneOf"), *BY_TYPE.values()
)


def assertions(schema: Any) -> JsonObject:
    """A copy without annotations, which only make the request longer."""
    if schema is True:
        return {}
    if not isinstance(schema, dict) or not _is_list_of_names(schema.get("required", [])):
        raise UnusableSchema
    return {key: value for key, value in schema.items() if key in _KEYWORDS}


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
