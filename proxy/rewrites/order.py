"""Every rewrite, by the name that --disable-rewrite takes, in the order in which they run."""

from functools import lru_cache, partial
from itertools import compress

from proxy.catalog.request_fields import names
from proxy.rewrites import constraints, fields, fitting, messages, prefill, strict, thinking, tools
from proxy.rewrites.draft import Draft, Rewrite
from proxy.rewrites.guided_calls import guided_calls
from proxy.rewrites.media import media
from proxy.rewrites.optional_fields import refused_fields
from proxy.rewrites.stop_strings import stop_strings

# What the model and its template need, whichever engine runs them.
_FOR_THE_MODEL: dict[str, Rewrite] = {
    "tool_forms": lambda draft: draft.reply_forms is not None,  # made before the tools could be read
    "reasoning_parts": messages.reasoning_parts,
    "media": media,
    "empty_tools": tools.empty_tools,
    "tool_descriptions": tools.tool_descriptions,
    "empty_calls": fitting.empty_calls,
    "empty_reply": fitting.empty_reply,
    "result_ids": fitting.result_ids,
    "result_order": fitting.result_order,
    "call_ids": messages.call_ids,
    "tool_names": messages.tool_names,
    "call_arguments": messages.call_arguments,
    "null_content": messages.null_content,
    "preambles": messages.preambles,
    "image_urls": messages.image_urls,
    "after_results": fitting.after_results,
    "text_parts": fitting.text_parts,
    "system_messages": messages.system_messages,
    "split_results": fitting.split_results,
    "late_system": fitting.late_system,
    "past_calls": fitting.past_calls,
    "lone_results": fitting.lone_results,
    "user_after_result": fitting.user_after_result,
    "first_user": fitting.first_user,
    "repeated_roles": fitting.repeated_roles,
    "plain_replies": fitting.plain_replies,
    "split_calls": fitting.split_calls,
    "keep_reasoning": messages.keep_reasoning,
    "thinking": thinking.thinking,
    "answer_schema": constraints.answer_schema,
    "eos_ids": fields.eos_ids,
    "token_limit": fields.token_limit,
}

# The engine's spelling. The last two remove fields, so they must see what the others added.
_FOR_THE_ENGINE: dict[str, Rewrite] = {
    "request_id": fields.request_id,
    "history_reasoning": messages.history_reasoning,
    "prefill": prefill.prefill,
    "thinking_budget": thinking.thinking_budget,
    "template_kwargs": thinking.template_kwargs,
    "reasoning_effort": thinking.reasoning_effort,
    "include_reasoning": thinking.include_reasoning,
    "special_tokens": fields.special_tokens,
    "regex": constraints.regex,
    "constraints": constraints.constraints,
    "null_required": tools.null_required,
    "tool_choice": tools.tool_choice,
    "guided_calls": guided_calls,
    "reasoning_first": thinking.reasoning_first,
    "stop_strings": stop_strings,
    "nvext_fields": fields.nvext_fields,
    "strict_fields": strict.strict_fields,
    "refused_fields": refused_fields,
}

CHAT = _FOR_THE_MODEL | _FOR_THE_ENGINE

_FOR_COMPLETIONS = names("""
    answer_schema eos_ids token_limit request_id regex constraints nvext_fields strict_fields refused_fields
""")
COMPLETION = {name: rewrite for name, rewrite in CHAT.items() if name in _FOR_COMPLETIONS}
COMPLETION["strict_fields"] = partial(strict.strict_fields, chat=False)

# A rewrite in this table is skipped unless the request has one of the things on the left of a row with it:
# a field, a shape that its template mishandles, or one of _PARTS. Skipping only saves time.
_PARTS = ("REPLIES", "PART_LISTS", "LATE_SYSTEM", "TOOLS")
_WORKS_ON = {
    names("REPLIES"): names("""
        empty_calls empty_reply result_ids result_order call_ids tool_names call_arguments null_content
        preambles after_results split_results past_calls lone_results user_after_result plain_replies
        split_calls history_reasoning prefill
    """),
    names("PART_LISTS"): names("reasoning_parts media image_urls text_parts"),
    names("LATE_SYSTEM system"): names("late_system"),
    names("assistant-first no-user"): names("first_user"),
    names("repeated-role"): names("repeated_roles"),
    names("TOOLS"): names("tool_descriptions null_required tool_choice guided_calls reasoning_first"),
    names("tools tool_choice"): names("empty_tools"),
    constraints.FIELDS: names("answer_schema regex constraints reasoning_first"),
    names("thinking enable_thinking reasoning_effort chat_template_kwargs"): names("""
        thinking thinking_budget template_kwargs reasoning_effort
    """),
    names("thinking"): names("keep_reasoning"),
    names("include_reasoning"): names("include_reasoning"),
    names("stop"): names("stop_strings"),
    names("nvext"): names("nvext_fields"),
}
_WATCHED = frozenset[str]().union(*_WORKS_ON)

Steps = list[tuple[str, Rewrite]]


def for_chat(draft: Draft) -> Steps:
    history, faults = draft.history, draft.target.family.mishandles
    parts = history.has_replies, bool(history.part_lists), history.has_late_system, bool(draft.turn.tools)
    return _for_chat(_disabled(draft), _WATCHED.intersection(draft.body), faults, parts)


def for_completion(draft: Draft) -> Steps:
    disabled = _disabled(draft)
    return [step for step in COMPLETION.items() if step[0] not in disabled]


def _disabled(draft: Draft) -> tuple[str, ...]:
    """The off switches hold for what is done unasked, and not for what the engine has just refused."""
    if not (disabled := draft.options.disable_rewrite):
        return ()
    changes = draft.changes
    demanded = {"refused_fields": changes.refused_fields, "token_limit": changes.token_limit is not None}
    return tuple(name for name in disabled if not demanded.get(name))


@lru_cache(maxsize=256)
def _for_chat(
    disabled: tuple[str, ...], fields: frozenset[str], faults: tuple[str, ...], parts: tuple[bool, ...]
) -> Steps:
    has = {*fields, *faults, *compress(_PARTS, parts)}
    due = {name for things, rewrites in _WORKS_ON.items() if things & has for name in rewrites}
    skipped = set[str]().union(*_WORKS_ON.values()) - due
    return [step for step in CHAT.items() if step[0] not in skipped and step[0] not in disabled]
