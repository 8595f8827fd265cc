"""Some of `serve`'s settings, as flags of a tool that runs the proxy's code.

The environment is not read: in a pod it describes the running sidecar, with its ports and capture file.
"""

import argparse
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from proxy.config import Config
from proxy.config.names import with_known_names
from proxy.settings.schema import settings_of
from proxy.settings.sources import load

REPAIR_FLAGS = (
    "profile",
    "profile_file",
    "engine_parsers",
    "disable_fixer",
    "unknown_tools",
    "harmony_preamble",
)


def add_settings(parser: argparse.ArgumentParser, title: str, names: Iterable[str]) -> None:
    group = parser.add_argument_group(title)
    for setting in map(settings_of(Config).__getitem__, names):
        summary = setting.about.help.partition(". ")[0].rstrip(".") + "."
        group.add_argument(setting.flag, action="append", metavar=setting.placeholder, help=summary)


def given_settings(arguments: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    """The checked value of each flag that was given. Raises SettingsError."""
    texts = {name: given for name in names if (given := getattr(arguments, name))}
    config = with_known_names(load(Config, {"upstream": ["http://offline"], **texts}, {}))
    return {name: getattr(config, name) for name in texts}


def offline_config(settings: Mapping[str, Any]) -> Config:
    return replace(Config(upstream="http://offline", log_level="error"), **settings)
