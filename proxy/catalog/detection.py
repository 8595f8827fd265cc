"""Which profile a model belongs to, by its names, its `model_type` and its chat template.

An operator may have chosen the name, so it counts only where the checkpoint's own files allow it.
The order of the profiles plays no part.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

Patterns = Annotated[tuple[str, ...], "regular expressions"]


@dataclass(frozen=True)
class Signs:
    """A profile's `[detect]` table."""

    names: Patterns = ()  # searched for in lower case, with "_" and " " read as "-"
    model_types: tuple[str, ...] = ()  # that mean this profile when nothing else speaks
    shared_model_types: tuple[str, ...] = ()  # that its models report too
    template: Patterns = ()  # its templates have all of these
    template_lacks: Patterns = ()  # and none of these
    template_hints: Patterns = ()  # together, they prefer it to relatives that fit the template as well

    def template_score(self, template: str) -> int:
        """How many signs the template shows; 0 if it cannot be this profile's."""

        def shows(sign: str) -> bool:
            return re.search(sign, template, re.DOTALL) is not None

        if not (self.template and all(map(shows, self.template))) or any(map(shows, self.template_lacks)):
            return 0
        return len(self.template) + (len(self.template_hints) if all(map(shows, self.template_hints)) else 0)


def best_match(
    signs: Mapping[str, Signs],
    bases: Mapping[str, str],
    names: Sequence[str],
    model_type: str | None,
    template: str | None,
) -> tuple[str, str] | None:
    """The profile's name, and the evidence for it. `bases` says which profile each one extends."""
    kind = (model_type or "").removesuffix("_text")
    by_type = {name for name, own in signs.items() if kind in own.model_types + own.shared_model_types}
    scores = {name: own.template_score(template) for name, own in signs.items()} if template else {}
    by_template = {name for name, score in scores.items() if score}
    both = by_template & by_type
    allowed = both or by_template | by_type or signs
    named = _named(signs, [name.rstrip("/").rpartition("/")[2] for name in names]) or _named(signs, names)
    for profile, name in named:
        if profile in allowed:
            return profile, f"the model name {name}"
    if by_template:
        best = min(both or by_template, key=lambda name: (-scores[name], _ancestors(name, bases), name))
        return best, "the chat template"
    owners = [name for name in by_type if kind in signs[name].model_types]
    return (min(owners), f"the model_type {model_type}") if owners else None


def _named(signs: Mapping[str, Signs], names: Sequence[str]) -> list[tuple[str, str]]:
    """The match that starts first leads, as a distilled model's own name does; then the longest."""
    found = [
        (match.start(), -match.end(), profile, name)
        for name, spelled in zip(names, map(plain, names), strict=True)
        for profile, own in signs.items()
        for pattern in own.names
        if (match := re.search(pattern, spelled))
    ]
    return [(profile, name) for _, _, profile, name in sorted(found)]


def _ancestors(name: str, bases: Mapping[str, str]) -> int:
    base = bases.get(name)
    return 1 + _ancestors(base, bases) if base else 0


def matching(pattern: str, names: Iterable[str]) -> list[str]:
    return [name for name in names if re.search(pattern, plain(name))]


def plain(name: str) -> str:
    return re.sub("[_ ]", "-", name.lower())
