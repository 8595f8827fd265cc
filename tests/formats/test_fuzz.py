"""The laws of repair, on each family's own markup with pieces cut out, doubled and moved."""

import json
import random
import re

import pytest

from proxy.catalog.profiles import FAMILIES
from proxy.events import CallFragment, Finish, Reasoning, Text
from proxy.request.turn import SPELLED_BRACKET, Turn
from tests.fixers import laws
from tests.fixers.harness import cut, play
from tests.formats.test_round_trip import TOOLS, some_call
from tests.formats.writers import FORMATS, reasons, rounds

ROUNDS = 25
PART = re.compile(r"<[^<>]{1,30}>|\[[A-Z_/]+\]|\w+|.", re.DOTALL)
NOISE = [*"汐 \n`<\"'\\{}[", "```\n", "gone", "x" * 140, " " * 520]


def mangled(rng, layout, write, stop):
    calls = write([some_call(rng) for _ in range(rng.randint(1, 2))])
    places = rng.choice([("潮", "潮", calls)] * 3 + [("", "", calls), (calls, "", ""), (calls, "潮", calls)])
    parts = PART.findall(layout.format(*places) + stop)
    markup = [part for part in parts if "潮" not in part]
    for _ in range(rng.randint(0, 4)):
        at = rng.randrange(len(parts))
        parts[at : at + rng.choice([0, 1, 1, 3])] = rng.choice(
            [[""], [rng.choice(markup)], [rng.choice(NOISE)]]
        )
    text = "".join(parts)
    return (text[: rng.randint(1, len(text) + 1)] if rng.random() < 0.3 else text) or "x"


def some_round(rng, profile, *written):
    text = mangled(rng, *written)
    at = rng.randint(1, len(text))
    events = rng.choice(
        [[Text(text)]] * 4
        + [
            [Reasoning(text)],
            [Reasoning(text[:at]), Text(text[at:] or "x")],
            [Text(text[:at]), CallFragment(0, "id", "run", "{}"), Text(text[at:] or "x")],
        ]
    )
    turn = Turn(
        FAMILIES[profile],
        rng.choice([TOOLS] * 5 + [{}]),
        rng.choice(["auto"] * 6 + ["none", "required"]),
        thinking=rng.choice([True, True, None, False]),
        separate_reasoning=rng.random() < 0.9,
        constraint=rng.choice([None] * 8 + ["json"]),
        engine_splits_reasoning=type(events[0]) is Reasoning or rng.random() < 0.15,
        marks_spelled_brackets=rng.random() < 0.1,
    )
    settings = {"harmony_preamble": rng.choice(["plain", "marked"])}
    return turn, [*events, Finish(rng.choice(["stop", "stop", "length"]))], settings


@pytest.mark.parametrize("written", FORMATS, ids=[each[0] for each in FORMATS])
def test_mangled_markup_keeps_the_laws(written):
    rng = random.Random(written[0])
    for _ in range(rounds(written[0], ROUNDS)):
        case = some_round(rng, *written)
        for law in laws.ALL:
            law(rng, *case)


@pytest.mark.parametrize(
    "written",
    [each for each in FORMATS if FAMILIES[each[0]].channels and reasons(each[1])],
    ids=lambda f: f[0],
)
def test_a_spelled_marker_is_text_in_every_channel(written):
    profile, layout, write, stop = written
    plain = "a " + layout.format("b", "c", write([["run", {"s": "<"}]])) + stop
    marked = plain.replace("<", SPELLED_BRACKET)
    text = layout.format(marked, marked, write([["run", {"s": marked, "l": [marked]}]]))
    turn = Turn(FAMILIES[profile], TOOLS, marks_spelled_brackets=True)
    for size in (1, 2, 7, len(text)):
        reply = play(turn, cut([Text(text), Finish("stop")], [size]))
        assert (reply.reasoning, reply.content) == (plain, plain)
        assert [[n, json.loads(a)] for n, a in reply.calls] == [["run", {"s": plain, "l": [plain]}]]
