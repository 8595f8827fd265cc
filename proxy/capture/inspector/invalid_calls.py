"""Which of a reply's calls are invalid, and why. The reasons quote output, so they are for the page alone."""

import json
from collections.abc import Iterator
from itertools import islice

import jsonschema_rs

from proxy.capture.answers import Answer, AnsweredCall
from proxy.capture.inspector.values import shortened
from proxy.fixers.fixer import NATURAL_ENDS
from proxy.request.turn import Turn
from proxy.schemas.validation import is_json, judge
from proxy.wire.jsonio import JsonObject

_MOST_REASONS = 5
_MOST_REASON_CHARS = 400


def invalid_calls(answers: dict[int, Answer], turn: Turn) -> Iterator[JsonObject]:
    """`answers` are the repaired ones, and the calls are those that the call check counts."""
    for index, answer in answers.items():
        for number, call in enumerate(answer.calls, 1):
            is_last = number == len(answer.calls)
            was_cut = is_last and answer.finish not in NATURAL_ENDS and not is_json(call.arguments)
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
