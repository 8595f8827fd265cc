"""Where settings come from: flags, then the environment, then the file. Names are checked on the way."""

import argparse
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from proxy.catalog.profiles import load_profiles
from proxy.config import Config
from proxy.config.schema import ENV_PREFIX, Setting, file_path, settings_of
from proxy.request.options import FIXER_NAMES, REWRITE_NAMES
from proxy.wire.operator_input import SettingsError, hint, nearest, one_of, read_toml

FILE_VARIABLE = ENV_PREFIX + "CONFIG"
LAST_GOOD_VARIABLE = ENV_PREFIX + "LAST_GOOD"  # no setting: it is needed when those cannot be read

_SEE_HELP = "`tokenmend serve --help` lists the settings"
# Kubernetes gives every pod these variables for each Service named tokenmend or tokenmend-something.
_SERVICE_LINK = re.compile(
    r"\w+_(SERVICE_(HOST|PORT(_\w+)?)=|PORT_\d+_(TCP|UDP|SCTP)(_ADDR|_PORT|_PROTO)?=|PORT=(tcp|udp|sctp)://)"
)

_C = TypeVar("_C")
_Settings = Mapping[str, Setting]

REPAIR_FLAGS = (
    "profile",
    "profile_file",
    "engine_parsers",
    "disable_fixer",
    "unknown_tools",
    "harmony_preamble",
)


class _Given(NamedTuple):
    setting: Setting
    texts: Sequence[str]
    where: str
    folder: Path = Path()  # what a relative path is relative to


def load(
    config_class: type[_C],
    flags: Mapping[str, Sequence[str]],
    environ: Mapping[str, str],
    file: str | None = None,
) -> _C:
    """`flags` has the texts that the command line gave for each setting's name. Raises SettingsError."""
    settings = settings_of(config_class)
    path = named_file("config", file or environ.get(FILE_VARIABLE))
    weakest_first = [
        *(_from_file(settings, path) if path else ()),
        *_from_environment(settings, environ),
        *(_Given(settings[name], texts, settings[name].flag) for name, texts in flags.items()),
    ]
    winners = {given.setting.name: given for given in weakest_first}
    values = {name: _value(given) for name, given in winners.items()}
    for setting in settings.values():
        if setting.is_required and setting.name not in values:
            raise SettingsError(
                f"{setting.flag} {setting.placeholder} is required"
                f" (or {setting.variable}, or {setting.key} in the --config file)"
            )
    return config_class(**values)


def named_file(flag: str, text: str | None) -> Path | None:
    try:
        return file_path(text) if text else None
    except ValueError as error:
        raise SettingsError(f"--{flag}: {error}") from None


def _value(given: _Given) -> Any:
    try:
        value = given.setting.parse(given.texts)
    except ValueError as error:
        raise SettingsError(
            f"{given.where}: {'is not valid' if given.setting.about.secret else error}"
        ) from None
    if given.setting.kind is not Path:
        return value
    return tuple(given.folder / path for path in value) if given.setting.is_list else given.folder / value


def _from_environment(settings: _Settings, environ: Mapping[str, str]) -> Iterator[_Given]:
    by_variable = {setting.variable: setting for setting in settings.values()}
    for variable, text in environ.items():
        if not variable.startswith(ENV_PREFIX) or variable in (FILE_VARIABLE, LAST_GOOD_VARIABLE):
            continue
        # A template renders an unset value as an empty one.
        if not text.strip() or _SERVICE_LINK.match(f"{variable}={text}"):
            continue
        if variable not in by_variable:
            match = nearest(variable.removeprefix(ENV_PREFIX), [*settings, "config", "last_good"])
            advice = hint(match and ENV_PREFIX + match.upper(), _SEE_HELP)
            raise SettingsError(f"unknown environment variable {variable}; {advice}")
        yield _Given(by_variable[variable], [text], variable)


def _from_file(settings: _Settings, path: Path) -> Iterator[_Given]:
    seen: dict[str, str] = {}
    for key, value in read_toml(path).items():
        if isinstance(value, dict):
            raise SettingsError(f"{path}: settings go at the top level, not in a table such as [{key}]")
        setting = settings.get(key.replace("-", "_"))
        if setting is None:
            match = nearest(key, ["version", *(each.key for each in settings.values())])
            raise SettingsError(f"{path}: unknown setting {key!r}; {hint(match, _SEE_HELP)}")
        if seen.setdefault(setting.name, key) != key:
            raise SettingsError(f"{path}: {seen[setting.name]} and {key} are the same setting; keep one")
        where = f"{path}: {key}"
        items = value if setting.is_list and isinstance(value, list) else [value]
        yield _Given(setting, [_as_text(setting, item, where) for item in items], where, path.parent)


def _as_text(setting: Setting, value: object, where: str) -> str:
    if isinstance(value, list | dict):
        raise SettingsError(f"{where} takes {'a flat list' if setting.is_list else 'one value'}")
    if setting.kind in (str, Path) and not setting.choices and type(value) not in (str, int):
        raise SettingsError(f"{where} takes text in quotes")
    return str(value)


def known_names(profile_files: tuple[Path, ...] = ()) -> dict[str, tuple[str, ...]]:
    """The choices of each setting whose choices live in a catalogue."""
    return {
        "profile": ("auto", *load_profiles(profile_files).families),
        "disable_fixer": FIXER_NAMES,
        "disable_rewrite": REWRITE_NAMES,
    }


def with_known_profile(config: Config) -> Config:
    """The config with its profile as the catalogue spells it, which needs its files. Raises SettingsError."""
    choices = known_names(config.profile_file)["profile"]
    try:
        return replace(config, profile=one_of(config.profile, choices))
    except ValueError as error:
        raise SettingsError(f"profile: {error}") from None


def add_settings(parser: argparse.ArgumentParser, title: str, names: Iterable[str]) -> None:
    group = parser.add_argument_group(title)
    for setting in map(settings_of(Config).__getitem__, names):
        summary = setting.about.help.partition(". ")[0].rstrip(".") + "."
        group.add_argument(setting.flag, action="append", metavar=setting.placeholder, help=summary)


def given_settings(arguments: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    """The checked value of each flag that was given. Raises SettingsError.

    The environment is not read: in a pod it describes the running sidecar, with its ports and capture file.
    """
    texts = {name: given for name in names if (given := getattr(arguments, name))}
    config = with_known_profile(load(Config, {"upstream": ["http://offline"], **texts}, {}))
    return {name: getattr(config, name) for name in texts}


def offline_config(settings: Mapping[str, Any]) -> Config:
    return replace(Config(upstream="http://offline", log_level="error"), **settings)
