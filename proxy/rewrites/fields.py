"""Rewrites of single fields: the request's id, Dynamo's `nvext`, and where generation stops."""

import os

from proxy.catalog.dialects import VLLM, Dialect
from proxy.request.changes import ENGINES_CHOICE
from proxy.rewrites.draft import Draft
from proxy.wire.errors import bad_field
from proxy.wire.fields import assign, optional, put, remove
from proxy.wire.jsonio import JsonObject

_LONGEST_ID = 256

_QUERY_ANNOTATION = "query_instance_id:"

_LIMITS = ("max_completion_tokens", "max_tokens")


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


def wanted_fields(body: JsonObject) -> frozenset[str]:
    if not (nvext := optional(body, "nvext", dict)):
        return frozenset()
    wanted = set(_strings(nvext, "extra_fields")) - {"token_ids"}
    if any(note.startswith(_QUERY_ANNOTATION) for note in _strings(nvext, "annotations")):
        wanted |= {"worker_id", "token_ids"}
    return frozenset(wanted)


def nvext_fields(draft: Draft) -> bool:
    """What only the engine knows is asked for in its own spelling."""
    changed = False
    for name, switch in draft.target.dialect.nvext_switches.items():
        changed |= name in draft.nvext_fields and assign(draft.body, switch, True)
    return changed


def _strings(nvext: JsonObject, key: str) -> list[str]:
    values = nvext.get(key)
    if values is None:
        return []
    if not isinstance(values, list) or not all(isinstance(value, str) for value in values):
        raise bad_field(f"nvext.{key}", "must be an array of strings")
    return values


def eos_ids(draft: Draft) -> bool:
    """An engine that knows only the tokenizer's EOS lets Kimi K2.5 run past the end of its turn."""
    if not draft.target.eos_ids or optional(draft.body, "ignore_eos", bool):
        return False
    own = optional(draft.body, "stop_token_ids", list) or []
    if any(type(token) is not int for token in own):
        raise bad_field("stop_token_ids", "must be an array of integers")
    return assign(draft.body, "stop_token_ids", list(dict.fromkeys([*own, *draft.target.eos_ids])))


def special_tokens(draft: Draft) -> bool:
    """Markers must reach the fixers, with no spaces added around them."""
    family = draft.target.family
    for_reasoning = (family.reasoning or family.channels) and "reasoning" not in draft.options.disable_fixer
    if not (for_reasoning or (family.calls and draft.fixers_read_calls)):
        return False
    changed = assign(draft.body, "skip_special_tokens", False)
    if path := draft.target.dialect.token_spacing_path:
        changed |= put(draft.body, path, False)
    return changed


def read_limit(body: JsonObject) -> int | None:
    for key in _LIMITS:
        if type(limit := body.get(key)) is int and limit > 0:
            return limit
    return None


def lower_limit(body: JsonObject, most: int) -> None:
    for key in _LIMITS:
        if type(body.get(key)) is not int:
            continue
        if most == ENGINES_CHOICE:
            del body[key]
        else:
            body[key] = min(body[key], most)


def token_limit(draft: Draft) -> bool:
    """A limit that the context has no room for. An engine would refuse it on every turn."""
    body, most, context = draft.body, draft.changes.token_limit, draft.target.context_length
    if most is None:
        # vLLM's words for this are those for a prompt that fills the context.
        if 0 in map(body.get, _LIMITS) and draft.target.dialect.name == VLLM.name and not body.get("echo"):
            raise bad_field(next(key for key in _LIMITS if body.get(key) == 0), "must be at least 1")
        # A plain completion keeps its limit, since its default is 16 tokens.
        if context is None or "messages" not in body or (read_limit(body) or 0) < context:
            return False
        most = ENGINES_CHOICE
    lower_limit(body, most)
    return True
