"""Where settings come from: flags, then the environment, then the file. Names are checked on the way."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from proxy.catalog.profiles import FAMILIES
from proxy.config import SETTINGS, Config
from proxy.config.schema import ENV_PREFIX, Setting, file_path
from proxy.request.options import FIXER_NAMES, REWRITE_NAMES
from proxy.wire.operator_input import SettingsError, hint, nearest, one_of, read_toml

FILE_VARIABLE = ENV_PREFIX + "CONFIG"
LAST_GOOD_VARIABLE = ENV_PREFIX + "LAST_GOOD"  # no setting: it is needed when those cannot be read

_SEE_HELP = "`tokenmend serve --help` lists the settings"
# Kubernetes gives every pod these variables for each Service named tokenmend or tokenmend-something.
_SERVICE_LINK = re.compile(
    r"\w+_(SERVICE_(HOST|PORT(_\w+)?)=|PORT_\d+_(TCP|UDP|SCTP)(_ADDR|_PORT|_PROTO)?=|PORT=(tcp|udp|sctp)://)"
)


class _Given(NamedTuple):
    setting: Setting
    texts: Sequence[str]
    where: str
    folder: Path = Path()  # what a relative path is relative to


@dataclass(frozen=True)
class Sources:
    """Each method reads the file afresh, and raises SettingsError."""

    flags: Mapping[str, Sequence[str]]  # the texts that the command line gave, by the setting's name
    environ: Mapping[str, str] = field(default_factory=dict)
    file: Path | None = None

    def config(self) -> Config:
        values = self.values()
        for setting in SETTINGS.values():
            if setting.is_required and setting.name not in values:
                raise SettingsError(
                    f"{setting.flag} {setting.placeholder} is required"
                    f" (or {setting.variable}, or {setting.key} in the --config file)"
                )
        return with_known_profile(Config(**values))

    def values(self, only: Collection[str] | None = None) -> dict[str, Any]:
        """Of the settings that are given. With `only`, no other is read, so its mistakes do not count."""
        weakest_first = [
            *(_from_file(self.file, only) if self.file else ()),
            *_from_environment(self.environ),
            *(_Given(SETTINGS[name], texts, SETTINGS[name].flag) for name, texts in self.flags.items()),
        ]
        winners = {given.setting.name: given for given in weakest_first}
        return {name: _value(given) for name, given in winners.items() if only is None or name in only}


def named_file(flag: str, text: str | None) -> Path | None:
    try:
        return file_path(text) if text else None
    except ValueError as error:
        raise SettingsError(f"--{flag}: {error}") from None


def _value(given: _Given) -> Any:
    try:
        value = given.setting.parse(given.texts)
    except ValueError as error:
        raise SettingsError(f"{given.where}: {'is not valid' if given.setting.secret else error}") from None
    if given.setting.kind is not Path:
        return value
    return tuple(given.folder / path for path in value) if given.setting.is_list else given.folder / value


def _from_environment(environ: Mapping[str, str]) -> Iterator[_Given]:
    by_variable = {setting.variable: setting for setting in SETTINGS.values()}
    for variable, text in environ.items():
        if not variable.startswith(ENV_PREFIX) or variable in (FILE_VARIABLE, LAST_GOOD_VARIABLE):
            continue
        # A template renders an unset value as an empty one.
        if not text.strip() or _SERVICE_LINK.match(f"{variable}={text}"):
            continue
        if variable not in by_variable:
            match = nearest(variable.removeprefix(ENV_PREFIX), [*SETTINGS, "config", "last_good"])
            advice = hint(match and ENV_PREFIX + match.upper(), _SEE_HELP)
            raise SettingsError(f"unknown environment variable {variable}; {advice}")
        yield _Given(by_variable[variable], [text], variable)


def _from_file(path: Path, only: Collection[str] | None) -> Iterator[_Given]:
    seen: dict[str, str] = {}
    for key, value in read_toml(path).items():
        name = key.replace("-", "_")
        if only is not None and name not in only:
            continue
        if isinstance(value, dict):
            raise SettingsError(f"{path}: settings go at the top level, not in a table such as [{key}]")
        if (setting := SETTINGS.get(name)) is None:
            match = nearest(key, ["version", *(each.key for each in SETTINGS.values())])
            raise SettingsError(f"{path}: unknown setting {key!r}; {hint(match, _SEE_HELP)}")
        if seen.setdefault(name, key) != key:
            raise SettingsError(f"{path}: {seen[name]} and {key} are the same setting; keep one")
        where = f"{path}: {key}"
        items = value if setting.is_list and isinstance(value, list) else [value]
        yield _Given(setting, [_as_text(setting, item, where) for item in items], where, path.parent)


def _as_text(setting: Setting, value: object, where: str) -> str:
    if isinstance(value, list | dict):
        raise SettingsError(f"{where} takes {'a flat list' if setting.is_list else 'one value'}")
    if setting.kind in (str, Path) and not setting.choices and type(value) not in (str, int):
        raise SettingsError(f"{where} takes text in quotes")
    return str(value)


def known_names() -> dict[str, tuple[str, ...]]:
    """The built-in choices of each setting whose choices live in a catalogue."""
    return {"profile": ("auto", *FAMILIES), "disable_fixer": FIXER_NAMES, "disable_rewrite": REWRITE_NAMES}


def with_known_profile(config: Config) -> Config:
    """The config with its profile as the catalogue spells it. Raises SettingsError."""
    try:
        return replace(config, profile=one_of(config.profile, ["auto", *config.profiles.families]))
    except ValueError as error:
        raise SettingsError(f"profile: {error}") from None


def offline_config(settings: Mapping[str, Any]) -> Config:
    return Config(**{"upstream": "http://offline", "log_level": "error", **settings})
