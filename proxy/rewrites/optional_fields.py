"""The fields that a request can do without: those that the proxy added, and those that it honours itself.

A field's name is its path with dots, such as `chat_template_kwargs.thinking`. The name of an object
stands for all the fields in it.
"""

from collections.abc import Collection, Iterator
from typing import Any

from proxy.catalog.family import COMMON_SWITCHES, EFFORT, EFFORT_ALIASES, EFFORTS
from proxy.catalog.request_fields import HINTS
from proxy.rewrites import constraints
from proxy.rewrites.draft import Draft
from proxy.wire.jsonio import JsonObject

KWARGS = "chat_template_kwargs"
STRICT = "tools[].function.strict"
RESTORED = "messages[].reasoning_content"  # only where it comes from the store

# The hints, and what the proxy honours itself. An engine's refusal of a seed is the caller's to hear.
NO_LOSS = (HINTS - {"seed"}).union(
    ("request_id", "nvext", "parallel_tool_calls", "separate_reasoning", "include_reasoning", STRICT)
)
# The proxy reads these, and the other APIs' requests are translated to them.
READ_KWARGS = frozenset(f"{KWARGS}.{key}" for key in (*COMMON_SWITCHES, "budget_tokens"))
# Without one of these it would be another request, whoever wrote it.
_ESSENTIAL = constraints.FIELDS | {
    *("model", "messages", "prompt", "tools", "tool_choice", "stream", "stop", "max_tokens"),
    *("max_completion_tokens", "continue_final_message", "add_generation_prompt"),
    *("include_stop_str_in_output", "bootstrap_host", "bootstrap_room", f"{KWARGS}.continue_final_message"),
}
_GROUPS = (KWARGS, "custom_params")  # objects whose keys are fields in their own right


def field_names(body: JsonObject) -> list[str]:
    """Call it before the rewrites, to know later which fields are the caller's."""
    names = [*body]
    for group in _GROUPS:
        if group in body and type(body[group]) is dict:
            names += [f"{group}.{key}" for key in body[group]]
    return names


def optional_fields(draft: Draft) -> list[str]:
    names = [name for name, holder, key in _fields(draft.body) if _is_optional(name, holder[key], draft)]
    return [*names, RESTORED] if "stored_reasoning" in draft.rewrites else names


def leave_out(draft: Draft, names: Collection[str]) -> list[str]:
    """Removes those of these fields that are optional, and lists them."""
    body, removed = draft.body, []
    for name, holder, key in list(_fields(body)):
        if _is_among(name, names) and _is_optional(name, holder[key], draft):
            del holder[key]
            removed.append(name)
    for group in _GROUPS:
        if body.get(group) == {}:
            del body[group]
            removed.append(group)
    return removed


def refused_fields(draft: Draft) -> bool:
    """What the engine refused of this request, and what the proxy added although the engine lacks it."""
    refused, unknown = draft.changes.refused_fields, draft.target.unknown_fields
    if not (refused or unknown):
        return False
    added = {name for name, _, _ in _fields(draft.body) if _is_among(name, unknown)}.difference(draft.given)
    removed = leave_out(draft, refused | added)
    draft.dropped += [name for name in removed if name not in NO_LOSS and name not in _GROUPS]
    return bool(removed)


def is_switch_refused(draft: Draft) -> bool:
    """Whether the template will go without the caller's thinking switch."""
    family = draft.target.family
    name = EFFORT if family.switch.name == EFFORT else f"{KWARGS}.{family.switch.name}"
    is_unknown = name not in draft.given and _is_among(name, draft.target.unknown_fields)
    is_refused = is_unknown or _is_among(name, draft.changes.refused_fields)
    return is_refused and not family.needs_switch(draft.turn.thinking)


def _is_among(name: str, names: Collection[str]) -> bool:
    return name in names or name.partition(".")[0] in names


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


def _is_optional(name: str, value: Any, draft: Draft) -> bool:
    family = draft.target.family
    if name.removeprefix(f"{KWARGS}.") == family.switch.name and family.needs_switch(draft.turn.thinking):
        return False
    if name == EFFORT:  # the thinking switch stands in for it, but a misspelt one stays an error
        return value in (*EFFORTS, *EFFORT_ALIASES)
    if name == "stream_options":
        return bool(draft.body.get("stream"))
    return name in NO_LOSS or name in READ_KWARGS or not (name in draft.given or name in _ESSENTIAL)
