"""The tools on offer, and a `tool_choice` that the engine cannot honour by itself."""

from typing import Any

from proxy.request.turn import Turn
from proxy.rewrites.draft import Draft
from proxy.wire.errors import ApiError, bad_field
from proxy.wire.fields import assign, optional, remove, required, wrong_type
from proxy.wire.jsonio import JsonObject

_SCHEMA_MAPS = frozenset({"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"})
_LITERALS = frozenset({"const", "enum", "default", "examples"})
_K3_NEEDS_PARSER = (
    "Without its tool parser, this engine can only tell Kimi K3 not to call tools."
    " Start vLLM with --enable-auto-tool-choice --tool-call-parser kimi_k3."
)

_SUBSCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf", "not")
_NAMED_SUBSCHEMAS = ("properties", "patternProperties", "$defs", "definitions")


def read_tools(tools: list[Any], param: str) -> dict[str, JsonObject]:
    """Each function's parameter schema, by name."""
    schemas = {}
    for index, tool in enumerate(tools):
        if type(tool) is not dict:
            raise wrong_type(f"{param}[{index}]", dict)
        function = tool.get("function")
        if type(function) is not dict:
            if function is None and tool.get("type") not in (None, "function"):
                continue  # a custom or hosted tool
            raise wrong_type(f"{param}[{index}].function", dict)
        name, schema = function.get("name"), function.get("parameters")
        if type(name) is not str:
            raise wrong_type(f"{param}[{index}].function.name", str)
        if schema is not None and type(schema) not in (dict, bool):
            raise wrong_type(f"{param}[{index}].function.parameters", dict)
        schemas[name] = schema if type(schema) is dict else {}
    return schemas


def read_tool_choice(body: JsonObject, turn: Turn) -> None:
    choice = body.get("tool_choice")
    if choice is None:
        return
    if type(choice) is dict:
        if optional(choice, "type", str, "tool_choice.") not in (None, "function"):
            return  # such as allowed_tools: the engine decides whether it knows the form
        function = required(choice, "function", dict, "tool_choice.")
        turn.tool_choice, turn.named_tool = "named", required(function, "name", str, "tool_choice.function.")
        if turn.named_tool not in turn.tools:
            raise bad_field("tool_choice.function.name", "must name one of `tools`")
    elif choice not in ("auto", "none", "required"):
        raise bad_field("tool_choice", 'must be "auto", "none", "required" or an object')
    elif choice == "required" and not (turn.tools or body.get("tools")):
        raise bad_field("tool_choice", 'cannot be "required" without `tools`')
    else:
        turn.tool_choice = choice


def empty_tools(draft: Draft) -> bool:
    """vLLM refuses an empty list, and a choice among no tools. `strict_fields` sees to TensorRT-LLM."""
    body, dialect = draft.body, draft.target.dialect
    if draft.turn.tools or body.get("tools") or dialect.accepted:
        return False
    changed = body.get("tools") == [] and remove(body, "tools")
    if (changed or dialect.tools_need_parser) and body.get("tool_choice") in ("auto", "none"):
        return remove(body, "tool_choice")
    return changed


def tool_descriptions(draft: Draft) -> bool:
    """A tool without a description gets an empty one, for a template that demands a string."""
    if "undescribed-tool" not in draft.target.family.mishandles:
        return False
    changed = False
    for tool in draft.body.get("tools") or ():
        if (function := tool.get("function")) and function.get("description") is None:
            function["description"], changed = "", True
    return changed


def tool_choice(draft: Draft) -> bool:
    """The engine still renders the tools, and a forced call becomes JSON that the fixers turn into a call."""
    turn, dialect = draft.turn, draft.target.dialect
    if not turn.allows_calls or not draft.fixers_read_calls:
        return False
    lacks_parser = dialect.tools_need_parser and not draft.target.parses_calls
    if lacks_parser and dialect.renders_prompt and turn.family.prompt == "kimi-k3":
        raise ApiError(400, _K3_NEEDS_PARSER, param="tools", code="engine_needs_tool_parser")
    if turn.tool_choice == "auto":
        # With no markup to parse, the engine's refusal is more use than calls that never come.
        return lacks_parser and turn.family.has_markers and assign(draft.body, "tool_choice", "none")
    if not lacks_parser and dialect.takes_required:
        return False
    draft.body["tool_choice"] = "none" if lacks_parser else "auto"
    if turn.constraint:
        draft.dropped.append("tool_choice")
    else:
        schema = {"name": "tool_calls", "schema": _forced_call_schema(turn)}
        draft.body["response_format"] = {"type": "json_schema", "json_schema": schema}
    return True


def _forced_call_schema(turn: Turn) -> JsonObject:
    """A named tool's bare arguments, or an array of {name, parameters}."""
    if turn.named_tool is not None:
        return {"type": "object"} | turn.tools[turn.named_tool]
    # Each schema keeps its own $defs, since two tools may give one name to different things.
    homes = {name: f"tool_{number}" for number, name in enumerate(turn.tools)}
    return {
        "type": "array",
        "minItems": 1,
        **({} if turn.parallel_calls else {"maxItems": 1}),
        "items": {"anyOf": [_call_schema(name, f"#/$defs/{home}") for name, home in homes.items()]},
        "$defs": {
            home: {"type": "object"} | _rebase(turn.tools[name], f"#/$defs/{home}")
            for name, home in homes.items()
        },
    }


def _call_schema(name: str, parameters: str) -> JsonObject:
    return {
        "type": "object",
        "properties": {"name": {"type": "string", "enum": [name]}, "parameters": {"$ref": parameters}},
        "required": ["name", "parameters"],
        "additionalProperties": False,
    }


def _rebase(schema: Any, root: str) -> Any:
    """A copy whose local references still hold once it has moved to `root`."""
    if isinstance(schema, list):
        return [_rebase(item, root) for item in schema]
    if not isinstance(schema, dict):
        return schema
    moved: JsonObject = {}
    for key, value in schema.items():
        if key == "$ref" and isinstance(value, str) and (value == "#" or value.startswith("#/")):
            moved[key] = root + value[1:]
        elif key in _SCHEMA_MAPS and isinstance(value, dict):
            moved[key] = {name: _rebase(item, root) for name, item in value.items()}
        elif key != "$id":  # it would change what "#" means
            moved[key] = value if key in _LITERALS else _rebase(value, root)
    return moved


def null_required(draft: Draft) -> bool:
    """To keep other requests cheap, it goes deeper only into a schema that has one at its top."""
    if not (draft.target.dialect.checks_tool_schemas or "null-required" in draft.target.family.mishandles):
        return False
    return remove_null_required(
        [
            each
            for each in draft.turn.tools.values()
            if None in (each.get("required", 0), each.get("properties", 0))
        ]
    )


def remove_null_required(schemas: list[Any]) -> bool:
    """It empties the list, and says whether it changed a schema."""
    changed = False
    while schemas:
        schema = schemas.pop()
        if type(schema) is list:
            schemas += schema
        elif type(schema) is dict:
            for key in ("required", "properties"):
                if schema.get(key, 0) is None:
                    del schema[key]
                    changed = True
            schemas += [schema[key] for key in _SUBSCHEMAS if key in schema]
            schemas += [[*schema[key].values()] for key in _NAMED_SUBSCHEMAS if type(schema.get(key)) is dict]
    return changed
