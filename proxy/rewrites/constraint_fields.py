"""The caller's constraint on the answer, in any engine's spelling. No other code lists those spellings."""

import re
from typing import Any, Literal, NamedTuple

from proxy.wire.errors import bad_field
from proxy.wire.fields import optional
from proxy.wire.jsonio import JsonObject

Kind = Literal["json_schema", "json_object", "regex", "choice", "grammar", "structural_tag", "unknown"]


class Constraint(NamedTuple):
    kind: Kind
    source: Any  # the schema, pattern, choices, grammar or tag, as the caller wrote it
    param: str  # where the source stands in the request

    @property
    def pattern(self) -> str | None:
        """The regular expression for exactly the answers that a regex or a choice allows."""
        if self.kind == "choice":
            return f"({'|'.join(_REGEX_SYNTAX.sub(_ESCAPED, choice) for choice in self.source)})"
        return self.source if self.kind == "regex" else None


# Each type of `response_format`: its kind, and the keys that may hold its source.
_FORMAT_TYPES: dict[str, tuple[Kind, tuple[str, ...]]] = {
    "json_object": ("json_object", ()),
    "json_schema": ("json_schema", ()),
    "json": ("json_schema", ("schema",)),
    "regex": ("regex", ("pattern", "regex")),
    "ebnf": ("grammar", ("ebnf",)),
    "structural_tag": ("structural_tag", ()),
}
_STRUCTURED_OUTPUTS: dict[str, Kind] = {
    "json": "json_schema",
    "json_object": "json_object",
    "grammar": "grammar",
    "choice": "choice",
    "structural_tag": "structural_tag",
    "regex": "regex",
}
_TOP_LEVEL: dict[str, Kind] = {
    "regex": "regex",
    "guided_regex": "regex",
    "ebnf": "grammar",
    "grammar": "grammar",
    "guided_grammar": "grammar",
    "json_schema": "json_schema",
    "guided_json": "json_schema",
    "guided_choice": "choice",
    "structural_tag": "structural_tag",
}
FIELDS = frozenset({"response_format", "structured_outputs", *_TOP_LEVEL})

_REGEX_SYNTAX = re.compile(r"[][\\.|(){}*+?^$]")
_ESCAPED = r"\\\g<0>"


def find_constraint(body: JsonObject) -> Constraint | None:
    """The first that the request holds. Raises ApiError for a pattern or choices of the wrong type."""
    if FIELDS.isdisjoint(body):
        return None
    structured = optional(body, "structured_outputs", dict) or {}
    found = (
        _in_response_format(optional(body, "response_format", dict) or {})
        or _in_fields(structured, _STRUCTURED_OUTPUTS, "structured_outputs.")
        or _in_fields(body, _TOP_LEVEL, "")
    )
    if found and found.kind == "regex" and type(found.source) is not str:
        raise bad_field(found.param, "must be a string")
    if found and found.kind == "choice" and not _are_choices(found.source):
        raise bad_field(found.param, "must be an array of strings")
    return found


def _in_response_format(fields: JsonObject) -> Constraint | None:
    name = optional(fields, "type", str, "response_format.")
    if name is None or name == "text":
        return None
    if name not in _FORMAT_TYPES:
        return Constraint("unknown", fields, "response_format.type")
    kind, keys = _FORMAT_TYPES[name]
    if name == "json_schema":
        wrapper = fields.get("json_schema")
        if type(wrapper) is not dict:
            return Constraint(kind, None, "response_format.json_schema")
        return Constraint(kind, wrapper.get("schema"), "response_format.json_schema.schema")
    if not keys:
        return Constraint(kind, fields, "response_format")
    key = next((key for key in keys if fields.get(key) is not None), keys[0])
    return Constraint(kind, fields.get(key), f"response_format.{key}")


def _in_fields(fields: JsonObject, kinds: dict[str, Kind], parent: str) -> Constraint | None:
    for key, kind in kinds.items():
        source = fields.get(key)
        if source is not None and source is not False and source != "":
            return Constraint(kind, source, parent + key)
    return None


def _are_choices(source: Any) -> bool:
    return type(source) is list and bool(source) and all(type(choice) is str for choice in source)
