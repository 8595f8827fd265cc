"""Two calls that are each read alone are read together, whichever of them drifts."""

import json
import random
import re
from itertools import product

import pytest

from proxy.catalog.profiles import FAMILIES
from proxy.events import Finish, Text
from proxy.request.turn import Turn
from tests.fixers.harness import cut, play
from tests.formats.writers import FORMATS, hermes, qwen_xml

TEXT = {"type": "string"}
TOOLS = {
    "save": {"properties": {"path": TEXT, "text": TEXT}},
    "shell": {"properties": {"cmd": TEXT, "dir": TEXT}},
}
CALLS = [
    ["save", {"path": "a"}],
    ["save", {"path": "b", "text": "c"}],
    ["shell", {"cmd": "ls"}],
    ["shell", {"cmd": "ls", "dir": "d"}],
]
WRITERS = {profile: write for profile, _, write, _ in FORMATS}
WRAPPER = r"\A.*\n|\n.*\Z"

# Each drift is a list of substitutions in the proper call.
BARS = [[("｜", bar)] for bar in ("｜｜", "|", "||", "‖")]
DRIFTS = {
    "qwen3-coder": [
        [("<function=", "<parameter=")],
        [("<function=", "<parameter="), (WRAPPER, "")],
        [("<function=", "<parameter="), ("<tool_call>\n", "")],
        [("<function=", "function=")],
        [(WRAPPER, "")],
        [("\n</function>", "")],
        [("</function>", "</function>\n</invoke>")],
        [("</parameter>\n", "")],
    ],
    "minimax-m2": [
        [("<invoke", "<parameter")],
        [("<invoke", "<parameter"), (WRAPPER, "")],
        [("<invoke", "invoke")],
        [(WRAPPER, "")],
    ],
    "deepseek-v4": [
        *BARS,
        [*BARS[0], (WRAPPER, "")],
        [(WRAPPER, "")],
        [("<｜DSML｜invoke", "<|DSML|invoke")],
    ],
    "deepseek-v3.1": BARS,
    "glm-4.5": [
        [("<tool_call>", "<tool_call>" * 2)],
        [("<arg_key>", "")],
        [("<arg_key>", "<tool_call>")],
        [("<arg_key>", "<arg_key>" * 2)],
        [("</arg_key>", "")],
        [("</arg_key>", "</arg_key>" * 2)],
    ],
    "qwen3-instruct": [[("<tool_call>", "<tool_call>" * 2)]],
}
SIBLINGS = {"qwen3-coder": [hermes], "glm-4.5": [hermes, qwen_xml], "qwen3-instruct": [qwen_xml]}


def spellings(profile, call):
    for drift in [[], *DRIFTS[profile]]:
        text = WRITERS[profile]([call])
        for pattern, replacement in drift:
            text = re.sub(pattern, replacement, text)
        yield text
    yield from (write([call]) for write in SIBLINGS.get(profile, ()))


def read(profile, text, size=9999):
    thinks = profile == "minimax-m2"
    events = cut([Text("</think>" * thinks + text), Finish("stop")], [size])
    reply = play(Turn(FAMILIES[profile], TOOLS, thinking=thinks), events)
    return [[name, json.loads(arguments)] for name, arguments in reply.calls], reply.content.strip()


@pytest.mark.parametrize("between", ["\n", "\nNext:\n"])
@pytest.mark.parametrize("profile", DRIFTS)
def test_each_stays_a_call_of_its_own(profile, between):
    rng = random.Random(profile)
    for calls in (CALLS[1:3], CALLS[::3], CALLS[:2]):
        for pair in product(*(spellings(profile, call) for call in calls)):
            text = between.join(pair)
            assert read(profile, text, rng.choice([3, 20, 9999])) == (calls, between.strip()), text


@pytest.mark.parametrize("profile", ["qwen3-coder", "minimax-m2", "deepseek-v4", "glm-4.5"])
def test_a_whole_drifted_call_in_a_value_is_data(profile):
    write = WRITERS[profile]
    tail = write([["save", {"text": "@"}]]).split("@")[1]
    for example, before in product(spellings(profile, CALLS[3]), ["see ", f"a{tail} prose "]):
        if "ls\n<parameter=" in example:
            continue  # it lacks its closers, so the value's own closer can be one of them
        calls = [["save", {"text": f"{before}{example} prose"}]]
        assert read(profile, write(calls)) == (calls, ""), example


@pytest.mark.parametrize("profile", ["qwen3-coder", "minimax-m2", "glm-4.5"])
def test_a_quoted_drifted_call_stays_out_of_the_call_before_it(profile):
    for example in spellings(profile, CALLS[3]):
        quote = f"Not this:\n```\n{example}\n```"
        assert read(profile, f"{WRITERS[profile](CALLS[:1])}\n{quote}") == (CALLS[:1], quote)


def test_a_lost_bracket_in_the_same_wrapper_stays_out_of_the_call_before_it():
    text = WRITERS["minimax-m2"](CALLS[1:3]).replace('<invoke name="shell', 'invoke name="shell')
    assert read("minimax-m2", text)[0][0] == CALLS[1]
