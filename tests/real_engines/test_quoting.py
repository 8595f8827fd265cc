"""A call that the model only shows stays text, when it arrives cut into real tokens."""

import json
from textwrap import indent

import pytest

from tests.real_engines.asking import ask, both_ways, saying
from tests.support.wire import tool

TOOLS = [tool("bash", cmd="string")]
CALL = '<tool_call>\n{"name": "bash", "arguments": {"cmd": "rm -rf build"}}\n</tool_call>'
QUOTED = {
    "indented code": f"Example:\n\n{indent(CALL, '    ')}\n\nDone.",
    "tildes in a list": f"1. Example:\n\n   ~~~\n{indent(CALL, '   ')}\n   ~~~\n\nDone.",
    "a fence after stray backticks": f"Use ``` so:\n\n```\n{CALL}\n```\nDone.",
}


@both_ways
@pytest.mark.parametrize("text", QUOTED.values(), ids=QUOTED)
def test_a_quoted_example_stays_text(qwen, stream, text):
    (choice,) = ask(qwen, stream, tools=TOOLS, **saying(text)).choices
    assert not choice.message.tool_calls
    assert (choice.message.content, choice.finish_reason) == (text, "stop")


@both_ways
def test_the_same_call_outside_code_is_made(qwen, stream):
    prose = "Fences start with ``` in Markdown.\n"
    (choice,) = ask(qwen, stream, tools=TOOLS, **saying(prose + CALL)).choices
    (call,) = choice.message.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == ("bash", {"cmd": "rm -rf build"})
    assert (choice.message.content, choice.finish_reason) == (prose, "tool_calls")
