"""A family declared in TOML. Its keys are the fields of a Family, of its shapes and of its signs."""

import re
from collections.abc import Mapping
from dataclasses import MISSING, dataclass, fields, replace
from functools import cache
from itertools import permutations
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

from proxy.catalog.detection import Patterns, Signs
from proxy.catalog.family import EVERY_MODEL, HISTORY_SHAPES, Family, Span, Switch, SwitchValues
from proxy.formats.harmony import Harmony
from proxy.formats.messages import Messages, Recipients
from proxy.formats.shape import CallShape, Channels, Spellings
from proxy.formats.shapes.json import JsonCalls, NamedJsonCalls
from proxy.formats.shapes.nested import NestedCalls
from proxy.formats.shapes.python import BracedCalls, PythonCalls, PythonLineCalls
from proxy.formats.shapes.tagged import TaggedCalls
from proxy.formats.xtml import Xtml
from proxy.wire.operator_input import SettingsError, hint, nearest, one_of, read_toml

SHAPES: dict[str, type[CallShape]] = {
    "json": JsonCalls,
    "named-json": NamedJsonCalls,
    "tagged": TaggedCalls,
    "nested": NestedCalls,
    "python": PythonCalls,
    "python-lines": PythonLineCalls,
    "braced": BracedCalls,
}
FRAMINGS: dict[str, type[Channels]] = {
    "harmony": Harmony,
    "xtml": Xtml,
    "messages": Messages,
    "recipients": Recipients,
}

_NAME = re.compile(r"[a-z0-9][a-z0-9.-]{0,63}")
_FILE_KEYS = {
    **dict.fromkeys(("extends", "models", "switch"), str),
    **dict.fromkeys(("switch_on", "switch_off", "switch_adaptive"), SwitchValues),
    **dict.fromkeys(("model_names", "model_types"), Spellings),
    **dict.fromkeys(("channels", "calls", "other_calls", "detect"), dict),
    "efforts": Mapping[str, str],
    "model_efforts": Mapping[str, Mapping[str, str]],
}
_EDGES = ("section_open", "call_open", "call_close", "section_close")


@dataclass(frozen=True)
class Declared:
    family: Family
    path: Path
    base: str  # the profile that it extends, if any
    model_names: tuple[str, ...]
    model_types: tuple[str, ...]
    signs: Signs | None = None
    models: str = ""  # which models write this way, for people to read


class _BadKey(Exception):
    def __init__(self, key: str, problem: str) -> None:
        super().__init__(f"{key.replace('_', '-')}: {problem}")


def kinds_of(family: Family) -> list[str]:
    """What a file names the family's shapes; with none, the framing that reads its calls."""
    names: dict[type, str] = {kind: name for name, kind in [*SHAPES.items(), *FRAMINGS.items()]}
    parts = (family.calls or family.channels, family.other_calls)
    return list(dict.fromkeys(names[type(part)] for part in parts if part))


def when_it_reasons(family: Family) -> str | None:
    """In the words of `tokenmend profiles` and the docs. None if it has no way to."""
    if family.reasoning is None and not family.reasons(None):
        return None
    return family.thinks.replace("_", " ")


def read_profile(path: Path, known: Mapping[str, Family]) -> Declared:
    """Raises SettingsError, which names the line or the key."""
    return declared_in(path, read_toml(path), known)


def declared_in(path: Path, document: dict[str, Any], known: Mapping[str, Family]) -> Declared:
    """The same, for a file that has been parsed."""
    try:
        return _declared(path, document, known)
    except _BadKey as error:
        raise SettingsError(f"{path}: {error}") from None


@cache
def _keys(kind: Any) -> dict[str, Any]:
    hints = get_type_hints(kind, include_extras=True)
    return {field.name: hints[field.name] for field in fields(kind)}


def _declared(path: Path, document: dict[str, Any], known: Mapping[str, Family]) -> Declared:
    given = _read_table(document, _keys(Family) | _FILE_KEYS, "")
    name = given.get("name", "")
    if not _NAME.fullmatch(name):
        raise _BadKey("name", 'write one of lower-case letters, digits, "." and "-", such as name = "acme"')
    if name in known or name == "auto":
        raise _BadKey("name", f"{name} is taken; to change that profile, choose a new name and extend it")
    base = _choice("extends", given["extends"], known) if "extends" in given else ""
    family = _read_family(given, known[base] if base else Family(name))
    signs = Signs(**_read_table(given["detect"], _keys(Signs), "detect.")) if "detect" in given else None
    names, types = given.get("model_names", ()), given.get("model_types", ())
    return Declared(family, path, base, names, types, signs, given.get("models", ""))


def _read_family(given: dict[str, Any], base: Family) -> Family:
    changes = {key: value for key, value in given.items() if key not in _FILE_KEYS}
    if "calls" in given:
        changes["calls"] = _read_calls("calls", given["calls"], base.calls)
        if type(changes["calls"]) is not type(base.calls):
            changes["other_calls"] = None
    if "other_calls" in given:
        changes["other_calls"] = _read_calls("other_calls", given["other_calls"], base.other_calls)
    if "channels" in given:
        changes["channels"] = _read_part("channels", "framing", FRAMINGS, given["channels"], base.channels)
    family = replace(base, **changes, switch=_read_switch(given, base), efforts=_read_efforts(given, base))
    if family.prefilled and family.reasoning is None:
        raise _BadKey("prefilled", "it needs the reasoning tags")
    if family.other_calls and not family.calls:
        raise _BadKey("other_calls", "it needs [calls]")
    _pattern("lacks_switch", family.lacks_switch)
    for shape in family.mishandles:
        _choice("mishandles", shape, HISTORY_SHAPES)
    return family


def _read_switch(given: dict[str, Any], base: Family) -> Switch:
    """A file that names the switch inherits none of its values."""
    if given.get("switch") == "":
        raise _BadKey("switch", "it must not be empty")
    switch = Switch.named(given["switch"]) if "switch" in given else base.switch
    values = [given.get(f"switch_{key}", getattr(switch, key)) for key in Switch._fields[1:]]
    listed = [repr(value) for each in values for value in set(each)]
    if twice := next((value for value in listed if listed.count(value) > 1), None):
        raise _BadKey("switch", f"{twice} is among more than one of switch-on, switch-off, switch-adaptive")
    return Switch(switch.name, *values)


def _read_efforts(given: dict[str, Any], base: Family) -> dict[str, Mapping[str, str]]:
    """A file has one key for all its models, which wins, and one by name. Each is inherited alone."""
    inherited = dict(base.efforts)
    for_all = given.get("efforts", inherited.pop(EVERY_MODEL, {}))
    efforts = {EVERY_MODEL: for_all} if for_all else {}
    for pattern, table in given.get("model_efforts", inherited).items():
        efforts.setdefault(_pattern("model_efforts", pattern), table)
    return efforts


def _read_calls(name: str, table: dict[str, Any], inherited: CallShape | None) -> CallShape:
    shape: CallShape = _read_part(name, "shape", SHAPES, table, inherited)
    _check_edges(name, shape)
    return shape


def _read_part(
    name: str, choice: str, kinds: Mapping[str, Any], table: dict[str, Any], inherited: Any
) -> Any:
    """A table whose key `choice` picks a class. What it inherits counts only if that is of the same one."""
    kind: Any
    if choice in table:
        kind = kinds[_choice(f"{name}.{choice}", table[choice], kinds)]
    elif inherited is None:
        raise _BadKey(f"{name}.{choice}", f"it is required; choose from {', '.join(kinds)}")
    else:
        kind = type(inherited)
    keys = _keys(kind)
    given = _read_table(table, {choice: str} | keys, f"{name}.")
    given.pop(choice, None)
    if type(inherited) is kind:
        given = {key: getattr(inherited, key) for key in keys} | given
    for field in fields(kind):
        is_required = field.default is MISSING or field.name == "call_open"
        if choice == "framing":
            is_required = bool(field.default)  # it has no default, or one that must not be emptied
        if is_required and given.get(field.name, field.default) in (MISSING, "", ()):
            raise _BadKey(f"{name}.{field.name}", f"this {choice} requires it")
    return kind(**given)


def _check_edges(table: str, shape: CallShape) -> None:
    edges = [(key, marker) for key in _EDGES for marker in getattr(shape, key)]
    for key, marker in edges:
        if marker[0].isspace():
            raise _BadKey(f"{table}.{key}", "leave out the whitespace before the marker; any is accepted")
    for (key, marker), (other_key, other) in permutations(edges, 2):
        if other.startswith(marker):
            problem = f"{marker!r} cannot be told from {other!r} in {other_key.replace('_', '-')}"
            raise _BadKey(f"{table}.{key}", problem)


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
    if kind == Patterns:
        return tuple(_pattern(key, each) for each in _read_value(key, value, Spellings))
    if get_origin(kind) is Mapping:
        table = _read_value(key, value, dict)
        return {name: _read_value(f"{key}.{name}", each, get_args(kind)[1]) for name, each in table.items()}
    items = value if isinstance(value, list) else [value]
    if kind == SwitchValues:
        if not all(isinstance(item, int | str) for item in items):
            raise _BadKey(key, "write true, false, a whole number or a string, or an array of them")
        return tuple(items)
    if kind == Spellings:
        if not all(isinstance(item, str) and item for item in items):
            raise _BadKey(key, "write a string or an array of strings, none of them empty")
        return tuple(items)
    if not isinstance(value, kind):
        raise _BadKey(key, "write " + {str: "a string", dict: "a table"}.get(kind, "true or false"))
    return value


def _pattern(key: str, pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise _BadKey(key, f"{pattern!r} is not a regular expression: {error}") from None
    return pattern


def _choice(key: str, value: Any, choices: Any) -> str:
    if isinstance(value, str) and value in choices:
        return value
    try:
        return one_of(str(value), choices)
    except ValueError as error:
        raise _BadKey(key, str(error)) from None
