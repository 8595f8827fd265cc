"""What sits upstream: the engine, the model, and how much of the parsing the engine does itself."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from proxy.catalog.dialects import Dialect
from proxy.catalog.family import Family


class Refusal(NamedTuple):
    """An optional field that an engine refused."""

    name: str  # its path with dots, or that of an object, for all the fields in it
    value: Any = None  # the only one refused; None stands for every value

    def covers(self, name: str, value: Any) -> bool:
        is_named = name == self.name or name.startswith(f"{self.name}.")
        return is_named and (self.value is None or self.value == value)


ALL_MEDIA = frozenset({"image", "audio", "video", "file"})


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
    # The kinds, from ALL_MEDIA, that the model cannot take. It grows as refusals show them.
    unreadable_media: set[str] = field(default_factory=set, compare=False)
    # For one attempt, after the engine refused a file: the history's media that is left out as well.
    withheld_media: Literal["none", "earlier", "all"] = "none"
    refused: list[Refusal] = field(default_factory=list, compare=False)  # it grows as requests show them
    # The keys of a profile file, if `family` was derived or differs from the profile of its name.
    learned: Mapping[str, Any] | None = None
    template_fault: str | None = None  # why the chat template must not be run
    others: Mapping[str, "Target"] = field(default_factory=dict)  # the engine's other models, by name

    def for_model(self, name: object) -> "Target":
        """The target for a request's `model`. A name that is not listed gets the first model's."""
        if not self.others or type(name) is not str:
            return self
        # SGLang selects a LoRA adapter as BASE:ADAPTER.
        return self.others.get(name) or (
            self if name == self.model else self.others.get(name.partition(":")[0], self)
        )
