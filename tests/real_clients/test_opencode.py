import pytest

from tests.real_clients.conftest import ANSWER


@pytest.mark.parametrize("provider", ["openai-compatible", "openai", "anthropic"])
async def test_a_tool_loop(agent, three_steps, home, provider):
    """The first provider is the one that `tokenmend connect` prints."""
    ports = ("Oban", "Wick", "Leith")
    for port in ports:
        (home / port).write_text(f"High tide in {port}")
    check = three_steps(*[("read", {"filePath": str(home / port)}, f"tide in {port}") for port in ports])
    out = await agent(
        *("opencode", "run", "--title", "Tides", "When is high tide?"),
        edit=lambda commands: commands.replace("openai-compatible", provider),
    )
    assert ANSWER in out
    check()
