"""Dynamo's `nvext` extension in a request: the extra reply fields that the caller opts in to."""

from proxy.rewrites.draft import Draft
from proxy.wire.errors import bad_field
from proxy.wire.fields import assign
from proxy.wire.jsonio import JsonObject

_QUERY_ANNOTATION = "query_instance_id:"


def wanted_fields(body: JsonObject) -> frozenset[str]:
    nvext = body.get("nvext")
    if nvext is None:
        return frozenset()
    if not isinstance(nvext, dict):
        raise bad_field("nvext", "must be an object")
    wanted = set(_strings(nvext, "extra_fields")) - {"token_ids"}
    if any(note.startswith(_QUERY_ANNOTATION) for note in _strings(nvext, "annotations")):
        wanted |= {"worker_id", "token_ids"}
    return frozenset(wanted)


def nvext_fields(draft: Draft) -> bool:
    """What only the engine knows is asked for in its own spelling."""
    if not draft.nvext_fields:
        return False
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
