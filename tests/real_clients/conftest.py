"""Clients run as their own processes, inside the namespace that run.sh makes."""

import asyncio
import json
import os
import platform
import re
import shlex
from itertools import pairwise
from pathlib import Path

import pytest

from tests.support import wire

# A framework can spend minutes on its imports when the machine is busy.
CLIENT_SECONDS = 300
MODEL = "moonshotai/Kimi-K2.5"
KEY = "dummy-key"
ANSWER = "At 14:05."
TEXT_ONLY = "Model only supports text input; received unsupported content type 'image_url'."


@pytest.fixture(scope="session")
def clients():
    if "CLIENTS" not in os.environ:
        pytest.exit("these tests need their clients: run `make test-clients`")
    return Path(os.environ["CLIENTS"])


@pytest.fixture
async def kimi(engine, start_proxy):
    engine.routes["/v1/models"] = {"data": [{"id": MODEL, "max_model_len": 262144}]}
    return await start_proxy(profile="auto", api_key=(KEY,))


@pytest.fixture
def connect(tokenmend, kimi, monkeypatch):
    """What `tokenmend connect` prints for a client."""
    monkeypatch.setenv("TOKENMEND_API_KEY", KEY)

    async def run(client):
        ran = await tokenmend("connect", client, kimi.url)
        assert (ran.code, ran.err) == (0, "")
        return ran.out

    return run


@pytest.fixture
def script(engine):
    """Gives the engine its raw output for each turn. It comes three characters at a time."""

    def play(*turns, text_only=False):
        outputs = iter(turns)

        @engine.on_chat
        async def answer(asked):
            if asked.json["model"] != MODEL:  # as vLLM does
                asked.reply({"error": {"message": "The model does not exist."}}, 404)
                return
            if text_only and '"image_url"' in json.dumps(asked.json):
                asked.reply({"object": "error", "message": TEXT_ONLY}, 400)
                return
            if (text := next(outputs, None)) is None:  # a status on which no client tries again
                asked.reply({"error": {"message": "The script has no more turns."}}, 400)
                return
            if asked.json.get("stream"):
                pieces = [text[at : at + 3] for at in range(0, len(text), 3)]
                await asked.stream(wire.stream(*pieces, usage="stream_options" in asked.json))
            else:
                asked.reply(wire.completion(text))

    return play


@pytest.fixture
def three_steps(engine, script):
    """Scripts two calls at once, one more call, and the answer. Gives the check of what the engine got.

    Each call is a tool's name, its arguments, and words that its result must hold.
    """

    def play(*calls, answer=ANSWER):
        written = [
            f"<|tool_call_begin|>{name}:{at}<|tool_call_argument_begin|>{json.dumps(arguments)}<|tool_call_end|>"
            for at, (name, arguments, _) in enumerate(calls)
        ]
        both = "".join(written[:2]).replace("<|tool_call_begin|>", "<|tool_call_begin|>functions.")
        script(
            # Calls inside the reasoning.
            f"I need both.<|tool_calls_section_begin|>{both}<|tool_calls_section_end|>",
            # A call that lost its section and its header's prefix.
            f"One more.</think>{written[2]}",
            f"That is all.</think>{answer}<|im_end|>",
        )

        def check():
            sent = [asked.json["messages"] for asked in engine.generations]
            assert len(sent) == 3
            for earlier, later in pairwise(sent):  # or the prefix cache would miss
                assert later[: len(earlier)] == earlier
            loop = [message for message in sent[-1] if message["role"] in ("assistant", "tool")]
            assert [message["role"] for message in loop] == ["assistant", "tool", "tool", "assistant", "tool"]
            turns, results = [loop[0], loop[3]], [loop[1], loop[2], loop[4]]
            assert [turn.get("reasoning_content") for turn in turns] == ["I need both.", "One more."]
            ids = [f"functions.{name}:{at}" for at, (name, _, _) in enumerate(calls)]
            assert [call["id"] for turn in turns for call in turn["tool_calls"]] == ids
            by_id = {result["tool_call_id"]: str(result["content"]) for result in results}
            for call_id, (_, _, words) in zip(ids, calls, strict=True):
                assert words in by_id[call_id]

        return check

    return play


@pytest.fixture
def tide_loop(three_steps):
    """The same for the tool of ai_sdk.js and frameworks.py. Its check takes what they print."""

    def play(**options):
        check = three_steps(
            ("tides", {"port": 372, "days": "2"}, "port 372"),  # both of the wrong type
            ("tides", {"port": "Oban", "days": 1}, "port Oban"),
            ("tides", {"port": "Wick", "days": 3}, "port Wick"),
            **options,
        )

        def check_both(printed):
            ran = sorted((call["port"], call["days"]) for call in printed["ran"])
            assert ran == [("372", 2), ("Oban", 1), ("Wick", 3)]
            assert printed["answer"] == ANSWER
            check()

        return check_both

    return play


@pytest.fixture
def home(tmp_path):
    (tmp_path / "home").mkdir()
    return tmp_path / "home"


@pytest.fixture
def agent(clients, connect, run_client, tmp_path):
    """Runs what `tokenmend connect` prints, with more arguments on its last line."""
    processor = "x64" if platform.machine() == "x86_64" else "arm64"
    programs = tmp_path / "bin"
    programs.mkdir()
    (programs / "node").symlink_to(os.environ["NODE"])
    for name, path in {
        "claude": f"@anthropic-ai/claude-code-linux-{processor}/claude",
        "codex": "@openai/codex/bin/codex.js",
        "opencode": f"opencode-linux-{processor}/bin/opencode",
    }.items():
        (programs / name).symlink_to(clients / "node_modules" / path)

    async def run(client, *arguments, edit=lambda commands: commands):
        commands = f"{edit(await connect(client)).rstrip()} {shlex.join(arguments)}"
        return await run_client(
            "/bin/sh", "-ec", commands, PATH=f"{programs}:/usr/bin:/bin", TOKENMEND_API_KEY=KEY
        )

    return run


@pytest.fixture
def library(connect, run_client):
    """Runs a program under the variables that `tokenmend connect` prints. MODEL is the name that it shows."""

    async def run(client, *argv):
        printed = await connect(client)
        model = json.loads(re.search(r'# In your code: .*?(".*?")', printed)[1])
        commands = printed + shlex.join(["exec", *map(str, argv)])
        out = await run_client("/bin/sh", "-ec", commands, MODEL=model, TOKENMEND_API_KEY=KEY)
        return json.loads(out.splitlines()[-1])

    return run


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
