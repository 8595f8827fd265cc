"""Checks of the settings whose choices are listed elsewhere: profiles, fixers and rewrites."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from proxy.catalog.profiles import load_profiles
from proxy.config import Config
from proxy.fixers.chain import FIXER_NAMES
from proxy.rewrites import REWRITE_NAMES
from proxy.settings.schema import SettingsError, settings_of
from proxy.settings.spelling import one_of


def known_names(profile_files: tuple[Path, ...] = ()) -> dict[str, tuple[str, ...]]:
    """The choices of each setting whose choices live in a catalogue."""
    return {
        "profile": ("auto", *load_profiles(profile_files).families),
        "disable_fixer": tuple(FIXER_NAMES),
        "disable_rewrite": tuple(REWRITE_NAMES),
    }


def with_known_names(config: Config) -> Config:
    """The config with each name as its catalogue spells it. Raises SettingsError."""
    spelled: dict[str, Any] = {}
    for name, choices in known_names(config.profile_file).items():
        setting, value = settings_of(Config)[name], getattr(config, name)
        try:
            spelled[name] = (
                tuple(one_of(item, choices) for item in value) if setting.is_list else one_of(value, choices)
            )
        except ValueError as error:
            raise SettingsError(f"{setting.key}: {error}") from None
    return replace(config, **spelled)
