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
