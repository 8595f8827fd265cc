"""Command-line arguments: settings as flags, and one-line errors that name the nearest flag."""

import argparse
import os
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any, NoReturn

from proxy.config import KEY_VARIABLE, SETTINGS
from proxy.config.schema import Setting, engine_url
from proxy.config.sources import FILE_VARIABLE, Sources, named_file, offline_config, with_known_profile
from proxy.wire.operator_input import SettingsError, hint, nearest

REPAIR_FLAGS = (
    "profile",
    "profile_file",
    "engine_parsers",
    "disable_fixer",
    "unknown_tools",
    "harmony_preamble",
)


class Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str) -> None:
        # No abbreviations: one that works today would break when a later flag shares its prefix.
        super().__init__(prog=prog, description=description, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise SettingsError(message.removeprefix("argument "))

    def read(self, argv: Sequence[str]) -> argparse.Namespace:
        arguments, unknown = self.parse_known_args(argv)
        if unknown:
            self.error(self._complaint(unknown[0]))
        return arguments

    def _complaint(self, word: str) -> str:
        """It never quotes a value: a stray one may be a key."""
        see_help = f"see `{self.prog} --help`"
        if not word.startswith("-"):
            return f"a value has no flag before it; {see_help}"
        flag = word.partition("=")[0]
        return f"unknown flag {flag}; {hint(nearest(flag, self._option_string_actions), see_help)}"


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Each --some-flag is also TOKENMEND_SOME_FLAG in the environment and some-flag in the file."
        " Flags win over the environment, which wins over the file."
    )
    parser.add_argument("--config", metavar="FILE", help="A TOML file of settings.")
    for title, settings in groupby(SETTINGS.values(), lambda setting: setting.group):
        group = parser.add_argument_group(title)
        for setting in settings:
            if setting.kind is bool:
                group.add_argument(setting.flag, action=argparse.BooleanOptionalAction, help=_help(setting))
            else:
                group.add_argument(
                    setting.flag, action="append", metavar=setting.placeholder, help=_help(setting)
                )


def sources_of(arguments: argparse.Namespace) -> Sources:
    """The flags of `add_flags`, with the environment and the file."""
    flags = {
        name: value if isinstance(value, list) else [str(value)]
        for name in SETTINGS
        if (value := getattr(arguments, name)) is not None
    }
    return Sources(flags, os.environ, named_file("config", arguments.config or os.environ.get(FILE_VARIABLE)))


def add_settings(parser: argparse.ArgumentParser, title: str, names: Iterable[str]) -> None:
    """A few of serve's flags, for another command."""
    group = parser.add_argument_group(title)
    for setting in map(SETTINGS.__getitem__, names):
        summary = setting.help.partition(". ")[0].rstrip(".") + "."
        group.add_argument(setting.flag, action="append", metavar=setting.placeholder, help=summary)


def given_settings(arguments: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    """The checked value of each flag of `add_settings` that was given. Raises SettingsError.

    The environment is not read: in a pod it describes the running sidecar, with its ports and capture file.
    """
    values = Sources({name: given for name in names if (given := getattr(arguments, name))}).values()
    config = with_known_profile(offline_config(values))
    return {name: getattr(config, name) for name in values}


def http_url(text: str, command: str) -> str:
    try:
        url = engine_url(text)
    except ValueError as error:
        raise SettingsError(f"URL: {error}") from None
    if url.startswith("grpc"):
        raise SettingsError(
            f"URL: {command} speaks HTTP; for a gRPC engine, name `tokenmend serve` in front of it"
        )
    return url


def read_key(variable: str | None) -> str | None:
    """No message names the variable: the user may have given the key in its place."""
    key = os.environ.get(variable or KEY_VARIABLE, "")
    key = (key if variable else key.partition(",")[0]).strip()  # serve reads a list from it
    if variable and not key:
        raise SettingsError("--api-key-env: no such variable is set; give its name, not the key")
    if not (key.isascii() and key.isprintable()):
        raise SettingsError("the key holds a character that an HTTP header cannot")
    return key or None


def _help(setting: Setting) -> str:
    text = setting.help
    if setting.is_list:
        text += " Repeat it, or separate with commas."
    if setting.shown_default:
        text += f" Default: {setting.shown_default}."
    return text.replace("%", "%%")
