import os

import pytest

from tests.support.wire import kimi_call

pytestmark = [
    pytest.mark.parametrize("mode", ["generate", "stream"]),
    pytest.mark.parametrize("provider", ["anthropic", "openai-compatible", "openai"]),
]


@pytest.fixture
def ai_sdk(clients, library, provider, mode):
    return lambda: library("ai-sdk", os.environ["NODE"], clients / "ai_sdk.js", provider, mode)


async def test_a_tool_loop(ai_sdk, tide_loop):
    check = tide_loop()
    printed = await ai_sdk()
    assert not printed["errors"]
    check(printed)


@pytest.mark.parametrize(
    "arguments", ["old logs, but not the new", '{"folder": "old" or "new"}'], ids=["text", "json"]
)
async def test_a_call_with_broken_arguments_never_runs(ai_sdk, engine, script, arguments):
    """Each attempt at the second step is as broken as the first."""
    intact = "First the cache.</think>" + kimi_call("clear", '{"folder": "cache"}')
    script(intact, *["Now the logs.</think>" + kimi_call("clear", arguments, 1)] * 20)
    assert (await ai_sdk())["ran"] == [{"folder": "cache"}]
    assert len(engine.generations) > 1
