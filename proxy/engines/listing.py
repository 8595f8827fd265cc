"""The models in an engine's /v1/models. Several entries may name one model."""

from dataclasses import dataclass, field
from typing import Any

from proxy.wire.jsonio import JsonObject


@dataclass
class Listed:
    card: JsonObject
    aliases: list[str] = field(default_factory=list)  # other served names of the same checkpoint
    adapters: list[str] = field(default_factory=list)  # their names say nothing about the base's format


def listed_models(listing: Any) -> list[Listed]:
    """In the engine's order. With no usable entry, there is one model of which nothing is known."""
    entries = listing.get("data") if isinstance(listing, dict) else None
    cards = [card for card in entries if isinstance(card, dict)] if isinstance(entries, list) else []
    names = {text_of(card, "id") for card in cards} - {None}
    by_root: dict[str | None, Listed] = {}
    by_name: dict[str, Listed] = {}
    adapters = []
    for card in cards:
        name, parent = text_of(card, "id"), text_of(card, "parent")
        if name and parent in names and parent != name:
            adapters.append((name, parent))
        elif name or not by_root:
            model = by_root.setdefault(text_of(card, "root") or name, Listed(card))
            if name and model.card is not card:
                model.aliases.append(name)
            by_name[name or ""] = model
    for name, parent in adapters:
        if parent in by_name:
            by_name[name] = by_name[parent]
            by_name[parent].adapters.append(name)
    return list(by_root.values()) or [Listed(cards[0] if cards else {})]


def text_of(source: JsonObject, key: str) -> str | None:
    value = source.get(key)
    return value if value and isinstance(value, str) else None
