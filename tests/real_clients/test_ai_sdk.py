import json

import pytest

from tests.support.wire import kimi_call

TURNS = (
    # A call inside the reasoning, with both arguments of the wrong type.
    "I need the table." + kimi_call("tides", '{"port": 372, "days": "2"}'),
    # A call that lost its section and its header's prefix.
    'One more.</think><|tool_call_begin|>tides:1<|tool_call_argument_begin|>{"port": "Oban", "days": 1}'
    "<|tool_call_end|>",
    "That is all.</think>At 14:05.<|im_end|>",
)


@pytest.mark.parametrize("mode", ["generate", "stream"])
@pytest.mark.parametrize("provider", ["anthropic", "openai-compatible", "openai"])
async def test_a_tool_loop(clients, node, kimi, engine, script, provider, mode):
    script(*TURNS)
    assert json.loads(await node(clients / "ai_sdk.js", provider, mode, kimi.url)) == {
        "ran": [{"port": "372", "days": 2}, {"port": "Oban", "days": 1}],
        "text": "At 14:05.",
        "finishes": ["tool-calls", "tool-calls", "stop"],
        "usage": [[11, 7]] * 3,
    }
    _, first, result, second, _ = engine.generations[-1].json["messages"]
    assert (first["reasoning_content"], second["reasoning_content"]) == ("I need the table.", "One more.")
    assert first["tool_calls"][0]["id"] == result["tool_call_id"] == "functions.tides:0"
    assert result["content"] == "High tide at port 372: 14:05"
