"""A model family: the markers it writes and what its template needs."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Family:
    name: str
    # "kimi" is functions.NAME:N, counted over the conversation; "mistral" is nine letters or digits.
    call_ids: Literal["opaque", "kimi", "mistral"] = "opaque"
    names_tool_results: bool = False  # the template reads `name` from tool messages

    @property
    def has_markers(self) -> bool:
        """Whether the detokenizer must keep special tokens for the output to be parsed."""
        return self.name != "generic"

    def starts_in_reasoning(self, thinking: bool | None) -> bool:
        """Whether the template leaves reasoning open, given its thinking switch (None: not set)."""
        return self.name == "kimi-k2.5" and thinking is not False
