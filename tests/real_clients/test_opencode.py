import json

import pytest

from tests.support.wire import kimi_call


@pytest.mark.parametrize("provider", ["openai-compatible", "openai", "anthropic"])
async def test_a_tool_loop(program, run_client, kimi, engine, script, home, provider):
    (home / "tides.txt").write_text("High tide: 14:05")
    read = kimi_call("read", json.dumps({"filePath": str(home / "tides.txt")}))
    script("I will read it." + read, "That is all.</think>At 14:05.<|im_end|>")
    settings = {
        "npm": f"@ai-sdk/{provider}",
        "options": {"baseURL": f"{kimi.url}/v1", "apiKey": "unused"},
        "models": {"kimi": {"limit": {"context": 262144, "output": 32000}}},
    }
    out = await run_client(
        *(program("opencode-linux-{}/bin/opencode"), "run", "--title", "Tides", "When is high tide?"),
        OPENCODE_DISABLE_MODELS_FETCH="1",
        OPENCODE_CONFIG_CONTENT=json.dumps({"model": "tokenmend/kimi", "provider": {"tokenmend": settings}}),
    )
    assert "At 14:05." in out
    assert "High tide: 14:05" in engine.generations[-1].json["messages"][-1]["content"]
