"""What a tool's JSON Schema says about the type of each value. Whatever is unclear allows anything."""

import re
from typing import Any
from urllib.parse import unquote

from proxy.jsonio import JsonObject

_ALL_TYPES = frozenset(("string", "integer", "number", "boolean", "null", "array", "object"))
_ONE_TYPE = {name: frozenset([name]) for name in _ALL_TYPES}
_TYPE_OF = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array", dict: "object"}
_COMBINATORS = frozenset(("$ref", "allOf", "anyOf", "oneOf"))
_INDEX = re.compile(r"0|[1-9][0-9]{0,8}")
_MOST_STEPS = 256  # references may loop, or multiply


class Schema:
    """The alternatives for one value, with references and combinators resolved."""

    __slots__ = ("_children", "_options", "_root", "required", "types")

    def __init__(self, sources: list[Any], root: JsonObject, required: bool = False) -> None:
        self._root = root
        self.required = required  # by the object that holds the value
        self._children: dict[str | int, Schema] = {}
        if len(sources) == 1 and type(sources[0]) is dict and _COMBINATORS.isdisjoint(sources[0]):  # most
            self._options: list[JsonObject] = sources
            self.types = _types(sources[0])
            return
        try:
            expansion = _Expansion(root)
            self._options = [option for source in sources for option in expansion.options(source)] or [{}]
        except _TooComplex:
            self._options = [{}]
        self.types = frozenset[str]().union(*map(_types, self._options))

    @staticmethod
    def of_tool(parameters: JsonObject | None) -> "Schema":
        return ANYTHING if parameters is None else Schema([{**parameters, "type": "object"}], parameters)

    @property
    def takes_every_string(self) -> bool:
        """Whether no string could be coerced, so that one may stream."""
        return self.types <= {"string", "null"} or any(
            "string" in _types(option) and _choices(option) is None for option in self._options
        )

    def takes_string(self, value: str) -> bool:
        return any(
            "string" in _types(option) and value in (_choices(option) or [value]) for option in self._options
        )

    def member(self, key: str) -> "Schema":
        if key in self._children:
            return self._children[key]
        objects = self._options
        if len(objects) > 1 or "object" not in self.types:
            objects = [option for option in objects if "object" in _types(option)]
        declaring = [option for option in objects if key in _field(option, "properties", dict)]
        if not declaring:
            others: list[Any] = [
                {} if "patternProperties" in o else o.get("additionalProperties") for o in objects
            ]
            return Schema(others, self._root) if any(others) else ANYTHING
        required = all(key in _field(option, "required", list) for option in declaring)
        self._children[key] = Schema(
            [option["properties"][key] for option in declaring], self._root, required
        )
        return self._children[key]

    def item(self, position: int) -> "Schema":
        arrays = [option for option in self._options if "array" in _types(option)]
        position = min(position, max((len(_leading_items(option)) for option in arrays), default=0))
        if position not in self._children:
            items = [_item(option, position) for option in arrays]
            self._children[position] = Schema(items, self._root) if any(items) else ANYTHING
        return self._children[position]


class _TooComplex(Exception):
    pass


class _Expansion:
    def __init__(self, root: JsonObject) -> None:
        self._root = root
        self._steps = 0

    def options(self, schema: Any) -> list[JsonObject]:
        self._spend(1)
        if not isinstance(schema, dict):
            return [{}]
        if _COMBINATORS.isdisjoint(schema):
            return [schema]
        groups = [[part] for part in _field(schema, "allOf", list)]
        groups += [branches for key in ("anyOf", "oneOf") if (branches := _field(schema, key, list))]
        if "$ref" in schema:
            groups.append([pointed_to(schema["$ref"], self._root)])
        options = [schema]
        for group in groups:
            branches = [option for branch in group for option in self.options(branch)]
            self._spend(len(options) * len(branches) - 1)
            options = [_merged(option, branch) for option in options for branch in branches]
        return options

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > _MOST_STEPS:
            raise _TooComplex


def pointed_to(reference: Any, root: JsonObject) -> Any:
    """What a JSON pointer into the schema itself names. None for any other reference."""
    if not isinstance(reference, str) or reference.partition("/")[0] != "#":
        return None
    target: Any = root
    for step in unquote(reference).split("/")[1:]:
        if isinstance(target, dict):
            target = target.get(step.replace("~1", "/").replace("~0", "~"))
        elif isinstance(target, list) and _INDEX.fullmatch(step) and int(step) < len(target):
            target = target[int(step)]
        else:
            return None
    return target


def type_of(value: Any) -> str:
    return _TYPE_OF.get(type(value), "null")


def _merged(first: JsonObject, second: JsonObject) -> JsonObject:
    return {
        **first,
        **second,
        "properties": _field(first, "properties", dict) | _field(second, "properties", dict),
        "required": _field(first, "required", list) + _field(second, "required", list),
    }


def _field(schema: JsonObject, key: str, kind: type) -> Any:
    value = schema.get(key)
    return value if isinstance(value, kind) else kind()


def _choices(schema: JsonObject) -> list[Any] | None:
    return [schema["const"]] if "const" in schema else _field(schema, "enum", list) or None


def _types(schema: JsonObject) -> frozenset[str]:
    declared = schema.get("type")
    if type(declared) is str and declared in _ONE_TYPE and "nullable" not in schema:
        return _ONE_TYPE[declared]
    if declared is None:
        names = [type_of(choice) for choice in _choices(schema) or ()]
    else:
        names = declared if isinstance(declared, list) else [declared]
    if not names or not all(isinstance(name, str) and name in _ALL_TYPES for name in names):
        return _ALL_TYPES
    return frozenset([*names, "null"] if schema.get("nullable") is True else names)


def _leading_items(schema: JsonObject) -> list[Any]:
    return list(_field(schema, "prefixItems", list) or _field(schema, "items", list))


def _item(schema: JsonObject, position: int) -> Any:
    leading = _leading_items(schema)
    return leading[position] if position < len(leading) else schema.get("items")


ANYTHING = Schema([], {})
