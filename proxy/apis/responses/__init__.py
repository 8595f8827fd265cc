"""OpenAI's Responses API: its request as a Chat one."""

from functools import partial

from proxy.apis.base import Api, MakeEncoder
from proxy.apis.chat import error_body
from proxy.apis.responses.encoder import ResponsesEncoder
from proxy.apis.responses.history import read_input
from proxy.apis.responses.stored import Stored
from proxy.apis.responses.tools import Toolbox
from proxy.apis.translation import Translation, text_part
from proxy.catalog.request_fields import names
from proxy.catalog.target import Target
from proxy.request.changes import Changes
from proxy.request.options import Options
from proxy.rewrites.draft import Draft
from proxy.wire import jsonio
from proxy.wire.errors import ApiError
from proxy.wire.fields import optional
from proxy.wire.jsonio import JsonObject

_REFUSED = {
    "conversation": "Use `previous_response_id`, or send the whole conversation in `input`.",
    "background": "Leave it out, and set `stream` to follow a long response.",
    "prompt": "This server stores no prompts: send the text in `instructions`.",
    "moderation": "This server moderates nothing: leave it out, and check the input and the output yourself.",
}
_LEFT_OUT = ("max_tool_calls", "context_management", "multi_agent")
# The first two rows are translated. The others concern only OpenAI's own service.
OWN_FIELDS = names("""
    input instructions max_output_tokens tools tool_choice parallel_tool_calls text reasoning include
    store previous_response_id top_logprobs
    metadata client_metadata truncation service_tier safety_identifier
    prompt_cache_key prompt_cache_retention prompt_cache_options
    access_programs background_options image storage_routing betas
""").union(_REFUSED, _LEFT_OUT)


def _begin(
    body: JsonObject, header_id: str | None, target: Target, config: Options, changes: Changes
) -> tuple[Draft, MakeEncoder]:
    out = Translation(body, OWN_FIELDS, _LEFT_OUT)
    toolbox, stored = Toolbox(out), Stored(body, changes.recall)
    draft = out.prepare(partial(_read, body, out, toolbox, stored), target, config, header_id, changes)
    draft.turn.custom_tools = toolbox.custom_names()
    return draft, partial(ResponsesEncoder, body, toolbox, stored, draft)


def _read(body: JsonObject, out: Translation, toolbox: Toolbox, stored: Stored) -> None:
    for key, advice in _REFUSED.items():
        if body.get(key):
            message = f"`{key}` is not supported. {advice}"
            raise ApiError(400, message, param=key, code="unsupported_parameter")
    if instructions := optional(body, "instructions", str):
        out.instruct([text_part(instructions)])
    toolbox.add(optional(body, "tools", list) or [], "tools")
    _read_settings(body, "", out)
    for update, path in read_input(body.get("input"), out, toolbox, stored):
        _read_settings(update, path, out)
    toolbox.drop_withdrawn()
    toolbox.choose(body.get("tool_choice"))
    if optional(body, "parallel_tool_calls", bool) is False and out.tools:
        out.chat["parallel_tool_calls"] = False
    out.limit(optional(body, "max_output_tokens", int), "max_output_tokens")
    included, top_count = optional(body, "include", list) or (), optional(body, "top_logprobs", int)
    if top_count or "message.output_text.logprobs" in included:
        out.chat |= {"logprobs": True, "top_logprobs": top_count or 0}


def _read_settings(source: JsonObject, path: str, out: Translation) -> None:
    """Those of the request, which a configuration_update item may change."""
    if text_format := optional(optional(source, "text", dict, path) or {}, "format", dict, f"{path}text."):
        if path:
            out.chat.pop("response_format", None)
        out.constrain(text_format, f"{path}text.format.")
    reasoning = optional(source, "reasoning", dict, path) or {}
    if effort := optional(reasoning, "effort", str, f"{path}reasoning."):
        out.chat["reasoning_effort"] = effort


def _count_body(count: int) -> bytes:
    return jsonio.dumps({"object": "response.input_tokens", "input_tokens": count})


RESPONSES = Api("responses", _begin, error_body)
INPUT_TOKENS = Api("input_tokens", _begin, error_body, count_body=_count_body)
