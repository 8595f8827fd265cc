"""The settings of a config class, as command-line flags."""

import argparse
import os
from typing import TypeVar

from proxy.settings.schema import Setting, grouped, settings_of
from proxy.settings.sources import load

_C = TypeVar("_C")


def add_flags(parser: argparse.ArgumentParser, config_class: type) -> None:
    parser.epilog = (
        "Each --some-flag is also TOKENMEND_SOME_FLAG in the environment and some-flag in the file."
        " Flags win over the environment, which wins over the file."
    )
    parser.add_argument("--config", metavar="FILE", help="A TOML file of settings.")
    for title, settings in grouped(config_class).items():
        group = parser.add_argument_group(title)
        for setting in settings:
            if setting.kind is bool:
                group.add_argument(setting.flag, action=argparse.BooleanOptionalAction, help=_help(setting))
            else:
                group.add_argument(
                    setting.flag, action="append", metavar=setting.placeholder, help=_help(setting)
                )


def read_flags(arguments: argparse.Namespace, config_class: type[_C]) -> _C:
    """The config that these flags give, with the environment and the file."""
    flags = {
        name: value if isinstance(value, list) else [str(value)]
        for name in settings_of(config_class)
        if (value := getattr(arguments, name)) is not None
    }
    return load(config_class, flags, os.environ, arguments.config)


def _help(setting: Setting) -> str:
    text = setting.about.help
    if setting.is_list:
        text += " Repeat it, or separate with commas."
    if setting.shown_default:
        text += f" Default: {setting.shown_default}."
    return text.replace("%", "%%")
