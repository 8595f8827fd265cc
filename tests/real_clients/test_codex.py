import json

import pytest

from tests.real_clients.conftest import ANSWER, MODEL
from tests.support.wire import kimi_call

PATCH = '*** Begin Patch\n*** Add File: tide.txt\n+High tide: "14:05" 潮\n*** End Patch\n'


@pytest.fixture
def codex(agent):
    """Runs one task, and gives the items that Codex completed."""

    async def run(**options):
        flags = ("--json", "--skip-git-repo-check", "--sandbox", "workspace-write")
        events = map(
            json.loads, (await agent("codex", "exec", *flags, "Note the tide.", **options)).splitlines()
        )
        return [event["item"] for event in events if event["type"] == "item.completed"]

    return run


async def test_commands_and_a_patch_with_no_warning(codex, three_steps, home):
    check = three_steps(
        ("exec_command", {"cmd": "echo tide-$((7 * 2))", "yield_time_ms": "9000"}, "tide-14"),
        ("exec_command", {"cmd": "echo ebb-$((4 * 5))"}, "ebb-20"),
        ("apply_patch", {"input": PATCH}, "tide.txt"),
    )
    items = await codex()
    assert items[-1]["text"] == ANSWER
    assert not [item for item in items if item["type"] == "error"]  # which is how it shows a warning
    assert (home / "tide.txt").read_text() == 'High tide: "14:05" 潮\n'
    check()


async def test_a_script_under_one_of_openais_names(codex, engine, script, home):
    """With its own metadata for this model, Codex offers one free-form tool that calls the others."""
    arguments = {"input": f"await tools.apply_patch({json.dumps(PATCH)})"}
    script("I will write it." + kimi_call("exec", json.dumps(arguments)), "Good.</think>Noted.[EOS]")
    items = await codex(edit=lambda text: text.replace(MODEL, "gpt-6-sol").replace("model_catalog_json", "#"))
    assert items[-1]["text"] == "Noted."
    assert (home / "tide.txt").read_text() == 'High tide: "14:05" 潮\n'
    *_, turn, result = engine.generations[-1].json["messages"]
    assert json.loads(turn["tool_calls"][0]["function"]["arguments"]) == arguments
    assert result["tool_call_id"] == "functions.exec:0"
