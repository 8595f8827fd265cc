"""The fast lane gives the bytes of the general path, in every family and through every API."""

import json
import random
import re
from collections import Counter
from unittest import mock

import pytest

from proxy.apis.chat import CHAT
from proxy.apis.routes import APIS
from proxy.catalog.profiles import FAMILIES
from proxy.events import CallArgs, Reasoning, Text
from proxy.relay.fast_lane import FastLane
from tests.formats.writers import FORMATS, reasons, rounds
from tests.relay.test_laws import contents, cut, events, parsed_call
from tests.support import wire
from tests.support.offline import new_reply

TOOL = wire.tool("write", text="string", size="integer")
SCHEMA = TOOL["function"]["parameters"]
ASK = {**wire.ASK, "stream": True, "chat_template_kwargs": {"thinking": True}}
REQUESTS = {
    "chat": {**ASK, "tools": [TOOL]},
    "completions": {"model": "m", "stream": True, "prompt": "Go."},
    "messages": {
        **ASK,
        "max_tokens": 900,
        "thinking": {"type": "adaptive"},
        "tools": [{"name": "write", "input_schema": SCHEMA}],
    },
    "responses": {
        **{key: value for key, value in ASK.items() if key != "messages"},
        "input": "Go.",
        "tools": [{"type": "function", "name": "write", "parameters": SCHEMA}],
    },
}
GENERATING = [api for api in APIS.values() if api.count_body is None]
# The generic profile has no markup, so any family's is text to it.
WRITERS = [*FORMATS, ("generic", *FORMATS[0][1:])]

ORDINARY = " and so the tide went out again over the sand"
ODD = [
    *"<>[]{}`\"'\\/\t\n\u2028\x01🌊",
    *(" 重试", " 12", "\\n", "\n\n", "\n    ", "\n- ", "\n> ", "\n```\n", "\n~~~\n", "</", "<|", "<｜"),
]


def some_text(rng, odd):
    """Ordinary words open a lane, and the rest must close it or pass through it."""
    return "So" + ORDINARY + "".join(rng.choices([" the", " cache", "."] * 8 + odd, k=12))


def some_stream(rng, api, layout, write, stop, kind):
    """The engine's events. Only a damaged reply has pieces of markup in its texts, or ends early."""
    odd = ODD
    if kind == "damaged":
        markup = layout.format("", "", write([("write", {"text": "x"})])) + stop
        odd = ODD + cut(markup, rng, 40) * 2
    thought, answer = some_text(rng, odd), some_text(rng, odd)
    arguments = {"text": some_text(rng, odd), "size": rng.choice([3, "4"])}
    if kind == "parsed":
        field = rng.choice(["reasoning", "reasoning_content"])
        deltas = [{field: piece} for piece in cut(thought, rng, 6)] + contents(answer, rng)
        deltas += parsed_call(json.dumps(arguments), rng)
    else:
        # A turn with calls has no answer: some families take calls only as the whole turn.
        calls = write([("write", arguments)] * rng.randint(1, 2)) if kind != "answer" else ""
        deltas = contents(layout.format(thought, "" if kind == "calls" else answer, calls) + stop, rng)
    finish = "stop"
    if kind == "damaged" and rng.random() < 0.5:
        deltas, finish = deltas[: rng.randrange(len(deltas))], "length"
    ascii_only = rng.random() < 0.3
    if api.name != "completions":
        return events(deltas, finish, ascii_only), ascii_only
    texts = [*((delta.get("content", ""), None) for delta in deltas), ("", finish)]
    choices = [{"index": 0, "text": text, "finish_reason": reason} for text, reason in texts]
    return [
        *(wire.event({**wire.HEADER, "choices": [c]}, ascii_only) for c in choices),
        wire.DONE,
    ], ascii_only


def relayed(sent, api, profile, parsers):
    """The client's bytes, and what the record counted. Ids are the same in each run, and dates go."""
    with mock.patch("os.urandom", random.Random(0).randbytes):
        reply, record = new_reply(REQUESTS[api.name], profile, parsers, api)
        out = b"".join(map(reply.feed, sent)) + reply.close()
    out = re.sub(rb'("(?:created|completed)_at":)\d+', rb"\g<1>0", out)
    return out, (record.repairs, record.token_events, record.finish_reasons)


def respelled(body):
    """The lane keeps the engine's escapes, where the general path may write the character itself."""
    return [json.loads(line[5:]) if line.startswith(b"data: {") else line for line in body.split(b"\n")]


@pytest.fixture
def lane_use(monkeypatch):
    """Counts the events that lanes relayed, by what they became."""
    used, relay = Counter(), FastLane.relay

    def counting(lane, event):
        out = relay(lane, event)
        used[lane.promise.output] += out is not None
        return out

    monkeypatch.setattr(FastLane, "relay", counting)
    return used


def test_every_family_has_a_writer():
    assert {profile for profile, *_ in WRITERS} == set(FAMILIES)


@pytest.mark.parametrize(
    ("api", "profile", "layout", "write", "stop"),
    [
        pytest.param(api, *written, id=f"{written[0]}-{api.name}")
        for written in WRITERS
        for api in GENERATING[: rounds(written[0], len(GENERATING))]
    ],
)
def test_the_fast_lane_equals_the_general_path(api, profile, layout, write, stop, lane_use):
    rng = random.Random(f"{profile} {api.name}")
    thinks = {Reasoning} if reasons(layout) and api.repaired else set()
    lanes = {"answer": {Text, *thinks}, "calls": thinks, "damaged": set()}
    if api.repaired:
        lanes["parsed"] = {Text, CallArgs, *thinks}
    for kind, expected in lanes.items():
        sent, ascii_only = some_stream(rng, api, layout, write, stop, kind)
        lane_use.clear()
        with mock.patch("proxy.relay.choice.find", return_value=None):
            general, general_counts = relayed(sent, api, profile, kind == "parsed")
        assert not lane_use
        fast, fast_counts = relayed(sent, api, profile, kind == "parsed")
        assert expected <= set(+lane_use), kind
        assert respelled(fast) == respelled(general), kind
        assert ascii_only or fast == general, kind
        assert fast_counts == general_counts, kind
        assert ("chain", "fixer_failed") not in fast_counts[0]


CODE = [
    " x",
    " = 1",
    "f(",
    "):",
    "\n",
    "\n",
    ":\n",
    "\n\n",
    "\t",
    '"',
    '")',
    "'",
    "\\",
    "\\n",
    "/",
    "\x01",
    "é",
    "🌊",
]
JSON_MODE = {**ASK, "response_format": {"type": "json_object"}}


def off_lane(sent, request, profile, parsers=False, api=CHAT):
    """Checks the law, and gives the share of events that the lane did not take."""
    declined = []

    def run():
        declined.clear()
        with mock.patch("os.urandom", random.Random(0).randbytes):
            reply, record = new_reply(request, profile, parsers, api)
            out = []
            for event in sent:
                quick = reply.lane.relay(event) if reply.lane else None
                declined.append(quick is None)
                out.append(respelled(reply.feed(event) if quick is None else quick))
            return out, reply.close(), record.repairs, record.token_events, record.call_checks

    with mock.patch("proxy.relay.choice.find", return_value=None):
        general = run()
    assert all(declined)
    assert run() == general
    return sum(declined) / len(sent)


@pytest.mark.parametrize(("profile", "layout", "write", "stop"), FORMATS, ids=[each[0] for each in FORMATS])
def test_code_in_a_call_equals_the_general_path(profile, layout, write, stop):
    rng = random.Random(profile)
    for _ in range(rounds(profile, 4)):
        code = "".join(rng.choices([*CODE, "<", "</"], k=90))
        deltas = contents(layout.format("Hm.", "", write([("write", {"text": code})])) + stop, rng)
        finish = rng.choice(["stop", "length"])
        deltas = deltas if finish == "stop" else deltas[: rng.randrange(len(deltas) // 2, len(deltas))]
        off_lane(events(deltas, finish, rng.random() < 0.3), REQUESTS["chat"], profile)


@pytest.mark.parametrize(
    "profile", ["kimi-k2.5", "gpt-oss", "qwen3", "qwen3-coder", "glm-4.7", "gemma4", None]
)
def test_code_in_a_call_stays_on_the_lane(profile):
    rng, arguments = random.Random(1), {"text": 'if x:\n    print("a\\n", x)\n\n' * 60}
    if profile is None:
        deltas = parsed_call(json.dumps(arguments), rng)
    else:
        _, layout, write, stop = next(each for each in FORMATS if each[0] == profile)
        deltas = contents(layout.format("Hm.", "", write([("write", arguments)])) + stop, rng)
    share = off_lane(events(deltas), REQUESTS["chat"], profile or "kimi-k2.5", parsers=profile is None)
    assert share < 0.15


@pytest.mark.parametrize("profile", ["qwen3-coder", "glm-4.7", "deepseek-v4"])
def test_code_in_a_tagged_array_stays_on_the_lane(profile):
    rng = random.Random(profile)
    _, layout, write, stop = next(each for each in FORMATS if each[0] == profile)
    tool = {"name": "edit", "parameters": {"properties": {"edits": {"type": "array"}}}}
    request = {**REQUESTS["chat"], "tools": [{"type": "function", "function": tool}]}
    edits = [{"new": 'if x:\n    print("a\\n", x)\n\n' * 60}, "".join(rng.choices([*CODE, "<"], k=40))]
    text = layout.format("Hm.", "", write([("edit", {"edits": edits})])) + stop
    assert off_lane(events(contents(text, rng)), request, profile) < 0.25
    for fault in ('"', "\\", "\\x", "\n"):
        at = rng.randrange(len(text) // 2, len(text))
        off_lane(events(contents(text[:at] + fault + text[at:], rng)), request, profile)


def test_a_block_ends_in_time_behind_an_escape_that_the_lane_began():
    head, tail = wire.kimi_call("write", '{"text": "@"}').split("@")
    sent = events([{"content": piece} for piece in ("Hm.</think>" + head, "a", "b\\", '"' + tail, "Done.")])
    messages = next(api for api in GENERATING if api.name == "messages")
    assert off_lane(sent, REQUESTS["messages"], "kimi-k2.5", api=messages) == 5 / 7


@pytest.mark.parametrize("frame", ["@", "```json\n@\n```", "@ That is all.", "[@, @] }"])
def test_json_mode_stays_on_the_lane(frame):
    rng = random.Random(frame)
    answer = json.dumps({f"key {n}": {"text": "".join(rng.choices(CODE, k=9)), "n": n} for n in range(12)})
    text = "Hm.</think>" + frame.replace("@", answer)
    assert off_lane(events(contents(text, rng)), JSON_MODE, "kimi-k2.5") < 0.15
    for _ in range(8):
        at = rng.randrange(len(text))
        broken = text[:at] + rng.choice(['"', "}", "]", "x", "```", "\\"]) + text[at:]
        off_lane(events(contents(broken, rng), ascii_only=rng.random() < 0.3), JSON_MODE, "kimi-k2.5")


@pytest.mark.parametrize("profile", ["kimi-k2.5", "deepseek-v4", "qwen3"])
def test_a_bracket_that_starts_no_marker_stays_on_the_lane(profile):
    pieces = ["Hm.</think>", "So", *[' ["', "<b>", " [1]", "<\n", " <="] * 20]
    for ending in (["[", "EOS]"], ["<", "/think>"], ["<｜end▁of▁sentence｜>"], ["x<|im", "_end|>"]):
        sent = events([{"content": piece} for piece in pieces + ending])
        assert off_lane(sent, REQUESTS["chat"], profile) < 0.1


@pytest.mark.parametrize("profile", ["qwen3-coder", "glm-4.7", "deepseek-v4", "gemma4"])
def test_a_bracket_at_a_tokens_end_stays_on_the_lane_while_the_call_waits(profile):
    _, layout, write, stop = next(each for each in FORMATS if each[0] == profile)
    head, tail = (layout.format("Hm.", "", write([("write", {"text": "@"})])) + stop).split("@")
    for copies, share in ((50, 0.1), (250, 0.4)):  # the second passes the size at which a call streams
        pieces = [head + "x" * 200, *[" a", " <", " b", "\n", "<", "=\n"] * copies, "x<", *tail]
        sent = events([{"content": piece} for piece in pieces])
        assert off_lane(sent, REQUESTS["chat"], profile) - len(tail) / len(sent) < share
