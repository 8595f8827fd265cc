"""What a tool's JSON Schema says about the type of each value.

It may allow more than the schema does, never less, so that a valid value is never taken for a wrong one.
Whatever is unclear allows anything, and keywords that only narrow (`not`, `if`, `pattern`) are not read.
"""

import re
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from proxy.wire import jsonio
from proxy.wire.jsonio import JsonObject

_ALL_TYPES = frozenset(("string", "integer", "number", "boolean", "null", "array", "object"))
_NAMED_TYPES = {name: frozenset([name]) for name in _ALL_TYPES} | {"number": frozenset(("number", "integer"))}
PYTHON_NAMES = {
    "dict": "object",
    "list": "array",
    "tuple": "array",
    "float": "number",
    "int": "integer",
    "str": "string",
    "bool": "boolean",
}
_NAMED_TYPES |= {name: _NAMED_TYPES[meant] for name, meant in PYTHON_NAMES.items()}
_TYPE_OF = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array", dict: "object"}
_COMBINATORS = frozenset(("$ref", "allOf", "anyOf", "oneOf", "nullable"))
_INDEX = re.compile(r"0|[1-9][0-9]{0,8}")
_MOST_STEPS = 256  # references may loop, or multiply

# One way to fit a schema: the types that it leaves, and the subschemas that all apply.
_Option = tuple[frozenset[str], tuple[JsonObject, ...]]
_OPEN: _Option = (_ALL_TYPES, ())
_NULL: _Option = (_NAMED_TYPES["null"], ())


class Schema:
    """The alternatives for one value, with references and combinators resolved."""

    __slots__ = ("_children", "_document", "_options", "required", "types")

    def __init__(self, sources: list[Any], document: "_Document", required: bool = False) -> None:
        self._document = document
        self.required = required  # by the object that holds the value
        self._children: dict[str | int | None, Schema] = {}
        if len(sources) == 1 and type(sources[0]) is dict and _COMBINATORS.isdisjoint(sources[0]):  # most
            self.types = _types(sources[0])
            self._options: list[_Option] = [(self.types, (sources[0],))]
            return
        try:
            expansion = _Expansion(document)
            self._options = [option for source in sources for option in expansion.options(source)] or [_OPEN]
        except _TooComplex:
            self._options = [_OPEN]
        self.types = frozenset[str]().union(*(types for types, _ in self._options))

    @staticmethod
    def of_tool(parameters: JsonObject | None) -> "Schema":
        if parameters is None:
            return ANYTHING
        return Schema([{**parameters, "type": "object"}], _Document(parameters))

    @property
    def takes_every_string(self) -> bool:
        """Whether no string could be coerced, so that one may stream."""
        return self.types == {"string"} or any(
            all(_choices(part) is None for part in parts) for parts in self._of_type("string")
        )

    def takes_string(self, value: str) -> bool:
        return any(
            all(value in (_choices(part) or [value]) for part in parts) for parts in self._of_type("string")
        )

    @property
    def lists_members(self) -> bool:
        return any("properties" in part for parts in self._of_type("object") for part in parts)

    def declares(self, key: str) -> bool:
        return any(_declarations(parts, key) for parts in self._of_type("object"))

    def member(self, key: str) -> "Schema":
        """What the key is meant to hold, for text that has no type yet.

        Only the alternatives that declare the key count, so this may allow less than is valid.
        """
        declared = [
            _all_of(found) for parts in self._of_type("object") if (found := _declarations(parts, key))
        ]
        return Schema(declared, self._document) if declared else self.valid_member(key)

    def valid_member(self, key: str) -> "Schema":
        """What the key may hold under any alternative, also one that does not declare it."""
        if key in self._children:
            return self._children[key]
        objects = self._of_type("object")
        declaring = [parts for parts in objects if _declarations(parts, key)]
        slot = key if declaring else None  # undeclared keys are all alike, and may be many
        if slot not in self._children:
            sources = [_all_of([_member(part, key) for part in parts]) for parts in objects]
            required = bool(declaring) and all(
                any(key in _field(part, "required", list) for part in parts) for parts in declaring
            )
            self._children[slot] = Schema(sources, self._document, required) if any(sources) else ANYTHING
        return self._children[slot]

    def item(self, position: int) -> "Schema":
        arrays = self._of_type("array")
        position = min(position, max((_tuple_size(part) for parts in arrays for part in parts), default=0))
        if position not in self._children:
            document = self._document
            sources = [_all_of([_item(part, position, document) for part in parts]) for parts in arrays]
            self._children[position] = Schema(sources, document) if any(sources) else ANYTHING
        return self._children[position]

    def _of_type(self, name: str) -> list[tuple[JsonObject, ...]]:
        return [parts for types, parts in self._options if name in types]


class _Document:
    """A tool's whole schema."""

    def __init__(self, root: JsonObject) -> None:
        self._root = root

    @property
    def is_old_draft(self) -> bool:
        """Up to draft 7, the siblings of `$ref` mean nothing, and nor does `prefixItems`."""
        return "/draft-0" in _field(self._root, "$schema", str)

    def target(self, reference: Any) -> Any:
        return None if self._has_inner_ids else pointed_to(reference, self._root)

    @cached_property
    def _has_inner_ids(self) -> bool:
        """Below an `$id`, a pointer starts there and not at the root."""
        source = jsonio.dumps(self._root)
        inner = source.count(b'"$id":"') - source.count(b'"$id":"#')
        return inner > ("$id" in self._root and not _field(self._root, "$id", str).startswith("#"))


class _TooComplex(Exception):
    pass


class _Expansion:
    def __init__(self, document: _Document) -> None:
        self._document = document
        self._steps = 0

    def options(self, schema: Any) -> list[_Option]:
        self._spend(1)
        if not isinstance(schema, dict):
            return [] if schema is False else [_OPEN]
        if "$ref" in schema and self._document.is_old_draft:
            options = self.options(self._document.target(schema["$ref"]))
        else:
            options = self._combined(schema)
        return [*options, _NULL] if schema.get("nullable") is True else options

    def _combined(self, schema: JsonObject) -> list[_Option]:
        groups = [[part] for part in _field(schema, "allOf", list)]
        groups += [branches for key in ("anyOf", "oneOf") if (branches := _field(schema, key, list))]
        if "$ref" in schema:
            groups.append([self._document.target(schema["$ref"])])
        options: list[_Option] = [(_types(schema), (schema,))]
        for group in groups:
            branches = [option for branch in group for option in self.options(branch)]
            self._spend(max(len(options) * len(branches) - 1, 0))
            options = [
                (types & branch_types, parts + branch_parts)
                for types, parts in options
                for branch_types, branch_parts in branches
                if types & branch_types
            ]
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
    return "null" if value is None else _TYPE_OF.get(type(value), "number")  # or a VerbatimNumber


def _all_of(schemas: list[Any]) -> Any:
    """None, which stands for no schema, if none of them is one."""
    given = [schema for schema in schemas if schema is not None]
    if len(given) > 1:
        return {"allOf": given}
    return given[0] if given else None


def _field(schema: JsonObject, key: str, kind: type) -> Any:
    value = schema.get(key)
    return value if isinstance(value, kind) else kind()


def _choices(schema: JsonObject) -> list[Any] | None:
    return [schema["const"]] if "const" in schema else _field(schema, "enum", list) or None


def _types(schema: JsonObject) -> frozenset[str]:
    declared = schema.get("type")
    if type(declared) is str:
        return _NAMED_TYPES.get(declared, _ALL_TYPES)
    names = [type_of(choice) for choice in _choices(schema) or ()] if declared is None else declared
    if not isinstance(names, list) or not all(
        isinstance(name, str) and name in _NAMED_TYPES for name in names
    ):
        return _ALL_TYPES
    return frozenset[str]().union(*(_NAMED_TYPES[name] for name in names)) or _ALL_TYPES


def _declarations(parts: tuple[JsonObject, ...], key: str) -> list[Any]:
    return [part["properties"][key] for part in parts if key in _field(part, "properties", dict)]


def _member(schema: JsonObject, key: str) -> Any:
    if key in _field(schema, "properties", dict):
        return schema["properties"][key]
    other = schema.get("additionalProperties")
    patterns = _field(schema, "patternProperties", dict)
    # A caller's pattern could take any time to run, so each counts as one that may match.
    return {"anyOf": [*patterns.values(), other]} if patterns and other is not None else other


def _tuple_size(schema: JsonObject) -> int:
    return max(len(_field(schema, "prefixItems", list)), len(_field(schema, "items", list)))


def _item(schema: JsonObject, position: int, document: _Document) -> Any:
    items = schema.get("items")
    if isinstance(items, list):
        items = items[position] if position < len(items) else schema.get("additionalItems")
    prefix = _field(schema, "prefixItems", list)
    if position >= len(prefix):
        return items
    return {"anyOf": [prefix[position], items]} if document.is_old_draft else prefix[position]


ANYTHING = Schema([], _Document({}))
