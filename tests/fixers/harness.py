"""Play events through a chain, check its contract, and fold what comes out."""

import asyncio
import copy
import json
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from proxy.config import Config
from proxy.engines.discovery import discover
from proxy.events import CallArgs, CallEnd, CallFragment, CallStart, Finish, Reasoning, Text
from proxy.fixers.chain import build_chain
from proxy.rewrites import prepare_chat
from tests.support import wire

CONFIG = Config(upstream="http://engine")
MODEL = "m"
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
    doubts: list = field(default_factory=list, compare=False)  # the kind, for each call in doubt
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
                if event.doubt:
                    assert not is_object(reply.calls[index][1]), reply.calls
                    reply.doubts.append(event.doubt)
            case _:
                raise AssertionError(f"{event} left the chain")
    assert not open_calls
    return reply


def is_object(arguments):
    try:
        return type(json.loads(arguments, parse_constant=int)) is dict
    except ValueError:
        return False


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


def body_of(case):
    return copy.deepcopy({**wire.ASK, "model": case.get("model", MODEL), **case.get("request", {})})


def target_of(case):
    parsers = case.get("engine", {}).get("engine_parsers", False)
    files = json.dumps(case.get("model_dir", {}))
    return _discovered(
        case["profile"], case.get("upstream", "sglang"), parsers, case.get("model", MODEL), files
    )


@cache
def _discovered(profile, engine, parsers, model, files):
    async def fetch(path, body):
        return {"data": [{"id": model}]} if path == "/v1/models" else None

    # With a loop factory, the runner leaves the thread's current loop alone.
    with TemporaryDirectory() as folder, asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        for name, content in json.loads(files).items():
            Path(folder, name).write_text(json.dumps(content))
        config = replace(
            CONFIG,
            profile=profile,
            engine=engine,
            engine_parsers="on" if parsers else "off",
            model_dir=Path(folder) if json.loads(files) else None,
        )
        return runner.run(discover(config, fetch))


def prepared_of(case):
    return prepare_chat(body_of(case), target_of(case), CONFIG, None)


def turn_of(case):
    return prepared_of(case).turn


def events_of(case):
    engine, events = case["engine"], []
    for delta in engine.get("deltas") or [{"content": engine["text"]}]:
        if text := delta.get("reasoning_content") or delta.get("reasoning"):
            events.append(Reasoning(text))
        if text := delta.get("content"):
            events.append(Text(text))
        for entry in filter(None, delta.get("tool_calls", [])):
            function = entry.get("function", {})
            name, text = function.get("name") or None, function.get("arguments") or ""
            events.append(CallFragment(entry.get("index"), entry.get("id") or None, name, text))
    return [*events, Finish(engine.get("finish_reason", "stop"))]
