"""The constraint on a request's output, from any engine's spelling to the kinds that all three take."""

import re
from typing import Any, Literal, NamedTuple

from proxy import jsonio
from proxy.errors import bad_field
from proxy.jsonio import JsonObject
from proxy.rewrites.fields import optional, required

Kind = Literal["regex", "json_schema", "grammar", "structural_tag"]

_STRUCTURED_OUTPUTS: dict[str, Kind] = {
    "json": "json_schema",
    "grammar": "grammar",
    "structural_tag": "structural_tag",
}
_REGEX_SYNTAX = re.compile(r"[][\\.|(){}*+?^$]")


class Guide(NamedTuple):
    kind: Kind
    text: str


_ANY_OBJECT = Guide("json_schema", '{"type":"object"}')


def read_guide(body: JsonObject, regex: str | None) -> Guide | None:
    """`regex` is the pattern that the rewrites found. Raises ApiError."""
    if regex is not None:
        return _guide("regex", regex, "regex")
    if guide := _from_response_format(optional(body, "response_format", dict) or {}):
        return guide
    if guide := _from_structured_outputs(optional(body, "structured_outputs", dict) or {}):
        return guide
    grammar = optional(body, "ebnf", str)
    return _guide("grammar", grammar, "ebnf") if grammar else None


def _from_response_format(fields: JsonObject) -> Guide | None:
    match fields.get("type"):
        case None | "text":
            return None
        case "json_object":
            return _ANY_OBJECT
        case "json_schema":
            schema = required(fields, "json_schema", dict, "response_format.").get("schema")
            return _guide("json_schema", schema, "response_format.json_schema.schema")
        case "json":
            return _guide("json_schema", fields.get("schema"), "response_format.schema")
        case "ebnf":
            return _guide("grammar", fields.get("ebnf"), "response_format.ebnf")
        case "structural_tag":
            return _guide("structural_tag", fields, "response_format")
    raise bad_field("response_format.type", "is not a known format")


def _from_structured_outputs(fields: JsonObject) -> Guide | None:
    for key, kind in _STRUCTURED_OUTPUTS.items():
        if fields.get(key) is not None:
            return _guide(kind, fields[key], f"structured_outputs.{key}")
    if (choices := optional(fields, "choice", list, "structured_outputs.")) is not None:
        if not choices or any(type(choice) is not str for choice in choices):
            raise bad_field("structured_outputs.choice", "must be an array of strings")
        pattern = "|".join(_REGEX_SYNTAX.sub(r"\\\g<0>", choice) for choice in choices)
        return _guide("regex", f"({pattern})", "structured_outputs.choice")
    return _ANY_OBJECT if fields.get("json_object") else None


def _guide(kind: Kind, source: Any, param: str) -> Guide:
    is_json = kind in ("json_schema", "structural_tag")
    if is_json and isinstance(source, dict):
        return Guide(kind, jsonio.dumps_text(source))
    # TensorRT-LLM would take an empty guide for none.
    if not source or not isinstance(source, str):
        raise bad_field(param, "must be an object" if is_json else "must be a string that is not empty")
    try:
        source.encode()
    except UnicodeEncodeError:
        raise bad_field(param, "must be valid Unicode") from None
    return Guide(kind, source)
