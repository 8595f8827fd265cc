"""What the fixers know about the request whose reply they repair."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from proxy.catalog.family import Family, Thinking
from proxy.request.options import Options
from proxy.request.written import Written
from proxy.wire.jsonio import JsonObject

# How a transport that sees token ids writes a "<" that is not the start of a special token. No marker can
# match across it, and the chain takes the second character out again.
SPELLED_BRACKET = "<\ufdd0"


class AnswerStops(NamedTuple):
    """Stop strings that the engine was not given, since it would match them in the reasoning too."""

    strings: tuple[str, ...]
    keep: bool  # the answer ends with the match, not before it
    sends_usage: bool  # the engine was asked to end its stream with usage
    hides_usage: bool  # only the proxy asked for usage in each chunk too


@dataclass(slots=True)
class Turn:
    """It states what the caller asked for, whatever the engine was sent."""

    family: Family
    # Each offered tool's parameter schema, by name. The schemas are the caller's: any key may hold any type.
    tools: Mapping[str, JsonObject] = field(default_factory=dict)
    tool_choice: Literal["auto", "none", "required", "named"] = "auto"
    named_tool: str | None = None
    parallel_calls: bool = True
    strict_tools: Collection[str] = ()
    custom_tools: Collection[str] = ()  # their client takes one free text
    ruled_out: Collection[str] = ()  # tools that the request has, and withholds from this turn
    prior_calls: int = 0  # in the whole history; Kimi's ids count on from here
    after_results: bool = False  # the last message is a tool's

    thinking: Thinking = None  # the template's switch; None leaves the family's default
    prompt_tail: str | None = None  # the end of the prompt, when the proxy rendered it
    usage_so_far: Callable[[], JsonObject] | None = None  # when the proxy counts the tokens itself
    separate_reasoning: bool = True
    include_reasoning: bool = True

    constraint: Literal["json", "regex", "grammar"] | None = None  # the caller's, on the answer
    regex: str | None = None

    engine_splits_reasoning: bool = False
    engine_parses_calls: bool = False
    marks_spelled_brackets: bool = False  # the reply uses SPELLED_BRACKET
    # Where the last message stops, when the model is to continue it.
    continues: Literal["reasoning", "content"] | None = None
    answer_schema: JsonObject | None = None  # of a JSON constraint that has one
    answer_is_strict: bool = False
    holds_calls: bool = False  # a short call waits until it is whole
    resumes: bool = False  # that message is the proxy's, and holds what an earlier attempt wrote
    mends_calls: bool = False  # it is a second try, of which only the calls are used
    written: Written | None = None  # where the fixers note this attempt's text, for a second try or the store
    answer_format: JsonObject | None = None  # the caller's response_format, once our grammar has replaced it
    stops: AnswerStops | None = None
    stop_strings: tuple[str, ...] = ()  # all of the caller's, apart from the model's own end tokens

    @property
    def allows_calls(self) -> bool:
        return bool(self.tools) and self.tool_choice != "none"

    @property
    def forces_call(self) -> bool:
        return bool(self.tools) and self.tool_choice in ("required", "named")

    def fixers_read_calls(self, options: Options) -> bool:
        """Whether a call that arrives as text becomes a call."""
        off = options.disable_fixer
        return "calls" not in off and not (self.family.channels and "reasoning" in off)

    @property
    def reasoning_inline(self) -> bool:
        return self.include_reasoning and not self.separate_reasoning

    @property
    def starts_in_reasoning(self) -> bool:
        tags = self.family.reasoning
        if tags and self.prompt_tail is not None:
            return self.continues == "reasoning" or self.prompt_tail.rstrip().endswith(tags.open)
        if self.continues:
            return self.continues == "reasoning"
        return self.family.starts_in_reasoning(self.thinking, self.after_results)

    @property
    def may_reason(self) -> bool:
        return self.starts_in_reasoning or (self.family.reasons(self.thinking) and not self.thinking_off)

    @property
    def thinking_off(self) -> bool:
        """Whether a model that can reason was told not to, or is past it."""
        # Only an explicit switch counts, since an engine may have changed the default.
        tags = self.family.reasoning
        if tags and self.continues:
            return not self.starts_in_reasoning
        if tags and self.prompt_tail is not None:
            return self.prompt_tail.rstrip().endswith(tags.close)
        return tags is not None and self.thinking is False and not self.family.reasons(False)
