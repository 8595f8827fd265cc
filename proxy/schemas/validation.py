"""How a call's arguments fit its tool's schema."""

import json
from collections.abc import Callable
from functools import lru_cache
from typing import Any, Literal, NoReturn

import orjson

from proxy.schemas.survey import MOST_BYTES, Cost, UnusableSchema, survey
from proxy.wire import jsonio
from proxy.wire.jsonio import JsonObject

Verdict = Literal["valid", "invalid", "unchecked"]

_CACHED_SCHEMAS = 256
_MOST_DEPTH = 32
_MOST_STEPS = 4_000_000  # a check runs on the event loop
_MOST_PATTERN_BYTES = 1 << 20


def judge(arguments: str, schema: JsonObject) -> Verdict:
    return _judge(arguments, schema, must_be_object=True)


def judge_value(text: str, schema: JsonObject) -> Verdict:
    """For JSON of any type, such as an answer."""
    return _judge(text, schema, must_be_object=False)


def _judge(text: str, schema: JsonObject, must_be_object: bool) -> Verdict:
    try:
        value = orjson.loads(text)
    except orjson.JSONDecodeError:
        return "unchecked" if is_json(text) else "invalid"  # such as half a surrogate pair
    if must_be_object and type(value) is not dict:
        return "invalid"
    source = jsonio.dumps(schema)
    compiled = _compile(source) if len(source) <= MOST_BYTES else None
    if compiled is None:
        return "unchecked"
    accepts, cost = compiled
    values = _count_values(value) if type(value) in (dict, list) else 1
    if values is None or cost.per_value * values + cost.per_character * len(text) > _MOST_STEPS:
        return "unchecked"
    return "valid" if accepts(value) else "invalid"


def is_json(text: str) -> bool:
    try:
        json.loads(text, parse_int=len, parse_constant=_refuse)
    except ValueError:
        return False
    except RecursionError:
        pass
    return True


def _refuse(constant: str) -> NoReturn:
    raise ValueError


@lru_cache(maxsize=_CACHED_SCHEMAS)
def _compile(source: bytes) -> tuple[Callable[[Any], bool], Cost] | None:
    import jsonschema_rs  # 6 MB, which a proxy that sees no call never needs

    try:
        schema = orjson.loads(source)
        cost = survey(schema)
        linear = jsonschema_rs.RegexOptions(
            size_limit=_MOST_PATTERN_BYTES, dfa_size_limit=_MOST_PATTERN_BYTES
        )
        validator = jsonschema_rs.validator_for(
            schema, validate_formats=False, pattern_options=linear, offline=True
        )
    except (UnusableSchema, ValueError, jsonschema_rs.ReferencingError):
        return None
    return validator.is_valid, cost


def _count_values(root: JsonObject | list[Any]) -> int | None:
    """None if they are nested too deeply."""
    level: list[Any] = [root]
    count = 1
    for _ in range(_MOST_DEPTH):
        groups = [each.values() if type(each) is dict else each for each in level]
        count += sum(map(len, groups))
        level = [item for group in groups for item in group if type(item) in (dict, list)]
        if not level:
            return count
    return None
