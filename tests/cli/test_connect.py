"""`tokenmend connect`, read as a shell reads it. tests/real_clients runs the clients themselves."""

import asyncio
import json
import tomllib

import pytest

from proxy.tools.connect import CLIENTS

AWKWARD = """org/it's "$(touch made)" `touch made` \\ {潮🌊}"""


@pytest.fixture
def serving(engine, start_proxy):
    def start(*cards, **settings):
        engine.routes["/v1/models"] = {"data": list(cards)}
        return start_proxy(**settings)

    return start


async def pasted(commands, home, **variables):
    """The environment in which the commands leave a client."""
    agents = "claude() { /usr/bin/env -0; exit; }; codex() { claude; }; opencode() { claude; }\n"
    shell = await asyncio.create_subprocess_exec(
        *("/bin/sh", "-ec", f"{agents}{commands}claude"),
        env={"HOME": str(home), "PATH": "/usr/bin:/bin", **variables},
        cwd=home,
        stdout=asyncio.subprocess.PIPE,
    )
    out, _ = await shell.communicate()
    assert shell.returncode == 0
    return dict(entry.split("=", 1) for entry in out.decode().split("\0")[:-1])


async def test_every_client_gets_the_name_as_text_and_the_key_unprinted(
    tokenmend, serving, tmp_path, monkeypatch
):
    proxy = await serving({"id": AWKWARD, "max_model_len": 65536}, api_key=("first-key", "other"))
    monkeypatch.setenv("TOKENMEND_API_KEY", "first-key,other")
    got = {}
    for client in CLIENTS:
        ran = await tokenmend("connect", client, f"{proxy.url}/v1/")
        assert (ran.code, ran.err, "first-key" in ran.out, proxy.url in ran.out) == (0, "", False, True)
        got[client] = await pasted(ran.out, tmp_path, TOKENMEND_API_KEY="first-key,other")
        assert "first-key" in got[client].values()
    assert [path.name for path in tmp_path.iterdir()] == [".codex"]

    claude = got["claude-code"]
    assert (claude["ANTHROPIC_BASE_URL"], claude["ANTHROPIC_MODEL"]) == (proxy.url, AWKWARD)
    assert claude["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] == "65536"
    profile = tomllib.loads((tmp_path / ".codex/tokenmend.config.toml").read_text())
    (metadata,) = json.loads((tmp_path / ".codex" / profile["model_catalog_json"]).read_text())["models"]
    assert (profile["model"], metadata["slug"], metadata["context_window"]) == (AWKWARD, AWKWARD, 65536)
    provider = json.loads(got["opencode"]["OPENCODE_CONFIG_CONTENT"])["provider"]["tokenmend"]
    assert provider["models"] == {AWKWARD: {"limit": {"context": 65536, "output": 16384}}}


async def test_it_changes_no_file(tokenmend, serving, tmp_path, monkeypatch):
    proxy = await serving({"id": "m", "max_model_len": 65536})
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    assert (await tokenmend("connect", "codex", proxy.url)).code == 0
    assert not list(tmp_path.iterdir())


async def test_a_context_that_the_engine_does_not_tell_is_not_guessed(tokenmend, serving):
    proxy = await serving({"id": "one", "max_model_len": 4096}, {"id": "two"})
    unknown = await tokenmend("connect", "Claude_Code", proxy.url, "--model", "two")
    assert ("_TOKENS" in unknown.out, "--context-tokens" in unknown.err) == (False, True)
    given = await tokenmend("connect", "claude-code", proxy.url, "--model", "two", "--context-tokens", 9000)
    assert ("CONTEXT_TOKENS=9000" in given.out, given.err) == (True, "")


async def test_each_mistake_is_named(tokenmend, serving, engine):
    open_to_all, guarded = await serving({"id": "m"}), await serving({"id": "m"}, api_key=("secret",))

    async def complaint(*argv):
        ran = await tokenmend("connect", *argv)
        assert (ran.code, ran.out) == (2, "")
        return ran.err

    assert "did you mean claude-code?" in await complaint("claude", open_to_all.url)
    assert "has no scheme" in await complaint("codex", "localhost:8000")
    assert "wants a key" in await complaint("codex", guarded.url)
    assert "Choose from m" in await complaint("codex", open_to_all.url, "--model", "n")
    assert "names no model (HTTP 404)" in await complaint("codex", f"{engine.url}/elsewhere")
    await engine.stop()
    assert "cannot reach" in await complaint("codex", engine.url)
    assert "down or still loading" in await complaint("codex", open_to_all.url)
