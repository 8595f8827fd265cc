"""Clients run as their own processes, inside the namespace that run.sh makes."""

import asyncio
import os
from pathlib import Path

import pytest

from tests.support import wire


@pytest.fixture(scope="session")
def clients():
    if "CLIENTS" not in os.environ:
        pytest.exit("these tests need their clients: run `make test-clients`")
    return Path(os.environ["CLIENTS"])


@pytest.fixture
async def kimi(start_proxy):
    return await start_proxy(profile="kimi-k2.5")


@pytest.fixture
def script(engine):
    """Gives the engine its raw output for each turn. It comes three characters at a time."""

    def play(*turns):
        outputs = iter(turns)

        @engine.on_chat
        async def answer(asked):
            text = next(outputs)
            if asked.json.get("stream"):
                pieces = [text[at : at + 3] for at in range(0, len(text), 3)]
                await asked.stream(wire.stream(*pieces, usage="stream_options" in asked.json))
            else:
                asked.reply(wire.completion(text))

    return play


@pytest.fixture
def home(tmp_path):
    (tmp_path / "home").mkdir()
    return tmp_path / "home"


@pytest.fixture
def node(home):
    """Runs a script to its end in the home folder, and gives what it printed."""

    async def run(*argv):
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            *(os.environ["NODE"], *argv),
            env={"HOME": str(home), "PATH": "/usr/bin:/bin"},
            cwd=home,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=pipe,
            stderr=pipe,
        )
        try:
            out, errors = await asyncio.wait_for(process.communicate(), 90)
        finally:
            if process.returncode is None:
                process.terminate()
        assert process.returncode == 0, (out + errors).decode()
        return out.decode()

    return run
