"""Tools as the TypeScript that Kimi K2.5 was trained on, oddities included: `True`, `None`, bare names."""

from typing import Any

from proxy.prompts.conversation import spaced_json
from proxy.wire.jsonio import JsonObject

_STEP = "  "
_SELF = "parameters"
_BOUNDS = ("maximum", "minimum")
_CONSTRAINTS = {
    "string": ("maxLength", "minLength", "pattern"),
    "number": _BOUNDS,
    "integer": _BOUNDS,
    "array": ("maxItems", "minItems"),
}
_IN_TYPE_LIST = {
    "string": "string",
    "number": "number",
    "integer": "number",
    "boolean": "boolean",
    "null": "null",
    "object": "{}",
    "array": "Array<any>",
}
_ENUM_VALUES: dict[str, type | tuple[type, ...]] = {
    "string": str,
    "number": (int, float),
    "integer": int,
    "boolean": bool,
}


def declare_tools(tools: list[JsonObject]) -> str | None:
    """Their keys must be sorted. None if the dialect cannot say a schema: the template then prints JSON."""
    try:
        functions = [
            _Declaration().function(tool["function"])
            for tool in tools
            if tool.get("type", "function") == "function" and tool.get("function")
        ]
    except (ValueError, LookupError, TypeError, AttributeError):  # any key of a schema may hold any type
        return None
    if not functions:
        return None
    return "# Tools\n\n## functions\nnamespace functions {\n" + "\n".join(functions) + "\n}\n"


class _Declaration:
    """One function. A reference may name only the definitions that were met before it."""

    def __init__(self) -> None:
        self._definitions: JsonObject = {}
        self._refers_to_self = False

    def function(self, function: JsonObject) -> str:
        schema = function.get("parameters") or {}
        parameters = self._object(schema, "")
        lines = []
        if self._refers_to_self:
            parameters = _SELF
            lines.append(f"interface {_SELF} {_braces(list(self._fields(schema, _STEP).values()), '')}")
        for name, definition in list(self._definitions.items()):
            lines.append(
                f"{_comment(definition.get('description'), '')}interface {name} {self._type(definition, '')}"
            )
        description = _comment(function.get("description"), "")
        lines.append(f"{description}type {function['name']} = (_: {parameters}) => any;")
        return "\n".join(lines)

    def _type(self, schema: Any, indent: str) -> str:
        if schema is True or schema == {}:
            return "any"
        if schema is False:
            return "null"
        if "$ref" in schema:
            return self._reference(schema["$ref"])
        if "anyOf" in schema:
            return " | ".join(self._type(branch, indent) for branch in schema["anyOf"])
        if "enum" in schema:
            return _enum(schema)
        kind = schema["type"]
        if isinstance(kind, list):
            return " | ".join(_IN_TYPE_LIST[member] for member in kind)
        if kind == "object":
            return self._object(schema, indent)
        if kind == "array":
            return self._array(schema.get("items") or True, indent)
        return "number" if kind == "integer" else str(kind)

    def _reference(self, target: str) -> str:
        if target == "#":
            self._refers_to_self = True
            return _SELF
        name = target.rpartition("/")[2]
        if not target.startswith("#/$defs/") or name not in self._definitions:
            raise ValueError("unknown reference")
        return name

    def _array(self, items: Any, indent: str) -> str:
        inner = indent + _STEP
        if doc := _doc(items, inner):
            return f"Array<\n{doc}{inner}{self._type(items, inner)}\n{indent}>"
        return f"Array<{self._type(items, indent)}>"

    def _object(self, schema: JsonObject, indent: str) -> str:
        self._definitions |= schema.get("$defs") or {}
        inner = indent + _STEP
        rest = []
        if (others := schema.get("additionalProperties")) is not None:
            rest = [f"{inner}[k: string]: {'never' if others is False else self._type(others, inner)}"]
        fields = self._fields(schema, inner)
        required_first = sorted(fields, key=lambda name: name not in _required(schema))
        return _braces([fields[name] for name in required_first] + rest, indent)

    def _fields(self, schema: JsonObject, indent: str) -> dict[str, str]:
        fields = {}
        for name, field in schema.get("properties", {}).items():
            text = _doc(field, indent)
            if isinstance(field, dict) and (default := field.get("default")) is not None:
                shown = repr(default) if isinstance(default, int | float) else spaced_json(default)
                text += f"{indent}// Default: {shown}\n"
            mark = "" if name in _required(schema) else "?"
            fields[name] = f"{text}{indent}{name}{mark}: {self._type(field, indent)}"
        return fields


def _required(schema: JsonObject) -> list[Any]:
    required = schema.get("required", [])
    if not isinstance(required, list):
        raise TypeError("required is not an array")
    return required


def _braces(entries: list[str], indent: str) -> str:
    return "{\n" + ",\n".join(entries) + f"\n{indent}}}" if entries else "{}"


def _enum(schema: JsonObject) -> str:
    kind = schema.get("type")
    if isinstance(kind, list):
        (kind,) = [member for member in kind if member != "null"] or kind
    values = schema["enum"]
    if not all(value is None or isinstance(value, _ENUM_VALUES.get(str(kind), object)) for value in values):
        raise ValueError("a value contradicts the type")
    return " | ".join(f'"{value}"' if isinstance(value, str) else str(value) for value in values)


def _doc(schema: Any, indent: str) -> str:
    if isinstance(schema, bool):
        return ""
    is_plain = not any(key in schema for key in ("$ref", "anyOf", "enum"))
    keys = _CONSTRAINTS.get(str(schema.get("type")), ()) if is_plain else ()
    constraints = ", ".join(f"{key}: {schema[key]}" for key in keys if key in schema)
    return _comment(schema.get("description"), indent) + (
        f"{indent}// {constraints}\n" if constraints else ""
    )


def _comment(text: Any, indent: str) -> str:
    return "".join(f"{indent}// {line}\n" if line else "\n" for line in text.split("\n")) if text else ""
