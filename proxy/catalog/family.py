"""A model family: the markers it writes and what its template needs."""

import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple, cast

from proxy.formats.markers import Markers
from proxy.formats.parser import Markup
from proxy.formats.shape import AddressedChannels, CallShape, Channels


class Span(NamedTuple):
    open: str
    close: str


THINK_TAGS = Span("<think>", "</think>")

# What a template may refuse, drop or misprint. rewrites/fitting.py mends most of them.
HISTORY_SHAPES = (
    "system",  # any system message
    "late-system",  # one that is not first
    "loop-system",  # one inside a tool loop
    "no-user",  # no user message, or a result before the first
    "assistant-first",  # a reply before the first user message
    "repeated-role",  # neighbouring messages of one role
    "plain-reply",  # a reply with no reasoning or call
    "empty-reply",  # one with no text or call
    "calls",  # past calls
    "parallel-calls",  # several calls in one message
    "text-beside-calls",  # text in a message that has calls
    "loop-text",  # the same, and also that text as a message of its own
    "results",  # any tool result
    "lone-result",  # a result that follows no call
    "split-results",  # results that another message parts from their call
    "user-after-result",  # a user message right behind a result
    "list-content",  # content as a list of text parts
    "list-result",  # the same in a result
    "undescribed-tool",  # a tool with no description
    "schemaless-tool",  # one whose schema is missing, or has no `properties`
    "null-required",  # `required: null` in a tool's schema
    "continued-reasoning",  # the reasoning of a message that is continued
)

EVERY_MODEL = ""  # as a pattern for model names

EFFORT = "reasoning_effort"
EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
EFFORT_ALIASES = {"off": "none", "ultra": "max"}
COMMON_SWITCHES = ("thinking", "enable_thinking")  # Kimi and DeepSeek read the first, Qwen and GLM the second
ANY_OTHER = "*"  # among a switch's values

# With "adaptive" the prompt neither opens nor closes reasoning. None leaves it to the template.
Thinking = bool | Literal["adaptive"] | None
SwitchValue = bool | int | str
SwitchValues = tuple[SwitchValue, ...]


class Switch(NamedTuple):
    """The kwarg that turns reasoning on and off, and its values by their effect. Each first one is sent."""

    name: str = "thinking"
    on: SwitchValues = (True,)
    off: SwitchValues = (False,)
    adaptive: SwitchValues = ()

    @classmethod
    def named(cls, name: str) -> "Switch":
        return cls(name, ("high", ANY_OTHER), ()) if name == EFFORT else cls(name)

    def read(self, value: object) -> Thinking:
        """What the template makes of this value. None if that is not known."""
        if value is None:
            return None
        for wanted in (value,) if type(value) is bool else (value, ANY_OTHER):
            for thinking, values in ((True, self.on), (False, self.off), ("adaptive", self.adaptive)):
                for each in values:
                    if each == wanted and type(each) is type(wanted):
                        return cast(Thinking, thinking)
        return None

    def value(self, thinking: Thinking) -> SwitchValue | None:
        """None if the way to say it is to leave the switch out."""
        values = self.adaptive if thinking == "adaptive" else self.on if thinking else self.off
        for each in values:
            if each != ANY_OTHER:
                return each
        return None

    def kwargs(self, thinking: Thinking) -> dict[str, SwitchValue]:
        """Engines' own parsers go by the common names, whatever the template reads."""
        wanted: dict[str, SwitchValue] = (
            {} if self.name == EFFORT else dict.fromkeys(COMMON_SWITCHES, bool(thinking))
        )
        if (value := self.value(thinking)) is None:
            wanted.pop(self.name, None)
        else:
            wanted[self.name] = value
        return wanted


@dataclass(frozen=True)
class Family:
    name: str
    _: KW_ONLY

    # How it reasons.
    reasoning: Span | None = None
    label: str = ""  # the end of the opening tag, which an engine's parser may leave in the reasoning
    padded: bool = False  # newlines after either reasoning tag are framing
    thinks: Literal["always", "unless_off", "if_on", "adaptive"] = "unless_off"  # with the switch not set
    prefilled: bool = False  # when it reasons, the prompt has written the opening tag
    prefilled_after_results: bool | None = None  # if that differs when the last message is a tool's
    switch: Switch = Switch()  # noqa: RUF009
    lacks_switch: str = ""  # a pattern for the names of its models that refuse an effort
    # By a pattern for model names: each effort that is refused or misread, and the nearest that works.
    # The first pattern to match counts.
    efforts: Mapping[str, Mapping[str, str]] = field(default_factory=dict, hash=False)

    # How it writes a reply and its calls.
    channels: Channels | None = None  # frames the whole reply
    calls: CallShape | None = None
    other_calls: CallShape | None = None  # a second form, which some of the family's models write instead
    guided: bool = True  # its markers spell a call exactly enough to hold the model to a grammar of them
    leaks: tuple[str, ...] = ()  # tokens that are framing at the edges of a channel

    # What its template needs of a history.
    # "kimi" is functions.NAME:N, counted over the conversation; "mistral" is nine letters or digits.
    call_ids: Literal["opaque", "kimi", "mistral"] = "opaque"
    names_tool_results: bool = False  # the template reads `name` from tool messages
    prints_result_images: bool = False  # as it does in a user's message
    mishandles: tuple[str, ...] = ()  # from HISTORY_SHAPES
    # The kwarg that has the template print the reasoning of earlier turns too, and the value that does.
    keep_reasoning: Mapping[str, bool] = field(
        default_factory=lambda: {"preserve_thinking": True}, hash=False
    )

    # How the proxy renders the prompt for an engine that takes token ids.
    prompt: Literal["template", "kimi-k2.5", "kimi-k3", "deepseek-v3.2", "harmony"] = "template"
    tokenizer: Literal["json", "tiktoken"] = "json"  # the file to read, where a checkpoint has both

    @cached_property
    def addressed(self) -> AddressedChannels | None:
        """The channels, if a call is a message of theirs and so cannot stay text."""
        return self.channels if isinstance(self.channels, AddressedChannels) else None

    def efforts_for(self, model: str) -> Mapping[str, str]:
        """Each effort that this model refuses or misreads, and the nearest that works."""
        name = model.lower()
        return next((table for pattern, table in self.efforts.items() if re.search(pattern, name)), {})

    def has_built_in(self, tool: str) -> bool:
        """Whether the model may call this tool without being offered it."""
        return self.addressed is not None and self.addressed.is_built_in(tool)

    @cached_property
    def markup(self) -> Markup | None:
        shapes = tuple(shape for shape in (self.calls, self.other_calls) if shape)
        return Markup(shapes) if shapes else None

    @cached_property
    def leak_markers(self) -> Markers:
        return Markers(self.leaks)

    @cached_property
    def edge_markers(self) -> tuple[Markers, Markers]:
        """The leaks and stray reasoning tags of the content, and those of the reasoning."""
        tags = self.reasoning or ()
        return Markers((*self.leaks, *tags[1:])), Markers((*self.leaks, *tags))

    @cached_property
    def closers(self) -> tuple[str, ...]:
        """The markers that an engine's parser may leave at the end of a call's arguments."""
        parts = (self.calls, self.other_calls, self.channels)
        return tuple(marker for part in parts if part for marker in part.closers)

    @property
    def has_markers(self) -> bool:
        """Whether the detokenizer must keep special tokens for the output to be parsed."""
        return bool(self.reasoning or self.calls or self.channels)

    def reasons(self, thinking: Thinking) -> bool:
        """Whether the model is meant to reason, given the template's thinking switch (None: not set)."""
        if self.reasoning is None and self.channels is None:
            return False
        return self.thinks == "always" or (self.thinks != "if_on" if thinking is None else bool(thinking))

    def needs_switch(self, thinking: Thinking) -> bool:
        """Whether the model would do otherwise without it."""
        return self.reasons(thinking) != self.reasons(None)

    def written(self, reasoning: str, text: str, in_reasoning: bool) -> str:
        """The start of a turn as the model writes it, with its reasoning closed."""
        if self.reasoning is None or not (reasoning or in_reasoning):
            return text
        padding = "\n" if self.padded else ""
        opener = "" if in_reasoning else self.reasoning.open + padding
        return opener + reasoning + self.reasoning.close + padding * 2 + text

    def starts_in_reasoning(self, thinking: Thinking, after_results: bool = False) -> bool:
        """Whether the template leaves reasoning open."""
        if (self.thinks if thinking is None else thinking) == "adaptive":
            return False
        differs = after_results and self.prefilled_after_results is not None
        return bool(self.prefilled_after_results if differs else self.prefilled) and self.reasons(thinking)
