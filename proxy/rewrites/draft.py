"""A request on its way through the rewrites."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Literal

from proxy.catalog.target import Target
from proxy.request.turn import Turn
from proxy.rewrites.history import History
from proxy.rewrites.tool_forms import ReplyForms
from proxy.wire.jsonio import JsonObject

# What became of a grammar that was due.
Outcome = Literal[
    "guided",
    "partial",
    "caller_constraint",
    "left_to_engine",
    "unsupported_profile",
    "unsupported_engine",
    "unsupported_schema",
    "refused",
]


@dataclass(slots=True)
class Draft:
    body: JsonObject
    target: Target
    turn: Turn
    history: History  # empty for a plain completion
    engine_id: str | None = None
    nvext_fields: frozenset[str] = frozenset()
    guided_calls: str = "off"  # the setting
    guidance: Outcome | None = None
    dropped: list[str] = field(default_factory=list)
    disabled_fixers: tuple[str, ...] = ()  # no rewrite may rely on one of these
    reply_forms: ReplyForms | None = None  # set if the request had tools in other forms
    media: frozenset[tuple[str, str]] = frozenset()  # as in Prepared
    given: Collection[str] = ()  # the names of the caller's fields

    @property
    def fixers_read_calls(self) -> bool:
        """Whether a call that arrives as text becomes a call."""
        is_framed = self.target.family.channels is not None
        return "calls" not in self.disabled_fixers and not (is_framed and "reasoning" in self.disabled_fixers)


# A rewrite depends on nothing but the draft, changes nothing else, and says whether it changed the body.
Rewrite = Callable[[Draft], bool]
