"""One way to render a conversation, whether the template is here or in the engine."""

from dataclasses import dataclass
from typing import Protocol

from proxy.wire.jsonio import JsonObject

# In `options`, False ends the text with the last message. Every other option is a template kwarg.
OPENS_REPLY = "add_generation_prompt"

QUESTION = "Which way is north"
ASKED: JsonObject = {"role": "user", "content": QUESTION}


@dataclass(frozen=True)
class Refused:
    reason: str


class Render(Protocol):
    def __call__(
        self, messages: list[JsonObject], tools: list[JsonObject], options: JsonObject
    ) -> str | Refused:
        """Messages and tools have the Chat API's shape. It blocks."""


def chat_body(messages: list[JsonObject], tools: list[JsonObject], options: JsonObject) -> JsonObject:
    """The arguments of Render as a Chat request."""
    body: JsonObject = {"messages": messages}
    if tools:
        body["tools"] = tools
    if OPENS_REPLY in options:
        body[OPENS_REPLY] = options[OPENS_REPLY]
    if kwargs := {key: value for key, value in options.items() if key != OPENS_REPLY}:
        body["chat_template_kwargs"] = kwargs
    return body
