"""The settings that the core reads. The server's Config extends them, and gives each its flag and help."""

from dataclasses import dataclass
from typing import Literal

Fault = Literal["invalid_call", "empty_turn", "loop"]
GuidedCalls = Literal["strict", "always", "off"]
HarmonyPreamble = Literal["plain", "marked"]
HostedTools = Literal["drop", "refuse"]
MessagesReasoning = Literal["asked", "always"]
ReasoningField = Literal["reasoning_content", "reasoning", "both"]
UnknownTools = Literal["auto", "keep", "drop"]


@dataclass(frozen=True, kw_only=True)
class Options:
    """Each has the meaning of the setting with its name."""

    disable_fixer: tuple[str, ...] = ()
    disable_rewrite: tuple[str, ...] = ()
    reasoning_field: ReasoningField = "reasoning_content"
    unknown_tools: UnknownTools = "auto"
    harmony_preamble: HarmonyPreamble = "plain"
    guided_calls: GuidedCalls = "strict"
    recover: tuple[Fault, ...] = ()
    hosted_tools: HostedTools = "drop"
    messages_reasoning: MessagesReasoning = "asked"
    enable_message_hash: bool = False
    worker_id: int | None = None
    max_event_bytes: int = 64 << 20
    max_held_chars: int = 4_000_000
