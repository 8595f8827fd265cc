"""Play events through a chain, check its contract, and fold what comes out."""

import json
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

from proxy.config import Config
from proxy.events import CallArgs, CallEnd, CallFragment, CallStart, Finish, Reasoning, Text
from proxy.fixers.chain import build_chain
from proxy.formats.catalog import FAMILIES
from proxy.turn import Turn

CASES = [
    json.loads(line)
    for path in sorted((Path(__file__).parents[1] / "cases").glob("*.jsonl"))
    for line in path.read_bytes().splitlines()
]


@dataclass
class Reply:
    reasoning: str = ""
    content: str = ""
    calls: list = field(default_factory=list)  # [name, arguments]
    finish: str | None = None
    ids: list = field(default_factory=list, compare=False)
    repairs: Counter = field(default_factory=Counter, compare=False)


def chain_for(turn, **settings):
    repairs = Counter()
    return build_chain(turn, Config(upstream="http://engine", **settings), repairs), repairs


def play(turn, events, **settings):
    chain, repairs = chain_for(turn, **settings)
    return replace(fold([out for event in events for out in chain.feed([event])]), repairs=repairs)


def fold(events):
    *body, last = events
    assert type(last) is Finish
    reply, open_calls = Reply(finish=last.reason), set()
    for event in body:
        assert getattr(event, "text", None) != ""
        match event:
            case Text(text):
                reply.content += text
            case Reasoning(text):
                reply.reasoning += text
            case CallStart(index, call_id, name):
                assert index == len(reply.calls)
                open_calls.add(index)
                reply.calls.append([name, ""])
                reply.ids.append(call_id)
            case CallArgs(index, text):
                assert index in open_calls
                reply.calls[index][1] += text
            case CallEnd(index):
                open_calls.remove(index)
            case _:
                raise AssertionError(f"{event} left the chain")
    assert not open_calls
    return reply


def cut(events, sizes):
    """The same events with their text in pieces of these sizes. Entries that carry a header stay whole."""
    pieces = []
    for event in events:
        if (
            type(event) is Finish
            or not event.text
            or (type(event) is CallFragment and (event.id or event.name))
        ):
            pieces.append(event)
            continue
        at = 0
        while at < len(event.text):
            size = sizes[len(pieces) % len(sizes)]
            pieces.append(replace(event, text=event.text[at : at + size]))
            at += size
    return pieces


def turn_of(case):
    request = case.get("request", {})
    choice, answer = request.get("tool_choice", "auto"), request.get("response_format", {})
    parsers = case["engine"].get("engine_parsers", False)
    return Turn(
        FAMILIES[case["profile"]],
        tools={t["function"]["name"]: t["function"].get("parameters", {}) for t in request.get("tools", [])},
        tool_choice=choice if isinstance(choice, str) else "named",
        named_tool=None if isinstance(choice, str) else choice["function"]["name"],
        parallel_calls=request.get("parallel_tool_calls", True),
        prior_calls=sum(len(message.get("tool_calls", [])) for message in request.get("messages", [])),
        thinking=request.get("chat_template_kwargs", {}).get("thinking"),
        separate_reasoning=request.get("separate_reasoning", True),
        include_reasoning=request.get("include_reasoning", True),
        constraint={"json_object": "json", "json_schema": "json", "regex": "regex"}.get(answer.get("type")),
        regex=answer.get("pattern"),
        engine_splits_reasoning=parsers,
        engine_parses_calls=parsers,
    )


def events_of(case):
    engine, events = case["engine"], []
    for delta in engine.get("deltas") or [{"content": engine["text"]}]:
        if text := delta.get("reasoning_content") or delta.get("reasoning"):
            events.append(Reasoning(text))
        if text := delta.get("content"):
            events.append(Text(text))
        for entry in delta.get("tool_calls", []):
            function = entry.get("function", {})
            name, text = function.get("name") or None, function.get("arguments") or ""
            events.append(CallFragment(entry.get("index"), entry.get("id") or None, name, text))
    return [*events, Finish(engine.get("finish_reason", "stop"))]
