"""Tools beside a JSON schema for the answer. Left as it is, that schema would rule out every call."""

from typing import Any

from proxy.guidance.fitting import ANY_OBJECT
from proxy.rewrites.constraint_fields import FIELDS, find_constraint
from proxy.rewrites.draft import Draft
from proxy.wire import jsonio
from proxy.wire.jsonio import JsonObject


def answer_schema(draft: Draft) -> bool:
    """A turn that must be a call has no answer, so its schema goes."""
    if draft.turn.constraint != "json" or not draft.turn.forces_call:
        return False
    remove_constraint(draft.body)
    draft.turn.constraint = None
    return True


def read_answer_schema(body: JsonObject) -> JsonObject | None:
    """None if the request has none that can be read. The engine then says what is wrong with it."""
    found = find_constraint(body)
    if found is None or found.kind not in ("json_schema", "json_object"):
        return None
    schema: Any = ANY_OBJECT if found.kind == "json_object" else found.source
    try:
        schema = jsonio.loads_text(schema) if type(schema) is str else schema
    except ValueError:
        return None
    return schema if type(schema) is dict else None


def remove_constraint(body: JsonObject) -> None:
    for key in FIELDS.intersection(body):
        del body[key]
