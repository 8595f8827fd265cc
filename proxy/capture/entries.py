"""The capture format: one request with its replies, as a line of JSON.

A line holds all that the inspector shows and that a replay needs, and no credentials.

    tokenmend_capture, tokenmend    the format's version, and the writer's
    request, rewritten              the client's body, and the engine's if it differs; `prompt` over gRPC
    from_engine, to_client          the replies. Each body has `text`, its full size in `bytes`, and `cut`
    target, settings, turn          what a replay needs; `recalled` is what the store put into the request
    attempts                        each try, if there were several; the bodies above are of the one that
                                    began the client's reply
    turned_away                     the proxy's own 401 or 429, which keeps no request body

`_outcome` lists the other keys, which say how the request ended and what was done to it.
"""

import re
from dataclasses import asdict, fields
from typing import Any, NamedTuple, get_args

from proxy import __version__
from proxy.capture.trace import MOST_BYTES, Trace, TracedAttempt, Transcript
from proxy.catalog.dialects import DIALECTS, GENERIC, Dialect
from proxy.catalog.target import Target
from proxy.config import Config
from proxy.request.options import Fault, Options
from proxy.request.recall import Values
from proxy.request.record import Attempt, Record
from proxy.telemetry.outcomes import outcome_of
from proxy.wire import engine_errors, jsonio
from proxy.wire.errors import ApiError
from proxy.wire.jsonio import JsonObject
from proxy.wire.secrets import HIDDEN, KeyMask

_LONGEST_STRINGS = (1 << 16, 1 << 12, 1 << 8)  # tried in turn, until the body fits

# Gateways take `api_key` and `extra_headers`; MCP servers are declared with the others.
_SECRET_KEYS = frozenset({"api_key", "authorization", "authorization_token", "headers", "extra_headers"})
_MAY_HOLD_SECRET = re.compile(b"|".join(b'"%b"' % key.encode() for key in _SECRET_KEYS))

VERSION_KEY = "tokenmend_capture"
VERSION = 1

SETTINGS = tuple(field.name for field in fields(Options))  # all that a rewrite or a repair can read
# What a transport knows about the turn, and the request does not say.
TURN_FIELDS = ("prompt_tail", "marks_spelled_brackets", "engine_splits_reasoning", "engine_parses_calls")
_KEY_REFUSALS = (401, 403)  # one may quote any header that it refuses


class Kept(NamedTuple):
    data: bytes
    cut: bool


def request_body(data: bytes) -> Kept:
    """A large body loses the ends of its longest strings, such as images, so that it still replays."""
    if len(data) <= MOST_BYTES and not _MAY_HOLD_SECRET.search(data):
        return Kept(data, False)
    try:
        body = jsonio.loads(data)
        if _hide_secrets(body):
            data = jsonio.dumps(body)
        return Kept(data, False) if len(data) <= MOST_BYTES else Kept(_fitted(body), True)
    except (ValueError, RecursionError):
        secret = _MAY_HOLD_SECRET.search(data, 0, MOST_BYTES)
        return Kept(data[: secret.end() if secret else MOST_BYTES], True)


def _hide_secrets(body: Any) -> bool:
    """Deeper down, such a key is a tool's parameter or argument, which a replay needs."""
    if not isinstance(body, dict):
        return False
    declaring = [body, *_objects(body, "input", "messages")]  # a history may add tools as it goes
    holders = [body, *(each for holder in declaring for each in _objects(holder, "tools", "mcp_servers"))]
    found = [(holder, key) for holder in holders for key in _SECRET_KEYS & holder.keys()]
    for holder, key in found:
        holder[key] = HIDDEN
    return bool(found)


def _objects(holder: JsonObject, *keys: str) -> list[JsonObject]:
    lists = [holder[key] for key in keys if isinstance(holder.get(key), list)]
    return [item for items in lists for item in items if isinstance(item, dict)]


def _fitted(body: Any) -> bytes:
    for longest in _LONGEST_STRINGS:
        data = jsonio.dumps(_shortened(body, longest))
        if len(data) <= MOST_BYTES:
            break
    return data[:MOST_BYTES]


def _shortened(value: Any, longest: int) -> Any:
    if isinstance(value, dict):
        return {key: _shortened(item, longest) for key, item in value.items()}
    if isinstance(value, list):
        return [_shortened(item, longest) for item in value]
    if isinstance(value, str) and len(value) > longest:
        return f"{value[:longest]}… ({len(value) - longest} more characters)"
    return value


def entry_of(trace: Trace, config: Config) -> bytes:
    """One line, with its newline."""
    attempts, shown = trace.attempts, _began_reply(trace)
    draft = shown.draft
    turned_away = _was_turned_away(trace.record)
    request = Kept(b"", True) if turned_away else request_body(trace.request)
    mask = KeyMask(trace.keys)
    entry = {
        VERSION_KEY: VERSION,
        "turned_away": turned_away,  # the ring looks for it near the start
        "tokenmend": __version__,
        **_outcome(trace.record),
        "error": _error(trace.record.error or _engine_error(shown), mask),
        "observed": trace.observed,
        "target": trace.target and _target(trace.target),
        "settings": {name: getattr(config, name) for name in SETTINGS},
        "request": _body(request, len(trace.request)),
        "recalled": _recalled(trace.recalled),
        "rewritten": None,
        **_exchange(shown, mask),
        "to_client": _reply(trace.to_client, shown, mask),
    }
    if draft and (draft.rewrites or not trace.record.api.endswith(("chat", "completions"))):
        entry["rewritten"] = _request(draft.body)
    if trace.record.was_tried_again():
        entry["attempts"] = [
            _attempt(*pair, mask) for pair in zip(trace.record.attempts, attempts, strict=False)
        ]
    return jsonio.dumps(entry) + b"\n"


def bytes_of(body: JsonObject | None) -> bytes:
    """What one of an entry's four bodies holds."""
    return str(body.get("text", "")).encode("utf-8", "surrogateescape") if body else b""


def _began_reply(trace: Trace) -> TracedAttempt:
    """The last attempt that was not one of --recover's. A replay repairs its output."""
    recoveries = sum(attempt.cause in get_args(Fault) for attempt in trace.record.attempts)
    return trace.attempts[max(len(trace.record.attempts) - recoveries - 1, 0) if recoveries else -1]


def _was_turned_away(record: Record) -> bool:
    """By the proxy's key check or its limits."""
    error = record.error
    return bool(error and error.status in (401, 429) and not (error.from_engine or record.attempts))


def _engine_error(traced: TracedAttempt) -> ApiError | None:
    """The record has none for an attempt that another followed, nor for an error that was only relayed."""
    if (status := traced.engine_status or 0) < 400:
        return None
    return engine_errors.from_body(status, bytes(traced.from_engine.kept))


def _error(error: ApiError | None, mask: KeyMask) -> JsonObject | None:
    if error is None:
        return None
    message = mask.over_text(error.message) if error.from_engine else error.message
    return {"status": error.status, "code": error.code, "message": message, "from_engine": error.from_engine}


def _attempt(attempt: Attempt, traced: TracedAttempt, mask: KeyMask) -> JsonObject:
    return {
        **asdict(attempt),
        "error": _error(_engine_error(traced), mask),
        "request": traced.draft and _request(traced.draft.body),
        **_exchange(traced, mask),
    }


def _exchange(traced: TracedAttempt, mask: KeyMask) -> JsonObject:
    draft = traced.draft
    prompt = "\n".join((draft and draft.rendered) or ()).encode(errors="replace")
    return {
        "engine_status": traced.engine_status,
        "turn": draft and {name: getattr(draft.turn, name) for name in TURN_FIELDS},
        "prompt": _body(Kept(prompt[:MOST_BYTES], len(prompt) > MOST_BYTES), len(prompt)) if prompt else None,
        "from_engine": _reply(traced.from_engine, traced, mask),
    }


def _recalled(look_ups: list[Values] | None) -> JsonObject | None:
    """A replay has no store. A value may be an earlier request, with its secrets."""
    if look_ups is None:
        return None
    if sum(len(value) for values in look_ups for value in values if value) > MOST_BYTES:
        return {"values": [], "cut": True}
    kept = [
        [value and request_body(value).data.decode("utf-8", "surrogateescape") for value in values]
        for values in look_ups
    ]
    return {"values": kept, "cut": False}


def _request(body: JsonObject) -> JsonObject:
    sent = jsonio.dumps(body)
    return _body(request_body(sent), len(sent))


def _outcome(record: Record) -> JsonObject:
    return {
        "request_id": record.request_id,
        "engine_request_id": record.engine_id,
        "outcome": outcome_of(record),
        "client": record.client,
        "received_at": record.received_at,
        "api": record.api,
        "path": record.path,
        "stream": record.stream,
        "status": record.status,
        "client_left": record.client_left,
        "first_token_secs": record.first_token_secs,
        "duration_secs": record.elapsed() if record.duration_secs is None else record.duration_secs,
        "prompt_tokens": record.tokens("prompt_tokens"),
        "cached_tokens": record.cached_tokens(),
        "completion_tokens": record.tokens("completion_tokens"),
        "finish_reasons": record.finish_reasons,
        "rewrites": record.rewrites,
        "dropped": record.dropped,
        "repairs": record.named_repairs(),
        "guidance": record.guidance,
        "call_checks": dict(record.call_checks),
        "doubts": dict(record.doubts),
        "unrepaired": dict(record.unrepaired),
    }


def _target(target: Target) -> JsonObject:
    return {
        "engine": target.dialect.name,
        "transport": "http" if target.dialect.renders_prompt else "grpc",
        "dialect": _own_fields(target.dialect),
        "profile": target.family.name,
        "model": target.model,
        "splits_reasoning": target.splits_reasoning,
        "parses_calls": target.parses_calls,
        "lacks_call_reader": target.lacks_call_reader,
        "context_length": target.context_length,
        "eos_ids": target.eos_ids,
        "unreadable_media": sorted(target.unreadable_media),
        **({"learned": target.learned} if target.learned else {}),
    }


def _own_fields(dialect: Dialect) -> JsonObject:
    """What its transport or its release has changed of the engine's usual dialect."""
    usual = DIALECTS.get(dialect.name, GENERIC)
    return {name: _as_json(value) for name, value in vars(dialect).items() if value != getattr(usual, name)}


def _as_json(value: Any) -> Any:
    if isinstance(value, tuple):
        return list(map(_as_json, value))
    return sorted(value) if isinstance(value, frozenset) else value


def _reply(transcript: Transcript, traced: TracedAttempt, mask: KeyMask) -> JsonObject:
    hidden = traced.engine_status in _KEY_REFUSALS
    kept = b"" if hidden else mask.over_reply(traced.engine_status or 0, bytes(transcript.kept))
    return _body(Kept(kept, hidden or transcript.cut), transcript.size)


def _body(kept: Kept, size: int) -> JsonObject:
    return {"text": kept.data.decode("utf-8", "surrogateescape"), "bytes": size, "cut": kept.cut}
