"""Typed reads and nested writes on a request body. Null is the same as absent."""

from collections.abc import Iterator
from typing import Any, TypeVar

from proxy.wire.errors import ApiError, bad_field
from proxy.wire.jsonio import JsonObject

T = TypeVar("T")
FieldPath = tuple[str, ...]  # keys from the top of a request body down to one value

_KINDS = {str: "a string", bool: "a boolean", int: "an integer", list: "an array", dict: "an object"}


def objects(values: list[Any], param: str) -> Iterator[tuple[JsonObject, str]]:
    """Each entry, with its path as `optional` and `required` take it."""
    for index, value in enumerate(values):
        if type(value) is not dict:
            raise wrong_type(f"{param}[{index}]", dict)
        yield value, f"{param}[{index}]."


def wrong_type(param: str, kind: type) -> ApiError:
    return bad_field(param, f"must be {_KINDS[kind]}")


def optional(source: JsonObject, key: str, kind: type[T], parent: str = "") -> T | None:
    """`parent` is the path of `source` in the body, with its trailing dot."""
    value = source.get(key)
    if value is None or type(value) is kind:
        return value
    raise wrong_type(parent + key, kind)


def required(source: JsonObject, key: str, kind: type[T], parent: str = "") -> T:
    value = source.get(key)
    if type(value) is kind:
        return value
    raise wrong_type(parent + key, kind)


def put(body: JsonObject, path: FieldPath, value: Any) -> bool:
    """Sets a nested field unless the caller did, and says whether it did so."""
    for key in path[:-1]:
        if type(body.get(key)) is not dict:
            body[key] = optional(body, key, dict) or {}
        body = body[key]
    if body.get(path[-1]) is not None:
        return False
    body[path[-1]] = value
    return True


def assign(source: JsonObject, key: str, value: Any) -> bool:
    """Sets a field, and says whether that changed it."""
    changed = bool(source.get(key) != value)
    source[key] = value
    return changed


def remove(source: JsonObject, key: str) -> bool:
    if key not in source:
        return False
    del source[key]
    return True
