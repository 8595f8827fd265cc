import json
import re

import pytest
from PIL import Image

from tests.real_clients.conftest import ANSWER
from tests.support.wire import kimi_call


@pytest.fixture
def claude(agent):
    async def run(**options):
        out = await agent("claude-code", "-p", "When is high tide?", "--output-format", "json", **options)
        return json.loads(out)["result"]

    return run


def without_models(commands):
    """Claude Code then asks for Anthropic's own."""
    return re.sub(r"export \w+_MODEL=.*\n", "", commands)


@pytest.mark.parametrize("options", [{}, {"edit": without_models}], ids=["as_printed", "hosted_names"])
async def test_a_tool_loop(claude, three_steps, home, options):
    ports = ("Oban", "Wick", "Leith")
    for port in ports:
        (home / port).write_text(f"High tide in {port}")
    check = three_steps(*[("Read", {"file_path": str(home / port)}, f"tide in {port}") for port in ports])
    assert await claude(**options) == ANSWER
    check()


async def test_a_pdf_and_an_image_on_a_text_only_model(claude, engine, script, home):
    files = [home / "tides.pdf", home / "tides.png", home / "tides.txt"]
    for path in files[:2]:
        Image.new("RGB", (32, 32), "blue").save(path)
    files[2].write_text("High tide: 14:05")
    reads = ["I will read it." + kimi_call("Read", json.dumps({"file_path": str(path)})) for path in files]
    script(*reads, "That is all.</think>At 14:05.<|im_end|>", text_only=True)

    assert await claude() == ANSWER
    # The proxy's own picture, with which it confirms the refusal, comes with no tools.
    sent = [asked.json["messages"] for asked in engine.generations if "tools" in asked.json]
    assert ["image_url" in json.dumps(messages) for messages in sent] == [False, False, True, False, False]
    for words in ("[application/pdf omitted", "[image/png omitted", "High tide: 14:05", "I will read it."):
        assert words in json.dumps(sent[-1])
    assert sent[-1][: len(sent[-2])] == sent[-2]


async def test_a_search_that_nothing_can_run_fails_as_a_tool(claude, engine, script):
    script("I will search." + kimi_call("WebSearch", '{"query": "high tide"}'), "No luck.</think>I cannot.")
    assert await claude(edit=lambda commands: commands.replace("--disallowed", "--allowed")) == "I cannot."
    (result,) = [each for each in engine.generations[-1].json["messages"] if each["role"] == "tool"]
    assert "only the API's vendor can run" in result["content"]
