"""A family declared in TOML. Its keys are the fields of a Family and of a call shape."""

import re
from collections.abc import Mapping
from dataclasses import MISSING, dataclass, fields, replace
from itertools import permutations
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

from proxy.catalog.family import Family, Span
from proxy.formats.shape import CallShape, Spellings
from proxy.formats.shapes.json import JsonCalls
from proxy.formats.shapes.named_json import NamedJsonCalls
from proxy.formats.shapes.python import BracedCalls, PythonCalls
from proxy.formats.shapes.tagged import TaggedCalls
from proxy.settings.file import read_toml
from proxy.settings.schema import SettingsError
from proxy.settings.spelling import hint, nearest, one_of

SHAPES: dict[str, type[CallShape]] = {
    "json": JsonCalls,
    "named-json": NamedJsonCalls,
    "tagged": TaggedCalls,
    "python": PythonCalls,
    "braced": BracedCalls,
}

_NAME = re.compile(r"[a-z0-9][a-z0-9.-]{0,63}")
_FAMILY_KEYS = (
    *("reasoning", "thinks", "prefilled", "prefilled_after_results", "padded", "switch"),
    *("leaks", "call_ids", "names_tool_results"),
)
_FILE_KEYS = {"name": str, "extends": str, "model_names": Spellings, "model_types": Spellings, "calls": dict}
_EDGES = ("section_open", "call_open", "call_close", "section_close")


@dataclass(frozen=True)
class Declared:
    family: Family
    path: Path
    base: str  # the profile that it extends, if any
    model_names: tuple[str, ...]
    model_types: tuple[str, ...]


class _BadKey(Exception):
    def __init__(self, key: str, problem: str) -> None:
        super().__init__(f"{key.replace('_', '-')}: {problem}")


def read_profile(path: Path, known: Mapping[str, Family]) -> Declared:
    """Raises SettingsError, which names the line or the key."""
    try:
        return _declared(path, read_toml(path), known)
    except _BadKey as error:
        raise SettingsError(f"{path}: {error}") from None


def _declared(path: Path, document: dict[str, Any], known: Mapping[str, Family]) -> Declared:
    hints = get_type_hints(Family)
    given = _read_table(document, _FILE_KEYS | {key: hints[key] for key in _FAMILY_KEYS}, "")
    name = given.get("name", "")
    if not _NAME.fullmatch(name):
        raise _BadKey("name", 'write one of lower-case letters, digits, "." and "-", such as name = "acme"')
    if name in known or name == "auto":
        raise _BadKey("name", f"{name} is taken; to change that profile, choose a new name and extend it")
    base = _choice("extends", given["extends"], known) if "extends" in given else ""
    family = replace(
        known[base] if base else Family(name),
        name=name,
        **{key: given[key] for key in _FAMILY_KEYS if key in given},
    )
    if "calls" in given:
        calls = _read_calls(given["calls"], family.calls)
        is_same_shape = type(calls) is type(family.calls)
        family = replace(family, calls=calls, other_calls=family.other_calls if is_same_shape else None)
    if family.prefilled and family.reasoning is None:
        raise _BadKey("prefilled", "it needs the reasoning tags")
    if not family.switch:
        raise _BadKey("switch", "it must not be empty")
    return Declared(family, path, base, given.get("model_names", ()), given.get("model_types", ()))


def _read_calls(table: dict[str, Any], inherited: CallShape | None) -> CallShape:
    if "shape" in table:
        kind = SHAPES[_choice("calls.shape", table["shape"], SHAPES)]
    elif inherited is None:
        raise _BadKey("calls.shape", f"it is required; choose from {', '.join(SHAPES)}")
    else:
        kind = type(inherited)
    hints = get_type_hints(kind)
    given = _read_table(table, {"shape": str} | {f.name: hints[f.name] for f in fields(kind)}, "calls.")
    given.pop("shape", None)
    if type(inherited) is kind:
        given = {field.name: getattr(inherited, field.name) for field in fields(kind)} | given
    for field in fields(kind):
        is_required = field.default is MISSING or field.name == "call_open"
        if is_required and given.get(field.name, field.default) in (MISSING, "", ()):
            raise _BadKey(f"calls.{field.name}", "this shape requires it")
    shape = kind(**given)
    _check_edges(shape)
    return shape


def _check_edges(shape: CallShape) -> None:
    edges = [(key, marker) for key in _EDGES for marker in getattr(shape, key)]
    for key, marker in edges:
        if marker[0].isspace():
            raise _BadKey(f"calls.{key}", "leave out the whitespace before the marker; any is accepted")
    for (key, marker), (other_key, other) in permutations(edges, 2):
        if other.startswith(marker):
            problem = f"{marker!r} cannot be told from {other!r} in {other_key.replace('_', '-')}"
            raise _BadKey(f"calls.{key}", problem)


def _read_table(table: dict[str, Any], kinds: Mapping[str, Any], parent: str) -> dict[str, Any]:
    values = {}
    for written, value in table.items():
        key = written.replace("-", "_")
        if key not in kinds:
            keys = [each.replace("_", "-") for each in kinds]
            advice = hint(nearest(written, keys), f"choose from {', '.join(keys)}")
            raise _BadKey(parent + written, f"unknown key; {advice}")
        values[key] = _read_value(parent + key, value, kinds[key])
    return values


def _read_value(key: str, value: Any, kind: Any) -> Any:
    if get_origin(kind) is Literal:
        return _choice(key, value, get_args(kind))
    if Span in get_args(kind):
        tags = _read_value(key, value, Spellings)
        if len(tags) not in (0, 2) or any(tag[0].isspace() for tag in tags):
            raise _BadKey(key, 'write the two tags, such as ["<think>", "</think>"], or [] for none')
        return Span(*tags) if tags else None
    if kind == Spellings:
        items = value if isinstance(value, list) else [value]
        if not all(isinstance(item, str) and item for item in items):
            raise _BadKey(key, "write a string or an array of strings, none of them empty")
        return tuple(items)
    if not isinstance(value, kind):
        raise _BadKey(key, "write " + {str: "a string", dict: "a table"}.get(kind, "true or false"))
    return value


def _choice(key: str, value: Any, choices: Any) -> str:
    try:
        return one_of(str(value), choices)
    except ValueError as error:
        raise _BadKey(key, str(error)) from None
