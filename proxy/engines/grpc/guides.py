"""The constraint on a request's output, from any engine's spelling to the kinds that all three take."""

from typing import Any, Literal, NamedTuple

from proxy.rewrites.constraint_fields import find_constraint
from proxy.wire import jsonio
from proxy.wire.errors import bad_field
from proxy.wire.jsonio import JsonObject

Kind = Literal["regex", "json_schema", "grammar", "structural_tag"]


class Guide(NamedTuple):
    kind: Kind
    text: str


_ANY_OBJECT = Guide("json_schema", '{"type":"object"}')


def read_guide(body: JsonObject, regex: str | None = None) -> Guide | None:
    """`regex` stands in for the request's own constraint. Raises ApiError."""
    if regex is not None:
        return _guide("regex", regex, "regex")
    found = find_constraint(body)
    if found is None:
        return None
    if found.kind == "unknown":
        raise bad_field(found.param, "is not a known format")
    if found.kind == "json_object":
        return _ANY_OBJECT
    if found.kind == "choice":
        return _guide("regex", found.pattern, found.param)
    return _guide(found.kind, found.source, found.param)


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
