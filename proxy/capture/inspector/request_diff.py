"""What each rewrite changed in a request.

The rewrites that ran are switched on one at a time, in their order. The first body is the client's, or its
translation to Chat, and the last is the one that the engine got. So the steps add up to the true difference.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple, get_args

from proxy.capture.answers import json_object
from proxy.capture.entries import bytes_of
from proxy.capture.marks import match, shared_ends
from proxy.capture.replay import Rerun
from proxy.request.options import REWRITE_NAMES, Fault
from proxy.request.record import FIRST_ATTEMPT
from proxy.request.rewrites import REWRITES, WITHOUT_SWITCH
from proxy.wire import jsonio
from proxy.wire.errors import ApiError
from proxy.wire.jsonio import JsonObject

MOST_SHOWN_CHARS = 200_000  # a browser lays out more only slowly; the download has the rest

_MOST_ROWS = 500  # for each rewrite
_MOST_VALUE_CHARS = 4000
_LISTS = ("messages", "tools")  # every other field is a switch
_NOT_REFUSALS = (FIRST_ATTEMPT, *get_args(Fault))  # as causes of an attempt
_CONTEXT_CHARS = 120
_NOT_IN_GRPC = ("tool_choice",)  # neither the template nor the engine gets it
_OTHER = "other"
_LINE_END = re.compile(r"\r\n?")
_ABSENT: Any = object()


def pretty(value: Any, most: int = MOST_SHOWN_CHARS) -> str:
    compact = json.dumps(value, ensure_ascii=False)
    return shortened(compact if len(compact) <= 60 else json.dumps(value, ensure_ascii=False, indent=2), most)


def shortened(text: str, most: int = MOST_SHOWN_CHARS) -> str:
    extra, half = len(text) - most, most // 2
    return text if extra <= 0 else f"{text[:half]}\n… {extra} characters are not shown …\n{text[-half:]}"


def excerpt(before: Any, after: Any, most: int = _CONTEXT_CHARS) -> JsonObject:
    """Each side is the text that both share, the part that differs, and what follows that. None is absent."""
    old, new = (
        "" if each is None else each if isinstance(each, str) else jsonio.dumps_text(each)
        for each in (before, after)
    )
    start, tail = shared_ends(old, new)
    lead = ("…" if start > _CONTEXT_CHARS else "") + old[max(start - _CONTEXT_CHARS, 0) : start]

    def side(value: Any, text: str) -> list[str] | None:
        own, rest = text[start : len(text) - tail], text[len(text) - tail :]
        return None if value is None else [lead, _clipped(own, most), _clipped(rest, _CONTEXT_CHARS)]

    return {
        "offset": start,
        "before": side(before, old),
        "after": side(after, new),
        "why": _why(before, after),
    }


def _clipped(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}…"


def _why(before: Any, after: Any) -> str | None:
    """Names a change that is hard to see."""
    if isinstance(before, str) and isinstance(after, str):
        if _LINE_END.sub("\n", before) == _LINE_END.sub("\n", after):
            return "Only the line endings differ."
        return "Only white space differs." if before.split() == after.split() else None
    if isinstance(before, dict) and isinstance(after, dict) and before.keys() == after.keys():
        return "The same keys come in another order."
    return None


class _Change(NamedTuple):
    path: str
    before: Any
    after: Any

    @property
    def is_switch(self) -> bool:
        return not self.path.startswith(tuple(f"{key}[" for key in _LISTS))


def rewrite_groups(entry: JsonObject, rerun: Rerun | None) -> list[JsonObject]:
    """One for each rewrite, those that set a switch first. Without `rerun`, one for all."""
    sent = json_object(bytes_of(entry["rewritten"]))
    steps = list(_steps(entry, rerun, sent)) if sent else []
    if sent is None or not steps:
        return []
    # What is left comes from what the engine had refused, which a rerun does not know.
    unseen = [name for name in entry["rewrites"] if all(name not in names for names, _ in steps)]
    retries = [each["cause"] for each in entry.get("attempts", ()) if each["cause"] not in _NOT_REFUSALS]
    if entry["request"]["cut"] or entry["rewritten"]["cut"]:  # a shortened string is no rewrite's work
        sent |= {key: steps[-1][1][key] for key in _LISTS if key in steps[-1][1]}
    steps.append((unseen or list(dict.fromkeys(retries)) or [_OTHER], sent))
    groups, unsent = [], _NOT_IN_GRPC if entry["target"]["transport"] == "grpc" else ()
    for (_, before), (names, after) in pairwise(steps):
        found = (
            change for change in _changes("", before, after) if change.path.partition(".")[0] not in unsent
        )
        if changes := sorted(found, key=lambda change: not change.is_switch):
            groups.append(
                {
                    "name": ", ".join(names),
                    "meanings": [meaning for name in names if (meaning := _meaning(name))],
                    "is_switch": changes[0].is_switch,
                    "count": len(changes),
                    "changes": [_row(change) for change in changes[:_MOST_ROWS]],
                }
            )
    return sorted(groups, key=lambda group: not group["is_switch"])


def _meaning(name: str) -> str | None:
    if name == _OTHER:
        return "Running the rewrites again does not show which one made this change."
    return (
        REWRITES.get(name)
        or WITHOUT_SWITCH.get(name)
        or "The engine had refused the request as it was before."
    )


def _steps(
    entry: JsonObject, rerun: Rerun | None, sent: JsonObject
) -> Iterator[tuple[list[str], JsonObject]]:
    """Each body, with the rewrites that made it from the one before."""
    ran = [name for name in REWRITE_NAMES if name in entry["rewrites"]]
    if entry["api"] in ("chat", "completions"):
        body = json_object(bytes_of(entry["request"]))
    else:
        body = _rewritten(rerun, ran, 0, sent) if rerun else None
    if not body:
        return
    yield [], body
    names = []
    for count, name in enumerate(ran, 1):
        names.append(name)
        after = _rewritten(rerun, ran, count, sent) if rerun else None
        if after:  # a request may be refused while only some of its rewrites are on
            yield (names if after != body else []), after
            names, body = [], after


def _rewritten(rerun: Rerun, ran: list[str], count: int, sent: JsonObject) -> JsonObject | None:
    on = set(ran[:count])
    if "media" not in (*ran, *rerun.config.disable_rewrite):
        on.add("media")  # its switch also decides whether a translation keeps images
    config = replace(rerun.config, disable_rewrite=tuple(name for name in REWRITE_NAMES if name not in on))
    try:
        draft = replace(rerun, config=config).draft
    except ApiError:
        return None
    if draft.engine_id is None:
        return draft.body
    # Each rerun draws a new id for the engine, which it never got.
    return {key: sent.get(key) if value == draft.engine_id else value for key, value in draft.body.items()}


def _changes(path: str, before: Any, after: Any) -> Iterator[_Change]:
    if before == after:
        return
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            inner = f"{path}.{key}" if path else key
            yield from _changes(inner, before.get(key, _ABSENT), after.get(key, _ABSENT))
    elif isinstance(before, list) and isinstance(after, list):
        for at, old, new in _pairs(before, after):
            yield from _changes(f"{path}[{at}]", old, new)
    else:
        yield _Change(path, before, after)


def _pairs(before: list[Any], after: list[Any]) -> Iterator[tuple[int, Any, Any]]:
    """The items that stand for each other. Where a message came or went, only those of one role can."""
    if list(map(_role, before)) == list(map(_role, after)):
        yield from zip(range(len(before)), before, after, strict=True)
        return
    for olds, news in match(
        *([jsonio.dumps_text(item) for item in side] for side in (before, after))
    ).changes:
        if len(olds) == len(news):
            yield from ((was, before[was], after[now]) for was, now in zip(olds, news, strict=True))
            continue
        roles = match([_role(before[at]) for at in olds], [_role(after[at]) for at in news])
        pairs = [(olds[was], before[olds[was]], after[news[now]]) for now, was in roles.sources.items()]
        for gone, come in roles.changes:
            pairs += [(olds[at], before[olds[at]], _ABSENT) for at in gone]
            pairs += [(news[at], _ABSENT, after[news[at]]) for at in come]
        yield from sorted(pairs, key=lambda pair: pair[0])


def _role(item: Any) -> str:
    return str(item.get("role")) if isinstance(item, dict) else ""


def _row(change: _Change) -> JsonObject:
    before, after = (None if each is _ABSENT else pretty(each, _MOST_VALUE_CHARS) for each in change[1:])
    row: JsonObject = {"path": change.path, "before": before, "after": after}
    texts = [each for each in change[1:] if isinstance(each, str)]
    if len(texts) == 2 and (max(map(len, texts)) > _CONTEXT_CHARS or _why(*texts)):
        row["excerpt"] = excerpt(change.before, change.after, _MOST_VALUE_CHARS)
    return row
