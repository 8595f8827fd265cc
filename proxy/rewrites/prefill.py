"""A last assistant message that the model is to continue, and the channel in which it goes on."""

from typing import Literal

from proxy.catalog.family import Span
from proxy.catalog.target import Target
from proxy.rewrites.draft import Draft
from proxy.rewrites.history import reasoning_of, text_of
from proxy.wire.errors import bad_field
from proxy.wire.fields import assign, put
from proxy.wire.jsonio import JsonObject

_FIELD = "continue_final_message"
_NEW_TURN = (
    "(a prefill) is not possible with this model on this engine, which would start a new turn."
    " End the conversation with a user's message"
)


def read_continuation(body: JsonObject, target: Target) -> Literal["reasoning", "content"] | None:
    """None when the model starts a new turn."""
    if not body.get(_FIELD) or not body["messages"] or body["messages"][-1]["role"] != "assistant":
        return None
    if not _can_prefill(target):
        raise bad_field(_FIELD, _NEW_TURN)
    tags, text = target.family.reasoning, text_of(body["messages"][-1])
    return "reasoning" if tags and _opens(text, tags) and tags.close not in text else "content"


def can_continue(target: Target) -> bool:
    """Whether a second try is known to go on behind the reasoning that the first one wrote.

    An unknown engine may ignore the field, and TensorRT-LLM's way has never been run.
    """
    dialect = target.dialect
    if dialect.owned_by is None or dialect.accepted or not _can_prefill(target):
        return False
    needs_template = dialect.renders_prompt and not dialect.prefills_after_generation_prompt
    return not (needs_template and "continued-reasoning" in target.family.mishandles)


def _can_prefill(target: Target) -> bool:
    return target.dialect.cannot_continue.isdisjoint((target.family.name, target.family.prompt))


def prefill(draft: Draft) -> bool:
    """SGLang puts the message behind the generation prompt. If that opens reasoning, this closes it.

    TensorRT-LLM has no such field, but hands its template's kwargs to the function that has it.
    """
    turn, tags = draft.turn, draft.target.family.reasoning
    if turn.continues and draft.target.dialect.accepted:
        draft.body["add_generation_prompt"] = False
        put(draft.body, ("chat_template_kwargs", _FIELD), draft.body.pop(_FIELD))
        return True
    if not (turn.continues and tags and draft.target.dialect.prefills_after_generation_prompt):
        return False
    if turn.resumes:  # the proxy wrote that message for this engine
        return False
    *earlier, message = draft.body["messages"]
    text, follows_result = text_of(message), bool(earlier) and earlier[-1]["role"] == "tool"
    if turn.family.starts_in_reasoning(turn.thinking, follows_result):
        if _opens(text, tags):
            text = text.lstrip().removeprefix(tags.open)
        else:
            text = reasoning_of(message) + tags.close + text
    # It continues only a string, and takes a list of parts for a finished turn.
    return assign(message, "content", text)


def _opens(text: str, tags: Span) -> bool:
    return text.lstrip().startswith(tags.open)
