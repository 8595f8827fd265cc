"""`required: null` in a tool's schema, which clients in Go write for an empty list and SGLang refuses."""

from typing import Any

from proxy.rewrites.draft import Draft

_SUBSCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf", "not")
_NAMED_SUBSCHEMAS = ("properties", "patternProperties", "$defs", "definitions")


def null_required(draft: Draft) -> bool:
    """To keep other requests cheap, it goes deeper only into a schema that has one at its top."""
    if not (draft.target.dialect.checks_tool_schemas or "null-required" in draft.target.family.mishandles):
        return False
    return remove_null_required(
        [
            each
            for each in draft.turn.tools.values()
            if None in (each.get("required", 0), each.get("properties", 0))
        ]
    )


def remove_null_required(schemas: list[Any]) -> bool:
    """It empties the list, and says whether it changed a schema."""
    changed = False
    while schemas:
        schema = schemas.pop()
        if type(schema) is list:
            schemas += schema
        elif type(schema) is dict:
            for key in ("required", "properties"):
                if schema.get(key, 0) is None:
                    del schema[key]
                    changed = True
            schemas += [schema[key] for key in _SUBSCHEMAS if key in schema]
            schemas += [[*schema[key].values()] for key in _NAMED_SUBSCHEMAS if type(schema.get(key)) is dict]
    return changed
