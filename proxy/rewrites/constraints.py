"""The caller's constraint on the answer, in any engine's spelling."""

from typing import Literal

from proxy.jsonio import JsonObject
from proxy.rewrites.draft import Draft
from proxy.rewrites.fields import optional, put, remove, required

Constraint = Literal["json", "grammar"]

_FIELDS = frozenset({"response_format", "structured_outputs", "regex", "guided_regex", "ebnf"})
_FORMAT_TYPES: dict[str, Constraint] = {
    "json_object": "json",
    "json_schema": "json",
    "json": "json",
    "ebnf": "grammar",
    "structural_tag": "grammar",
}
_STRUCTURED_OUTPUTS: dict[str, Constraint] = {
    "json": "json",
    "json_object": "json",
    "grammar": "grammar",
    "choice": "grammar",
    "structural_tag": "grammar",
}


def read_constraint(body: JsonObject) -> tuple[Constraint | Literal["regex"] | None, str | None]:
    """The kind of constraint, and its pattern if it is a regex."""
    if _FIELDS.isdisjoint(body):
        return None, None
    structured = optional(body, "structured_outputs", dict)
    pattern = optional(body, "regex", str) or optional(body, "guided_regex", str)
    if response_format := optional(body, "response_format", dict):
        kind = optional(response_format, "type", str, "response_format.")
        if kind == "regex":
            native = response_format.get("pattern") is None and "regex" in response_format
            return "regex", required(
                response_format, "regex" if native else "pattern", str, "response_format."
            )
        if kind in _FORMAT_TYPES:
            return _FORMAT_TYPES[kind], None
    if structured:
        pattern = optional(structured, "regex", str, "structured_outputs.") or pattern
        for key, constraint in _STRUCTURED_OUTPUTS.items():
            if structured.get(key) not in (None, False):
                return constraint, None
    if pattern:
        return "regex", pattern
    return "grammar" if body.get("ebnf") else None, None


def regex(draft: Draft) -> bool:
    """A regex has three spellings, and an engine often ignores those of the others."""
    body, pattern, path = draft.body, draft.turn.regex, draft.target.dialect.regex_path
    if pattern is None or path is None:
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
