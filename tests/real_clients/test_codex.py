import json

import pytest

from tests.support.wire import kimi_call

CONFIG = """
model = "{model}"
model_provider = "tokenmend"
model_context_window = 262144
web_search = "disabled"
check_for_update_on_startup = false

[analytics]
enabled = false

[model_providers.tokenmend]
name = "tokenmend"
base_url = "{url}/v1"
wire_api = "responses"
request_max_retries = 0
stream_max_retries = 0
"""


@pytest.fixture
def codex(clients, node, home, kimi):
    """Runs one task, and gives the items that Codex completed."""

    async def run(model):
        (home / ".codex").mkdir()
        (home / ".codex/config.toml").write_text(CONFIG.format(model=model, url=kimi.url))
        command = clients / "node_modules/@openai/codex/bin/codex.js"
        flags = ("--json", "--skip-git-repo-check", "--sandbox", "workspace-write")
        events = map(json.loads, (await node(command, "exec", *flags, "Note the tide.")).splitlines())
        return [event["item"] for event in events if event["type"] == "item.completed"]

    return run


async def test_a_shell_loop(codex, engine, script):
    script(
        # A call inside the reasoning, with a number written as a string.
        "I need a shell."
        + kimi_call("exec_command", '{"cmd": "echo tide-$((7 * 2))", "yield_time_ms": "9000"}'),
        "That is all.</think>High tide is at 14.<|im_end|>",
    )
    items = await codex("kimi")
    assert items[-1]["text"] == "High tide is at 14."
    *_, turn, result = engine.generations[-1].json["messages"]
    assert turn["reasoning_content"] == "I need a shell."
    assert turn["tool_calls"][0]["id"] == result["tool_call_id"] == "functions.exec_command:0"
    assert "tide-14" in result["content"]


PATCH = '*** Begin Patch\n*** Add File: tide.txt\n+High tide: "14:05" 潮\n*** End Patch\n'


# Codex offers free-form tools only to the models that it knows.
@pytest.mark.parametrize(
    ("model", "tool", "text"),
    [
        ("gpt-5.5", "apply_patch", PATCH),
        ("gpt-6-sol", "exec", f"await tools.apply_patch({json.dumps(PATCH)})"),
    ],
    ids=["patch", "script"],
)
async def test_a_free_form_tool(codex, engine, script, home, model, tool, text):
    arguments = json.dumps({"input": text})
    script("I will write it." + kimi_call(tool, arguments), "Good.</think>Noted.[EOS]")
    assert (await codex(model))[-1]["text"] == "Noted."
    assert (home / "tide.txt").read_text() == 'High tide: "14:05" 潮\n'
    *_, turn, result = engine.generations[-1].json["messages"]
    assert json.loads(turn["tool_calls"][0]["function"]["arguments"]) == {"input": text}
    assert result["tool_call_id"] == f"functions.{tool}:0"
