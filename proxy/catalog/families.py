"""The built-in families, read once from the profile files in built_in/."""

from collections.abc import Mapping, Sequence
from graphlib import TopologicalSorter
from pathlib import Path

from proxy.catalog.detection import best_match
from proxy.catalog.family import Family
from proxy.catalog.profile_file import Declared, declared_in
from proxy.settings.file import read_toml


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


def detect(names: Sequence[str], model_type: str | None, template: str | None) -> tuple[Family, str] | None:
    """The built-in family of a model, and the evidence in a few words."""
    found = identify(names, model_type, template)
    return (FAMILIES[found[0]], found[1]) if found else None
