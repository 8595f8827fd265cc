"""Markup that drifts from the family's own is a call only to an offered tool."""

import json
import re

import pytest

from proxy.catalog.profiles import FAMILIES
from proxy.events import Finish, Text
from proxy.request.turn import Turn
from tests.fixers.harness import cut, play
from tests.formats.writers import FORMATS, kimi

TOOLS = {"moor": {"properties": {"at": {"type": "string"}, "n": {"type": "integer"}}}}
JSON = '{"name": "moor", "arguments": {"at": "quay", "n": 2}}'
KEYS = "<parameter=at>\nquay\n</parameter>\n<parameter=n>\n2\n</parameter>\n</function>"
PAIRS = "at</arg_key><arg_value>quay</arg_value>n</arg_key><arg_value>2</arg_value></tool_call>"
GLM = "<tool_call>moor<arg_key>" + PAIRS.replace(">n<", "><arg_key>n<")
DRIFTS = [
    ("qwen3-instruct", f"<tool_call>\n<tool_call>\n{JSON}\n</tool_call>"),
    ("glm-4.5", "<tool_call>" + GLM),
    ("qwen3-coder", f"<tool_call>\n{JSON}\n</tool_call>"),
    ("qwen3-coder", JSON),
    ("qwen3-coder", f"<tools>{JSON}</tools>"),
    ("qwen3-coder", f"<tool_call>\nfunction=moor>\n{KEYS}\n</tool_call>"),
    ("qwen3-coder", f"<tool_call>\n<parameter=moor>\n{KEYS}\n</invoke>\n</tool_call>"),
    ("qwen3-instruct", f"<tool_call>\n<function=moor>\n{KEYS}\n</tool_call>"),
    ("glm-4.5", f"<tool_call>{JSON}</tool_call>"),
    ("glm-4.5", f"<tool_call>moor{PAIRS}"),
    ("glm-4.5", f"<tool_call>moor\n{PAIRS}"),
    ("mistral", f"[{JSON}]"),
    ("deepseek-v3.1", '<|tool▁call▁begin|>moor<|tool▁sep|>{"at": "quay", "n": 2}<|tool▁call▁end|>'),
    ("gemma4", '<|tool_call>call:moor(n=2, at=<|"|>quay<|"|>)<tool_call|>'),
]


def reply_to(family, text):
    turn = Turn(FAMILIES[family], TOOLS)
    whole, pieces = (play(turn, cut([Text(text), Finish("stop")], [size])) for size in (999, 1))
    assert whole == pieces
    return whole


# Behind a proper header, so the call has started by then.
LATE_DRIFTS = [
    ("glm-4.5", GLM.replace("</arg_key>", "")),
    ("glm-4.5", GLM.replace("</arg_key>", "</arg_key>" * 2)),
    ("glm-4.5", GLM.replace("<arg_key>", "<arg_key>" * 2)),
    ("kimi-k2", kimi([["moor", {"at": "quay", "n": 2}]]).replace("{", "<|tool_call_argument_begin|>{")),
]


@pytest.mark.parametrize(("family", "text"), DRIFTS + LATE_DRIFTS)
def test_it_calls_an_offered_tool(family, text):
    reply = reply_to(family, text)
    assert [(name, json.loads(text)) for name, text in reply.calls] == [("moor", {"at": "quay", "n": 2})]
    assert reply.content == ""


@pytest.mark.parametrize(("family", "text"), DRIFTS)
def test_it_stays_text_for_any_other_tool(family, text):
    text = text.replace("moor", "sail")
    reply = reply_to(family, text)
    assert (reply.calls, reply.content) == ([], text)


@pytest.mark.parametrize(("family", "text"), [drift for drift in DRIFTS if drift[0] != "gemma4"])
def test_it_stays_text_in_a_fence(family, text):
    text = f"Like this:\n```\n{text}\n```"
    reply = reply_to(family, text)
    assert (reply.calls, reply.content) == ([], text)


def test_prose_behind_whole_arguments_stays_out_of_them():
    reply = reply_to("mistral", '[TOOL_CALLS]moor[ARGS]{"n": 2}, then wait.')
    assert (reply.calls, reply.content) == ([["moor", '{"n": 2}']], ", then wait.")


def test_a_forced_call_drops_surplus_closers():
    turn = Turn(FAMILIES["generic"], TOOLS, tool_choice="required")
    reply = play(turn, [Text('{"n": 2}}'), Finish("stop")])
    assert (reply.calls, reply.content) == ([["moor", '{"n": 2}']], "")


@pytest.mark.parametrize(
    ("family", "text"), [each for each in DRIFTS + LATE_DRIFTS if "tool_call" in each[1]]
)
def test_it_is_a_call_of_its_own_behind_a_proper_one(family, text):
    write = next(each[2] for each in FORMATS if each[0] == family)
    reply = reply_to(family, f"{write([['moor', {'at': 'buoy'}]])}\n{text}")
    assert [json.loads(text) for _, text in reply.calls] == [{"at": "buoy"}, {"at": "quay", "n": 2}]
    assert not reply.content.strip()


@pytest.mark.parametrize("family", ["glm-4.5", "deepseek-v4"])
def test_the_turns_end_closes_a_value_that_lost_its_closer(family):
    text = next(each[2] for each in FORMATS if each[0] == family)([["moor", {"at": "quay"}]])
    text = re.sub(r"(?<=quay)</.*?>\n", "", text)
    turn = Turn(FAMILIES[family], TOOLS)
    assert reply_to(family, text).calls == [["moor", '{"at": "quay"}']]
    assert not play(turn, [Text(text), Finish("length")]).calls[0][1].endswith("}")
