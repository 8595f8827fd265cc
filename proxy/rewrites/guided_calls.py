"""The rewrite that asks the engine for valid calls, and says what became of a grammar that was due."""

from collections.abc import Collection

from proxy.guidance import grammar
from proxy.guidance.fitting import ANY_OBJECT, fit, fit_answer
from proxy.rewrites.constraints import remove_constraint
from proxy.rewrites.draft import Draft, Guidance
from proxy.rewrites.thinking import grammar_start
from proxy.wire.fields import assign
from proxy.wire.jsonio import JsonObject


def guided_calls(draft: Draft) -> bool:
    """A forced call becomes part of the grammar, since engines refuse one beside a constraint."""
    turn = draft.turn
    if not _may_guide(draft):
        return False
    names = [turn.named_tool] if turn.named_tool is not None else list(turn.tools)
    due = _due(draft, names)
    answer = _answer_beside_calls(draft)
    if not due and answer is None:
        return False
    if draft.target.dialect.rewrites_harmony(turn.family):
        # Our grammar would bind the final channel, and forbid every call. Its own allows them.
        changed = mark_strict(draft, due or names)
        draft.guidance = "partial" if changed else "left_to_engine"
        return changed
    draft.guidance = _obstacle(draft, answer is not None)
    if draft.guidance:
        return False
    fitted = {name: found for name in due if (found := fit(turn.tools[name]))}
    # A forced call has a schema without this grammar too: the engine's own, or that of `tool_choice`.
    if not (fitted or answer is not None) or (turn.forces_call and len(fitted) < len(due)):
        draft.guidance = "unsupported_schema"
        return False
    is_complete = len(fitted) == len(due) and all(each.complete for each in fitted.values())
    xgrammar = draft.target.dialect.xgrammar
    is_complete &= not due or grammar.covers(turn.family, xgrammar)
    draft.guidance = "guided" if is_complete else "partial"

    calls = grammar.Calls(
        tools={name: fitted[name].schema if name in fitted else ANY_OBJECT for name in names},
        forced=turn.forces_call,
        many=turn.parallel_calls and turn.named_tool is None,
        reasoning=grammar_start(draft),
        answer=answer and fit_answer(answer),
        xgrammar=xgrammar,
    )
    if answer is not None:
        turn.answer_format = draft.body.get("response_format")
        remove_constraint(draft.body)
    draft.body["response_format"] = {
        "type": "structural_tag",
        "format": grammar.reply_format(turn.family, calls),
    }
    if turn.forces_call and draft.body["tool_choice"] != "none":
        draft.body["tool_choice"] = "auto"
    return True


def mark_strict(draft: Draft, names: Collection[str]) -> bool:
    """vLLM's tool parser holds a call to its tool's schema only if the tool is strict."""
    changed = False
    for tool in draft.offered if draft.target.dialect.tools_need_parser and draft.target.parses_calls else ():
        if (function := tool.get("function")) and function["name"] in names:
            changed |= assign(function, "strict", True)
    return changed


def wants_grammar(draft: Draft) -> bool:
    """Whether a tool is due a grammar. It can be asked before the rewrites."""
    return _may_guide(draft) and bool(_due(draft, list(draft.turn.tools)))


def _may_guide(draft: Draft) -> bool:
    is_off = draft.options.guided_calls == "off" or draft.changes.without_grammar
    # A second try for calls brings a grammar of its own.
    return draft.turn.allows_calls and not (is_off or draft.turn.mends_calls)


def _due(draft: Draft, names: list[str]) -> list[str]:
    if draft.options.guided_calls == "always":
        return names
    return [name for name in names if name in draft.turn.strict_tools]


def _answer_beside_calls(draft: Draft) -> JsonObject | None:
    """The caller's schema for the answer, if the model may make calls instead."""
    turn = draft.turn
    if turn.constraint != "json" or turn.forces_call:
        return None
    return turn.answer_schema if draft.target.parses_calls or draft.fixers_read_calls else None


def _obstacle(draft: Draft, has_answer: bool) -> Guidance | None:
    body, turn, target = draft.body, draft.turn, draft.target
    # A prefill may end inside a call.
    if (turn.constraint and not has_answer) or (body.get("continue_final_message") and not turn.resumes):
        return "caller_constraint"
    needs_only_opener = has_answer and turn.family.calls is not None
    if not (needs_only_opener or grammar.covers(turn.family)):
        return "unsupported_profile"
    has_style = needs_only_opener or grammar.covers(turn.family, target.dialect.xgrammar)
    if not (target.dialect.takes_structural_tag and has_style):
        return "unsupported_engine"
    is_other_choice = turn.tool_choice == "auto" and type(body.get("tool_choice")) is dict
    if is_other_choice or (turn.forces_call and (target.parses_calls or not draft.fixers_read_calls)):
        return "left_to_engine"
    # The grammar would make a hosted tool impossible to call.
    return None if all(tool.get("function") for tool in draft.offered) else "unsupported_schema"
