"""Short ways to state what some output should become, at every cut."""

import json

from proxy.catalog.profiles import FAMILIES
from proxy.events import Finish, Text
from proxy.request.turn import Turn
from tests.fixers.harness import cut, play

PROPERTIES = {
    "s": {"type": "string"},
    "n": {"type": "integer"},
    "b": {"type": "boolean"},
    "l": {"type": "array"},
    "o": {"type": "object"},
    "maybe": {"type": ["string", "null"]},
}
TOOLS = {"run": {"properties": PROPERTIES}, "ls": {}}
SAME = object()  # the content is the whole output


def check(profile, output, content="", reasoning="", calls=(), finish="stop", settings=None, **turn):
    """Arguments given as a string are compared as text."""
    family = FAMILIES[profile] if isinstance(profile, str) else profile
    turn = Turn(family, **{"tools": TOOLS, **turn})
    events = [*([Text(output)] if isinstance(output, str) else output), Finish(finish)]
    reply = play(turn, events, **settings or {})
    assert (reply.reasoning, reply.content) == (reasoning, output if content is SAME else content)
    assert [name for name, _ in reply.calls] == [name for name, _ in calls]
    for (_, written), (_, wanted) in zip(reply.calls, calls, strict=True):
        assert (
            written == wanted
            if isinstance(wanted, str)
            else json.dumps(json.loads(written)) == json.dumps(wanted)
        )
    assert reply.finish == ("tool_calls" if calls and finish == "stop" else finish)
    for sizes in ([1], [3, 7]):
        assert play(turn, cut(events, sizes), **settings or {}) == reply
    return reply
