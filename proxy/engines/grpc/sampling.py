"""A request's sampling, constraint and pairing fields, checked here since a gRPC server checks little."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from proxy.rewrites.constraints import find_constraint
from proxy.wire import jsonio
from proxy.wire.errors import bad_field
from proxy.wire.fields import optional, required
from proxy.wire.jsonio import JsonObject

_LARGEST_INT = 2**31 - 1
_MOST_CHOICES = 128
_MOST_TOP_LOGPROBS = 20
_COMPLETION_TOKENS = 16  # the Completions API's default

GuideFormat = Literal["regex", "json_schema", "grammar", "structural_tag"]

PAIRING_FIELDS = ("bootstrap_host", "bootstrap_port", "bootstrap_room")
_LARGEST = {"bootstrap_port": 65535, "bootstrap_room": _LARGEST_INT}  # over HTTP a room has 63 bits


class _Range(NamedTuple):
    default: float
    lowest: float
    highest: float

    def holds(self, value: Any) -> bool:
        return type(value) in (int, float) and self.lowest <= value <= self.highest


_ABOVE_ZERO = 1e-9  # engines read a zero as "not set"
_RANGES = {
    "temperature": _Range(1, 0, 2),
    "top_p": _Range(1, _ABOVE_ZERO, 1),
    "min_p": _Range(0, 0, 1),
    "frequency_penalty": _Range(0, -2, 2),
    "presence_penalty": _Range(0, -2, 2),
    "repetition_penalty": _Range(1, _ABOVE_ZERO, 2),
}
_BIAS = _Range(0, -100, 100)


@dataclass(slots=True)
class Sampling:
    shared: dict[str, Any]  # each key of _RANGES, which every engine spells the same way
    top_k: int  # 0 is off
    n: int
    max_tokens: int | None
    min_tokens: int
    seed: int | None
    ignore_eos: bool
    logit_bias: dict[int, float]
    top_logprobs: int | None  # None: no logprobs at all


def usable_defaults(source: JsonObject) -> JsonObject:
    """The sampling values of a generation_config.json that are in range."""
    defaults = {key: source[key] for key, limits in _RANGES.items() if limits.holds(source.get(key))}
    if type(top_k := source.get("top_k")) is int and -1 <= top_k <= _LARGEST_INT:
        defaults["top_k"] = top_k
    return defaults


def read_sampling(body: JsonObject, chat: bool, defaults: Mapping[str, Any], vocabulary: int) -> Sampling:
    """Raises ApiError."""
    given = {**defaults, **{key: value for key, value in body.items() if value is not None}}
    max_tokens = _integer(given, "max_completion_tokens", 1) or _integer(given, "max_tokens", 1)
    if not chat:
        max_tokens = max_tokens or _COMPLETION_TOKENS
    return Sampling(
        shared={key: _number(given.get(key, limits.default), key, limits) for key, limits in _RANGES.items()},
        top_k=min(max(_integer(given, "top_k", -1) or 0, 0), vocabulary),
        n=_integer(given, "n", 1, _MOST_CHOICES) or 1,
        max_tokens=max_tokens,
        min_tokens=_integer(given, "min_tokens", 0, max_tokens or _LARGEST_INT) or 0,
        seed=optional(given, "seed", int),
        ignore_eos=bool(optional(given, "ignore_eos", bool)),
        logit_bias=_logit_bias(given, vocabulary),
        top_logprobs=_top_logprobs(given, chat),
    )


def check_token_ids(ids: list[Any], param: str, vocabulary: int) -> list[int]:
    """An id beyond the embedding table can crash an engine."""
    if not all(type(token) is int and 0 <= token < vocabulary for token in ids):
        raise bad_field(param, f"must hold token ids from 0 to {vocabulary - 1}")
    return ids


def _number(value: Any, param: str, limits: _Range) -> float:
    if not limits.holds(value):
        lowest = "above 0 and up" if limits.lowest == _ABOVE_ZERO else f"from {limits.lowest}"
        raise bad_field(param, f"must be a number {lowest} to {limits.highest}")
    return float(value)


def _integer(body: JsonObject, key: str, lowest: int, highest: int = _LARGEST_INT) -> int | None:
    value = optional(body, key, int)
    if value is not None and not lowest <= value <= highest:
        raise bad_field(key, f"must be from {lowest} to {highest}")
    return value


def _logit_bias(body: JsonObject, vocabulary: int) -> dict[int, float]:
    biases = optional(body, "logit_bias", dict) or {}
    ids = [int(key) if len(key) < 12 and key.isdecimal() else None for key in biases]
    values = [_number(value, "logit_bias", _BIAS) for value in biases.values()]
    return dict(zip(check_token_ids(ids, "logit_bias", vocabulary), values, strict=True))


def _top_logprobs(body: JsonObject, chat: bool) -> int | None:
    if not chat:
        return _integer(body, "logprobs", 0, _MOST_TOP_LOGPROBS)
    count = _integer(body, "top_logprobs", 0, _MOST_TOP_LOGPROBS) or 0
    if optional(body, "logprobs", bool):
        return count
    if count:
        raise bad_field("top_logprobs", "needs `logprobs` to be true")
    return None


class Guide(NamedTuple):
    kind: GuideFormat
    text: str


_ANY_OBJECT = Guide("json_schema", '{"type":"object"}')


def read_guide(body: JsonObject) -> Guide | None:
    """Raises ApiError."""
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


def _guide(kind: GuideFormat, source: Any, param: str) -> Guide:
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


def is_paired(body: JsonObject) -> bool:
    """Whether it is one half of a request for prefill and decode workers. Raises ApiError."""
    if all(body.get(key) is None for key in PAIRING_FIELDS):
        return False
    host = required(body, "bootstrap_host", str)
    if not host.isascii():
        raise bad_field("bootstrap_host", "must be a host name or an address")
    for key, largest in _LARGEST.items():
        if not 0 <= (optional(body, key, int) or 0) <= largest:
            raise bad_field(key, f"must be from 0 to {largest} for a gRPC engine")
    required(body, "bootstrap_room", int)
    return True


def kept_tokens(body: JsonObject, room: int) -> int | None:
    """How many of a prompt's last tokens to keep. With -1, it is as many as there is room for."""
    kept = _integer(body, "truncate_prompt_tokens", -1)
    return max(room, 1) if kept == -1 else kept or None
