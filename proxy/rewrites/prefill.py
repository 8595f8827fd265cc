"""A last assistant message that the model is to continue, and the channel in which it goes on."""

from typing import Literal

from proxy.catalog.family import Span
from proxy.catalog.target import Target
from proxy.rewrites.draft import Draft
from proxy.rewrites.history import text_of
from proxy.wire.fields import assign
from proxy.wire.jsonio import JsonObject

_FIELD = "continue_final_message"


def read_continuation(body: JsonObject, target: Target) -> Literal["reasoning", "content"] | None:
    """None when the model starts a new turn."""
    if not body.get(_FIELD) or not body["messages"] or body["messages"][-1]["role"] != "assistant":
        return None
    if not _takes_field(target):
        return None
    tags, text = target.family.reasoning, text_of(body["messages"][-1])
    return "reasoning" if tags and _opens(text, tags) and tags.close not in text else "content"


def can_continue(target: Target) -> bool:
    """Whether the engine is known to. An unknown one may ignore the field, and start a new turn."""
    return _takes_field(target) and target.dialect.owned_by is not None


def _takes_field(target: Target) -> bool:
    accepted = target.dialect.accepted
    return accepted is None or _FIELD in accepted.chat


def prefill(draft: Draft) -> bool:
    """SGLang puts the message behind the generation prompt. If that opens reasoning, this closes it."""
    turn, tags = draft.turn, draft.target.family.reasoning
    if not (turn.continues and tags and draft.target.dialect.prefills_after_generation_prompt):
        return False
    if turn.resumes:  # the proxy wrote that message for this engine
        return False
    message = draft.body["messages"][-1]
    text = text_of(message)
    if turn.family.starts_in_reasoning(turn.thinking, _follows_result(draft.body["messages"])):
        if _opens(text, tags):
            text = text.lstrip().removeprefix(tags.open)
        else:
            reasoning = message.get("reasoning_content") or message.get("reasoning")
            text = (reasoning if type(reasoning) is str else "") + tags.close + text
    # It continues only a string, and takes a list of parts for a finished turn.
    return assign(message, "content", text)


def _opens(text: str, tags: Span) -> bool:
    return text.lstrip().startswith(tags.open)


def _follows_result(messages: list[JsonObject]) -> bool:
    return len(messages) > 1 and messages[-2]["role"] == "tool"
