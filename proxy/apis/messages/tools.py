"""The tools of a Messages request, and the blocks in its history that add and remove some."""

from typing import Any

from proxy.apis.client_tools import anthropic_tool
from proxy.apis.translation import Translation, objects
from proxy.wire.fields import optional, required
from proxy.wire.jsonio import JsonObject

CHANGES = ("tool_addition", "tool_removal")


def read_tools(tools: list[Any], out: Translation) -> None:
    for tool, path in objects(tools, "tools"):
        _read_tool(tool, path, out)


def read_change(block: JsonObject, path: str, out: Translation) -> None:
    tool, path = optional(block, "tool", dict, path) or {}, f"{path}tool."
    definition = optional(tool, "definition", dict, path)
    name = optional(definition or tool, "name", str, path)
    if name is None or (not definition and tool.get("type") != "tool_reference"):
        out.leave_out(f"messages.{block['type']}")  # of an MCP server that Anthropic would call
    elif block["type"] == "tool_removal":
        out.withdrawn.add(name)
    else:
        out.withdrawn.discard(name)
        if definition:
            out.tools = [each for each in out.tools if each["function"]["name"] != name]
            _read_tool(definition, f"{path}definition.", out)


def _read_tool(tool: JsonObject, path: str, out: Translation) -> None:
    kind = optional(tool, "type", str, path) or "custom"
    if kind == "custom":
        description = optional(tool, "description", str, path)
        schema = optional(tool, "input_schema", dict, path)
    elif known := anthropic_tool(kind):
        description, schema = known.description, known.schema()
    else:
        out.leave_out_hosted(f"tools.{kind}")
        return
    out.offer(required(tool, "name", str, path), description, schema, optional(tool, "strict", bool, path))
