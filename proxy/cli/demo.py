"""`tokenmend demo`"""

import argparse
import asyncio
import shlex
import sys

from proxy.capture.answers import Columns
from proxy.config import Config
from proxy.telemetry import logs
from proxy.tools.demo import PROFILE, play, render

CONFIG = Config(
    upstream="",
    listen="127.0.0.1:0",
    engine="sglang",
    profile=PROFILE,
    engine_parsers="off",
    log_level="error",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It needs no GPU, model or network, and reads no settings."


def run(arguments: argparse.Namespace) -> int:
    logs.configure(CONFIG)
    print(render(asyncio.run(play(CONFIG)), Columns.for_stdout(), _command()))
    return 0


def _command() -> str:
    """How this program was started. After `make demo`, `tokenmend` is not on the path."""
    return shlex.join(
        [sys.executable, "-m", "proxy"] if sys.argv[0].endswith("__main__.py") else sys.argv[:1]
    )
