import json

from proxy.apis.chat import CHAT
from proxy.attempts.recovery import Recovery
from proxy.catalog.dialects import SGLANG
from proxy.catalog.profiles import FAMILIES
from proxy.catalog.target import Target
from proxy.relay.intake import take_in
from proxy.request.options import Options
from proxy.request.record import Record
from tests.support import wire


def relayed(recover):
    """The answer, and how many events took the fast lane."""
    target, options, record = (
        Target(SGLANG, FAMILIES["kimi-k2.5"]),
        Options(recover=recover),
        Record("chat", "/", "id"),
    )
    request = {**wire.ASK, "stream": True, "tools": [wire.tool("write", text="string")]}
    prepared, _, reply = take_in(json.dumps(request).encode(), None, CHAT, target, options, record)
    if recover:
        Recovery(prepared, reply, record)
    words = [f" word{number}" for number in range(300)]
    opening, closing = wire.kimi_call("write", '{"text": "*"}').split("*")
    out, fast = b"", 0
    for event in wire.stream(*words, "</think>", *words, opening[:10], opening[10:], *words, closing):
        quick = reply.lane.relay(event) if reply.lane else None
        fast += quick is not None
        out += reply.feed(event) if quick is None else quick
    return wire.fold(out), fast


def test_recovery_takes_no_token_off_the_fast_lane():
    answer, fast = relayed(())
    assert fast > 880
    assert relayed(("invalid_call", "empty_turn", "loop")) == (answer, fast)
