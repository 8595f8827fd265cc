"""The OpenAI Agents SDK, pydantic-ai, LangChain and LiteLLM."""

import json
from pathlib import Path

import pytest

from tests.support.wire import kimi_call

CALL = "I need the table." + kimi_call("tides", '{"port": 372, "days": "2"}')
RAN = [{"port": "372", "days": 2}]


@pytest.fixture
async def loop_with(clients, run_client, start_proxy):
    proxy = await start_proxy(profile="kimi-k2.5")

    async def run(*argv):
        out = await run_client(
            *(clients / "python/bin/python", "-I", Path(__file__).with_name("frameworks.py"), *argv),
            OPENAI_BASE_URL=f"{proxy.url}/v1",
            OPENAI_API_KEY="unused",
            ANTHROPIC_BASE_URL=proxy.url,
            ANTHROPIC_API_KEY="unused",
            OPENAI_AGENTS_DISABLE_TRACING="1",
            LITELLM_LOCAL_MODEL_COST_MAP="True",
        )
        return json.loads(out.splitlines()[-1])

    return run


@pytest.mark.parametrize("api", ["responses", "chat_completions"])
async def test_the_agents_sdk_calls_tools_beside_an_output_type(loop_with, engine, script, api):
    script(CALL, 'That is all.</think>{"time": "14:05"}')
    assert await loop_with("agents_output_type", api) == {"ran": RAN, "answer": "14:05"}
    # A script ignores constraints, but the answer's schema alone would rule the call out.
    assert engine.generations[0].json.get("response_format", {}).get("type") != "json_schema"


async def test_the_agents_sdk_runs_its_shell(loop_with, engine, script):
    script("I need a shell." + kimi_call("shell", '{"commands": ["tide"]}'), "Good.</think>At 14:05.")
    assert await loop_with("agents_shell") == {"ran": [["tide"]], "answer": "At 14:05."}
    *_, turn, result = engine.generations[-1].json["messages"]
    assert turn["tool_calls"][0]["id"] == result["tool_call_id"]
    assert "14:05" in result["content"]


@pytest.mark.parametrize(
    "loop",
    [
        "pydantic_ai openai-chat",
        "pydantic_ai openai-responses",
        "pydantic_ai anthropic",
        "langchain openai",
        "langchain anthropic",
        "litellm",
    ],
)
async def test_a_tool_loop_replays_its_reasoning(loop_with, engine, script, loop):
    script(CALL, "That is all.</think>At 14:05.<|im_end|>")
    assert await loop_with(*loop.split()) == {"ran": RAN, "answer": "At 14:05."}
    *_, turn, result = engine.generations[-1].json["messages"]
    assert turn.get("reasoning_content") == "I need the table."
    assert result["content"] == "High tide at port 372: 14:05"
