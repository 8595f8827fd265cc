"""The demo's script: requests, and the broken replies that the scripted engine gives them."""

from dataclasses import dataclass, field
from typing import Any

PROFILE = "kimi-k2.5"

_TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "tide_table",
            "parameters": {
                "type": "object",
                "properties": {"port": {"type": "string"}, "days": {"type": "integer"}},
            },
        },
    }
]


@dataclass(frozen=True)
class Scene:
    title: str
    question: str
    deltas: list[dict[str, Any]]
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def request(self) -> dict[str, Any]:
        messages = [{"role": "user", "content": self.question}]
        return {"model": PROFILE, "messages": messages, "stream": True, **self.options}


def _tokens(text: str) -> list[dict[str, Any]]:
    """Small pieces, so that markers arrive cut, as they do from a real engine."""
    return [{"content": text[at : at + 3]} for at in range(0, len(text), 3)]


def _call(**function: str) -> dict[str, Any]:
    return {"tool_calls": [{"index": 0, "function": function}]}


SCENES = (
    Scene(
        "Reasoning and an end token leak into the answer",
        "When is high tide in Oban?",
        _tokens("The table says 14:05.</think>High tide is at 14:05.<|im_end|>"),
    ),
    Scene(
        "A tool call arrives as text, so the agent never runs it",
        "Get the tides for Oban.",
        _tokens(
            "I need the table.<|tool_calls_section_begin|><|tool_call_begin|>functions.tide_table:0"
            '<|tool_call_argument_begin|>{"port": "Oban"}<|tool_call_end|><|tool_calls_section_end|>'
        ),
        {"tools": _TOOLS},
    ),
    Scene(
        "A call has no id, the wrong argument types and the wrong finish",
        "Get two days of tides for port 372.",
        [_call(name="tide_table"), _call(arguments='{"port": 37'), _call(arguments='2, "days": "2"}')],
        {"tools": _TOOLS},
    ),
    Scene(
        "A JSON answer comes in a fence, with chatter after it",
        "Give high tide as JSON.",
        _tokens('```json\n{"high": "14:05"}\n```\nHope that helps!'),
        {"response_format": {"type": "json_object"}, "thinking": {"type": "disabled"}},
    ),
)
