"""The calls and results of shell, local_shell and apply_patch, to and from a function's."""

from typing import Any

from proxy.apis import client_tools
from proxy.apis.translation import objects
from proxy.wire import jsonio
from proxy.wire.fields import optional, required
from proxy.wire.jsonio import JsonObject

# By the tool's type, which is also the name that the model sees.
DEFINITIONS = {
    "shell": client_tools.SHELL,
    "local_shell": client_tools.LOCAL_SHELL,
    "apply_patch": client_tools.APPLY_PATCH,
}
CALLS = {f"{tool}_call": tool for tool in DEFINITIONS}
OUTPUTS = {f"{tool}_call_output": tool for tool in DEFINITIONS}

_TYPES = {"string": str, "integer": int, "array": list, "object": dict}


def arguments_of(tool: str, item: JsonObject, path: str) -> str:
    """What the model wrote, for a call in the history."""
    action, known = required(item, _action_key(tool), dict, path), DEFINITIONS[tool].properties
    return jsonio.dumps_text({key: action[key] for key in known if action.get(key) not in (None, {})})


def item_fields(tool: str, arguments: str) -> JsonObject | None:
    """None unless the arguments fit the schema: a client runs these items without checking them."""
    try:
        given = jsonio.loads_text(arguments)
    except ValueError:
        return None
    key, definition = _action_key(tool), DEFINITIONS[tool]
    if type(given) is dict and given.keys() == {key}:  # models that know the API write its wrapper
        given = given[key]
    if type(given) is not dict:
        return None
    action = {name: given[name] for name in definition.properties if given.get(name) is not None}
    if not all(map(action.get, definition.required)):
        return None
    if not all(_fits(value, definition.properties[name]) for name, value in action.items()):
        return None
    if tool == "shell":
        return {key: {"timeout_ms": None, "max_output_length": None} | action, "environment": None}
    if tool == "local_shell":
        return {key: {"type": "exec", "env": {}} | action}
    if action["type"] == "delete_file":
        action.pop("diff", None)
    elif "diff" not in action:
        return None
    return {key: action}


def output_text(tool: str, item: JsonObject, path: str) -> str:
    if tool == "shell" and type(item.get("output")) is not str:
        results = objects(required(item, "output", list, path), f"{path}output")
        return "\n\n".join(_command_result(result, result_path) for result, result_path in results)
    text = optional(item, "output", str, path) or ""
    if tool != "apply_patch":
        return text
    if item.get("status") == "failed":
        return f"Error: {text}" if text else "Error"
    return text or "completed"


def _command_result(result: JsonObject, path: str) -> str:
    lines = [f"{key}:\n{text}" for key in ("stdout", "stderr") if (text := optional(result, key, str, path))]
    outcome = optional(result, "outcome", dict, path) or {}
    if outcome.get("type") == "timeout":
        lines.append("timed out")
    elif (code := optional(outcome, "exit_code", int, f"{path}outcome.")) is not None:
        lines.append(f"exit code: {code}")
    return "\n".join(lines)


def _action_key(tool: str) -> str:
    return "operation" if tool == "apply_patch" else "action"


def _fits(value: Any, schema: JsonObject) -> bool:
    if type(value) is not _TYPES[schema["type"]]:
        return False
    if type(value) is list or type(value) is dict:  # in these tools, both hold strings
        return all(type(each) is str for each in (value.values() if type(value) is dict else value))
    return "enum" not in schema or value in schema["enum"]
