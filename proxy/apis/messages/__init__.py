"""Anthropic's Messages API: its request as a Chat one."""

from dataclasses import replace
from functools import partial

from proxy.apis.base import Api, MakeEncoder
from proxy.apis.messages.encoder import THREAD_REFUSED, MessagesEncoder, error_body
from proxy.apis.messages.history import read_messages, read_system, read_tools
from proxy.apis.translation import Translation
from proxy.catalog.request_fields import names
from proxy.catalog.target import Target
from proxy.request.changes import Changes
from proxy.request.options import Options
from proxy.rewrites.draft import Draft
from proxy.wire import jsonio
from proxy.wire.errors import ApiError, bad_field
from proxy.wire.fields import objects, optional, required
from proxy.wire.jsonio import JsonObject

_LEFT_OUT = ("safeguards", "fallbacks", "resumption")
# The first row is translated. The others concern only Anthropic's own service.
OWN_FIELDS = names("""
    system max_tokens stop_sequences tools tool_choice thinking output_config output_format mcp_servers
    metadata cache_control service_tier speed inference_geo container context_management diagnostics betas
    billing_policy fallback_credit_token server_timeout_minutes user_profile_id workspace_id
    anthropic_version anthropic_beta thread compaction
""").union(_LEFT_OUT)
_MODES = {"auto": "auto", "none": "none", "any": "required", "tool": "required"}
_THINKING = {"enabled": True, "adaptive": True, "between_tools": True, "disabled": False}


def _begin(
    counting: bool, body: JsonObject, header_id: str | None, target: Target, config: Options, changes: Changes
) -> tuple[Draft, MakeEncoder]:
    out, thinking = Translation(body, OWN_FIELDS, _LEFT_OUT), _wants_thinking(body)
    draft = out.prepare(partial(_read, body, out, target, counting), target, config, header_id, changes)
    draft.turn.answer_is_strict = True  # this API has no other kind of schema
    shown = config.messages_reasoning == "always" if thinking is None else thinking
    # Each other display shows less than the text, and there is nothing less to give.
    omits_text = optional(body.get("thinking") or {}, "display", str, "thinking.") not in (None, "summarized")
    return draft, partial(MessagesEncoder, draft, shows_reasoning=shown, omits_text=omits_text)


def _read(body: JsonObject, out: Translation, target: Target, counting: bool) -> None:
    _refuse_state(body, counting)
    read_tools(optional(body, "tools", list) or [], out)
    if body.get("mcp_servers"):
        out.leave_out_hosted("mcp_servers")
    if body.get("system") is not None:
        read_system(body["system"], "system", out)
    read_messages(required(body, "messages", list), out)
    out.drop_withdrawn_tools()
    _read_tool_choice(body, out)
    if counting:
        out.chat.pop("stream", None)
    else:
        out.limit(required(body, "max_tokens", int), "max_tokens")
    if stops := optional(body, "stop_sequences", list):
        if not all(type(stop) is str and stop for stop in stops):
            raise bad_field("stop_sequences", "must be an array of non-empty strings")
        out.chat["stop"] = stops
    config = optional(body, "output_config", dict) or {}
    if output_format := optional(config, "format", dict, "output_config."):
        out.constrain(output_format, "output_config.format.")
    elif output_format := optional(body, "output_format", dict):  # its name during the beta
        out.constrain(output_format, "output_format.")

    thinking = _wants_thinking(body)
    if _continue_prefill(out) and thinking is None:
        thinking = False  # the answer has begun, so the output cannot start in reasoning
    if thinking is not None:
        given = body.get("thinking") or {}
        kind = "adaptive" if given.get("type") == "adaptive" else "enabled" if thinking else "disabled"
        out.chat["thinking"] = {"type": kind, "budget_tokens": given.get("budget_tokens")}
    if (keeps := _keeps_reasoning(body)) is not None:
        out.chat.setdefault("thinking", {})["clear_thinking"] = not keeps
    # On Chat an effort turns reasoning on, which here is for `thinking` alone to do.
    effort = optional(config, "effort", str, "output_config.")
    if effort and (thinking or target.family.reasons(thinking)):
        out.chat["reasoning_effort"] = effort


def _wants_thinking(body: JsonObject) -> bool | None:
    """None leaves it to the model's template."""
    thinking = optional(body, "thinking", dict)
    if thinking is None:
        return None
    kind = required(thinking, "type", str, "thinking.")
    if kind not in _THINKING:
        raise bad_field("thinking.type", 'must be "enabled", "adaptive" or "disabled"')
    return _THINKING[kind]


def _keeps_reasoning(body: JsonObject) -> bool | None:
    """A template prints the reasoning of the last turn or of all, so a count above one means all."""
    management = optional(body, "context_management", dict) or {}
    edits = optional(management, "edits", list, "context_management.") or []
    for edit, _ in objects(edits, "context_management.edits"):
        if str(edit.get("type")).startswith("clear_thinking") and (keep := edit.get("keep")):
            return type(keep) is not dict or keep.get("value") != 1
    return None


def _refuse_state(body: JsonObject, counting: bool) -> None:
    thread = optional(body, "thread", dict)
    if thread and thread.get("type") != "create":
        message = "This server stores no threads: leave `thread` out, and send the whole conversation."
        raise ApiError(400, message, param="thread", code=THREAD_REFUSED)
    if body.get("compaction") and not counting:
        message = "`compaction` is not supported: ask the model for a summary, and send that as a message."
        raise ApiError(400, message, param="compaction", code="unsupported_parameter")


def _read_tool_choice(body: JsonObject, out: Translation) -> None:
    if (choice := optional(body, "tool_choice", dict)) is None:
        return
    kind = required(choice, "type", str, "tool_choice.")
    if kind not in _MODES:
        raise bad_field("tool_choice.type", 'must be "auto", "any", "tool" or "none"')
    out.choose(_MODES[kind], required(choice, "name", str, "tool_choice.") if kind == "tool" else None)
    if optional(choice, "disable_parallel_tool_use", bool, "tool_choice.") and out.tools:
        out.chat["parallel_tool_calls"] = False


def _continue_prefill(out: Translation) -> bool:
    """A last message from the assistant is the start of the answer."""
    last = out.messages[-1]
    if last["role"] != "assistant" or "tool_calls" in last:
        return False
    if not last["content"] and len(out.messages) > 1:
        out.messages.pop()
        return False
    out.chat["continue_final_message"], out.chat["add_generation_prompt"] = True, False
    return True


def _count_body(count: int) -> bytes:
    return jsonio.dumps({"input_tokens": count})


MESSAGES = Api("messages", partial(_begin, False), error_body, id_headers=("x-request-id", "request-id"))
COUNT_TOKENS = replace(MESSAGES, name="count_tokens", begin=partial(_begin, True), count_body=_count_body)
