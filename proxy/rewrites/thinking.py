"""The many ways to ask for reasoning, and the two switches that templates read."""

from typing import Any

from proxy.catalog.detection import matching
from proxy.catalog.family import Family
from proxy.rewrites.draft import Draft
from proxy.rewrites.optional_fields import READ_KWARGS, leave_out
from proxy.wire.errors import bad_field
from proxy.wire.fields import assign, optional, put, remove
from proxy.wire.jsonio import JsonObject

_KWARGS = "chat_template_kwargs"
_SWITCHES = ("thinking", "enable_thinking")  # Kimi and DeepSeek read the first, Qwen and GLM the second
_TYPES = {"enabled": True, "adaptive": True, "auto": True, "disabled": False}
_THINKING_KEYS = ("type", "budget_tokens", "effort", "keep")


def read_switch(body: JsonObject, family: Family) -> bool | None:
    """Whether the caller wants reasoning. None leaves it to the template."""
    asked = _read_top_level_switch(body)
    if kwargs := optional(body, _KWARGS, dict):
        for key in (family.switch, *_SWITCHES):
            if type(switch := kwargs.get(key)) is bool:
                return switch
    return asked


def _read_top_level_switch(body: JsonObject) -> bool | None:
    thinking, enabled = body.get("thinking"), optional(body, "enable_thinking", bool)
    effort = _read_effort(body, "reasoning_effort")
    if type(thinking) is bool:
        return thinking
    if thinking is not None and (switch := _read_thinking_object(thinking)) is not None:
        return switch
    if enabled is not None:
        return enabled
    return None if effort is None else _effort_is_on(effort)


def _read_thinking_object(thinking: Any) -> bool | None:
    if type(thinking) is not dict:
        raise bad_field("thinking", "must be an object or a boolean")
    budget = optional(thinking, "budget_tokens", int, "thinking.")
    if budget is not None and budget < 0:
        raise bad_field("thinking.budget_tokens", "must not be negative")
    effort = _read_effort(thinking, "effort", "thinking.")
    kind = optional(thinking, "type", str, "thinking.")
    if kind is None:
        return None if budget is None and effort is None else _effort_is_on(effort)
    if kind not in _TYPES:
        raise bad_field("thinking.type", 'must be "enabled", "adaptive" or "disabled"')
    return _TYPES[kind]


def _read_effort(source: JsonObject, key: str, parent: str = "") -> Any:
    effort = source.get(key)
    if effort is not None and type(effort) not in (str, int, float):  # SGLang takes a fraction
        raise bad_field(parent + key, "must be a string or a number")
    return effort


def _effort_is_on(effort: Any) -> bool:
    return effort not in ("none", "off")


def thinking(draft: Draft) -> bool:
    """`thinking: {type: "disabled"}` becomes both template switches. The caller's own kwargs stay."""
    body, switch = draft.body, draft.turn.thinking
    if type(options := body.get("thinking")) is dict:
        _move_options(draft, options)
    changed = remove(body, "thinking") | remove(body, "enable_thinking")
    own = draft.target.family.switch
    if switch is None:
        return changed
    if own == "reasoning_effort":  # Mistral's encoder takes no kwargs, and is off by default
        return (switch and not _lacks_switch(draft) and put(body, (own,), "high")) or changed
    kwargs = body[_KWARGS] = body.get(_KWARGS) or {}
    for key in (*_SWITCHES, own):
        if kwargs.get(key) is None:
            kwargs[key], changed = switch, True
    return changed


def switch_off(draft: Draft) -> None:
    """For a rewritten request, whatever the caller asked. A model that always reasons is left as it is."""
    family = draft.target.family
    if family.reasons(False):
        return
    draft.turn.thinking = False
    if family.switch == "reasoning_effort":
        remove(draft.body, "reasoning_effort")
    else:
        draft.body[_KWARGS] = (draft.body.get(_KWARGS) or {}) | dict.fromkeys(
            (*_SWITCHES, family.switch), False
        )


def _lacks_switch(draft: Draft) -> bool:
    pattern = draft.target.family.lacks_switch
    return bool(pattern and matching(pattern, [draft.target.model or ""]))


def _move_options(draft: Draft, options: JsonObject) -> None:
    if options.get("budget_tokens") is not None and draft.turn.thinking:
        put(draft.body, (_KWARGS, "budget_tokens"), options["budget_tokens"])
    if options.get("effort") is not None:
        draft.body["reasoning_effort"] = options["effort"]
    if options.get("keep") == "all":  # Moonshot's name for it
        put(draft.body, (_KWARGS, "preserve_thinking"), True)
    draft.dropped += [f"thinking.{key}" for key in options if key not in _THINKING_KEYS]


def thinking_budget(draft: Draft) -> bool:
    """Few templates read the budget, so it also goes to the field that the engine enforces."""
    kwargs, dialect = draft.body.get(_KWARGS), draft.target.dialect
    if not kwargs or type(budget := kwargs.get("budget_tokens")) is not int or draft.turn.thinking is False:
        return False
    family = draft.target.family
    never_reasons = family.has_markers and not family.reasons(True)  # so no reasoning parser was launched
    has_parser = draft.target.splits_reasoning and not never_reasons
    if dialect.budget_path is None or (dialect.budget_needs_parser and not has_parser):
        return False
    if family.prompt == "harmony" and not dialect.budget_in_harmony:
        return False
    return put(draft.body, dialect.budget_path, budget)


def template_kwargs(draft: Draft) -> bool:
    """Where a kwarg that the template never reads is an error, only the caller's own unknown ones stay."""
    kwargs, taken = draft.body.get(_KWARGS), draft.target.dialect.template_kwargs
    if type(kwargs) is not dict:
        return False
    own = draft.target.family.switch
    if own == "reasoning_effort" and draft.target.dialect.renders_prompt:
        taken = frozenset()  # Mistral's encoder has no template
    if taken is None:
        return False
    lost = leave_out(draft, [f"{_KWARGS}.{key}" for key in kwargs if key not in taken and key != own])
    # The switch and the budget have gone to the engine's own fields, where it has them.
    draft.dropped += [name for name in lost if name not in READ_KWARGS and name != _KWARGS]
    return bool(lost)


def reasoning_effort(draft: Draft) -> bool:
    """An effort that the model or the engine refuses becomes the nearest that they take."""
    asked = draft.body.get("reasoning_effort")
    if asked is None:
        return False
    refused = draft.target.family.efforts_for(draft.target.model or "")
    for_model = refused.get(asked, asked)
    effort = draft.target.dialect.efforts.get(for_model, for_model)
    if effort is None or (effort != for_model and effort in refused) or _lacks_switch(draft):
        return remove(draft.body, "reasoning_effort")
    return assign(draft.body, "reasoning_effort", effort)


def include_reasoning(draft: Draft) -> bool:
    """The fixers hide the reasoning instead of the engine, which would drop a call written inside it."""
    if draft.turn.include_reasoning or not draft.target.dialect.reads_include_reasoning:
        return False
    if "reasoning" in draft.options.disable_fixer:
        return False
    return draft.target.family.has_markers and remove(draft.body, "include_reasoning")
