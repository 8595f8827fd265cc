"""The built-in families, and which of them a model belongs to."""

from proxy.formats.family import Family

GENERIC = Family("generic")

FAMILIES: dict[str, Family] = {
    family.name: family
    for family in (GENERIC, Family("kimi-k2", call_ids="kimi"), Family("kimi-k2.5", call_ids="kimi"))
}


def detect(names: list[str], model_type: str | None, template: str | None) -> tuple[Family, str] | None:
    """The family of a model with these served names and paths, and the evidence in a few words."""
    return None
