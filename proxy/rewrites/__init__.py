"""Check a request, note what the caller asked for, and fit it to the model and the engine.

Both entry points change the given body in place. For any JSON object they return or raise ApiError.
"""

from collections.abc import Collection
from dataclasses import dataclass

from proxy.catalog.target import Target
from proxy.request.options import Options
from proxy.request.turn import Turn
from proxy.rewrites import order
from proxy.rewrites.constraints import read_answer_schema, read_constraint
from proxy.rewrites.draft import Draft
from proxy.rewrites.fields import check_id, new_engine_id, read_body_id, wanted_fields
from proxy.rewrites.history import History, hash_message, read_history
from proxy.rewrites.optional_fields import field_names
from proxy.rewrites.prefill import read_continuation
from proxy.rewrites.thinking import read_switch
from proxy.rewrites.tool_forms import ReplyForms, has_other_forms, refuse_hosted_tools, to_function_tools
from proxy.rewrites.tools import read_tool_choice, read_tools
from proxy.wire.errors import ApiError, bad_field
from proxy.wire.fields import optional, required
from proxy.wire.jsonio import JsonObject

__all__ = ["REWRITE_NAMES", "Prepared", "prepare_chat", "prepare_completion"]

REWRITE_NAMES: tuple[str, ...] = tuple(order.CHAT)


@dataclass(slots=True)
class Prepared:
    body: JsonObject  # for the engine
    rewrites: list[str]  # those that changed something; with none, the caller's own bytes will do
    dropped: list[str]  # meaningful fields that the engine cannot take; the names are the caller's text
    turn: Turn
    stream: bool
    choices: int  # in the reply: n for each prompt
    request_id: str | None  # the body's, else the header's
    response_id: str | None  # the body's only
    engine_id: str | None  # unique, never a prefix of another, and it ends in request_id
    nvext_fields: frozenset[str] = frozenset()  # those that the reply may show
    message_hashes: list[str] | None = None  # of the messages as the caller sent them
    guidance: str | None = None  # what became of the grammar for its calls, if one was due
    reply_forms: ReplyForms | None = None  # set if the request had tools in other forms than functions
    # The media that the engine is sent: each kind, and its place ("earlier", "results" or "newest").
    media: frozenset[tuple[str, str]] = frozenset()
    given: Collection[str] = ()  # the names of the caller's fields
    target: Target | None = None

    @property
    def engine_streams(self) -> bool:
        """For the sake of stop strings, it may although the client does not."""
        return self.stream or (self.turn.stops is not None and self.turn.stops.sends_usage)


def prepare_chat(body: JsonObject, target: Target, config: Options, header_id: str | None) -> Prepared:
    messages = required(body, "messages", list)
    history = read_history(messages)
    hashes = [hash_message(message) for message in messages] if config.enable_message_hash else None
    if config.hosted_tools == "refuse":
        refuse_hosted_tools(body)
    forms = None
    if (history.other_forms or has_other_forms(body)) and "tool_forms" not in config.disable_rewrite:
        forms = to_function_tools(body)
        history = read_history(messages)
    draft = Draft(body, target, _read_turn(body, target, history), history)
    draft.reply_forms = forms
    prepared = _prepare(draft, order.for_chat(draft, tuple(config.disable_rewrite)), config, header_id)
    prepared.message_hashes, prepared.reply_forms, prepared.media = hashes, forms, draft.media
    return prepared


def prepare_completion(body: JsonObject, target: Target, config: Options, header_id: str | None) -> Prepared:
    turn = Turn(target.family)
    turn.constraint, turn.regex = read_constraint(body)
    steps = order.for_completion(tuple(config.disable_rewrite))
    prepared = _prepare(Draft(body, target, turn, History()), steps, config, header_id)
    prompt = body.get("prompt")
    if isinstance(prompt, list) and prompt and isinstance(prompt[0], str | list):  # a batch, not token ids
        prepared.choices *= len(prompt)
    return prepared


def _read_turn(body: JsonObject, target: Target, history: History) -> Turn:
    offered = optional(body, "tools", list)
    tools = read_tools(offered, "tools") if offered else {}
    for param, declared in history.declared_tools:
        tools |= read_tools(declared, param)
    separate = optional(body, "separate_reasoning", bool) is not False
    turn = Turn(target.family, tools)  # keywords would cost twice as much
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
    read_tool_choice(body, turn)
    turn.constraint, turn.regex = read_constraint(body)
    if turn.constraint == "json":
        turn.answer_schema = read_answer_schema(body)
    return turn


def _prepare(draft: Draft, steps: order.Steps, config: Options, header_id: str | None) -> Prepared:
    body = draft.body
    stream, choices = optional(body, "stream", bool), optional(body, "n", int)
    if choices is not None and choices < 1:
        raise bad_field("n", "must be at least 1")
    body_id = read_body_id(body, draft.target.dialect)
    request_id = body_id or check_id(header_id, "X-Request-Id")
    draft.engine_id = new_engine_id(request_id) if request_id else None
    draft.given = field_names(body)
    draft.nvext_fields = wanted_fields(body)
    draft.guided_calls, draft.disabled_fixers = config.guided_calls, config.disable_fixer
    try:
        applied = [name for name, rewrite in steps if rewrite(draft)]
    except RecursionError:
        raise ApiError(400, "The request is nested too deeply.", code="invalid_value") from None
    dropped = list(dict.fromkeys(draft.dropped)) if draft.dropped else []
    prepared = Prepared(
        body, applied, dropped, draft.turn, bool(stream), choices or 1, request_id, body_id, draft.engine_id
    )
    prepared.nvext_fields, prepared.guidance = draft.nvext_fields, draft.guidance
    prepared.given, prepared.target = draft.given, draft.target
    return prepared
