"""What the page shows of a capture line, and of the settings."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import jsonschema_rs

from proxy.capture import delivery, marks, replay
from proxy.capture.answers import Answer, json_object, read_answers
from proxy.capture.entries import bytes_of
from proxy.capture.inspector.prefix import has_history
from proxy.capture.inspector.request_diff import pretty, rewrite_groups, shortened
from proxy.capture.saved import UnreadableError
from proxy.config import SETTINGS, Config
from proxy.request.repairs import DOUBTS, meaning
from proxy.request.turn import Turn
from proxy.schemas.validation import is_json, judge
from proxy.wire import jsonio
from proxy.wire.errors import ApiError
from proxy.wire.jsonio import JsonObject

_MOST_REASONS = 5
_MOST_REASON_CHARS = 400

_SUMMARY = ("request_id", "received_at", "api", "status", "client_left", "error", "duration_secs", "repairs")
_BODIES = ("request", "rewritten", "prompt", "from_engine", "to_client")
_ID = re.compile(r'"(?:id|call_id)":\s*"([^"\\]{1,300})"')
_MOST_IDS = 100
# The problem that an attempt's outcome shows.
_FAULTS = {
    "doubtful_call": "doubt",
    "strict_call": "invalid_call",
    "invalid_call": "invalid_call",
    "empty_turn": "empty_turn",
    "reasoning_loop": "loop",
    "loop": "loop",
}


def faulty_calls(result: replay.Result, turn: Turn) -> Iterator[JsonObject]:
    """Each call that was invalid or in doubt, with why, and whether a second try mended it."""
    for choice, number, written, final in result.calls:
        if written.is_cut:
            continue
        arguments = written.arguments
        if written.doubt == "strict_tool" and not is_json(arguments):
            arguments += "}"  # the gate took it, so that no client runs the call
        if written.doubt and written.doubt != "strict_tool":
            reasons = [f"{written.doubt}: {DOUBTS.get(written.doubt, '')}"]
        elif written.is_text:
            reasons = ["`tool_choice` demands a call, and the model made none."]
        elif not written.is_kept:
            continue
        else:
            reasons = _reasons(written.name, arguments, turn)
        if reasons:
            yield {
                "choice": choice,
                "number": number,
                "tool": written.name,
                "in_doubt": written.doubt not in (None, "strict_tool"),
                "reasons": [shortened(reason, _MOST_REASON_CHARS) for reason in reasons],
                "mended": bool(written.fault) and not final.doubt and final.verdict in ("valid", "unchecked"),
            }


def _reasons(name: str, text: str, turn: Turn) -> list[str]:
    if name not in turn.tools:
        is_unknown = turn.tools and not turn.family.has_built_in(name)
        return [f"The request offers no such tool, only {', '.join(turn.tools)}."] if is_unknown else []
    schema = turn.tools[name]
    if judge(text, schema) != "invalid":  # it also keeps a costly schema from the validator below
        return []
    try:
        arguments = json.loads(text)
    except ValueError as error:
        return [f"The arguments are not JSON. {error}."]
    if not is_json(text) or not isinstance(arguments, dict):
        return ["The arguments are not a JSON object."]
    validator = jsonschema_rs.validator_for(
        schema, validate_formats=False, pattern_options=jsonschema_rs.RegexOptions(), offline=True
    )
    errors = islice(validator.iter_errors(arguments), _MOST_REASONS)
    return [f"{_place(error.instance_path)}{error.message}" for error in errors]


def _place(steps: list[str | int]) -> str:
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)
    return f"{path.removeprefix('.')}: " if path else ""


def summary(line: bytes) -> JsonObject:
    entry = jsonio.loads(line)
    attempts = entry.get("attempts", ())
    replies = [entry["to_client"], *(each["from_engine"] for each in (entry, *attempts))]
    ids = dict.fromkeys(found for reply in replies for found in _ID.findall(reply["text"]))
    return {
        **{key: entry[key] for key in _SUMMARY},
        **_problems(entry),
        "outcome": entry["outcome"],
        "ids": list(filter(None, [entry["request_id"], entry["engine_request_id"], *islice(ids, _MOST_IDS)])),
        # What else a search finds.
        "words": [
            *(entry["client"], (entry["target"] or {}).get("model")),
            *(each["error"]["message"] for each in attempts if each["error"]),
        ],
    }


def detail(line: bytes, config: Config) -> JsonObject:
    entry = jsonio.loads(line)
    given = replay.Given({"profile_file": config.profile_file, "profiles": config.profiles})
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
        **_problems(entry),
        "recalled": None,  # the page shows it where it went into the request
        "has_history": has_history(entry),
        "changes": [change for group in groups for change in group["changes"]],
        "rewrite_groups": [{**group, "changes": len(group["changes"])} for group in groups],  # runs of those
        "meanings": {name: meaning(name) for name in entry["repairs"]},
        "doubt_meanings": {name: DOUBTS.get(name) for name in entry["doubts"]},
        "other_meanings": {name: delivery.MEANINGS[name] for name in marked if name in delivery.MEANINGS},
        **output,
    }


def settings(config: Config) -> list[JsonObject]:
    values = config.effective_settings()
    return [
        {
            "group": setting.group,
            "flag": setting.flag,
            "value": values[setting.name],
            "changed": getattr(config, setting.name) != setting.default,
            "help": setting.help,
        }
        for setting in SETTINGS.values()
    ]


def _problems(entry: JsonObject) -> JsonObject:
    """The page has a badge and a filter for each. Those in `mended` did not reach the client."""
    outcomes = [attempt["outcome"] for attempt in entry.get("attempts", ())]
    faults = [_FAULTS[outcome] for outcome in outcomes if outcome in _FAULTS]
    judged = [outcome for outcome in outcomes if outcome not in ("error", "client_left", None)]
    last = _FAULTS.get(judged[-1]) if judged else None
    standing = {
        "error": entry["error"] or (entry["status"] or 0) >= 400,
        "doubt": entry["doubts"] and (last == "doubt" or not faults),
        "invalid_call": entry["call_checks"].get("invalid"),
        **entry["unrepaired"],
        **({last: True} if last else {}),
        "second_attempt": len(outcomes) > 1,
        "client_left": entry["client_left"],
    }
    problems = [name for name, stands in standing.items() if stands]
    mended = [
        name for name in dict.fromkeys(faults + ["doubt"] * bool(entry["doubts"])) if name not in problems
    ]
    return {"problems": problems + mended, "mended": mended}


def _output(entry: JsonObject, given: replay.Given) -> JsonObject:
    got: dict[int, Answer] = {}
    raws: dict[int, Answer] = {}
    try:
        delivered = delivery.Delivery(entry)
        got, raws = delivered.answers, read_answers(replay.engine_reply(entry))
        rerun = replay.from_entry(entry, given)
        choices, unmarked = marks.marked_choices(rerun, got, delivered.cause), None
        invalid = list(faulty_calls(rerun.play(), rerun.draft.turn))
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
    bodies = {key: attempt[key] and _body(attempt[key]) for key in ("request", "prompt", "from_engine")}
    output = shortened("\n".join(filter(None, written)))
    return {**attempt, **bodies, "output": output, "was_stopped": not answer.finish}


def _body(body: JsonObject) -> JsonObject:
    with suppress(RecursionError):
        if (doc := json_object(bytes_of(body))) is not None:
            return {**body, "text": pretty(doc)}
    return {**body, "text": shortened(body["text"])}
