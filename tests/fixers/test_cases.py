import json

import pytest

from tests.fixers.harness import CASES, cut, events_of, play, turn_of


@pytest.mark.parametrize("case", [case for case in CASES if "expect" in case], ids=lambda case: case["id"])
def test_case_at_any_cut(case):
    turn, events, expect = turn_of(case), events_of(case), case["expect"]
    reply = play(turn, events)
    assert reply.reasoning.strip() == expect.get("reasoning", "").strip()
    assert reply.content.strip() == expect.get("content", "").strip()
    assert reply.finish == expect.get("finish_reason", "stop")
    assert len(set(filter(None, reply.ids))) == len(reply.calls)
    for (name, text), call_id, want in zip(reply.calls, reply.ids, expect.get("tool_calls", []), strict=True):
        arguments = text if isinstance(want["arguments"], str) else json.loads(text)
        assert (name, call_id) == (want["name"], want.get("id", call_id))
        assert json.dumps(arguments, sort_keys=True) == json.dumps(want["arguments"], sort_keys=True)
    for sizes in ([1], [2], [3, 7], [5, 1, 9]):
        assert play(turn, cut(events, sizes)) == reply
