"""What the page shows of a capture line, and of the settings."""

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import jsonschema_rs

from proxy.capture import delivery, marks, replay
from proxy.capture.answers import Answer, AnsweredCall, json_object, read_answers
from proxy.capture.entries import bytes_of
from proxy.capture.inspector.prefix import has_history
from proxy.capture.inspector.request_diff import pretty, rewrite_groups, shortened
from proxy.capture.saved import UnreadableError
from proxy.config import Config
from proxy.config.schema import grouped
from proxy.events import Finish
from proxy.request.repairs import meaning
from proxy.request.turn import Turn
from proxy.schemas.validation import is_json, judge
from proxy.wire import jsonio
from proxy.wire.errors import ApiError
from proxy.wire.jsonio import JsonObject

_MOST_REASONS = 5
_MOST_REASON_CHARS = 400

_SUMMARY = ("request_id", "received_at", "api", "status", "client_left", "error", "duration_secs", "repairs")
_BODIES = ("request", "rewritten", "from_engine", "to_client")
_MOST_LISTED_CHARS = 200  # of an error's message


def invalid_calls(answers: dict[int, Answer], turn: Turn) -> Iterator[JsonObject]:
    """`answers` are the repaired ones, and the calls are those that the call check counts."""
    for index, answer in answers.items():
        for number, call in enumerate(answer.calls, 1):
            is_last = number == len(answer.calls)
            was_cut = is_last and Finish(answer.finish).why != "model" and not is_json(call.arguments)
            if not was_cut and (reasons := _reasons(call, turn)):
                reasons = [shortened(reason, _MOST_REASON_CHARS) for reason in reasons]
                yield {"choice": index, "number": number, "tool": call.name, "reasons": reasons}


def _reasons(call: AnsweredCall, turn: Turn) -> list[str]:
    if call.name not in turn.tools:
        is_unknown = turn.tools and not turn.family.has_built_in(call.name)
        return [f"The request offers no such tool, only {', '.join(turn.tools)}."] if is_unknown else []
    schema = turn.tools[call.name]
    if judge(call.arguments, schema) != "invalid":  # it also keeps a costly schema from the validator below
        return []
    try:
        arguments = json.loads(call.arguments)
    except ValueError as error:
        return [f"The arguments are not JSON. {error}."]
    if not is_json(call.arguments) or not isinstance(arguments, dict):
        return ["The arguments are not a JSON object."]
    validator = jsonschema_rs.validator_for(
        schema,
        validate_formats=False,
        pattern_options=jsonschema_rs.RegexOptions(),
        offline=True,
    )
    errors = islice(validator.iter_errors(arguments), _MOST_REASONS)
    return [f"{_place(error.instance_path)}{error.message}" for error in errors]


def _place(steps: list[str | int]) -> str:
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)
    return f"{path.removeprefix('.')}: " if path else ""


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
        invalid = list(invalid_calls(rerun.outcome.answers, rerun.draft.turn))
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
