"""The many ways to ask for reasoning, and the switch, effort and budget that the model is sent for them.

`Turn.thinking` is read once, from the request, and what is sent never disagrees with it.
"""

from typing import Any

from proxy.catalog.detection import matching
from proxy.catalog.dialects import TRTLLM
from proxy.catalog.family import COMMON_SWITCHES, EFFORT, EFFORT_ALIASES, EFFORTS, Family, Switch, Thinking
from proxy.guidance import grammar, tags
from proxy.rewrites import constraints
from proxy.rewrites.draft import Draft
from proxy.rewrites.optional_fields import KWARGS, READ_KWARGS, leave_out
from proxy.wire.errors import bad_field
from proxy.wire.fields import assign, optional, put, remove
from proxy.wire.jsonio import JsonObject

_TYPES: dict[str, Thinking] = {"enabled": True, "adaptive": "adaptive", "auto": "adaptive", "disabled": False}
_THINKING_KEYS = ("type", "budget_tokens", "effort", "keep", "clear_thinking")
_NO_EFFORT = ("none", "off")


def read_switch(body: JsonObject, family: Family) -> Thinking:
    """Whether the caller wants reasoning. None leaves it to the template."""
    switch = family.switch
    asked = _read_top_level_switch(body, switch)
    if kwargs := optional(body, KWARGS, dict):
        if (own := kwargs.get(switch.name)) is not None and type(own) is not bool:
            return _effort_is_on(own, switch) if switch.name == EFFORT else switch.read(own)
        if (meant := switch.read(own)) is not None:
            return meant
        for key in (switch.name, *COMMON_SWITCHES):
            if type(value := kwargs.get(key)) is bool:
                return value
        if asked is None and kwargs.get(EFFORT) in _NO_EFFORT:
            return False
    return True if asked == "adaptive" and switch.value(asked) is None else asked


def _read_top_level_switch(body: JsonObject, switch: Switch) -> Thinking:
    thinking, enabled = body.get("thinking"), optional(body, "enable_thinking", bool)
    effort = _read_effort(body, EFFORT)
    if type(thinking) is bool:
        return thinking
    if thinking is not None and (asked := _read_thinking_object(thinking, switch)) is not None:
        return asked
    if enabled is not None:
        return enabled
    return None if effort is None else _effort_is_on(effort, switch)


def _read_thinking_object(thinking: Any, switch: Switch) -> Thinking:
    if type(thinking) is not dict:
        raise bad_field("thinking", "must be an object or a boolean")
    budget = optional(thinking, "budget_tokens", int, "thinking.")
    if budget is not None and budget < 0:
        raise bad_field("thinking.budget_tokens", "must not be negative")
    effort = _read_effort(thinking, "effort", "thinking.")
    kind = optional(thinking, "type", str, "thinking.")
    if kind is None:
        return None if budget is None and effort is None else _effort_is_on(effort, switch)
    if kind not in _TYPES:
        raise bad_field("thinking.type", 'must be "enabled", "adaptive" or "disabled"')
    return _TYPES[kind]


def _read_effort(source: JsonObject, key: str, parent: str = "") -> Any:
    effort = source.get(key)
    if effort is not None and type(effort) not in (str, int, float):  # SGLang takes a fraction
        raise bad_field(parent + key, "must be a string or a number")
    return effort


def _effort_is_on(effort: Any, switch: Switch) -> Thinking:
    meant = switch.read(effort) if switch.name == EFFORT else None
    return effort not in _NO_EFFORT and (meant is None or meant)


def thinking(draft: Draft) -> bool:
    """`thinking: {type: "disabled"}` becomes the template's own switch."""
    body = draft.body
    if type(options := body.get("thinking")) is dict:
        _move_options(draft, options)
    changed = remove(body, "thinking") | remove(body, "enable_thinking")
    return (draft.turn.thinking is not None and _send_switch(draft)) or changed


def switch_off(draft: Draft) -> None:
    """For a rewritten request, whatever the caller asked. A model that always reasons is left as it is."""
    family = draft.target.family
    if not family.reasons(False):
        draft.turn.thinking = False
        _remove_kwargs(draft.body, [*COMMON_SWITCHES, family.switch.name])
        _send_switch(draft)


def _send_switch(draft: Draft) -> bool:
    body, family, asked = draft.body, draft.target.family, draft.turn.thinking
    switch, changed = family.switch, False
    if not asked and family.reasons(False):  # it cannot stop, so the nearest is its lowest effort
        least = family.efforts_for(draft.target.model or "").get("none")
        changed = least is not None and not draft.turn.continues and put(body, (EFFORT,), least)
        # The prompt would open reasoning all the same, while an engine's parser would stand down.
        if family.starts_in_reasoning(False):
            return _remove_kwargs(body, list(COMMON_SWITCHES)) or changed
    if switch.name == EFFORT:
        return _send_as_effort(draft) or changed
    kwargs = body[KWARGS] = body.get(KWARGS) or {}
    wanted = switch.kwargs(asked)
    if asked and "budget" in switch.name and switch.read(kwargs.get("budget_tokens")) is True:
        wanted[switch.name] = kwargs["budget_tokens"]
    # The caller's own kwargs stay, except for a boolean where the template reads other values.
    if type(own := kwargs.get(switch.name)) is bool and switch.read(own) is None:
        changed = remove(kwargs, switch.name)
    for key, value in wanted.items():
        if kwargs.get(key) is None:
            kwargs[key], changed = value, True
    return changed


def _send_as_effort(draft: Draft) -> bool:
    """The caller's effort stays if the template reads it as the switch that was asked for."""
    body, switch, asked = draft.body, draft.target.family.switch, draft.turn.thinking
    if (body.get(KWARGS) or {}).get(EFFORT) is not None:  # engines differ on which of the two wins
        return remove(body, EFFORT)
    if (effort := body.get(EFFORT)) is not None and _effort_is_on(effort, switch) == asked:
        is_misread = effort in _NO_EFFORT and switch.off and effort not in switch.off
        if not is_misread:
            return False
    value = None if _lacks_switch(draft) else switch.value(asked)
    return remove(body, EFFORT) if value is None else assign(body, EFFORT, value)


def _remove_kwargs(body: JsonObject, names: list[str]) -> bool:
    kwargs = body.get(KWARGS) or {}
    removed = [name for name in names if remove(kwargs, name)]
    if removed and not kwargs:
        del body[KWARGS]
    return bool(removed)


def _lacks_switch(draft: Draft) -> bool:
    pattern = draft.target.family.lacks_switch
    return bool(pattern and matching(pattern, [draft.target.model or ""]))


def _move_options(draft: Draft, options: JsonObject) -> None:
    if options.get("budget_tokens") is not None and draft.turn.thinking:
        put(draft.body, (KWARGS, "budget_tokens"), options["budget_tokens"])
    if options.get("effort") is not None:
        draft.body[EFFORT] = options["effort"]
    draft.dropped += [f"thinking.{key}" for key in options if key not in _THINKING_KEYS]


def thinking_budget(draft: Draft) -> bool:
    """Few templates read the budget, so it also goes to the field that the engine enforces."""
    kwargs, dialect = draft.body.get(KWARGS), draft.target.dialect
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
    kwargs, taken = draft.body.get(KWARGS), draft.target.dialect.template_kwargs
    if type(kwargs) is not dict:
        return False
    own = draft.target.family.switch.name
    if own == EFFORT and draft.target.family.call_ids == "mistral" and draft.target.dialect.renders_prompt:
        taken = frozenset()  # Mistral's encoder has no template
    if taken is None:
        return False
    lost = leave_out(draft, [f"{KWARGS}.{key}" for key in kwargs if key not in taken and key != own])
    # The switch and the budget have gone to the engine's own fields, where it has them.
    draft.dropped += [name for name in lost if name not in READ_KWARGS and name != KWARGS]
    return bool(lost)


def reasoning_effort(draft: Draft) -> bool:
    """An effort that the model or the engine refuses or misreads becomes the nearest that works."""
    body, family = draft.body, draft.target.family
    asked = body.get(EFFORT)
    if asked is None:
        return False
    nearest = family.efforts_for(draft.target.model or "")
    for_model = nearest.get(asked, asked)
    # Engines turn their switches off for "none".
    if _lacks_switch(draft) or (for_model in _NO_EFFORT and family.starts_in_reasoning(False)):
        return remove(body, EFFORT)
    switch = family.switch
    is_own_word = for_model in (*switch.on, *switch.off) and for_model not in (*EFFORTS, *EFFORT_ALIASES)
    if switch.name == EFFORT and is_own_word:  # engines check the field, but not the kwarg
        return put(body, (KWARGS, EFFORT), for_model) | remove(body, EFFORT)
    changed = _effort_needs_kwarg(draft) and put(body, (KWARGS, EFFORT), for_model)
    effort = draft.target.dialect.efforts.get(for_model, for_model)
    if effort is None or (effort != for_model and effort in nearest):
        return remove(body, EFFORT)
    return assign(body, EFFORT, effort) or changed


def _effort_needs_kwarg(draft: Draft) -> bool:
    """TensorRT-LLM keeps the field from a Jinja template, and may refuse a kwarg that is never read."""
    family, dialect = draft.target.family, draft.target.dialect
    if dialect.name != TRTLLM.name or not dialect.renders_prompt or family.prompt == "harmony":
        return False
    is_read = family.switch.name == EFFORT or bool(family.efforts_for(draft.target.model or ""))
    return is_read or dialect.template_kwargs is None or EFFORT in dialect.template_kwargs


def reasoning_first(draft: Draft) -> bool:
    """A constraint binds from the first token, so it becomes a grammar that lets the model reason first."""
    body, turn = draft.body, draft.turn
    found = constraints.find_constraint(body)
    if not (found and must_leave_room(draft) and (answer := _answer_format(found, turn.family))):
        return False
    if turn.constraint == "json":
        turn.answer_format = body.get("response_format")
    constraints.remove_constraint(body)
    whole = grammar.answer_format(turn.family, answer, grammar_start(draft))
    body["response_format"] = {"type": "structural_tag", "format": whole}
    return True


def grammar_start(draft: Draft) -> grammar.Start:
    turn, target = draft.turn, draft.target
    if turn.continues == "content":
        return "none"
    if not turn.starts_in_reasoning:
        return "may_open" if turn.family.reasons(turn.thinking) else "none"
    waits = target.splits_reasoning and target.dialect.grammar_waits_for_reasoning
    return "none" if waits or target.dialect.defers_grammar else "open"


def must_leave_room(draft: Draft) -> bool:
    """Whether a constraint would cut off reasoning that is due, and a grammar can prevent that."""
    turn, target = draft.turn, draft.target
    if draft.changes.without_grammar or not target.dialect.takes_structural_tag:
        return False
    if target.dialect.defers_grammar or target.dialect.rewrites_harmony(turn.family):  # the engine leaves it
        return False
    start = grammar_start(draft)
    # A model that opens its own reasoning answers as well without, unless it was asked to or always does.
    is_wanted = start == "may_open" and bool(turn.thinking or turn.family.channels)
    is_due = start == "open" or (is_wanted and not target.splits_reasoning)
    return is_due and grammar.can_reason_first(turn.family)


def _answer_format(found: constraints.Constraint, family: Family) -> tags.Format | None:
    """None for a constraint that the engine must judge, or that describes the reasoning too."""
    if found.kind in constraints.JSON_KINDS:
        return None if (schema := found.schema) is None else tags.json_value(schema)
    source = found.source if found.kind == "grammar" else found.pattern
    if type(source) is not str:
        return None
    markers = [*(family.reasoning or ()), *(family.markup.ends_reasoning if family.markup else ())]
    markers += family.channels.closers if family.channels else ()
    spelled = source.replace("\\", "")
    if any(marker in spelled for marker in markers):
        return None
    return {"type": "grammar", "grammar": source} if found.kind == "grammar" else tags.regex(source)


def include_reasoning(draft: Draft) -> bool:
    """The fixers hide the reasoning instead of the engine, which would drop a call written inside it."""
    if draft.turn.include_reasoning or not draft.target.dialect.reads_include_reasoning:
        return False
    if "reasoning" in draft.options.disable_fixer:
        return False
    return draft.target.family.has_markers and remove(draft.body, "include_reasoning")
