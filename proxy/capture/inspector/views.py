"""What the page shows of a capture line, and of the settings."""

from contextlib import suppress

from proxy.capture import delivery, marks, replay
from proxy.capture.answers import Answer, json_object, read_answers
from proxy.capture.entries import bytes_of
from proxy.capture.inspector.invalid_calls import invalid_calls
from proxy.capture.inspector.prefix import has_history
from proxy.capture.inspector.request_diff import rewrite_groups
from proxy.capture.inspector.values import pretty, shortened
from proxy.capture.saved import UnreadableError
from proxy.config import Config
from proxy.request.repairs import meaning
from proxy.settings.schema import grouped
from proxy.wire import jsonio
from proxy.wire.errors import ApiError
from proxy.wire.jsonio import JsonObject

_SUMMARY = ("request_id", "received_at", "api", "status", "client_left", "error", "duration_secs", "repairs")
_BODIES = ("request", "rewritten", "from_engine", "to_client")
_MOST_LISTED_CHARS = 200  # of an error's message


def summary(entry: JsonObject) -> JsonObject:
    listed = {key: entry[key] for key in _SUMMARY}
    if error := entry["error"]:
        listed["error"] = {**error, "message": error.get("message", "")[:_MOST_LISTED_CHARS]}
    return {**listed, "problems": _problems(entry)}


def detail(line: bytes, config: Config) -> JsonObject:
    entry, given = jsonio.loads(line), replay.Given({"profile_file": config.profile_file})
    rerun, groups = None, []
    with suppress(UnreadableError):
        rerun = replay.request_of(entry, given)
    with suppress(RecursionError):
        groups = rewrite_groups(entry, rerun)
    output = _output(entry, given)
    pieces = [piece for rows in output["choices"] for row in rows for piece in row["raw"] + row["repaired"]]
    marked = [name for piece in pieces for name in piece.get("repair", "").split(", ")]
    return {
        **entry,
        **{key: entry[key] and _body(entry[key]) for key in _BODIES},
        "attempts": [_attempt(attempt) for attempt in entry.get("attempts", ())],
        "problems": _problems(entry),
        "has_history": has_history(entry),
        "changes": [change for group in groups for change in group["changes"]],
        "rewrite_groups": [{**group, "changes": len(group["changes"])} for group in groups],  # runs of those
        "meanings": {name: meaning(name) for name in entry["repairs"]},
        "other_meanings": {name: delivery.MEANINGS[name] for name in marked if name in delivery.MEANINGS},
        **output,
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


def _problems(entry: JsonObject) -> list[str]:
    """The page has a badge and a filter for each."""
    found = {
        "error": entry["error"] or (entry["status"] or 0) >= 400,
        "invalid_call": entry["call_checks"].get("invalid"),
        **entry.get("unrepaired", {}),
        "second_attempt": len(entry.get("attempts", ())) > 1,
        "loop": any(attempt["outcome"] == "loop" for attempt in entry.get("attempts", ())),
        "client_left": entry["client_left"],
    }
    return [name for name, is_present in found.items() if is_present]


def _output(entry: JsonObject, given: replay.Given) -> JsonObject:
    got: dict[int, Answer] = {}
    raws: dict[int, Answer] = {}
    try:
        delivered = delivery.Delivery(entry)
        got, raws = delivered.answers, read_answers(replay.engine_reply(entry))
        rerun = replay.from_entry(entry, given)
        choices, unmarked = marks.marked_choices(rerun, got, delivered.cause), None
        invalid = list(invalid_calls(rerun.outcome.answers, rerun.prepared.turn))
    except (UnreadableError, ApiError, ValueError, RecursionError) as error:
        choices = {
            index: (marks.plain(raw), marks.plain(got.get(index, Answer()))) for index, raw in raws.items()
        }
        unmarked, invalid = str(error), []
    rows = [_rows(*sides) for sides in choices.values()]
    return {"choices": rows, "unmarked": unmarked, "invalid_calls": invalid}


def _rows(raw: marks.Side, repaired: marks.Side) -> list[JsonObject]:
    first = {"reasoning": -2, "content": -1, "finish": 1}
    labels = sorted(repaired | raw, key=lambda label: first.get(label, 0))
    return [
        {"label": label, "raw": _pieces(raw.get(label, [])), "repaired": _pieces(repaired.get(label, []))}
        for label in labels
    ]


def _pieces(pieces: list[marks.MarkedText]) -> list[JsonObject]:
    return [{"text": shortened(text), **(mark._asdict() if mark else {})} for text, mark in pieces]


def _attempt(attempt: JsonObject) -> JsonObject:
    answer = Answer()
    if attempt["engine_status"] == 200:
        answer = read_answers(bytes_of(attempt["from_engine"])).get(0, answer)
    written = [answer.reasoning, answer.content, *(f"{call.name} {call.arguments}" for call in answer.calls)]
    bodies = {key: attempt[key] and _body(attempt[key]) for key in ("request", "from_engine")}
    return {**attempt, **bodies, "output": shortened("\n".join(filter(None, written)))}


def _body(body: JsonObject) -> JsonObject:
    with suppress(RecursionError):
        if (doc := json_object(bytes_of(body))) is not None:
            return {**body, "text": pretty(doc)}
    return {**body, "text": shortened(body["text"])}
