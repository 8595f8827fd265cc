"""Every series, and what a finished request adds to them. No label holds a client's text."""

from bisect import bisect_left
from dataclasses import dataclass
from typing import get_args

from proxy.request import repairs
from proxy.request.recall import Sought
from proxy.request.record import Record
from proxy.telemetry.metrics.board import Sheet
from proxy.telemetry.outcomes import ENDINGS as ENDING_NAMES
from proxy.telemetry.outcomes import Outcome, endings_of
from proxy.wire.errors import ApiError

CLIENT_LEFT = "499"  # nginx's status for it
SUM = "sum"
RELOAD_FAILING = ("reload_failing",)  # a gauge
_TOKEN_KINDS = ("prompt", "cached", "completion")
_MOST_MODELS = 100  # in one worker; each takes 15 cells of its sheet


@dataclass(frozen=True, slots=True)
class Counter:
    name: str
    help: str
    labels: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Histogram:
    name: str
    help: str
    bounds: tuple[float, ...]
    labels: tuple[str, ...] = ()

    def observe(self, sheet: Sheet, value: float, *labels: str) -> None:
        sheet.add((self.name, *labels, str(bisect_left(self.bounds, value))))
        sheet.add((self.name, *labels, SUM), value)


REQUESTS = Counter("requests", "Finished requests. Status 499: the client left.", ("api", "status"))
TOKENS = Counter("tokens", "Tokens, in the replies for which the engine gave usage.", ("kind",))
OUTCOMES = Counter("outcomes", "Generations, by what the proxy made of them.", ("model", "outcome"))
ENDINGS = Counter("endings", "Choices, by how they ended.", ("model", "reason"))
MODEL_TOKENS = Counter("model_tokens", "The tokens of each served model.", ("model", "kind"))
OUTPUT_EVENTS = Counter("output_events", "The engine's events that carried output.")
ENGINE_ERRORS = Counter("engine_errors", "Requests that the engine did not serve.", ("kind",))
REPAIRS = Counter("repairs", "Repairs made, or only found in observe mode.", ("fixer", "kind"))
REWRITES = Counter("rewrites", "Requests that a rewrite changed, or would in observe mode.", ("rewrite",))
TOOL_CALLS = Counter("tool_calls", "Finished tool calls, by whether they fit their schema.", ("schema",))
DOUBTFUL_CALLS = Counter("doubtful_calls", "Calls in doubt, whether mended or not.", ("kind",))
UNREPAIRED = Counter("unrepaired", "Choices that were still wrong after repair.", ("kind",))
GUIDED_REQUESTS = Counter("guided_requests", "Requests whose calls were due a grammar.", ("outcome",))
ATTEMPTS = Counter("attempts", "Tries of the requests that needed more than one.", ("cause", "outcome"))
STORE_LOOKUPS = Counter("store_lookups", "Entries that were sought in the store.", ("kind", "outcome"))
STORE_FAILURES = Counter("store_failures", "Reads and writes that the store's server did not serve.")
RELOADS = Counter("reloads", "Times that the settings and their files were read again.", ("outcome",))
WORKER_RESTARTS = Counter("worker_restarts", "Worker processes that died and were replaced.")
LOG_LINES_DROPPED = Counter("log_lines_dropped", "Log lines that were lost because stderr did not take them.")
FIRST_TOKEN = Histogram(
    "time_to_first_token_seconds",
    "From a streamed request's arrival to the engine's first output.",
    (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120),
    ("api",),
)
DURATION = Histogram(
    "request_duration_seconds",
    "From a request's arrival to the end of its reply.",
    (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1800),
    ("api",),
)
LOOP_LAG = Histogram(
    "event_loop_lag_seconds",
    "How late the proxy's timer ran. Tokens wait as long.",
    (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 5),
)

COUNTERS = (
    *(STORE_LOOKUPS, STORE_FAILURES),
    *(LOG_LINES_DROPPED, OUTCOMES, ENDINGS, MODEL_TOKENS, DOUBTFUL_CALLS),
    *(REQUESTS, TOKENS, OUTPUT_EVENTS, ENGINE_ERRORS, REPAIRS, REWRITES),
    *(TOOL_CALLS, UNREPAIRED, GUIDED_REQUESTS, ATTEMPTS, RELOADS, WORKER_RESTARTS),
)
HISTOGRAMS = (FIRST_TOKEN, DURATION, LOOP_LAG)

_ENGINE_ERROR_KINDS = {
    "engine_unreachable": "unreachable",
    "engine_reply_broken": "broken_reply",
    "engine_idle_timeout": "idle_timeout",
}
# A series that first appears as 1 shows no increase, so an alert would miss its first event.
ZERO_AT_START = (
    *((ENGINE_ERRORS.name, kind) for kind in (*_ENGINE_ERROR_KINDS.values(), "refused", "failed")),
    *((TOKENS.name, kind) for kind in _TOKEN_KINDS),
    *((TOOL_CALLS.name, schema) for schema in ("valid", "invalid", "unchecked")),
    *((UNREPAIRED.name, kind) for kind in repairs.UNREPAIRED),
    *((DOUBTFUL_CALLS.name, kind) for kind in repairs.DOUBTS),
    (REPAIRS.name, "chain", "fixer_failed"),
    *((RELOADS.name, outcome) for outcome in ("applied", "failed")),
    *((STORE_LOOKUPS.name, kind, outcome) for kind in get_args(Sought) for outcome in ("hit", "miss")),
    (STORE_FAILURES.name,),
    (OUTPUT_EVENTS.name,),
    (LOG_LINES_DROPPED.name,),
    (WORKER_RESTARTS.name,),
)


def count_request(sheet: Sheet, record: Record) -> None:
    add = sheet.add
    add((REQUESTS.name, record.api, CLIENT_LEFT if record.client_left else str(record.status)))
    DURATION.observe(sheet, record.duration_secs or 0.0, record.api)
    if record.first_token_secs is not None:
        FIRST_TOKEN.observe(sheet, record.first_token_secs, record.api)
    add((OUTPUT_EVENTS.name,), record.token_events)
    if outcome := record.outcome:
        model = sheet.model_labels.get(record.model) or _begin_model(sheet, record.model)
        add((OUTCOMES.name, model, outcome))
        for ending in endings_of(record):
            add((ENDINGS.name, model, ending))
        if record.usage:
            counts = (
                record.tokens("prompt_tokens"),
                record.cached_tokens(),
                record.tokens("completion_tokens"),
            )
            for kind, tokens in zip(_TOKEN_KINDS, counts, strict=True):
                if tokens:
                    add((TOKENS.name, kind), tokens)
                    add((MODEL_TOKENS.name, model, kind), tokens)
    for rewrite in record.rewrites:
        add((REWRITES.name, rewrite))
    if record.repairs or record.call_checks or record.doubts or record.unrepaired:
        _count_faults(sheet, record)
    if record.guidance:
        add((GUIDED_REQUESTS.name, record.guidance))
    if record.was_tried_again():
        for attempt in record.attempts:
            add((ATTEMPTS.name, attempt.cause, str(attempt.outcome)))
    if record.error and (error_kind := _engine_error_kind(record.error)):
        add((ENGINE_ERRORS.name, error_kind))


def _count_faults(sheet: Sheet, record: Record) -> None:
    for labels, count in record.repairs.items():
        sheet.add((REPAIRS.name, *labels), count)
    by_kind = (
        (TOOL_CALLS, record.call_checks),
        (DOUBTFUL_CALLS, record.doubts),
        (UNREPAIRED, record.unrepaired),
    )
    for counter, counts in by_kind:
        for kind, count in counts.items():
            sheet.add((counter.name, kind), count)


def _begin_model(sheet: Sheet, model: str | None) -> str:
    """Its label. All its series start at 0, so that a later first event shows as an increase."""
    if len(sheet.model_labels) >= _MOST_MODELS:
        return "other"
    label = "".join(char if char.isprintable() else " " for char in (model or "unknown")[:200])
    sheet.model_labels[model] = label
    for counter, values in (
        (OUTCOMES, get_args(Outcome)),
        (ENDINGS, ENDING_NAMES),
        (MODEL_TOKENS, _TOKEN_KINDS),
    ):
        for value in values:
            sheet.add((counter.name, label, value), 0)
    return label


def _engine_error_kind(error: ApiError) -> str | None:
    if error.from_engine:
        return "refused" if error.status < 500 else "failed"
    return _ENGINE_ERROR_KINDS.get(error.code or "")
