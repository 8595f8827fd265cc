import json

import pytest
from PIL import Image

from tests.support.wire import kimi_call


@pytest.fixture
def claude(program, run_client):
    async def run(proxy, *flags):
        models = ("MODEL", "DEFAULT_HAIKU_MODEL", "DEFAULT_SONNET_MODEL", "DEFAULT_OPUS_MODEL")
        out = await run_client(
            *(program("@anthropic-ai/claude-code-linux-{}/claude"), "-p", "When is high tide?"),
            *("--output-format", "json", "--permission-mode", "default", *flags),
            **{f"ANTHROPIC_{name}": "kimi" for name in models},
            ANTHROPIC_BASE_URL=proxy.url,
            ANTHROPIC_AUTH_TOKEN="unused",
            CLAUDE_CODE_MAX_CONTEXT_TOKENS="262144",
            CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1",
            CLAUDE_CODE_MAX_RETRIES="0",
            ENABLE_TOOL_SEARCH="false",
        )
        return json.loads(out)["result"]

    return run


async def test_a_pdf_and_an_image_on_a_text_only_model(claude, kimi, engine, script, home):
    files = [home / "tides.pdf", home / "tides.png", home / "tides.txt"]
    for path in files[:2]:
        Image.new("RGB", (32, 32), "blue").save(path)
    files[2].write_text("High tide: 14:05")
    reads = ["I will read it." + kimi_call("Read", json.dumps({"file_path": str(path)})) for path in files]
    script(*reads, "That is all.</think>At 14:05.<|im_end|>", text_only=True)

    assert await claude(kimi, "--disallowedTools", "WebSearch") == "At 14:05."
    sent = [asked.json["messages"] for asked in engine.generations]
    assert ["image_url" in json.dumps(messages) for messages in sent] == [False, False, True, False, False]
    for words in ("[application/pdf omitted", "[image/png omitted", "High tide: 14:05", "I will read it."):
        assert words in json.dumps(sent[-1])
    assert sent[-1][: len(sent[-2])] == sent[-2]


async def test_a_search_that_nothing_can_run_fails_as_a_tool(claude, start_proxy, engine, script):
    script("I will search." + kimi_call("WebSearch", '{"query": "high tide"}'), "No luck.</think>I cannot.")
    proxy = await start_proxy(profile="kimi-k2.5", hosted_tools="refuse")
    assert await claude(proxy, "--allowedTools", "WebSearch") == "I cannot."
    (result,) = [each for each in engine.generations[-1].json["messages"] if each["role"] == "tool"]
    assert "only the API's vendor can run" in result["content"]
