"""The families that a run knows: the built-in ones, and those of --profile-file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from graphlib import TopologicalSorter
from itertools import count
from pathlib import Path
from typing import Any

from proxy.catalog.detection import best_match, plain
from proxy.catalog.family import Family
from proxy.catalog.profile_file import Declared, declared_in, read_profile
from proxy.wire.operator_input import read_toml

DERIVED = "derived"  # the name of a profile that was read from a chat template


def _read_folder(folder: Path) -> dict[str, Declared]:
    """Each file has its profile's name."""
    paths = {path.stem: path for path in folder.glob("*.toml")}
    documents = {name: read_toml(path) for name, path in paths.items()}
    bases = {name: [keys["extends"]] if "extends" in keys else [] for name, keys in documents.items()}
    known: dict[str, Family] = {}
    profiles = {}
    for name in TopologicalSorter(bases).static_order():
        profiles[name] = declared_in(paths[name], documents[name], known)
        known[name] = profiles[name].family
    return {name: profiles[name] for name in sorted(profiles, key=lambda name: (name != "generic", name))}


BUILT_IN = _read_folder(Path(__file__).with_name("built_in"))
FAMILIES: dict[str, Family] = {name: profile.family for name, profile in BUILT_IN.items()}
GENERIC = FAMILIES["generic"]


def identify(
    names: Sequence[str],
    model_type: str | None,
    template: str | None,
    among: Mapping[str, Declared] = BUILT_IN,
) -> tuple[str, str] | None:
    """The profile for a model with these served names and paths, and the evidence for it."""
    signs = {name: profile.signs for name, profile in among.items() if profile.signs}
    bases = {name: profile.base for name, profile in among.items()}
    return best_match(signs, bases, names, model_type, template)


@dataclass(frozen=True)
class Profiles:
    paths: tuple[Path, ...]
    families: dict[str, Family]
    declared: dict[str, Declared]

    def detect(
        self, names: Sequence[str], model_type: str | None, template: str | None
    ) -> tuple[Family, str] | None:
        """The family of a model, and the evidence in a few words. A file's own signs come first."""
        for profile in reversed(self.declared.values()):
            for part in profile.model_names or (() if profile.signs else (profile.family.name,)):
                if found := next((name for name in names if plain(part) in plain(name)), None):
                    return profile.family, f"the model name {found}"
            if model_type in profile.model_types:
                return profile.family, f"the model_type {model_type}"
        own = identify(names, model_type, template, self.declared) or identify(names, model_type, template)
        return (self.families[own[0]], own[1]) if own else None

    def learned(self, keys: Mapping[str, Any]) -> Family:
        """From a profile file's keys without a name. It keeps that of its base. Raises SettingsError."""
        unused = next(name for name in map(str, count()) if name not in self.families)
        family = declared_in(Path("the learned profile"), {**keys, "name": unused}, self.families).family
        return replace(family, name=keys.get("extends", DERIVED))

    def contradicts(self, chosen: Family, found: Family) -> bool:
        """Whether a model of the family that was found would be misread as the chosen one."""
        unread = ("name", "prompt", "tokenizer", "guided", "efforts")  # they play no part in reading a reply
        as_read = replace(chosen, **{key: getattr(found, key) for key in unread})
        if chosen is GENERIC or as_read == found:
            return False
        profile = self.declared.get(chosen.name)
        return not (profile and profile.base) or self.contradicts(self.families[profile.base], found)


def load_profiles(paths: tuple[Path, ...]) -> Profiles:
    """Each file may extend a profile of an earlier one. Raises SettingsError."""
    profiles = Profiles(paths, dict(FAMILIES), {})
    for path in dict.fromkeys(paths):
        profile = read_profile(path, profiles.families)
        profiles.families[profile.family.name] = profile.family
        profiles.declared[profile.family.name] = profile
    return profiles
