"""What the caller's constraint means to the fixers, and its way to the field that the engine reads."""

from typing import Any, Literal

from proxy.rewrites import constraint_fields
from proxy.rewrites.constraint_fields import FIELDS, Kind, find_constraint
from proxy.rewrites.draft import Draft
from proxy.wire import jsonio
from proxy.wire.errors import bad_field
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


def constraints(draft: Draft) -> bool:
    """The same for every other kind of constraint."""
    body, engine = draft.body, draft.target.dialect.constraint_spelling
    if draft.turn.constraint is None or engine is None:
        return False
    found = find_constraint(body)
    if found is None or found.kind in ("regex", "unknown") or _is_read(found, body, engine):
        return False
    spelled = _spell(found, engine)
    # The first is the one that the fixers go by, so no other may stay to compete with it.
    for key in FIELDS.intersection(body):
        del body[key]
    body.update(spelled)
    return True


def _is_read(found: constraint_fields.Constraint, body: JsonObject, engine: str) -> bool:
    """Whether the engine reads the constraint where it stands."""
    field = found.param.partition(".")[0]
    if field == "structured_outputs":
        return engine == "vllm"
    if field != "response_format":
        return engine == "sglang" and (field == "ebnf" or (field == "json_schema" and "messages" not in body))
    shape = body[field]
    if shape["type"] == "json_schema":  # the engine says what is wrong with one that has no schema
        return engine == "trtllm" or found.source is None or "name" in shape["json_schema"]
    if shape["type"] == "structural_tag":
        return engine != "trtllm" or "format" in shape
    return engine == "trtllm" or shape["type"] == "json_object"


def _spell(found: constraint_fields.Constraint, engine: str) -> JsonObject:
    if found.kind == "json_object":
        return {"response_format": {"type": "json_object"}}
    if found.kind == "json_schema":
        wrapper = {"name": "answer", "schema": _as_object(found)}
        return {"response_format": {"type": "json_schema", "json_schema": wrapper}}
    if found.kind == "structural_tag":
        tag = _as_object(found)
        if engine == "trtllm" and "format" not in tag:
            tag = {"format": _triggered_tags(tag, found.param)}
        return {"response_format": tag | {"type": "structural_tag"}}
    if engine == "vllm":
        return {"structured_outputs": {found.kind: found.source}}
    key, text = ("regex", found.pattern) if found.kind == "choice" else ("ebnf", found.source)
    return {key: text} if engine == "sglang" else {"response_format": {"type": key, key: text}}


def _as_object(found: constraint_fields.Constraint) -> JsonObject:
    """Some spellings hold the object as JSON text."""
    try:
        source: Any = jsonio.loads_text(found.source) if type(found.source) is str else found.source
    except ValueError:
        source = None
    if type(source) is not dict:
        raise bad_field(found.param, "must be an object, or the JSON text of one")
    return source


def _triggered_tags(legacy: JsonObject, param: str) -> JsonObject:
    """A structural tag's older form as the newer, which is the only one that TensorRT-LLM takes."""
    try:
        tags = [
            {
                "type": "tag",
                "begin": each["begin"],
                "content": {"type": "json_schema", "json_schema": each["schema"]},
                "end": each["end"],
            }
            for each in legacy["structures"]
        ]
        return {"type": "triggered_tags", "triggers": legacy["triggers"], "tags": tags}
    except (KeyError, TypeError):
        raise bad_field(param, "must have `format`, or `structures` and `triggers`") from None
