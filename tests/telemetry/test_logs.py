"""Logging is global to a process, so each test runs its own."""

import json
import os
import pty
import re
import subprocess
import sys
import textwrap

import pytest

FAILURE = """
    def fail(prompt):
        try:
            raise KeyError(prompt)
        except KeyError as error:
            raise ValueError(prompt) from error

    def failure():
        try:
            fail(PROMPT)
        except ValueError as error:
            return error
"""


def run(code, stderr=subprocess.PIPE, **settings):
    prelude = f"""
    import asyncio, logging, sys
    from proxy.telemetry import logs
    from proxy.config import Config
    logs.configure(Config(upstream="", **{settings!r}))
    import structlog
    log = structlog.get_logger()
    PROMPT = "private words"
    """
    script = "\n".join(map(textwrap.dedent, (prelude, FAILURE, code)))
    done = subprocess.run([sys.executable, "-c", script], stderr=stderr, env={}, check=False)
    assert done.returncode == 0, done.stderr
    return done.stderr and done.stderr.decode()


def records(text):
    return [json.loads(line) for line in text.splitlines()]


def test_a_logger_in_use_follows_a_change_of_level():
    code = """
    for level in ("info", "debug", "error"):
        logs.set_level(Config(upstream="", log_level=level))
        log.debug(level); log.info(level); log.error(level)
    """
    shown = [f"{line['level']} at {line['event']}" for line in records(run(code))]
    assert shown == [
        "info at info",
        "error at info",
        "debug at debug",
        "info at debug",
        "error at debug",
        "error at error",
    ]


def test_json_off_a_terminal():
    (line,) = records(run("log.debug('unseen'); log.bind(id='a\\nb').info('request', repairs={'leaks': 1})"))
    assert line.pop("timestamp").endswith("Z")
    assert line == {"level": "info", "event": "request", "id": "a\nb", "repairs": {"leaks": 1}}


def test_readable_on_a_terminal():
    reader, terminal = pty.openpty()
    run("log.warning('request', status=200)", stderr=terminal)
    text = os.read(reader, 1000).decode()
    os.close(reader)
    os.close(terminal)
    assert "\x1b[33m" in text
    assert re.sub(r"\x1b\[\d+m", "", text).split()[-2:] == ["request", "status=200"]


def test_values_that_orjson_refuses():
    (line,) = records(run(r"log.info('e', a='\ud800', b=2**70, c={1: 2}, d={3})"))
    assert [line[key] for key in "abcd"] == ["\ud800", 2**70, {"1": 2}, [3]]
    assert line["timestamp"].endswith("Z")


def test_the_console_escapes_control_characters():
    text = run(r"log.info('e\n', a='x\x1b[2J', b='1 2\n', c=['\u202e\ud800é'])", log_format="console")
    assert text.removesuffix("\n").isprintable()
    assert all(part in text for part in (r"e\n", r"x\x1b[2J", r"\u202e", r"\ud800é"))


def test_level():
    lines = records(run("log.warning('a'); logging.warning('b'); log.error('c')", log_level="error"))
    assert [line["event"] for line in lines] == ["c"]


def test_an_exception_is_its_types_and_frames():
    (line,) = records(run("try:\n fail(PROMPT)\nexcept ValueError:\n log.exception('failed')"))
    assert line["level"] == "error"
    assert [each["type"] for each in line["exception"]] == ["ValueError", "KeyError"]
    assert line["exception"][0]["frames"][-1].endswith(" in fail")


@pytest.mark.parametrize("log_format", ["json", "console"])
def test_no_route_logs_an_exceptions_text(log_format):
    code = """
    log.error("ours", exc_info=failure(), error=failure())
    logging.getLogger("aiohttp.server").error("theirs %s", PROMPT, exc_info=failure())

    async def main():
        asyncio.get_running_loop().call_soon(fail, PROMPT)
        await asyncio.sleep(0)

    asyncio.run(main())
    """
    text = run(code, log_format=log_format, log_level="debug")
    assert text.count("KeyError") == 3
    assert "aiohttp.server" in text
    assert "private" not in text


def test_a_closed_pipe_does_not_raise():
    reader, writer = os.pipe()
    os.close(reader)
    run("log.info('a'); import os; os._exit(0)", stderr=writer)
    os.close(writer)


def test_a_reader_that_stalls_costs_lines_and_no_time():
    code = """
    from proxy.telemetry.logs import OUTPUT
    for _ in range(300):
        log.info("line", text="x" * 10_000)
    assert 150 < OUTPUT.catch_up() < 200
    """
    unread, written = os.pipe()
    with os.fdopen(unread, "rb"), os.fdopen(written, "wb") as stderr:
        run(code, stderr=stderr, log_format="json")
