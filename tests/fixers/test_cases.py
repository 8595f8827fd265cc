"""Each case of tests/cases: what the engine is sent, and exactly what the client gets."""

import json

import pytest

from proxy.apis.chat import CHAT
from proxy.relay.intake import open_reply
from proxy.request.changes import NO_CHANGES
from proxy.request.record import Record
from tests.fixers.harness import CASES, CONFIG, body_of, cut, events_of, play, prepared_of, target_of, turn_of
from tests.support import wire

UPSTREAM = {"expect_upstream", "expect_upstream_sorted", "expect_upstream_contains", "expect_upstream_absent"}
SETUP = {"id", "why", "profile", "upstream", "model", "model_dir", "request", "engine"}
MISSING = "<missing>"


def each_case(applies):
    return pytest.mark.parametrize("case", list(filter(applies, CASES)), ids=lambda case: case["id"])


def unknown_keys(case):
    expect = case.get("expect", {})
    known = [
        (case, {*SETUP, *UPSTREAM, "expect", "expect_keys"}),
        (case.get("engine", {}), {"text", "deltas", "finish_reason", "engine_parsers", "extra"}),
        (expect, {"reasoning", "content", "tool_calls", "finish_reason", "id"}),
        *((call, {"name", "arguments", "id"}) for call in expect.get("tool_calls", [])),
    ]
    return [key for part, keys in known for key in part if key not in keys]


def spelled(value):
    """Unlike ==, it tells 1 from 1.0 and from true."""
    return json.dumps(value, sort_keys=True)


def at(document, pointer):
    for step in pointer.split("/")[1:]:
        try:
            document = document[int(step) if isinstance(document, list) else step]
        except (KeyError, IndexError, TypeError):
            return MISSING
    return document


def test_every_key_of_every_case_is_checked():
    for case in CASES:
        assert not unknown_keys(case), case["id"]
        assert case.keys() - SETUP, f"{case['id']} expects nothing"
    assert len({case["id"] for case in CASES}) == len(CASES)


def test_a_misspelt_key_is_found_at_any_depth():
    case = {"expects": {}, "engine": {"txt": ""}, "expect": {"finish": "", "tool_calls": [{"args": {}}]}}
    assert unknown_keys(case) == ["expects", "txt", "finish", "args"]


@each_case(lambda case: "expect" in case)
def test_case_at_any_cut(case):
    turn, events, expect = turn_of(case), events_of(case), case["expect"]
    reply = play(turn, events)
    assert reply.reasoning == expect.get("reasoning", "")
    assert reply.content == expect.get("content", "")
    assert reply.finish == expect.get("finish_reason", "stop")
    assert len(set(filter(None, reply.ids))) == len(reply.calls)
    for (name, text), call_id, want in zip(reply.calls, reply.ids, expect.get("tool_calls", []), strict=True):
        arguments = text if isinstance(want["arguments"], str) else json.loads(text)
        assert (name, call_id) == (want["name"], want.get("id", call_id))
        assert spelled(arguments) == spelled(want["arguments"])
    for sizes in ([1], [2], [3, 7], [5, 1, 9]):
        assert play(turn, cut(events, sizes)) == reply


@each_case(lambda case: UPSTREAM & case.keys())
def test_what_the_engine_is_sent(case):
    prepared = prepared_of(case)
    sent = prepared.body if prepared.rewrites else body_of(case)  # an unreported change is never sent
    for pointer, want in case.get("expect_upstream", {}).items():
        assert spelled(at(sent, pointer)) == spelled(want), pointer
    for pointer, want in case.get("expect_upstream_sorted", {}).items():
        assert sorted(at(sent, pointer)) == want, pointer
    for pointer, want in case.get("expect_upstream_contains", {}).items():
        assert want in str(at(sent, pointer)), pointer
    for pointer in case.get("expect_upstream_absent", []):
        assert at(sent, pointer) == MISSING, pointer


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@each_case(lambda case: "expect_keys" in case or "id" in case.get("expect", {}))
def test_the_top_level_of_the_reply(case, stream):
    record = Record(CHAT.name, "/", "id")
    prepared, make_encoder = CHAT.begin(
        body_of(case) | {"stream": stream}, None, target_of(case), CONFIG, NO_CHANGES
    )
    reply = open_reply(CHAT, prepared, make_encoder(record), CONFIG, record)
    text, extra = case["engine"]["text"], case["engine"].get("extra", {})
    finish = case["engine"].get("finish_reason", "stop")
    if stream:
        sent = [*(wire.chunk({"content": char}, **extra) for char in text), wire.chunk({}, finish, **extra)]
        documents = wire.documents(b"".join(map(reply.feed, [*sent, wire.DONE])))
    else:
        documents = [json.loads(reply.whole(json.dumps(wire.completion(text, finish, **extra)).encode()))]
    for key, present in case.get("expect_keys", {}).items():
        assert any(key in document for document in documents) == present, key
    assert {document["id"] for document in documents} == {case.get("expect", {}).get("id", wire.HEADER["id"])}
