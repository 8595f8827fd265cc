"""Responses' tools as plain functions, which is all that a model's template knows."""

from typing import Any, NamedTuple

from proxy.apis.translation import Translation, objects
from proxy.wire.errors import bad_field
from proxy.wire.fields import optional, required
from proxy.wire.jsonio import JsonObject

INPUT_KEY = "input"  # a custom tool is a function with this one string parameter

_CALLABLE = ("function", "custom")


class Tool(NamedTuple):
    """A tool as the client knows it."""

    name: str
    namespace: str | None = None
    custom: bool = False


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
        self.declared: list[JsonObject] = []  # without the hosted ones, which may hold keys

    def find(self, called: str) -> Tool:
        return self._tools.get(called) or Tool(called)

    def close(self) -> None:
        """Frees the request, which a stream would otherwise keep. Only `find` works after it."""
        del self._out, self.declared

    def add(self, tools: list[Any], param: str) -> None:
        for tool, path in objects(tools, param):
            kind = required(tool, "type", str, path)
            if kind in _CALLABLE:
                self._offer(tool, path, None)
            elif kind == "namespace":
                for member, member_path in objects(required(tool, "tools", list, path), f"{path}tools"):
                    self._offer(member, member_path, required(tool, "name", str, path))
            else:
                self._out.leave_out(f"tools.{kind}")
                continue
            self.declared.append(tool)

    def choose(self, choice: Any) -> None:
        if choice is None:
            return
        if choice in ("auto", "none", "required"):
            self._out.choose(choice)
        elif type(choice) is not dict:
            raise bad_field("tool_choice", 'must be "auto", "none", "required" or an object')
        elif choice.get("type") in _CALLABLE:
            self._out.choose("required", function_name(choice, "tool_choice."))
        elif choice.get("type") == "allowed_tools":
            self._allow(choice)
        else:
            raise bad_field("tool_choice", "demands a hosted tool, which this server cannot run")

    def _allow(self, choice: JsonObject) -> None:
        allowed = objects(required(choice, "tools", list, "tool_choice."), "tool_choice.tools")
        names = {function_name(tool, path) for tool, path in allowed if tool.get("type") in _CALLABLE}
        self._out.tools = [tool for tool in self._out.tools if tool["function"]["name"] in names]
        self._out.choose("required" if choice.get("mode") == "required" else "auto")

    def _offer(self, tool: JsonObject, path: str, namespace: str | None) -> None:
        name = function_name(tool, path, namespace)
        known = Tool(tool["name"], namespace, tool.get("type") == "custom")
        if name in self._tools:
            if self._tools[name] != known:
                raise bad_field(f"{path}name", "is also the name of another tool")
            return
        self._tools[name] = known
        schema = _input_schema(tool, path) if known.custom else optional(tool, "parameters", dict, path)
        description, strict = optional(tool, "description", str, path), optional(tool, "strict", bool, path)
        self._out.offer(name, description, schema, strict)


def _input_schema(tool: JsonObject, path: str) -> JsonObject:
    """The model reads the grammar. Nothing enforces it."""
    description = "The tool's whole input, as raw text."
    grammar = optional(tool, "format", dict, path) or {}
    if definition := optional(grammar, "definition", str, f"{path}format."):
        syntax = required(grammar, "syntax", str, f"{path}format.")
        description += f" It must follow this {syntax} grammar:\n{definition}"
    properties = {INPUT_KEY: {"type": "string", "description": description}}
    return {"type": "object", "properties": properties, "required": [INPUT_KEY]}
