"""Every rewrite, by the name that --disable-rewrite takes, in the order in which they run."""

from functools import lru_cache
from itertools import compress

from proxy.rewrites import constraints, fields, fitting, messages, prefill, strict, thinking, tools
from proxy.rewrites.constraints import answer_schema
from proxy.rewrites.draft import Draft, Rewrite
from proxy.rewrites.guided_calls import guided_calls
from proxy.rewrites.media import media
from proxy.rewrites.optional_fields import refused_fields
from proxy.rewrites.stop_strings import stop_strings
from proxy.rewrites.tools import null_required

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
    "answer_schema": answer_schema,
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
    "null_required": null_required,
    "tool_choice": tools.tool_choice,
    "guided_calls": guided_calls,
    "reasoning_first": thinking.reasoning_first,
    "stop_strings": stop_strings,
    "nvext_fields": fields.nvext_fields,
    "strict_fields": strict.strict_chat,
    "refused_fields": refused_fields,
}

CHAT = _FOR_THE_MODEL | _FOR_THE_ENGINE

COMPLETION = {
    name: CHAT[name]
    for name in (
        "answer_schema",
        "eos_ids",
        "token_limit",
        "request_id",
        "regex",
        "constraints",
        "nvext_fields",
    )
} | {
    "strict_fields": strict.strict_completion,
    "refused_fields": refused_fields,
}

# Each set works only on a part that a request may lack, and is then skipped. A rewrite need not be in one.
_ON_REPLIES = frozenset(
    {"empty_calls", "empty_reply", "result_ids", "call_ids", "tool_names", "call_arguments", "null_content"}
    | {"preambles", "split_results", "past_calls", "lone_results", "user_after_result", "history_reasoning"}
    | {"result_order", "plain_replies", "split_calls", "prefill"}
)
_ON_PARTS = frozenset({"reasoning_parts", "media", "image_urls", "text_parts"})
_ON_TOOLS = frozenset({"tool_descriptions", "null_required", "tool_choice", "guided_calls"})
_ON_CONSTRAINTS = frozenset({"answer_schema", "regex", "constraints"})

Steps = tuple[tuple[str, Rewrite], ...]


def for_chat(draft: Draft) -> Steps:
    history, turn = draft.history, draft.turn
    lacks = (not history.has_replies, not history.part_lists, not turn.tools, not turn.constraint)
    return _for_chat(_disabled(draft), lacks)


def for_completion(draft: Draft) -> Steps:
    return _for_completion(_disabled(draft))


def _disabled(draft: Draft) -> tuple[str, ...]:
    """The off switches hold for what is done unasked, and not for what the engine has just refused."""
    disabled, changes = tuple(draft.options.disable_rewrite), draft.changes
    if disabled and changes.refused_fields:
        disabled = tuple(name for name in disabled if name != "refused_fields")
    if disabled and changes.token_limit is not None:
        disabled = tuple(name for name in disabled if name != "token_limit")
    return disabled


@lru_cache(maxsize=256)
def _for_chat(disabled: tuple[str, ...], lacks: tuple[bool, ...]) -> Steps:
    sets = compress((_ON_REPLIES, _ON_PARTS, _ON_TOOLS, _ON_CONSTRAINTS), lacks)
    skipped = set(disabled).union(*sets)
    return tuple(step for step in CHAT.items() if step[0] not in skipped)


@lru_cache(maxsize=64)
def _for_completion(disabled: tuple[str, ...]) -> Steps:
    return tuple(step for step in COMPLETION.items() if step[0] not in disabled)
