"""The caller's constraint on the answer, in any engine's spelling, and its way to the engine's field."""

from collections.abc import Iterator
from functools import reduce
from operator import getitem
from typing import Any, Literal, NamedTuple

from proxy.guidance.fitting import ANY_OBJECT, fit_answer
from proxy.guidance.tags import escape, tag
from proxy.request.turn import Turn
from proxy.rewrites.draft import Draft
from proxy.schemas.keywords import without_null_keywords
from proxy.wire import jsonio
from proxy.wire.errors import bad_field
from proxy.wire.fields import optional
from proxy.wire.jsonio import JsonObject

ConstraintKind = Literal[
    "json_schema", "json_object", "regex", "choice", "grammar", "structural_tag", "unknown"
]
JSON_KINDS = ("json_schema", "json_object")


class Constraint(NamedTuple):
    kind: ConstraintKind
    source: Any  # the schema, pattern, choices, grammar or tag, as the caller wrote it
    param: str  # where the source stands in the request

    @property
    def pattern(self) -> str | None:
        """The regular expression for exactly the answers that a regex or a choice allows."""
        if self.kind == "choice":
            return f"({'|'.join(map(escape, self.source))})"
        return self.source if self.kind == "regex" else None

    @property
    def schema(self) -> JsonObject | None:
        """Or the tag. Some spellings hold it as JSON text. Of an unreadable one, the engine says why."""
        source = ANY_OBJECT if self.kind == "json_object" else self.source
        try:
            source = jsonio.loads_text(source) if type(source) is str else source
        except ValueError:
            return None
        return source if type(source) is dict else None


# Each type of `response_format`: its kind, and the keys that may hold its source.
_FORMAT_TYPES: dict[str, tuple[ConstraintKind, tuple[str, ...]]] = {
    "json_object": ("json_object", ()),
    "json_schema": ("json_schema", ()),
    "json": ("json_schema", ("schema",)),
    "regex": ("regex", ("pattern", "regex")),
    "ebnf": ("grammar", ("ebnf",)),
    "structural_tag": ("structural_tag", ()),
}
_STRUCTURED_OUTPUTS: dict[str, ConstraintKind] = {
    "json": "json_schema",
    "json_object": "json_object",
    "grammar": "grammar",
    "choice": "choice",
    "structural_tag": "structural_tag",
    "regex": "regex",
}
_TOP_LEVEL: dict[str, ConstraintKind] = {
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


def find_constraint(body: JsonObject) -> Constraint | None:
    """Raises ApiError for two that differ, or for a pattern or choices of the wrong type."""
    if FIELDS.isdisjoint(body):
        return None
    structured = optional(body, "structured_outputs", dict) or {}
    given = [
        *filter(None, [_in_response_format(optional(body, "response_format", dict) or {})]),
        *_in_fields(structured, _STRUCTURED_OUTPUTS, "structured_outputs."),
        *_in_fields(body, _TOP_LEVEL, ""),
    ]
    if any(each.kind == "json_schema" for each in given):  # which says the same, and more
        given = [each for each in given if each.kind != "json_object"]
    if not given:
        return None
    found = given[0]
    for other in given[1:]:
        if (other.kind, other.schema or other.source) != (found.kind, found.schema or found.source):
            raise bad_field(other.param, f"cannot be used beside `{found.param}`: send one constraint")
    if found.kind == "regex" and type(found.source) is not str:
        raise bad_field(found.param, "must be a string")
    if found.kind == "choice" and not _are_choices(found.source):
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


def _in_fields(fields: JsonObject, kinds: dict[str, ConstraintKind], parent: str) -> Iterator[Constraint]:
    for key in filter(fields.__contains__, kinds):
        if (source := fields[key]) is not None and source is not False and source != "":
            yield Constraint(kinds[key], source, parent + key)


def _are_choices(source: Any) -> bool:
    return type(source) is list and bool(source) and all(type(choice) is str for choice in source)


def read_constraint(body: JsonObject, turn: Turn) -> None:
    """What kind of answer is due, with its pattern or its schema."""
    if (found := find_constraint(body)) is None:
        return
    if found.kind in JSON_KINDS:
        turn.constraint, turn.answer_schema = "json", found.schema
        wrapper = (body.get("response_format") or {}).get("json_schema")
        turn.answer_is_strict = type(wrapper) is dict and wrapper.get("strict") is True
    else:
        turn.regex = found.pattern
        turn.constraint = "grammar" if turn.regex is None else "regex"


def remove_constraint(body: JsonObject) -> None:
    for key in FIELDS.intersection(body):
        del body[key]


def regex(draft: Draft) -> bool:
    """As `constraints`, under an off switch of its own."""
    return constraints(draft, of_regex=True)


def constraints(draft: Draft, of_regex: bool = False) -> bool:
    """Each kind has several spellings, and an engine often ignores those of the others."""
    body, engine = draft.body, draft.target.dialect.constraint_spelling
    if draft.turn.constraint is None or engine is None or (found := find_constraint(body)) is None:
        return False
    if found.kind == "unknown" or (found.kind == "regex") != of_regex or _is_read(found, body, engine):
        return False
    spelled = _spell(found, engine)
    if "structured_outputs" in spelled:  # its options stay
        given = body.get("structured_outputs") or {}
        spelled["structured_outputs"] |= {key: given[key] for key in given if key not in _STRUCTURED_OUTPUTS}
    remove_constraint(body)
    body.update(spelled)
    return True


def _is_read(found: Constraint, body: JsonObject, engine: str) -> bool:
    """Whether the engine reads the constraint where it stands."""
    field = found.param.partition(".")[0]
    if field == "structured_outputs":
        return engine == "vllm"
    if field != "response_format":
        own = ("regex", "ebnf") if "messages" in body else ("regex", "ebnf", "json_schema")
        return engine == "sglang" and field in own
    shape = body[field]
    if shape["type"] == "json_schema":  # the engine says what is wrong with one that has no schema
        return engine == "trtllm" or found.source is None or "name" in shape["json_schema"]
    if shape["type"] == "structural_tag":
        return engine != "trtllm" or "format" in shape
    return (engine == "trtllm" and "pattern" not in shape) or shape["type"] == "json_object"


def _spell(found: Constraint, engine: str) -> JsonObject:
    if found.kind == "json_object":
        return {"response_format": {"type": "json_object"}}
    if found.kind == "json_schema":
        wrapper = {"name": "answer", "schema": _as_object(found)}
        return {"response_format": {"type": "json_schema", "json_schema": wrapper}}
    if found.kind == "structural_tag":
        shape = _as_object(found)
        if engine == "trtllm" and "format" not in shape:
            shape = {"format": _triggered_tags(shape, found.param)}
        return {"response_format": shape | {"type": "structural_tag"}}
    if engine == "vllm":
        return {"structured_outputs": {found.kind: found.source}}
    key, text = ("ebnf", found.source) if found.kind == "grammar" else ("regex", found.pattern)
    return {key: text} if engine == "sglang" else {"response_format": {"type": key, key: text}}


def _as_object(found: Constraint) -> JsonObject:
    if (source := found.schema) is None:
        raise bad_field(found.param, "must be an object, or the JSON text of one")
    return source


def _triggered_tags(legacy: JsonObject, param: str) -> JsonObject:
    """A structural tag's older form as the newer, which is the only one that TensorRT-LLM takes."""
    try:
        tags = [
            tag(each["begin"], {"type": "json_schema", "json_schema": each["schema"]}, each["end"])
            for each in legacy["structures"]
        ]
        return {"type": "triggered_tags", "triggers": legacy["triggers"], "tags": tags}
    except (KeyError, TypeError):
        raise bad_field(param, "must have `format`, or `structures` and `triggers`") from None


def answer_schema(draft: Draft) -> bool:
    """A turn that must be a call has no answer, so its schema goes. Any other is fitted to the grammars."""
    turn = draft.turn
    if turn.constraint != "json":
        return False
    if turn.forces_call:
        remove_constraint(draft.body)
        turn.constraint = None
        return True
    # xgrammar refuses `required: null` and `properties: null`, whichever engine runs it.
    if not (given := turn.answer_schema):
        return False
    turn.answer_schema = without_null_keywords(given)
    is_known = draft.target.dialect.takes_structural_tag
    sent = fit_answer(turn.answer_schema) if is_known else turn.answer_schema
    if sent is given or (found := find_constraint(draft.body)) is None:
        return False
    *path, key = found.param.split(".")
    holder = reduce(getitem, path, draft.body)
    holder[key] = jsonio.dumps_text(sent) if type(found.source) is str else sent
    return True
