"""Responses' tools as plain functions, which is all that a model's template knows."""

from itertools import count
from typing import Any, NamedTuple

from proxy.apis import client_tools
from proxy.apis.translation import Translation
from proxy.rewrites.tool_forms import input_schema
from proxy.wire import jsonio
from proxy.wire.errors import bad_field
from proxy.wire.fields import objects, optional, required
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

_CALLABLE = ("function", "custom")

# What a change applies to: one function by its name, a namespace in a tuple, or every tool.
_Scope = str | tuple[str | None] | None
_EVERY_TOOL = None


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


class Tool(NamedTuple):
    """A tool as the client knows it."""

    name: str
    namespace: str | None = None
    custom: bool = False
    built_in: bool = False  # shell, local_shell or apply_patch, whose calls have item types of their own


def function_name(source: JsonObject, path: str, namespace: str | None = None) -> str:
    """The name by which the model knows the tool that a declaration, call or choice names."""
    name = required(source, "name", str, path)
    namespace = namespace or optional(source, "namespace", str, path)
    # Templates put every tool in "functions" themselves.
    return name if namespace in (None, "", "functions") else f"{str(namespace).rstrip('_')}__{name}"


class Toolbox:
    def __init__(self, out: Translation) -> None:
        self._out = out
        self._tools: dict[str, Tool] = {}
        # When each scope last changed, and whether it was then withdrawn. They are applied only at the end,
        # since any number of items may each change every tool.
        self._changes: dict[_Scope, tuple[int, bool]] = {}
        self._clock = count()
        self.declared: list[JsonObject] = []  # without the hosted ones, which may hold keys

    def find(self, called: str) -> Tool:
        return self._tools.get(called) or Tool(called)

    def custom_names(self) -> set[str]:
        return {name for name, tool in self._tools.items() if tool.custom}

    def close(self) -> None:
        """Frees the request, which a stream would otherwise keep. Only `find` works after it."""
        del self._out, self._changes, self.declared

    def add(self, tools: list[Any], param: str) -> None:
        for tool, path in objects(tools, param):
            kind = required(tool, "type", str, path)
            if kind in _CALLABLE:
                self._offer(tool, path, None)
            elif kind == "namespace":
                for member, member_path in objects(required(tool, "tools", list, path), f"{path}tools"):
                    self._offer(member, member_path, required(tool, "name", str, path))
            elif kind in DEFINITIONS and _runs_locally(tool, path):
                self._offer_built_in(tool, path)
            else:
                self._out.leave_out_hosted(f"tools.{kind}")
                continue
            self.declared.append(tool)

    def update(self, change: JsonObject, path: str) -> None:
        """The `tools` of a configuration_update item."""
        if change.get("replace") is not None:
            self._change([_EVERY_TOOL], withdraws=True)
        for reference, at in objects(optional(change, "remove", list, path) or [], f"{path}remove"):
            self._change(_scopes(reference, at), withdraws=True)
        for key in ("replace", "add"):
            for entry, at in objects(optional(change, key, list, path) or [], path + key):
                if not (definition := optional(entry, "definition", dict, at)):
                    self._change(_scopes(optional(entry, "reference", dict, at) or {}, at), withdraws=False)
                    continue
                for scope in _scopes(definition, at):  # it takes the place of an earlier one
                    if type(scope) is str:
                        self._out.tools.pop(scope, None)
                        self._tools.pop(scope, None)
                    else:
                        self._change([scope], withdraws=True)
                self.add([definition], f"{at}definition")

    def _change(self, scopes: list[_Scope], withdraws: bool) -> None:
        self._changes |= dict.fromkeys(scopes, (next(self._clock), withdraws))

    def drop_withdrawn(self) -> None:
        """The latest change that applies to a tool decides."""
        for name in (scope for scope in self._changes if type(scope) is str):
            scopes = (name, (self.find(name).namespace,), _EVERY_TOOL)
            _, is_withdrawn = max(filter(None, map(self._changes.get, scopes)))
            if is_withdrawn:
                self._out.withdrawn.add(name)
        self._out.drop_withdrawn_tools()

    def choose(self, choice: Any) -> None:
        if choice is None:
            return
        if choice in ("auto", "none", "required"):
            self._out.choose(choice)
        elif type(choice) is not dict:
            raise bad_field("tool_choice", 'must be "auto", "none", "required" or an object')
        elif choice.get("type") in _CALLABLE:
            self._out.choose("required", function_name(choice, "tool_choice."))
        elif choice.get("type") in tuple(DEFINITIONS):
            self._out.choose("required", choice["type"])
        elif choice.get("type") == "allowed_tools":
            self._allow(choice)
        else:
            raise bad_field("tool_choice", "demands a hosted tool, which this server cannot run")

    def _allow(self, choice: JsonObject) -> None:
        allowed = objects(required(choice, "tools", list, "tool_choice."), "tool_choice.tools")
        scopes = {scope for tool, path in allowed for scope in _scopes(tool, path)}
        others = (name for name, tool in self._tools.items() if scopes.isdisjoint((name, (tool.namespace,))))
        self._out.withdrawn.update(others)
        self._out.drop_withdrawn_tools()
        self._out.choose("required" if choice.get("mode") == "required" else "auto")

    def _offer(self, tool: JsonObject, path: str, namespace: str | None) -> None:
        name = function_name(tool, path, namespace)
        known = Tool(tool["name"], namespace, tool.get("type") == "custom")
        if not self._is_new(name, known, path):
            return
        schema = optional(tool, "format" if known.custom else "parameters", dict, path)
        if known.custom:
            schema = input_schema(schema or {}, f"{path}format.")
        description, strict = optional(tool, "description", str, path), optional(tool, "strict", bool, path)
        self._out.offer(name, description, schema, strict)

    def _offer_built_in(self, tool: JsonObject, path: str) -> None:
        name = tool["type"]
        if self._is_new(name, Tool(name, built_in=True), path):
            definition = DEFINITIONS[name]
            self._out.offer(name, definition.description + _skills(tool, path), definition.schema, None)

    def _is_new(self, name: str, tool: Tool, path: str) -> bool:
        known = self._tools.setdefault(name, tool)
        if known != tool:
            raise bad_field(f"{path}name", "is also the name of another tool")
        if known is tool:
            self._changes[name] = next(self._clock), False
        return known is tool


def _scopes(tool: JsonObject, path: str) -> list[_Scope]:
    """What a declaration or a reference stands for."""
    kind = optional(tool, "type", str, path)
    if kind in _CALLABLE:
        return [function_name(tool, path)]
    if kind != "namespace":
        return [kind] if kind in DEFINITIONS else []
    namespace = required(tool, "name", str, path)
    members = objects(optional(tool, "tools", list, path) or [], f"{path}tools")
    return [function_name(member, at, namespace) for member, at in members] or [(namespace,)]


def _runs_locally(tool: JsonObject, path: str) -> bool:
    """A shell in a container is OpenAI's to run."""
    return (optional(tool, "environment", dict, path) or {}).get("type") in (None, "local")


def _skills(tool: JsonObject, path: str) -> str:
    skills = optional(tool.get("environment") or {}, "skills", list, f"{path}environment.") or []
    lines = [
        "\n- {}: {} ({})".format(*(required(skill, key, str, at) for key in ("name", "description", "path")))
        for skill, at in objects(skills, f"{path}environment.skills")
    ]
    lead = " These skills are on it, each explained by SKILL.md in its folder:"
    return lead + "".join(lines) if lines else ""
