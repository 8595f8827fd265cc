"""A model family: the markers it writes and what its template needs."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from proxy.formats.shape import CallShape


class Span(NamedTuple):
    open: str
    close: str


@dataclass(frozen=True)
class Family:
    name: str
    reasoning: Span | None = None
    # Whether it reasons, given the template's thinking switch.
    thinks: Literal["always", "unless_off", "if_on"] = "unless_off"
    prefilled: bool = False  # when it reasons, the prompt has written the opening tag
    calls: CallShape | None = None
    leaks: tuple[str, ...] = ()  # tokens that are framing at the edges of a channel
    # "kimi" is functions.NAME:N, counted over the conversation; "mistral" is nine letters or digits.
    call_ids: Literal["opaque", "kimi", "mistral"] = "opaque"
    names_tool_results: bool = False  # the template reads `name` from tool messages
    switch: str = "thinking"  # the kwarg by which the template turns reasoning on and off
    # How the proxy renders the prompt for an engine that takes token ids.
    prompt: Literal["template", "kimi-k2.5", "kimi-k3", "deepseek-v3.2", "harmony"] = "template"

    @property
    def has_markers(self) -> bool:
        """Whether the detokenizer must keep special tokens for the output to be parsed."""
        return bool(self.reasoning or self.calls)

    def reasons(self, thinking: bool | None) -> bool:
        """Whether the model is meant to reason, given the template's thinking switch (None: not set)."""
        if self.reasoning is None:
            return False
        return self.thinks == "always" or (self.thinks == "unless_off" if thinking is None else thinking)

    def starts_in_reasoning(self, thinking: bool | None) -> bool:
        """Whether the template leaves reasoning open."""
        return self.prefilled and self.reasons(thinking)
