"""The fields that a request can do without: those that the proxy added, and those that it honours itself.

A field's name is its path with dots, such as `chat_template_kwargs.thinking`.
"""

from collections.abc import Collection, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from proxy.catalog.target import Refusal
from proxy.rewrites import constraints
from proxy.wire.jsonio import JsonObject

if TYPE_CHECKING:
    from proxy.rewrites.draft import Draft

KWARGS = "chat_template_kwargs"
STRICT = "tools[].function.strict"

# The proxy honours the first row itself. The second never changes a reply.
NO_LOSS = frozenset(
    {"request_id", "nvext", "parallel_tool_calls", "separate_reasoning", "include_reasoning", STRICT}
    | {"metadata", "store", "service_tier", "prompt_cache_key", "safety_identifier", "cache_control"}
)
# The proxy reads these, and the other APIs' requests are translated to them.
READ_KWARGS = frozenset(f"{KWARGS}.{key}" for key in ("thinking", "enable_thinking", "budget_tokens"))
_EFFORTS = ("none", "off", "minimal", "low", "medium", "high", "xhigh", "ultra", "max")
# Without one of these it would be another request, whoever wrote it.
_ESSENTIAL = constraints.FIELDS | {
    *("model", "messages", "prompt", "tools", "tool_choice", "stream", "stop", "max_tokens"),
    *("max_completion_tokens", "continue_final_message", "add_generation_prompt"),
    *("include_stop_str_in_output", "bootstrap_host", "bootstrap_room"),
}
_GROUPS = (KWARGS, "custom_params")  # objects whose keys are fields in their own right


def field_names(body: JsonObject) -> list[str]:
    """Call it before the rewrites, to know later which fields are the caller's."""
    names = [*body]
    for group in _GROUPS:
        if group in body and type(body[group]) is dict:
            names += [f"{group}.{key}" for key in body[group]]
    return names


def optional_fields(body: JsonObject, given: Collection[str]) -> dict[str, Any]:
    """Each one's value, by name. `given` names the caller's fields."""
    return {
        name: holder[key]
        for name, holder, key in _fields(body)
        if _is_optional(name, holder[key], body, given)
    }


def leave_out(
    body: JsonObject, given: Collection[str], refusals: Iterable[Refusal], dropped: list[str]
) -> bool:
    """Removes the optional fields that were refused, and adds those that meant something to `dropped`."""
    refusals, changed = tuple(refusals), False
    for name, holder, key in list(_fields(body)):
        value = holder[key]
        if any(each.covers(name, value) for each in refusals) and _is_optional(name, value, body, given):
            del holder[key]
            changed = True
            if name not in NO_LOSS and name not in dropped:
                dropped.append(name)
    for group in _GROUPS:
        if body.get(group) == {}:
            del body[group]
            changed = True
    return changed


def refused_fields(draft: "Draft") -> bool:
    """What this engine has refused before is not sent again."""
    refused = draft.target.refused
    return bool(refused) and leave_out(draft.body, draft.given, refused, draft.dropped)


def _fields(body: JsonObject) -> Iterator[tuple[str, JsonObject, str]]:
    """Each field's name, the object that holds it, and its key there."""
    for key, value in body.items():
        if key in _GROUPS and type(value) is dict:
            yield from ((f"{key}.{inner}", value, inner) for inner in value)
        else:
            yield key, body, key
    tools = body.get("tools")
    for tool in tools if type(tools) is list else ():
        if type(tool) is dict and type(function := tool.get("function")) is dict and "strict" in function:
            yield STRICT, function, "strict"


def _is_optional(name: str, value: Any, body: JsonObject, given: Collection[str]) -> bool:
    if name == "reasoning_effort":  # the thinking switch stands in for it, but a misspelt one stays an error
        return value in _EFFORTS
    if name == "stream_options":
        return bool(body.get("stream"))
    return name in NO_LOSS or name in READ_KWARGS or not (name in given or name in _ESSENTIAL)
