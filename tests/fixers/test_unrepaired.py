"""What is still wrong after repair is counted, however the reply is cut, and nothing else is."""

from collections import Counter

import pytest

from proxy.catalog.dialects import SGLANG
from proxy.catalog.profiles import FAMILIES
from proxy.catalog.target import Target
from proxy.events import Finish, Text
from proxy.fixers.chain import build_chain
from proxy.rewrites import prepare_chat
from tests.fixers.harness import CONFIG
from tests.support.metrics import scrape

TOOLS = {"tools": [{"type": "function", "function": {"name": "tides", "parameters": {"type": "object"}}}]}
JSON = {"response_format": {"type": "json_object"}}
NUMBERS = {"type": "array", "items": {"type": "integer"}}
SCHEMA = {"response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": NUMBERS}}}
CONTINUED = {"messages": [{"role": "assistant", "content": "[1,"}], "continue_final_message": True}
CALL = '<tool_call>\n{"name": "tides", "arguments": {}}\n</tool_call>'
NO_CALL = "<tool_call>\nplease\n</tool_call>"


@pytest.mark.parametrize(
    ("profile", "fields", "text", "finish", "kind"),
    [
        ("qwen3", TOOLS, NO_CALL, "stop", "markup"),
        ("qwen3", TOOLS, CALL + NO_CALL + NO_CALL, "stop", "markup"),
        ("qwen3", TOOLS, NO_CALL + " and", "length", "markup"),
        ("glm-4.7", TOOLS, "Hm.</think><tool_call>what now?</tool_call>", "stop", "markup"),
        ("kimi-k2", TOOLS, "<|tool_calls_section_begin|>please<|tool_calls_section_end|>", "stop", "markup"),
        ("qwen3", TOOLS, CALL, "stop", None),
        ("qwen3", TOOLS, f"Like so:\n```\n{NO_CALL}\n```\nor `<tool_call>`.", "stop", None),
        ("qwen3", TOOLS, '<tool_call>\n{"na', "length", None),
        ("qwen3", TOOLS, '{"port": "Oban"}', "stop", None),
        ("llama3", TOOLS, '{"port": "Oban"}', "stop", None),
        ("llama4", TOOLS, "[1] is a note.", "stop", None),
        ("qwen3", {**TOOLS, "tool_choice": "none"}, NO_CALL, "stop", None),
        ("qwen3", JSON, "Six.", "stop", "constraint"),
        ("qwen3", JSON, '{"a": 1', "stop", "constraint"),
        ("qwen3", JSON, '{"a": 1', "length", None),
        ("qwen3", JSON, '<think>Hm.</think>```json\n{"a": 1}\n```', "stop", None),
        ("qwen3", {**JSON, "separate_reasoning": False}, "<think>Hm.</think>{}", "stop", None),
        ("qwen3", {**JSON, **TOOLS}, "Looking.\n" + CALL, "stop", None),
        ("qwen3", {**JSON, **CONTINUED}, " 2]", "stop", None),
        ("qwen3", SCHEMA, '[1, "a"]', "stop", "constraint"),
        ("qwen3", SCHEMA, "7", "stop", "constraint"),
        ("qwen3", SCHEMA, "[1, 2]", "stop", None),
        ("qwen3", {"regex": "[0-9]+"}, "6 pm", "stop", "constraint"),
        ("qwen3", {"regex": "[0-9]+"}, "18", "stop", None),
        ("qwen3", {"regex": "("}, "18", "stop", None),
        ("qwen3", {}, "<think>Hm.</think>\n \n", "stop", "empty_turn"),
        ("qwen3", JSON, "", "stop", "empty_turn"),
        ("qwen3", {}, "<think>Hm", "length", None),
        ("qwen3", CONTINUED, "", "stop", None),
        ("gpt-oss", {}, "<|channel|>analysis<|message|>Hm.<|end|>", "stop", "empty_turn"),
    ],
)
@pytest.mark.parametrize("size", [1, 1000])
def test_what_is_counted(profile, fields, text, finish, kind, size):
    body = {"messages": [{"role": "user", "content": "Go."}], **fields}
    turn = prepare_chat(body, Target(SGLANG, FAMILIES[profile]), CONFIG, None).turn
    unrepaired = Counter()
    chain = build_chain(turn, CONFIG, Counter(), None, unrepaired)
    for at in range(0, len(text), size):
        chain.feed([Text(text[at : at + size])])
    chain.feed([Finish(finish)])
    assert unrepaired == ({kind: 1} if kind else {})


async def test_the_metric_sees_text_that_took_the_fast_lane(engine, start_proxy):
    proxy = await start_proxy(profile="qwen3-instruct")
    for text in ('{"a": "' + "word " * 40 + '"}', "word " * 40):
        engine.says(text)
        await proxy.chat(stream=True, **JSON)
    assert (await scrape(proxy)).total("unrepaired_total", kind="constraint") == 1
