"""An engine stops at a stop string in the reasoning too, and may not say that one has cut a call."""

from proxy.request.stops import read_stops
from proxy.request.turn import AnswerStops, Turn
from proxy.rewrites.draft import Draft
from proxy.rewrites.strict import KEEPS_STOP
from proxy.wire.fields import optional, put


def stop_strings(draft: Draft) -> bool:
    """Takes them from the engine, for the fixers to apply to the answer."""
    body, turn = draft.body, draft.turn
    if not body.get("stop") or "reasoning" in draft.options.disable_fixer:
        return False
    would_show_start = draft.stream and draft.target.dialect.streams_stop_starts
    if not (would_show_start or _may_reason(turn) or turn.allows_calls or draft.changes.second_try):
        return False
    stops, framing = read_stops(body), _framing(turn)
    engines = [stop for stop in stops if any(marker in stop for marker in framing)]
    ours = tuple(stop for stop in stops if stop not in engines)
    if not ours:
        return False
    if engines:
        body["stop"] = engines
    else:
        del body["stop"]

    # Only a stream can be ended early, and it then never gets to its last usage.
    counts_as_it_goes = draft.target.dialect.owned_by is not None
    engine_parses_calls = turn.engine_parses_calls and turn.allows_calls  # which it does best unstreamed
    # A second try that breaks off must leave the first as it was, so it is read whole.
    needs_whole = draft.nvext_fields or draft.changes.second_try or draft.changes.without_stream
    if not body.get("stream") and counts_as_it_goes and not (engine_parses_calls or needs_whole):
        body["stream"], body["stream_options"] = True, {"include_usage": True}
    options = (optional(body, "stream_options", dict) or {}) if body.get("stream") else {}
    sends_usage = options.get("include_usage") is True
    hides_usage = sends_usage and counts_as_it_goes and put(options, ("continuous_usage_stats",), True)
    turn.stops = AnswerStops(ours, any(body.get(key) is True for key in KEEPS_STOP), sends_usage, hides_usage)
    return True


def _may_reason(turn: Turn) -> bool:
    family = turn.family
    if not (family.reasoning or family.channels):
        return turn.engine_splits_reasoning and turn.thinking is not False
    return turn.may_reason


def _framing(turn: Turn) -> tuple[str, ...]:
    """Markers that are gone before the answer is read. Whoever stops at one means the raw text."""
    family = turn.family
    markers = (*(family.reasoning or ()), *family.leaks)
    return markers + family.closers if family.channels or turn.engine_parses_calls else markers
