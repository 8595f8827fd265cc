"""Chat's legacy functions, custom tools and `allowed_tools` as plain function tools, which engines know."""

from typing import NamedTuple

from proxy.wire import jsonio
from proxy.wire.errors import ApiError, bad_field
from proxy.wire.fields import objects, optional, required
from proxy.wire.jsonio import JsonObject

INPUT_KEY = "input"  # a custom tool is a function with this one string parameter
FIELDS = frozenset({"tools", "tool_choice", "functions", "function_call", "web_search_options"})

_CALLABLE = ("function", "custom")


class ReplyForms(NamedTuple):
    """How the client expects calls to be written."""

    legacy: bool  # as `function_call`
    custom_tools: frozenset[str]
    ruled_out: frozenset[str]  # by `allowed_tools`


def has_other_forms(body: JsonObject) -> bool:
    """Outside the messages. History.other_forms tells of those."""
    if "functions" in body or "function_call" in body:
        return True
    choice, tools = body.get("tool_choice"), body.get("tools")
    if type(choice) is dict and choice.get("type") in ("allowed_tools", "custom"):
        return True
    return type(tools) is list and any(type(tool) is dict and "custom" in tool for tool in tools)


def to_function_tools(body: JsonObject) -> ReplyForms:
    _convert_history(body["messages"])
    legacy = _convert_functions(body)
    custom_tools = _convert_custom_tools(body)
    choice, ruled_out = body.get("tool_choice"), frozenset[str]()
    if type(choice) is dict and choice.get("type") == "custom":
        body["tool_choice"] = {"type": "function", "function": {"name": _name(choice, "tool_choice.")}}
    elif type(choice) is dict and choice.get("type") == "allowed_tools":
        ruled_out = _narrow_tools(body, required(choice, "allowed_tools", dict, "tool_choice."))
    return ReplyForms(legacy, custom_tools, ruled_out)


def input_schema(grammar: JsonObject, path: str) -> JsonObject:
    """Of a custom tool. The model reads the grammar, and nothing enforces it."""
    description = "The tool's whole input, as raw text."
    if definition := optional(grammar, "definition", str, path):
        description += f" It must follow this {required(grammar, 'syntax', str, path)} grammar:\n{definition}"
    properties = {INPUT_KEY: {"type": "string", "description": description}}
    return {"type": "object", "properties": properties, "required": [INPUT_KEY]}


def only_hosted_tools() -> ApiError:
    message = "Every one of `tools` is one that only the API's vendor can run, such as web search."
    return ApiError(400, f"{message} Offer a tool that the client runs.", param="tools", code="hosted_tools")


def refuse_hosted_tools(body: JsonObject) -> None:
    tools = optional(body, "tools", list) or []
    asks_for_tools = tools or body.get("web_search_options") is not None
    hosted = (type(tool) is dict and tool.get("type") not in (None, *_CALLABLE) for tool in tools)
    if asks_for_tools and all(hosted) and not body.get("functions"):
        raise only_hosted_tools()


def _convert_history(messages: list[JsonObject]) -> None:
    call_id = None  # of the legacy call that awaits its result
    for index, message in enumerate(messages):
        path = f"messages[{index}]."
        if message["role"] == "function":
            # Engines refuse a result that has no call.
            message |= {"role": "tool", "tool_call_id": call_id} if call_id else {"role": "user"}
            message["content"], call_id = message.get("content") or "", None
        elif message["role"] == "assistant":
            for position, call in enumerate(message.get("tool_calls") or ()):
                if call.get("type") == "custom":
                    _convert_custom_call(call, f"{path}tool_calls[{position}].")
            function, call_id = optional(message, "function_call", dict, path), None
            message.pop("function_call", None)
            if function and not message.get("tool_calls"):
                required(function, "name", str, f"{path}function_call.")
                call_id = f"call_{index}"
                message["tool_calls"] = [{"id": call_id, "type": "function", "function": function}]


def _convert_custom_call(call: JsonObject, path: str) -> None:
    name = _name(call, path)
    text = required(call.pop("custom"), "input", str, f"{path}custom.")
    call |= {
        "type": "function",
        "function": {"name": name, "arguments": jsonio.dumps_text({INPUT_KEY: text})},
    }


def _convert_functions(body: JsonObject) -> bool:
    """Whether the client knows only `function_call`. One that also sends `tools` reads `tool_calls`."""
    functions, tools = optional(body, "functions", list) or [], optional(body, "tools", list) or []
    body.pop("functions", None)
    choice = body.pop("function_call", None)
    if not functions:
        return False
    names = [required(each, "name", str, path) for each, path in objects(functions, "functions")]
    body["tools"] = tools + [{"type": "function", "function": function} for function in functions]
    if type(choice) is dict and choice.get("name") in names:
        choice = {"type": "function", "function": {"name": choice["name"]}}
    elif choice not in (None, "auto", "none"):
        raise bad_field("function_call", 'must be "auto" or "none", or name one of `functions`')
    if choice and body.get("tool_choice") is None:
        body["tool_choice"] = choice
    if not tools:
        body["parallel_tool_calls"] = False  # the reply has room for one call
    return not tools


def _convert_custom_tools(body: JsonObject) -> frozenset[str]:
    names, functions = set(), []
    for tool, path in objects(optional(body, "tools", list) or [], "tools"):
        if tool.get("type") != "custom":
            functions.append(tool.get("function"))
            continue
        function: JsonObject = {"name": _name(tool, path)}
        custom, path = tool.pop("custom"), f"{path}custom."
        if description := optional(custom, "description", str, path):
            function["description"] = description
        grammar = optional(optional(custom, "format", dict, path) or {}, "grammar", dict, f"{path}format.")
        function["parameters"] = input_schema(grammar or {}, f"{path}format.grammar.")
        tool |= {"type": "function", "function": function}
        names.add(function["name"])
    given = (each.get("name") for each in functions if type(each) is dict)
    if any(type(name) is str and name in names for name in given):
        raise bad_field("tools", "gives one name to both a function and a custom tool")
    return frozenset(names)


def _narrow_tools(body: JsonObject, allowed: JsonObject) -> frozenset[str]:
    """Gives the names of the tools that it removes."""
    parent = "tool_choice.allowed_tools."
    if allowed.get("mode") not in ("auto", "required"):
        raise bad_field(f"{parent}mode", 'must be "auto" or "required"')
    listed = objects(required(allowed, "tools", list, parent), f"{parent}tools")
    names = {_name(tool, path) for tool, path in listed if tool.get("type") in _CALLABLE}
    offered = list(objects(body.pop("tools", None) or [], "tools"))
    kept = [tool for tool, path in offered if tool.get("type") == "function" and _name(tool, path) in names]
    if len({tool["function"]["name"] for tool in kept}) < len(names):
        raise bad_field(f"{parent}tools", "must name only tools that are in `tools`")
    if kept or allowed["mode"] == "required":
        body |= {"tools": kept, "tool_choice": allowed["mode"]}
    else:
        del body["tool_choice"]
    return frozenset(_name(tool, path) for tool, path in offered if tool.get("type") == "function") - names


def _name(holder: JsonObject, path: str) -> str:
    """Chat keeps the name under the key that `type` gives."""
    kind = holder["type"]
    return required(required(holder, kind, dict, path), "name", str, f"{path}{kind}.")
