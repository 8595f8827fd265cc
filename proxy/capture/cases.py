"""A replayed reply as a test case, in the format of tests/cases, and such a case as a reply to replay."""

import json
from dataclasses import replace
from typing import Any

from proxy.capture import replay
from proxy.capture.answers import Answer, AnsweredCall, chunk, json_object, parts, read_answers
from proxy.capture.replay import Given, Rerun
from proxy.capture.saved import UnreadableError
from proxy.catalog.dialects import DIALECTS, GENERIC
from proxy.events import CallFragment, Event, Reasoning, Text
from proxy.request.turn import SPELLED_BRACKET, Turn
from proxy.wire.jsonio import JsonObject


def case_of(case_id: str, rerun: Rerun, index: int) -> JsonObject:
    """It expects what the fixers do now, and holds the request's tools and switches but no prompt."""
    outcome, turn = rerun.run(holds_calls=False), rerun.draft.turn
    raw = read_answers(rerun.reply)[index]
    engine: JsonObject = {"text": raw.content}
    if raw.reasoning or raw.calls:
        events = [event for part in parts(rerun.reply) if part.index == index for event in part.sent]
        engine = {"deltas": [delta for event in events if (delta := _delta(event))]}
    engine["finish_reason"] = raw.finish or None
    if turn.engine_splits_reasoning or turn.engine_parses_calls:
        engine["engine_parsers"] = True
    return {
        "id": case_id,
        "why": f"Replayed. Repairs: {', '.join(dict.fromkeys(outcome.repairs)) or 'none'}.",
        "profile": turn.family.name,
        "request": _request(turn),
        "engine": engine,
        "expect": _expect(outcome.answers.get(index, Answer())),
    }


def rerun_of(case: JsonObject, given: Given) -> Rerun:
    """Raises UnreadableError."""
    if "expect" not in case:
        raise UnreadableError("it expects no reply")
    with replay.reading("the case"):
        engine = case["engine"]
        deltas = engine.get("deltas") or [{"content": engine["text"]}]
        reply = b"".join(map(chunk, deltas)) + chunk({}, engine.get("finish_reason", "stop"))
        own = {"profile": case["profile"], "engine_parsers": "on" if engine.get("engine_parsers") else "off"}
        request = given.request or {"model": case.get("model"), **case.get("request", {})}
        rerun = replay.from_reply(reply, Given(own | dict(given.settings), request, given.thinking), [])
        dialect = DIALECTS.get(case.get("upstream", "sglang"), GENERIC)
    return replace(rerun, target=replace(rerun.target, dialect=dialect))


def is_met(case: JsonObject, answer: Answer) -> bool:
    """Raises UnreadableError."""
    with replay.reading("the case"):
        expect = case["expect"]
        wanted = [expect.get("reasoning", ""), expect.get("content", ""), expect.get("finish_reason", "stop")]
        calls = expect.get("tool_calls", [])
        has_calls = len(calls) == len(answer.calls) and all(map(_is_call, calls, answer.calls))
        return has_calls and wanted == [answer.reasoning, answer.content, answer.finish or None]


def _is_call(wanted: JsonObject, call: AnsweredCall) -> bool:
    """As JSON, 1 differs from 1.0 and from true."""
    arguments = call.arguments if isinstance(wanted["arguments"], str) else _arguments(call.arguments)
    sides = [wanted["name"], wanted.get("id", call.id), wanted["arguments"]], [call.name, call.id, arguments]
    return len({json.dumps(side, sort_keys=True) for side in sides}) == 1


def beyond_a_case(rerun: Rerun) -> list[str]:
    """What shaped this replay and has no key in a case."""
    turn, config = rerun.draft.turn, rerun.config
    found = {
        "--disable-fixer": config.disable_fixer,
        "--unknown-tools": config.unknown_tools != "auto",
        "--harmony-preamble": config.harmony_preamble != "plain",
        "the prompt's end": turn.starts_in_reasoning != replace(turn, prompt_tail=None).starts_in_reasoning,
        "what was learned from the chat template": rerun.target.learned,
        "a grammar": turn.constraint == "grammar",
        "markers spelled in ordinary tokens": SPELLED_BRACKET.encode() in rerun.reply,
    }
    return [name for name, present in found.items() if present]


def _request(turn: Turn) -> JsonObject:
    """From the turn, so that it is Chat whichever API the client spoke."""
    request: JsonObject = {}
    if turn.tools:
        functions = [{"name": name, "parameters": schema} for name, schema in turn.tools.items()]
        request["tools"] = [{"type": "function", "function": function} for function in functions]
    if turn.tool_choice != "auto":
        named = {"type": "function", "function": {"name": turn.named_tool}}
        request["tool_choice"] = named if turn.tool_choice == "named" else turn.tool_choice
    if turn.prior_calls:
        request["messages"] = _history(turn)
    if turn.continues:
        begun = turn.family.reasoning.open if turn.family.reasoning and turn.continues == "reasoning" else ""
        before = request.get("messages", [{"role": "user", "content": "Go."}])
        request["messages"] = [*before, {"role": "assistant", "content": begun + "So"}]
        request["continue_final_message"] = True
    if turn.thinking is not None:
        request["chat_template_kwargs"] = {"thinking": turn.thinking}
    if turn.constraint in ("json", "regex"):
        regex = {"type": "regex", "pattern": turn.regex}
        request["response_format"] = regex if turn.constraint == "regex" else {"type": "json_object"}
    switches = {
        "parallel_tool_calls": turn.parallel_calls,
        "separate_reasoning": turn.separate_reasoning,
        "include_reasoning": turn.include_reasoning,
    }
    return request | {name: False for name, on in switches.items() if not on}


def _history(turn: Turn) -> list[JsonObject]:
    """Only the number of past calls matters, and whether a result comes last."""
    function = {"name": "earlier", "arguments": "{}"}
    made = [{"id": f"call_{at}", "type": "function", "function": function} for at in range(turn.prior_calls)]
    return [
        {"role": "user", "content": "Go."},
        {"role": "assistant", "content": "", "tool_calls": made},
        *({"role": "tool", "tool_call_id": call["id"], "content": "Done."} for call in made),
        *([] if turn.after_results else [{"role": "user", "content": "Go on."}]),
    ]


def _delta(event: Event) -> JsonObject | None:
    if isinstance(event, CallFragment):
        function = _present(name=event.name, arguments=event.text)
        return {"tool_calls": [_present(index=event.index, id=event.id, type="function", function=function)]}
    if isinstance(event, Text | Reasoning):
        return {"content" if isinstance(event, Text) else "reasoning_content": event.text}
    return None


def _expect(answer: Answer) -> JsonObject:
    calls = [{"name": call.name, "arguments": _arguments(call.arguments)} for call in answer.calls]
    expect = _present(reasoning=answer.reasoning, content=answer.content, tool_calls=calls or None)
    return expect | {"finish_reason": answer.finish or None}


def _arguments(text: str) -> JsonObject | str:
    value = json_object(text)
    return text if value is None else value


def _present(**values: Any) -> JsonObject:
    return {key: value for key, value in values.items() if value not in (None, "")}
