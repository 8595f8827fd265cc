"""How a call's arguments fit its tool's schema."""

import json
import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal, NoReturn

import orjson
from cachetools import cached

from proxy.schemas.keywords import UnusableSchema
from proxy.schemas.standard import restate
from proxy.schemas.survey import MOST_BYTES, Cost, by_memory, source_key, survey
from proxy.wire import jsonio
from proxy.wire.jsonio import JsonObject

if TYPE_CHECKING:
    from jsonschema_rs import Validator

Verdict = Literal["valid", "invalid", "unchecked"]

_MOST_DEPTH = 32
_MOST_STEPS = 4_000_000  # a check runs on the event loop
# A pattern of 20 characters can compile to a megabyte, and takes time in proportion.
_PLAIN_PATTERN_BYTES = 16 << 10
_MOST_PATTERN_BYTES = 1 << 20
_MOST_BYTES_OF_PATTERNS = 4 << 20  # in one schema
_MOST_BACKTRACKS = 1000  # in one match
_PATTERN_COPIES = 4  # a pattern is compiled forwards and backwards, and each has a cache
_SOURCE_COPIES = 21
# A schema within both of these is always compiled.
_SMALL_PARTS = 1000
_SMALL_BYTES_OF_PATTERNS = 1 << 20

_Compiled = tuple["Validator", Cost]
_CACHE = by_memory(96 << 20)


class _NotNow(Exception):
    """The schema is not compiled under load. Unlike a result, this is not cached."""


class _Allowance:
    """Limits slow compiling to a share of the time. It holds the interpreter, so a thread would not help."""

    _QUICK_SECS, _BURST_SECS, _SHARE = 0.005, 0.05, 0.2

    def __init__(self) -> None:
        self._repaid_at = 0.0

    def is_spent(self) -> bool:
        return (self._repaid_at - time.monotonic()) * self._SHARE > self._BURST_SECS

    def spend(self, cpu_secs: float) -> None:
        if cpu_secs > self._QUICK_SECS:
            self._repaid_at = max(self._repaid_at, time.monotonic()) + cpu_secs / self._SHARE


_ALLOWANCE = _Allowance()


def judge(arguments: str, schema: JsonObject) -> Verdict:
    """It depends on nothing but its arguments, so a repair may rest on it."""
    return _judge(arguments, schema, must_be_object=True)


def judge_for_metrics(arguments: str, schema: JsonObject) -> Verdict:
    """As `judge`, but a large schema goes unchecked while compiling has had its share of the time."""
    return _judge(arguments, schema, must_be_object=True, only_small=_ALLOWANCE.is_spent())


def judge_value(text: str, schema: JsonObject) -> Verdict:
    """For JSON of any type, such as an answer."""
    return _judge(text, schema, must_be_object=False)


def _judge(text: str, schema: JsonObject, must_be_object: bool, only_small: bool = False) -> Verdict:
    try:
        value = orjson.loads(text)
    except orjson.JSONDecodeError:
        return "unchecked" if is_json(text) else "invalid"  # such as half a surrogate pair
    if must_be_object and type(value) is not dict:
        return "invalid"
    source = jsonio.dumps(schema)
    try:
        compiled = _compiled(source, only_small)[0] if len(source) <= MOST_BYTES else None
    except _NotNow:
        return "unchecked"
    if compiled is None:
        return "unchecked"
    validator, cost = compiled
    values = _count_values(value) if type(value) in (dict, list) else 1
    if values is None or (steps := cost.per_value * values) > _MOST_STEPS:
        return "unchecked"
    if cost.patterns and steps + cost.per_character * len(text) + _steps_by_place(value, cost) > _MOST_STEPS:
        return "unchecked"
    if validator.is_valid(value):
        return "valid"
    return "unchecked" if cost.backtracks and _gave_up(validator, value) else "invalid"


def _gave_up(validator: "Validator", value: Any) -> bool:
    from jsonschema_rs import ValidationErrorKind

    kinds = (error.kind for error in validator.iter_errors(value))
    return all(isinstance(kind, ValidationErrorKind.BacktrackLimitExceeded) for kind in kinds)


def _steps_by_place(value: Any, cost: Cost, key: str | None = None) -> int:
    """A path's pattern costs nothing for the file's content beside it."""
    if type(value) is dict:
        return sum(_steps_by_place(item, cost, name) for name, item in value.items())
    if type(value) is list:
        return sum(_steps_by_place(item, cost) for item in value)
    return cost.per_character_at[key] * len(value) if type(value) is str else 0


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


@cached(_CACHE, key=source_key, lock=threading.Lock())
def _compiled(source: bytes, only_small: bool) -> tuple[_Compiled | None, int]:
    """The check, if the schema is usable, and the bytes that it takes. Raises _NotNow."""
    import jsonschema_rs  # 6 MB, which a proxy that sees no call never needs

    began = time.thread_time()
    try:
        schema = orjson.loads(source)
        restate(schema)
        cost = survey(schema)
        if only_small and cost.parts > _SMALL_PARTS:
            raise _NotNow
        room = _SMALL_BYTES_OF_PATTERNS if only_small else _MOST_BYTES_OF_PATTERNS
        validator, pattern_bytes = _validator(schema, cost, room)
    except (UnusableSchema, ValueError, jsonschema_rs.ReferencingError):
        if only_small:  # it may just have lacked room
            raise _NotNow from None
        return None, len(source)
    finally:
        _ALLOWANCE.spend(time.thread_time() - began)
    return (validator, cost), _SOURCE_COPIES * len(source) + _PATTERN_COPIES * pattern_bytes


def _validator(schema: JsonObject, cost: Cost, room: int) -> tuple["Validator", int]:
    """Also gives the most bytes that its patterns can have taken."""
    import jsonschema_rs

    def within(size: int) -> tuple["Validator", int]:
        limits: dict[str, Any] = {"size_limit": size, "dfa_size_limit": size}
        # Zod's email and Pydantic's Decimal both have a lookahead, which the linear matcher refuses.
        options = (
            jsonschema_rs.FancyRegexOptions(backtrack_limit=_MOST_BACKTRACKS, **limits)
            if cost.backtracks
            else jsonschema_rs.RegexOptions(**limits)
        )
        made = jsonschema_rs.validator_for(
            schema, validate_formats=False, pattern_options=options, offline=True
        )
        return made, size * cost.patterns

    most = min(_MOST_PATTERN_BYTES, room // max(cost.patterns, 1))
    if cost.patterns and most > _PLAIN_PATTERN_BYTES:
        with suppress(ValueError):
            return within(_PLAIN_PATTERN_BYTES)
    return within(most)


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
