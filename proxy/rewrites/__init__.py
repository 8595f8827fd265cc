"""Check a request, note what the caller asked for, and fit it to the model and the engine.

Both entry points change the given body in place. For any JSON object they return or raise ApiError.
"""

from proxy.catalog.target import Target
from proxy.request.changes import NO_CHANGES, Changes
from proxy.request.options import Options
from proxy.request.turn import Turn
from proxy.rewrites import order, tool_forms
from proxy.rewrites.constraints import read_constraint
from proxy.rewrites.draft import Draft
from proxy.rewrites.fields import check_id, new_engine_id, read_body_id, wanted_fields
from proxy.rewrites.history import History, hash_message, read_history
from proxy.rewrites.optional_fields import field_names, is_switch_refused
from proxy.rewrites.prefill import read_continuation
from proxy.rewrites.second_try import ask_again
from proxy.rewrites.stored_reasoning import restore_reasoning
from proxy.rewrites.thinking import read_switch
from proxy.rewrites.tools import read_tool_choice, read_tools
from proxy.wire.errors import ApiError, bad_field
from proxy.wire.fields import optional, required
from proxy.wire.jsonio import JsonObject

_NO_HISTORY = History()


def prepare_chat(
    body: JsonObject,
    target: Target,
    config: Options,
    header_id: str | None,
    changes: Changes = NO_CHANGES,
    reports: list[JsonObject] | None = None,
) -> Draft:
    messages = required(body, "messages", list)
    history = read_history(messages)
    hashes = [hash_message(message) for message in messages] if config.enable_message_hash else None
    forms = None
    if history.other_forms or not tool_forms.FIELDS.isdisjoint(body):
        if config.hosted_tools == "refuse":
            tool_forms.refuse_hosted_tools(body)
        has_other_forms = history.other_forms or tool_forms.has_other_forms(body)
        if has_other_forms and "tool_forms" not in config.disable_rewrite:
            forms = tool_forms.to_function_tools(body)
            history = read_history(messages)
    draft = Draft(body, target, _read_turn(body, target, history), history, config, changes)
    draft.message_hashes, draft.reply_forms, draft.reports = hashes, forms, reports
    if forms:
        draft.turn.ruled_out, draft.turn.custom_tools = forms.ruled_out, forms.custom_tools
    if changes.recall and (history.calls or draft.turn.allows_calls):
        restore_reasoning(draft, changes.recall)
    _read_request(draft, header_id)
    return _rewrite(draft, order.for_chat(draft))


def prepare_completion(
    body: JsonObject, target: Target, config: Options, header_id: str | None, changes: Changes = NO_CHANGES
) -> Draft:
    turn = Turn(target.family)
    read_constraint(body, turn)
    draft = Draft(body, target, turn, _NO_HISTORY, config, changes)
    _read_request(draft, header_id)
    prompt = body.get("prompt")
    if isinstance(prompt, list) and prompt and isinstance(prompt[0], str | list):  # a batch, not token ids
        draft.choices *= len(prompt)
    return _rewrite(draft, order.for_completion(draft))


def _read_turn(body: JsonObject, target: Target, history: History) -> Turn:
    offered = optional(body, "tools", list)
    strict: set[str] = set()
    tools = read_tools(offered, "tools", strict) if offered else {}
    for param, declared in history.declared_tools:
        tools |= read_tools(declared, param, strict)
    separate = optional(body, "separate_reasoning", bool) is not False
    turn = Turn(target.family, tools)  # keywords would cost twice as much
    turn.strict_tools = strict
    turn.parallel_calls = optional(body, "parallel_tool_calls", bool) is not False
    turn.prior_calls = len(history.calls)
    turn.after_results = bool(body["messages"]) and body["messages"][-1]["role"] == "tool"
    turn.thinking = read_switch(body, target.family)
    turn.continues = read_continuation(body, target)
    turn.separate_reasoning = separate
    turn.include_reasoning = optional(body, "include_reasoning", bool) is not False
    if separate or not target.dialect.reads_separate_reasoning:
        turn.engine_splits_reasoning = target.splits_reasoning
    turn.engine_parses_calls = target.parses_calls
    if stop := body.get("stop"):
        stops = stop if type(stop) is list else [stop]
        turn.stop_strings = tuple(s for s in stops if type(s) is str and s not in target.family.leaks)
    read_tool_choice(body, turn)
    read_constraint(body, turn)
    return turn


def _read_request(draft: Draft, header_id: str | None) -> None:
    body = draft.body
    stream, choices = optional(body, "stream", bool), optional(body, "n", int)
    if choices is not None and choices < 1:
        raise bad_field("n", "must be at least 1")
    draft.stream, draft.choices = bool(stream), choices or 1
    draft.response_id = read_body_id(body, draft.target.dialect)
    draft.request_id = draft.response_id or check_id(header_id, "X-Request-Id")
    draft.engine_id = new_engine_id(draft.request_id) if draft.request_id else None
    draft.given = field_names(body)
    draft.nvext_fields = wanted_fields(body)
    _apply_changes(draft)


def _apply_changes(draft: Draft) -> None:
    if draft.changes.second_try:
        ask_again(draft, draft.changes.second_try)
        draft.history = read_history(draft.body["messages"])
        draft.rewrites.append("second_try")
    if (draft.changes.refused_fields or draft.target.unknown_fields) and is_switch_refused(draft):
        draft.turn.thinking = None
    if draft.changes.without_stream:
        draft.body["stream"] = False
        draft.body.pop("stream_options", None)
        draft.rewrites.append("no_stream")


def too_deep() -> ApiError:
    return ApiError(400, "The request is nested too deeply.", code="invalid_value")


def _rewrite(draft: Draft, steps: order.Steps) -> Draft:
    try:
        draft.rewrites += [name for name, rewrite in steps if rewrite(draft)]
    except RecursionError:
        raise too_deep() from None
    if draft.dropped:
        draft.dropped = list(dict.fromkeys(draft.dropped))
    draft.history = _NO_HISTORY  # it would keep the parsed messages alive
    return draft
