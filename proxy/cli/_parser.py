"""argparse, with one-line errors that name the nearest flag."""

import argparse
from collections.abc import Sequence
from typing import NoReturn

from proxy.settings.schema import SettingsError
from proxy.settings.spelling import hint, nearest


class Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str) -> None:
        # No abbreviations: one that works today would break when a later flag shares its prefix.
        super().__init__(prog=prog, description=description, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise SettingsError(message.removeprefix("argument "))

    def read(self, argv: Sequence[str]) -> argparse.Namespace:
        arguments, unknown = self.parse_known_args(argv)
        if not unknown:
            return arguments
        see_help = f"see `{self.prog} --help`"
        # Values are never quoted: a stray one may be a key.
        if not unknown[0].startswith("-"):
            self.error(f"a value has no flag before it; {see_help}")
        flag = unknown[0].partition("=")[0]
        self.error(f"unknown flag {flag}; {hint(nearest(flag, self._option_string_actions), see_help)}")
