"""`tokenmend demo`"""

import argparse
import asyncio
import shutil
import sys

from proxy import logs
from proxy.config import Config
from proxy.debug.columns import Columns
from proxy.debug.scenes import PROFILE

CONFIG = Config(
    upstream="",
    listen="127.0.0.1:0",
    engine="sglang",
    profile=PROFILE,
    engine_parsers="off",
    log_level="error",
)
_NARROWEST, _WIDEST = 40, 120


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It needs no GPU, model or network, and reads no settings."


def run(arguments: argparse.Namespace) -> int:
    logs.configure(CONFIG)
    from proxy.debug.demo import play, render

    width = min(max(shutil.get_terminal_size().columns, _NARROWEST), _WIDEST)
    print(render(asyncio.run(play(CONFIG)), Columns(width, colours=logs.takes_colour(sys.stdout))))
    return 0
