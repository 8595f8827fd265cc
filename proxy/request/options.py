"""The settings that the core reads. The server's Config extends them, and gives each its flag and help."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from proxy.request.repairs import ANY_FIXER, KINDS, NO_SWITCH
from proxy.request.rewrites import REWRITES
from proxy.wire.operator_input import chosen

# `invalid_call` takes in the two before it, and `loop` the one before it.
Fault = Literal["doubtful_call", "strict_call", "invalid_call", "empty_turn", "reasoning_loop", "loop"]
GuidedCalls = Literal["strict", "always", "off"]
HarmonyPreamble = Literal["plain", "marked"]
HostedTools = Literal["drop", "refuse"]
MessagesReasoning = Literal["asked", "always"]
ReasoningField = Literal["reasoning_content", "reasoning", "both"]
UnknownTools = Literal["auto", "keep", "drop"]

FIXER_NAMES: tuple[str, ...] = tuple(name for name in KINDS if name not in (ANY_FIXER, NO_SWITCH))
REWRITE_NAMES: tuple[str, ...] = tuple(REWRITES)
HIGHEST_WORKER_ID = 2**64 - 1

_ONE_OF = {
    "reasoning_field": get_args(ReasoningField),
    "unknown_tools": get_args(UnknownTools),
    "harmony_preamble": get_args(HarmonyPreamble),
    "guided_calls": get_args(GuidedCalls),
    "hosted_tools": get_args(HostedTools),
    "messages_reasoning": get_args(MessagesReasoning),
}
_ANY_OF = {"disable_fixer": FIXER_NAMES, "disable_rewrite": REWRITE_NAMES, "recover": get_args(Fault)}


@dataclass(frozen=True, kw_only=True)
class Options:
    """Each has the meaning of the setting with its name. A bad value raises ValueError or TypeError."""

    disable_fixer: tuple[str, ...] = ()
    disable_rewrite: tuple[str, ...] = ()
    reasoning_field: ReasoningField = "reasoning_content"
    unknown_tools: UnknownTools = "auto"
    harmony_preamble: HarmonyPreamble = "plain"
    guided_calls: GuidedCalls = "strict"
    # A grammar makes a call valid, not right. For these, the model need invent nothing, or the caller asked.
    recover: tuple[Fault, ...] = ("doubtful_call", "strict_call", "empty_turn", "reasoning_loop")
    hosted_tools: HostedTools = "refuse"
    messages_reasoning: MessagesReasoning = "always"
    enable_message_hash: bool = False
    worker_id: int | None = None
    max_event_bytes: int = 64 << 20
    max_held_chars: int = 4_000_000

    def __post_init__(self) -> None:
        # Case and dashes do not count in a word, so each is stored as the code spells it.
        for name, choices in _ONE_OF.items():
            object.__setattr__(self, name, chosen(name, getattr(self, name), choices))
        for name, choices in _ANY_OF.items():
            object.__setattr__(self, name, _all_chosen(name, getattr(self, name), choices))
        if not isinstance(self.enable_message_hash, bool):
            raise TypeError(
                f"enable_message_hash: must be a bool, not {type(self.enable_message_hash).__name__}"
            )
        if self.worker_id is not None:
            _check_number("worker_id", self.worker_id, at_least=0, at_most=HIGHEST_WORKER_ID)
        _check_number("max_event_bytes", self.max_event_bytes, at_least=1)
        _check_number("max_held_chars", self.max_held_chars, at_least=1)


def _all_chosen(name: str, words: object, choices: Sequence[str]) -> tuple[str, ...]:
    if not isinstance(words, tuple | list | set | frozenset):
        raise TypeError(f"{name}: must be a tuple of names, not {type(words).__name__}")
    return tuple(dict.fromkeys(chosen(name, word, choices) for word in words))


def _check_number(name: str, number: object, at_least: int, at_most: int | None = None) -> None:
    if not isinstance(number, int) or isinstance(number, bool):
        raise TypeError(f"{name}: must be an int, not {type(number).__name__}")
    if number < at_least:
        raise ValueError(f"{name}: must be at least {at_least}, not {number}")
    if at_most is not None and number > at_most:
        raise ValueError(f"{name}: must be at most {at_most}, not {number}")
