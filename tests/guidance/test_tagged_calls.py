"""The grammars of families whose arguments are not JSON, in the real xgrammar, beside their parsers."""

import json

import pytest

from tests.formats import writers
from tests.guidance.asking import PORT, asking, rewritten, tool
from tests.guidance.matching import Grammar
from tests.support import wire
from tests.support.offline import new_reply

_K3 = "<|close|>think<|sep|><|open|>response<|sep|>{}<|close|>response<|sep|>{}<|close|>message<|sep|>"
# By profile, with thinking on: a format for (answer, calls), and the calls' writer.
TAGGED = {
    "qwen3-coder": ("{}{}", writers.qwen_xml),
    "qwen3.5": ("Hm.\n</think>\n\n{}{}", writers.qwen_xml),
    "glm-4.5": ("<think>Hm.</think>\n{}{}", writers.glm),
    "glm-4.7": ("Hm.</think>{}{}", writers.glm_compact),
    "minimax-m2": ("Hm.</think>\n{}{}", writers.minimax),
    "deepseek-v3.2": ("Hm.</think>\n\n{}{}", writers.dsml("function_calls")),
    "deepseek-v4": ("Hm.</think>\n\n{}{}", writers.dsml("tool_calls")),
    "deepseek-v4.1": ("Hm.</think>\n\n{}{}", writers.dsml("calls", " ")),
    "kimi-k3": ("Hm." + _K3, writers.k3),
    "gemma4": ("<|channel>thought\nHm.<channel|>{}{}", writers.gemma),
}
GOOD, BARE, LOOSE = ("tides", {"port": 'a <b> "c"', "days": 2}), ("now", {}), ("other", {"any": "thing"})
TOOLS = (tool(), tool("now", {"properties": {}}), tool("other", {"type": "object"}, strict=False))
ANSWER = {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": PORT}}}

every_profile = pytest.mark.parametrize("profile", TAGGED)


def written(profile, *calls, answer=""):
    reply, write = TAGGED[profile]
    return reply.format(answer, write(calls) if calls else "")


def grammar_for(profile, engine="sglang", **fields):
    return Grammar(
        rewritten(asking(*TOOLS, thinking=True, **fields), profile, engine).body["response_format"]
    )


def read_back(profile, text, **fields):
    reply, _ = new_reply(asking(*TOOLS, thinking=True, **fields), profile)
    answer = wire.fold(reply.whole(json.dumps(wire.completion(text)).encode()))
    return [(name, json.loads(arguments)) for name, arguments in answer.calls]


@every_profile
@pytest.mark.parametrize(
    "fields", [{}, {"tool_choice": "required"}, ANSWER], ids=["auto", "required", "schema"]
)
def test_valid_calls_are_allowed_and_read_back_and_invalid_ones_are_not(profile, fields):
    grammar = grammar_for(profile, **fields)
    for calls in ([GOOD], [BARE], [GOOD, LOOSE, BARE]):
        assert grammar.allows(written(profile, *calls)), calls
        assert read_back(profile, written(profile, *calls), **fields) == calls
    wrong = [("tides", {}), ("tides", {"days": 2}), ("now", {"a": 1}), ("moon", {})]
    assert [call for call in wrong if grammar.allows(written(profile, call))] == []
    assert grammar.allows(written(profile, answer="Six.")) == (not fields)
    assert grammar.allows(written(profile, answer='{"port": "Oban"}')) == ("tool_choice" not in fields)


@every_profile
def test_one_call_only(profile):
    grammar = grammar_for(profile, parallel_tool_calls=False)
    assert grammar.allows(written(profile, GOOD, answer="One moment.\n"))
    assert not grammar.allows(written(profile, BARE, BARE))


def test_without_the_style_tools_stay_callable_beside_an_answer_schema():
    grammar = grammar_for("glm-4.7", "trtllm", **ANSWER)
    assert grammar.allows(written("glm-4.7", GOOD))
    assert grammar.allows(written("glm-4.7", answer='{"port": "Oban"}'))
    assert not grammar.allows(written("glm-4.7", answer="Six."))
