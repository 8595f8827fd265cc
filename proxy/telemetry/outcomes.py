"""A finished request in a few fixed words, which the log line, the metrics and captures share."""

import re
from functools import lru_cache
from typing import Literal

from proxy.request.record import Record

# "untouched": the reply needed nothing. "parsed": it needed only what an engine's parsers would have done.
# "rescued": a repair or a further attempt mended a fault. "wrong": the model's fault is still there, whether
# the client got it or an error about it. "failed": any other error.
Outcome = Literal["untouched", "parsed", "rescued", "wrong", "failed"]
PROBLEMS = ("rescued", "wrong", "failed")
ENDINGS = ("stop", "tool_calls", "length", "content_filter", "other", "error", "client_left")

_GENERATING = frozenset({"chat", "completions", "messages", "responses"})
_READS_CALLS = frozenset({("calls", "markup"), ("calls", "forced_json"), ("reasoning", "framing")})
_ROUTINE = _READS_CALLS | {
    *(("reasoning", kind) for kind in ("split", "inlined", "hidden", "stop_string", "field_name")),
    ("reasoning", "cut_header"),
    ("chain", "spelled_bracket"),
}
# An engine that parsed no call knew of none. One that did should have ended the turn as it.
_ROUTINE_BESIDE_MARKUP = _ROUTINE | {("call_shape", "finish_reason")}
_MENDS_NOTHING = frozenset({"overflow", "fixer_failed", "nameless", "cut_call"})
_MODELS_ERRORS = ("_unmet", "tool_call_unreadable")  # how their codes end

# By words of the User-Agent. Agents come before the frameworks and SDKs whose names they also send.
_CLIENTS = {
    "claude-code": r"claude-cli|claude-code",
    "codex": r"codex",
    "opencode": r"opencode",
    "litellm": r"litellm",
    "langchain": r"langchain",
    "pydantic-ai": r"pydantic-ai",
    "openai-agents": r"\bagents/",
    "ai-sdk": r"ai-sdk",
    "anthropic-sdk": r"anthropic/",
    "openai-sdk": r"openai/",
    "curl": r"^curl/",
}
_READ_CHARS = 200  # of that header


def outcome_of(record: Record) -> Outcome | None:
    """None for a route that generates nothing."""
    if record.api not in _GENERATING:
        return None
    if record.unrepaired or record.call_checks.get("invalid") or _ends_in_a_fault(record):
        return "wrong"
    if record.doubts and not any(attempt.cause.endswith("_call") for attempt in record.attempts):
        return "wrong"
    if _has_failed(record):
        return "wrong" if record.error and (record.error.code or "").endswith(_MODELS_ERRORS) else "failed"
    repairs = record.repairs.keys()
    if repairs <= (_ROUTINE if repairs.isdisjoint(_READS_CALLS) else _ROUTINE_BESIDE_MARKUP):
        return "rescued" if _was_mended_by_asking(record) else "parsed" if repairs else "untouched"
    return "rescued" if _MENDS_NOTHING.isdisjoint(kind for _, kind in repairs) else "wrong"


def endings_of(record: Record) -> list[str]:
    """One of ENDINGS for each choice, or one for a request that did not reach its end."""
    if record.client_left:
        return ["client_left"]
    if _has_failed(record):
        return ["error"]
    return [reason if reason in ENDINGS else "other" for reason in record.finish_reasons] or ["other"]


def client_kind(user_agent: str) -> str:
    """Never the header's own text, in which a client may put anything."""
    return _kind_of(user_agent[:_READ_CHARS])


@lru_cache(maxsize=256)
def _kind_of(user_agent: str) -> str:
    return next((kind for kind, sign in _CLIENTS.items() if re.search(sign, user_agent.lower())), "other")


def _has_failed(record: Record) -> bool:
    return record.error is not None or (record.status or 0) >= 400


def _ends_in_a_fault(record: Record) -> bool:
    """The last attempt that ran to an end says so. A second try that fails leaves the fault before it."""
    for attempt in reversed(record.attempts):
        if attempt.outcome not in ("error", "client_left", None):
            return attempt.outcome != "ok"
    return False


def _was_mended_by_asking(record: Record) -> bool:
    """A grammar that the engine refused was the proxy's own, so going without it rescues nothing."""
    later = record.attempts[1:]
    return bool(later) and any(attempt.cause != "grammar_refused" for attempt in later)
