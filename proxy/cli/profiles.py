"""`tokenmend profiles`"""

import argparse
import os
from pathlib import Path

from proxy.catalog.family import Family
from proxy.catalog.profile_file import kinds_of, when_it_reasons
from proxy.catalog.profiles import Profiles, load_profiles
from proxy.cli._derive import derived_profile
from proxy.config import Config
from proxy.settings.schema import SettingsError
from proxy.settings.sources import load

_HEADINGS = ("PROFILE", "REASONS", "STARTS IN", "CALLS", "CALL MARKER", "SOURCE")
_VARIABLE = "TOKENMEND_PROFILE_FILE"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--profile-file",
        action="append",
        metavar="FILE",
        help=f"Check and list this file's family too. Repeat it for more. Default: ${_VARIABLE}.",
    )
    parser.add_argument(
        "--derive",
        type=Path,
        metavar="DIR",
        help="Print the profile that this model folder's chat template shows, as a file for --profile-file.",
    )
    parser.add_argument("--name", help="The name of the derived profile. Default: the folder's.")


def run(arguments: argparse.Namespace) -> int:
    if arguments.derive:
        print(derived_profile(arguments.derive, arguments.name), end="")
        return 0
    if arguments.name:
        raise SettingsError("--name needs --derive")
    flags = {"profile_file": arguments.profile_file} if arguments.profile_file else {}
    environment = {name: value for name, value in os.environ.items() if name == _VARIABLE}
    config = load(Config, {"upstream": ["http://unused"], **flags}, environment)
    print(_table(load_profiles(config.profile_file)))
    return 0


def _table(profiles: Profiles) -> str:
    rows = [_HEADINGS]
    for name, family in profiles.families.items():
        source = str(profiles.declared[name].path) if name in profiles.declared else "built in"
        start = "reasoning" if family.starts_in_reasoning(None) else "content"
        rows.append((name, when_it_reasons(family) or "-", start, *_calls(family), source))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _calls(family: Family) -> tuple[str, str]:
    return ", ".join(kinds_of(family)) or "-", family.calls.openers[0] if family.calls else "-"
