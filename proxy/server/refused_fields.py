"""Reads from an engine's error which optional field it refuses, and remembers that for the engine."""

import re
from collections.abc import Collection
from typing import Any, NamedTuple

import structlog

from proxy.catalog.target import Refusal, Target
from proxy.rewrites.optional_fields import KWARGS, optional_fields
from proxy.wire.engine_errors import CONTEXT_LENGTH_EXCEEDED
from proxy.wire.errors import ApiError
from proxy.wire.jsonio import JsonObject

log = structlog.get_logger()

_MOST_REMEMBERED = 32
_WORD = re.compile(r"\w+")
_UNKNOWN = re.compile(
    r"extra_forbidden|extra (inputs|fields)|additional propert|unrecogni[sz]ed|not referenced"
    r"|(unknown|unexpected) (field|param|key|arg)",
    re.IGNORECASE,
)
_UNSUPPORTED = re.compile(
    r"not (support|allowed|permitted|configured|enabled|accept)|unsupported|requires|needs", re.IGNORECASE
)
_ALSO_PROSE = frozenset({"model", "messages", "n", "user"})


class Finding(NamedTuple):
    refusal: Refusal
    holds_for_others: bool  # False when it was refused only beside another field


def find_refused(error: ApiError, body: JsonObject, given: Collection[str]) -> Finding | None:
    """The optional field of `body` that the error names. `given` names the caller's fields."""
    is_unknown = _UNKNOWN.search(error.message) is not None
    # A server in front of the engine may wrap its 400 in a 500.
    is_refusal = error.status in (400, 422) or (is_unknown and error.status == 500)
    if not (error.from_engine and is_refusal) or error.code == CONTEXT_LENGTH_EXCEEDED:
        return None
    words = _WORD.findall(f"{error.param or ''} {error.message}")
    if "chat_template" in words and "chat_template" not in body:
        words.append(KWARGS)  # vLLM's name for both, with a Mistral tokenizer
    fields = optional_fields(body, given)
    name = _first_named(words, fields)
    if name is None:
        return None
    # Each model takes some efforts, so the refusal of one says nothing of the others.
    is_unsupported = name != "reasoning_effort" and _UNSUPPORTED.search(error.message) is not None
    value = None if is_unknown or is_unsupported else fields.get(name)
    others = (body.keys() & words) - fields.keys() - _ALSO_PROSE - set(_WORD.findall(name))
    return Finding(Refusal(name, value), is_unknown or not others)


def remember(target: Target, refusal: Refusal) -> None:
    """Call it once the engine has taken the request without the field."""
    if refusal in target.refused:
        return
    del target.refused[: 1 - _MOST_REMEMBERED]
    target.refused.append(refusal)
    log.warning(
        "field_refused",
        engine=target.dialect.name,
        field=refusal.name,
        only_one_value=refusal.value is not None,
    )


def _first_named(words: list[str], fields: dict[str, Any]) -> str | None:
    """A field if one is named, else a whole group of fields, such as the template's kwargs."""
    by_key = {name.rpartition(".")[2]: name for name in fields}
    groups = {name.partition(".")[0] for name in fields if name.count(".") == 1}
    named = [by_key[word] for word in words if word in by_key]
    named_groups = [word for word in words if word in groups]
    # A key such as `thinking` or `store` may be prose, unless its group is named too.
    certain = [
        name for name in named if "_" in name.rpartition(".")[2] or name.partition(".")[0] in named_groups
    ]
    return next(iter(certain or named_groups or named), None)
