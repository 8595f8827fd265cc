"""The caller's request id, and the id that the engine gets in its place."""

import os

from proxy.catalog.dialects import Dialect
from proxy.rewrites.draft import Draft
from proxy.wire.errors import bad_field
from proxy.wire.fields import optional, remove
from proxy.wire.jsonio import JsonObject

_LONGEST_ID = 256


def read_body_id(body: JsonObject, dialect: Dialect) -> str | None:
    if given := check_id(optional(body, "request_id", str), "request_id"):
        return given
    # Passed on as it is, an id such as "tm-" would abort every other request when its caller hangs up.
    if dialect.aborts_by_prefix and dialect.id_field:
        return check_id(optional(body, dialect.id_field, str), dialect.id_field)
    return None


def check_id(given: str | None, param: str) -> str | None:
    if not given:
        return None
    if len(given) > _LONGEST_ID:
        raise bad_field(param, f"must be at most {_LONGEST_ID} characters long")
    if not given.isprintable():
        raise bad_field(param, "must not hold control characters")
    return given


def new_engine_id(given: str) -> str:
    """The random part has a fixed length and comes first, so no id is a prefix of another."""
    return f"tm-{os.urandom(8).hex()}-{given}"


def request_id(draft: Draft) -> bool:
    """The id goes to the field that the engine logs."""
    body, dialect = draft.body, draft.target.dialect
    if dialect.id_field is None:
        return False
    if draft.engine_id is None:  # an empty id is a prefix of every other
        return body.get(dialect.id_field) == "" and remove(body, dialect.id_field)
    remove(body, "request_id")
    body[dialect.id_field] = draft.engine_id
    return True
