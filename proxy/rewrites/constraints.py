"""What the caller's constraint means to the fixers, and its way to the field that the engine reads."""

from typing import Literal

from proxy.rewrites.constraint_fields import Kind, find_constraint
from proxy.rewrites.draft import Draft
from proxy.wire.fields import put, remove
from proxy.wire.jsonio import JsonObject

Constraint = Literal["json", "grammar"]

_ANSWERS: dict[Kind, Constraint | Literal["regex"] | None] = {
    "json_schema": "json",
    "json_object": "json",
    "regex": "regex",
    "choice": "regex",
    "grammar": "grammar",
    "structural_tag": "grammar",
    "unknown": "grammar",
}


def read_constraint(body: JsonObject) -> tuple[Constraint | Literal["regex"] | None, str | None]:
    """What kind of answer is due, and its pattern if it has one."""
    found = find_constraint(body)
    return (_ANSWERS[found.kind], found.pattern) if found else (None, None)


def read_answer_schema(body: JsonObject) -> JsonObject | None:
    found = find_constraint(body)
    return found.source if found and found.kind == "json_schema" and type(found.source) is dict else None


def regex(draft: Draft) -> bool:
    """A regex has three spellings, and an engine often ignores those of the others."""
    body, pattern, path = draft.body, draft.turn.regex, draft.target.dialect.regex_path
    if pattern is None or path is None:
        return False
    found = find_constraint(body)
    if found is None or found.kind != "regex":
        return False
    before = _regex_fields(body)
    for key in ("regex", "guided_regex", "response_format"):
        remove(body, key)
    if (structured := body.get("structured_outputs")) and remove(structured, "regex") and not structured:
        del body["structured_outputs"]
    if path[0] == "response_format":
        body["response_format"] = {"type": "regex"}
    put(body, path, pattern)
    return _regex_fields(body) != before


def _regex_fields(body: JsonObject) -> list[object]:
    in_structured = (body.get("structured_outputs") or {}).get("regex")
    return [body.get("regex"), body.get("guided_regex"), body.get("response_format"), in_structured]
