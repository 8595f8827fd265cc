"""What sits upstream: the engine, the model, and how much of the parsing the engine does itself."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from proxy.catalog.dialects import Dialect
from proxy.catalog.family import Family


@dataclass(frozen=True)
class Target:
    dialect: Dialect
    family: Family
    model: str | None = None  # the served name
    splits_reasoning: bool = False
    parses_calls: bool = False
    eos_ids: tuple[int, ...] = ()
    model_dir: Path | None = None
    # Why each of "engine", "profile", "parsers" and "model_dir" was chosen.
    reasons: Mapping[str, str] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
