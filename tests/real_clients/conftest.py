"""Clients run as their own processes, inside the namespace that run.sh makes."""

import asyncio
import json
import os
import platform
from functools import partial
from pathlib import Path

import pytest

from tests.support import wire

# A framework can spend minutes on its imports when the machine is busy.
CLIENT_SECONDS = 300
TEXT_ONLY = "Model only supports text input; received unsupported content type 'image_url'."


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

    def play(*turns, text_only=False):
        outputs = iter(turns)

        @engine.on_chat
        async def answer(asked):
            if text_only and '"image_url"' in json.dumps(asked.json):
                asked.reply({"object": "error", "message": TEXT_ONLY}, 400)
                return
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
def program(clients):
    """The path of a native program from npm. {} stands for the processor."""
    processor = "x64" if platform.machine() == "x86_64" else "arm64"
    return lambda path: clients / "node_modules" / path.format(processor)


@pytest.fixture
def node(run_client):
    return partial(run_client, os.environ["NODE"])


@pytest.fixture
def run_client(home, tmp_path):
    """Runs a program to its end in the home folder, and gives what it printed."""

    async def run(*argv, **variables):
        # Files keep what a client printed before it ran out of time.
        out, errors = tmp_path / "stdout", tmp_path / "stderr"
        with out.open("wb") as stdout, errors.open("wb") as stderr:
            process = await asyncio.create_subprocess_exec(
                *argv,
                env={"HOME": str(home), "PATH": "/usr/bin:/bin", **variables},
                cwd=home,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
            )
        try:
            status = await asyncio.wait_for(process.wait(), CLIENT_SECONDS)
        except TimeoutError:
            status = f"still running after {CLIENT_SECONDS} s"
        finally:
            if process.returncode is None:
                process.terminate()
        assert status == 0, f"{status}\n{out.read_text()}{errors.read_text()}"
        return out.read_text()

    return run
