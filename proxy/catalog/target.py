"""What sits upstream: the engine, the model, and how much of the parsing the engine does itself."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from proxy.catalog.dialects import Dialect
from proxy.catalog.family import Family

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
    lacks_call_reader: bool = False  # no profile matched, and the engine is known to have no call parser
    # Why each of "engine", "profile", "parsers" and "model_dir" was chosen.
    reasons: Mapping[str, str] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    context_length: int | None = None  # in tokens, as the engine lists it
    # These three grow as the proxy learns what holds for every request. The kinds are from ALL_MEDIA.
    unreadable_media: set[str] = field(default_factory=set, compare=False)
    readable_media: set[str] = field(default_factory=set, compare=False)
    unknown_fields: set[str] = field(default_factory=set, compare=False)  # of those that the proxy adds
    # The keys of a profile file, if `family` was derived or differs from the profile of its name.
    learned: Mapping[str, Any] | None = None
    has_other_owner: bool = False  # the model is not listed as that engine's, so another server is between
    template_fault: str | None = None  # why the chat template must not be run
    others: Mapping[str, "Target"] = field(default_factory=dict)  # the engine's other models, by name
    listed: frozenset[str] = frozenset()  # every name that the engine lists, adapters included
    aliases: tuple[tuple[re.Pattern[str], str], ...] = ()  # other names, each with the model that it means

    @property
    def models(self) -> list["Target"]:
        """One for each model. An adapter or another name has its base's."""
        return [self, *(other for name, other in self.others.items() if other.model == name)]

    def served_name(self, name: str) -> str:
        """What the engine is asked for. A name that stays unknown is the engine's to refuse."""
        if name in self.listed:
            return name
        return next((model for pattern, model in self.aliases if pattern.fullmatch(name)), name)

    def for_model(self, name: object) -> "Target":
        """The target for a request's `model`. A name that is not listed gets the first model's."""
        if not self.others or type(name) is not str:
            return self
        # SGLang selects a LoRA adapter as BASE:ADAPTER.
        return self.others.get(name) or (
            self if name == self.model else self.others.get(name.partition(":")[0], self)
        )
