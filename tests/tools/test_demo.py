import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from proxy.capture.answers import Answer, AnsweredCall
from proxy.cli.demo import CONFIG
from proxy.request.options import FIXER_NAMES
from proxy.tools.demo import play


async def test_every_scene_is_repaired():
    leak, markup, shape, fence = (repaired for _, _, repaired in await play(CONFIG))
    assert leak == Answer("The table says 14:05.", "High tide is at 14:05.", finish="stop")
    call = AnsweredCall("functions.tide_table:0", "tide_table", '{"port": "Oban"}')
    assert markup == Answer("I need the table.", "", [call], "tool_calls")
    assert json.loads(shape.calls[0].arguments) == {"port": "372", "days": 2}
    assert (shape.calls[0].id, shape.finish) == ("functions.tide_table:0", "tool_calls")
    assert json.loads(fence.content) == {"high": "14:05"}


async def test_the_repairs_come_from_the_fixers():
    for _, broken, unrepaired in await play(replace(CONFIG, disable_fixer=tuple(FIXER_NAMES))):
        assert unrepaired.without_ids() == broken.without_ids()


@pytest.mark.parametrize("width", [80, 120])
def test_the_output_fits_and_is_labelled(width):
    env = {**os.environ, "COLUMNS": str(width)}
    done = subprocess.run([sys.executable, "-m", "proxy", "demo"], env=env, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert max(map(len, done.stdout.splitlines()[:-1])) == width
    assert "SCRIPTED ENGINE" in done.stdout
    assert "<|tool_call_argument_begin|>" in done.stdout, "a marker was cut by wrapping"
    assert "\x1b" not in done.stdout


@pytest.mark.parametrize("start", [["bin/tokenmend"], [sys.executable, "-m", "proxy"]])
def test_the_last_line_is_a_command_that_needs_nothing_on_the_path(start):
    place = {"cwd": Path(sys.prefix), "env": {"PATH": "/nowhere", "COLUMNS": "40"}, "text": True}
    last = subprocess.check_output([*start, "demo"], **place).splitlines()[-1]
    assert subprocess.check_output(f"{last} --help", shell=True, **place).startswith("usage: tokenmend serve")
