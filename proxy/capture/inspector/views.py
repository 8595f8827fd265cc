"""What the page shows of a capture line. Values are sent as text, since a browser rounds large numbers."""

import json
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import islice, zip_longest
from typing import Any

from proxy.capture import marks, replay
from proxy.capture.answers import json_object, read_answers
from proxy.capture.entries import bytes_of
from proxy.capture.saved import UnreadableError
from proxy.config import Config
from proxy.request.repairs import meaning
from proxy.settings.schema import grouped
from proxy.wire import jsonio
from proxy.wire.errors import ApiError
from proxy.wire.jsonio import JsonObject

_SUMMARY = ("request_id", "received_at", "api", "status", "client_left", "error", "duration_secs", "repairs")
_BODIES = ("request", "rewritten", "from_engine", "to_client")
_MOST_SHOWN_CHARS = 200_000  # a browser lays out more only slowly; the download has the rest
_MOST_CHANGES = 500
_ABSENT = object()


def summary(entry: JsonObject) -> JsonObject:
    return {key: entry[key] for key in _SUMMARY}


def detail(line: bytes, config: Config) -> JsonObject:
    entry = jsonio.loads(line)
    asked, rewritten = (json_object(bytes_of(entry[key])) for key in ("request", "rewritten"))
    changes = _changes("", asked, rewritten) if asked and rewritten else ()
    return {
        **entry,
        **{key: entry[key] and _body(entry[key]) for key in _BODIES},
        "changes": list(islice(changes, _MOST_CHANGES)),
        "meanings": {name: meaning(name) for name in entry["repairs"]},
        **_output(entry, config),
    }


def settings(config: Config) -> list[JsonObject]:
    values = config.effective_settings()
    return [
        {
            "group": group,
            "flag": setting.flag,
            "value": values[setting.name],
            "changed": getattr(config, setting.name) != setting.default,
            "help": setting.about.help,
        }
        for group, members in grouped(Config).items()
        for setting in members
    ]


def _output(entry: JsonObject, config: Config) -> JsonObject:
    try:
        rerun = replay.from_entry(entry, replay.Given({"profile_file": config.profile_file}))
        choices, unmarked = marks.marked_choices(rerun, replay.sent_answers(entry)), None
    except (UnreadableError, ApiError) as error:
        raws, sent = read_answers(bytes_of(entry["from_engine"])), replay.sent_answers(entry) or {}
        choices = {
            index: (marks.plain(raw), marks.plain(sent[index]) if index in sent else {})
            for index, raw in raws.items()
        }
        unmarked = str(error)
    return {"choices": [_rows(*sides) for sides in choices.values()], "unmarked": unmarked}


def _rows(raw: marks.Side, repaired: marks.Side) -> list[JsonObject]:
    first = {"reasoning": -2, "content": -1, "finish": 1}
    labels = sorted(repaired | raw, key=lambda label: first.get(label, 0))
    return [
        {"label": label, "raw": _pieces(raw.get(label, [])), "repaired": _pieces(repaired.get(label, []))}
        for label in labels
    ]


def _pieces(pieces: list[marks.MarkedText]) -> list[JsonObject]:
    return [{"text": _shortened(text), **(mark._asdict() if mark else {})} for text, mark in pieces]


def _body(body: JsonObject) -> JsonObject:
    doc = json_object(bytes_of(body))
    return {**body, "text": _shortened(body["text"]) if doc is None else _pretty(doc)}


def _changes(path: str, before: Any, after: Any) -> Iterator[JsonObject]:
    """Each value that differs, by its path."""
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            inner = f"{path}.{key}" if path else key
            yield from _changes(inner, before.get(key, _ABSENT), after.get(key, _ABSENT))
    elif isinstance(before, list) and isinstance(after, list):
        if before == after:
            return
        old, new = ([jsonio.dumps(item) for item in side] for side in (before, after))
        for tag, a, b, c, d in SequenceMatcher(None, old, new).get_opcodes():
            pairs = zip_longest(before[a:b], after[c:d], fillvalue=_ABSENT) if tag != "equal" else ()
            for at, pair in enumerate(pairs, a):
                yield from _changes(f"{path}[{at}]", *pair)
    elif before != after:
        was, now = (None if value is _ABSENT else _pretty(value) for value in (before, after))
        yield {"path": path, "before": was, "after": now}


def _pretty(value: Any) -> str:
    compact = json.dumps(value, ensure_ascii=False)
    return _shortened(compact if len(compact) <= 60 else json.dumps(value, ensure_ascii=False, indent=2))


def _shortened(text: str) -> str:
    extra, half = len(text) - _MOST_SHOWN_CHARS, _MOST_SHOWN_CHARS // 2
    return text if extra <= 0 else f"{text[:half]}\n… {extra} characters are not shown …\n{text[-half:]}"
