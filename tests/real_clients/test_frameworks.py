"""The official SDKs, the OpenAI Agents SDK, pydantic-ai, LangChain and LiteLLM."""

import json
from pathlib import Path

import pytest

from tests.real_clients.conftest import ANSWER


@pytest.fixture
def loop_with(clients, library):
    """The client's name in `tokenmend connect`, then the loop's in frameworks.py, and its arguments."""
    program = (clients / "python/bin/python", "-I", Path(__file__).with_name("frameworks.py"))
    return lambda client, *loop: library(client, *program, *loop)


@pytest.mark.parametrize(
    "loop",
    [
        "openai openai_chat",
        "openai openai_responses",
        "anthropic tool_runner whole",
        "anthropic tool_runner stream",
        "openai-agents agents_by_response_id",
        "pydantic-ai pydantic_ai",
        "openai pydantic_ai openai-chat:",
        "anthropic pydantic_ai anthropic:",
        "langchain langchain chat",
        "langchain langchain responses",
        "anthropic langchain messages",
        "litellm litellm",
    ],
)
async def test_a_tool_loop(loop_with, tide_loop, loop):
    check = tide_loop()
    check(await loop_with(*loop.split()))


@pytest.mark.parametrize("api", ["responses", "chat_completions"])
async def test_the_agents_sdk_calls_tools_beside_an_output_type(loop_with, engine, tide_loop, api):
    check = tide_loop(answer=json.dumps({"words": ANSWER}))
    check(await loop_with("openai-agents", "agents_output_type", api))
    # A script ignores constraints, but the answer's schema alone would rule the calls out.
    assert engine.generations[0].json.get("response_format", {}).get("type") != "json_schema"


async def test_the_agents_sdk_runs_its_shell(loop_with, three_steps):
    commands = ["ebb", "flood", "tide"]
    check = three_steps(*[("shell", {"commands": [command]}, f"Ran {command}") for command in commands])
    assert await loop_with("openai-agents", "agents_shell") == {"ran": commands, "answer": ANSWER}
    check()
