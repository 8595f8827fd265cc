"""Turns the client's request into that of a second try, before the rewrites."""

from collections.abc import Sequence

from proxy.catalog.family import Family
from proxy.catalog.target import Target
from proxy.guidance import grammar, tags
from proxy.guidance.fitting import ANY_OBJECT, fit
from proxy.request.changes import SecondTry, SoFar, WantedCall
from proxy.rewrites import constraints
from proxy.rewrites.draft import Draft
from proxy.rewrites.fields import lower_limit
from proxy.rewrites.guided_calls import mark_strict, wants_grammar
from proxy.rewrites.history import text_of
from proxy.rewrites.prefill import can_continue
from proxy.rewrites.thinking import grammar_start, switch_off
from proxy.wire import jsonio
from proxy.wire.jsonio import JsonObject

LONGEST_PINNED = 2000  # characters of a valid call's arguments


def ask_again(draft: Draft, second_try: SecondTry) -> None:
    if second_try.tokens_left is not None:
        draft.body.pop("min_tokens", None)
        lower_limit(draft.body, second_try.tokens_left)
    if second_try.calls:
        _ask_for_calls(draft, second_try.so_far, second_try.calls)
    else:
        _ask_for_answer(draft, second_try.so_far)


def has_call_grammar(family: Family, target: Target) -> bool:
    """Whether one grammar can ask for a row of calls in the family's own markup."""
    dialect = target.dialect
    takes_ours = dialect.takes_structural_tag and not dialect.rewrites_harmony(family)
    return takes_ours and grammar.covers(family, dialect.xgrammar)


def can_forbid_ending(target: Target) -> bool:
    """Whether the engine is known to take `min_tokens`."""
    return target.dialect.owned_by is not None


def _ask_for_answer(draft: Draft, so_far: SoFar | None) -> None:
    """The turn goes on behind its reasoning, or else starts again with reasoning off."""
    constrained = draft.turn.constraint is not None or draft.turn.forces_call or wants_grammar(draft)
    if so_far and so_far.reasoning and _may_continue(draft, constrained):
        _continue(draft, so_far)
    elif so_far is None or so_far.reasoning or draft.turn.starts_in_reasoning:
        switch_off(draft)
    if can_forbid_ending(draft.target) and not constrained:
        draft.body["min_tokens"] = 1  # a model that ended its turn there would end it there again


def _ask_for_calls(draft: Draft, so_far: SoFar | None, calls: Sequence[WantedCall]) -> None:
    body, turn = draft.body, draft.turn
    constraints.remove_constraint(body)
    turn.constraint = turn.regex = turn.answer_schema = None
    turn.parallel_calls = turn.mends_calls = True
    if body.get("stream"):
        body["stream_options"] = {"include_usage": True}
    if not has_call_grammar(turn.family, draft.target):
        name = turn.named_tool = calls[0].name
        turn.tool_choice = "named" if name else "required"
        body["tool_choice"] = {"type": "function", "function": {"name": name}} if name else "required"
        mark_strict(draft, [name] if name else turn.tools)
        return
    if so_far and any(so_far) and _may_continue(draft, constrained=True):
        _continue(draft, so_far)
    body["response_format"] = {"type": "structural_tag", "format": _row_of(draft, calls)}
    if turn.forces_call:  # engines refuse that beside a constraint
        turn.tool_choice, turn.named_tool, body["tool_choice"] = "auto", None, "auto"


def _row_of(draft: Draft, calls: Sequence[WantedCall]) -> tags.Format:
    """The valid calls come first as they were, or the model would take the first for the one to write."""
    family, xgrammar = draft.turn.family, draft.target.dialect.xgrammar
    separator = family.calls.separator if family.calls and not family.calls.section_open else ""
    parts: list[tags.Format | str] = []
    for call in calls:
        reasoning = "none" if parts else grammar_start(draft)
        names = [call.name] if call.name else draft.turn.tools
        schemas = {name: _schema(draft.turn.tools[name], call.valid_arguments) for name in names}
        one = grammar.Calls(schemas, True, False, reasoning, xgrammar=xgrammar)
        parts += [separator if parts else "", grammar.reply_format(family, one)]
    return tags.sequence(*parts)


def _schema(schema: JsonObject, valid_arguments: str | None) -> JsonObject:
    fitted = None
    if valid_arguments is not None and len(valid_arguments) <= LONGEST_PINNED:
        values = jsonio.loads_text(valid_arguments)
        properties = {key: {"const": value} for key, value in values.items()}
        closed = {"required": list(values), "additionalProperties": False}
        fitted = fit({"type": "object", "properties": properties, **closed})
    fitted = fitted or fit(schema)
    return fitted.schema if fitted else ANY_OBJECT


def _may_continue(draft: Draft, constrained: bool) -> bool:
    turn, target = draft.turn, draft.target
    # Reasoning that is a framed message has no closing tag to write.
    if turn.family.channels or not can_continue(target):
        return False
    # SGLang's reasoning parser holds a grammar back until the model itself writes the closing tag.
    waits = target.splits_reasoning and target.dialect.prefills_after_generation_prompt
    return not (constrained and waits and turn.family.reasons(turn.thinking))


def _continue(draft: Draft, so_far: SoFar) -> None:
    body, turn, dialect = draft.body, draft.turn, draft.target.dialect
    written = turn.family.written(*so_far, in_reasoning=turn.starts_in_reasoning)
    if turn.continues:  # the caller's own message
        message = body["messages"][-1]
        message["content"] = text_of(message) + written
        turn.continues = "content"
        return
    message = {"role": "assistant", "content": so_far.text}
    body["messages"].append(message)
    body["continue_final_message"], body["add_generation_prompt"] = True, False
    turn.continues, turn.resumes = "content", True
    if dialect.prefills_after_generation_prompt:
        message["content"] = written
    elif so_far.reasoning:
        message[dialect.history_reasoning_field] = so_far.reasoning
