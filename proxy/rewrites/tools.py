"""The tools on offer, and a `tool_choice` that the engine cannot honour by itself."""

from typing import Any

from proxy.catalog.dialects import GENERIC, NEEDS_HARMONY_PARSER
from proxy.guidance import grammar
from proxy.guidance.fitting import fit
from proxy.request.turn import Turn
from proxy.rewrites.draft import Draft
from proxy.rewrites.thinking import must_leave_room
from proxy.schemas.keywords import may_hold_null_keywords, rebased, without_null_keywords
from proxy.wire.errors import ApiError, bad_field
from proxy.wire.fields import assign, optional, remove, required, wrong_type
from proxy.wire.jsonio import JsonObject

_NO_CALL_READER = (
    "Nothing could read this model's tool calls: tokenmend does not know its format, and the engine has no"
    " tool parser. Start tokenmend with --profile or --profile-file, or the engine with its tool parser."
)
_K3_NEEDS_PARSER = (
    "Without its tool parser, this engine can only tell Kimi K3 not to call tools."
    " Start vLLM with --enable-auto-tool-choice --tool-call-parser kimi_k3."
)


def read_tools(tools: list[Any], param: str, strict: set[str]) -> dict[str, JsonObject]:
    """Each function's parameter schema, by name. Those that are strict are added to `strict`."""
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
        if function.get("strict") is True:
            strict.add(name)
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
    """A tool without a description or parameters gets empty ones, for a template that demands them."""
    faults, changed = draft.target.family.mishandles, False
    needs_text, needs_schema = "undescribed-tool" in faults, "schemaless-tool" in faults
    for tool in (draft.body.get("tools") or ()) if needs_text or needs_schema else ():
        if not (function := tool.get("function")):
            continue
        if needs_text and function.get("description") is None:
            function["description"], changed = "", True
        schema = function.get("parameters") or {}
        if needs_schema and type(schema) is dict and "properties" not in schema:
            function["parameters"], changed = {"type": "object", **schema, "properties": {}}, True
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
        if dialect.discards_calls:
            raise ApiError(400, NEEDS_HARMONY_PARSER, param="tools", code="engine_needs_tool_parser")
        if dialect.rewrites_harmony(turn.family):  # it takes "auto" with any flags
            return False
        if draft.target.lacks_call_reader:
            raise ApiError(400, _NO_CALL_READER, param="tools", code="model_not_recognized")
        # With no markup to parse, the engine's refusal is more use than calls that never come.
        is_refused = lacks_parser and dialect.renders_prompt  # token ids come with no choice
        return is_refused and turn.family.has_markers and assign(draft.body, "tool_choice", "none")
    # With no parser, the engine's own schema for a forced call would bind before the reasoning.
    cuts_reasoning = not (draft.target.parses_calls or turn.constraint) and must_leave_room(draft)
    if not lacks_parser and dialect.takes_required and not (cuts_reasoning or draft.changes.fits_forced_call):
        return False
    draft.body["tool_choice"] = "none" if lacks_parser else "auto"
    if turn.constraint:
        raise bad_field("tool_choice", "cannot demand a call beside a regex or a grammar for the answer")
    names = list(turn.tools) if turn.named_tool is None else [turn.named_tool]
    schemas = {name: _arguments_schema(turn.tools[name]) for name in names}
    if turn.family.prompt == "harmony" and not (lacks_parser or dialect.takes_required):
        # TensorRT-LLM holds only the final channel to a schema, and the model could call any tool instead.
        calls = grammar.Calls(schemas, forced=True, many=False, reasoning="may_open")
        held = {"type": "structural_tag", "format": grammar.reply_format(turn.family, calls)}
    else:
        schema = (
            schemas[turn.named_tool] if turn.named_tool else _array_of_calls(schemas, turn.parallel_calls)
        )
        held = {"type": "json_schema", "json_schema": {"name": "tool_calls", "schema": schema}}
    draft.body["response_format"] = held
    return True


def _arguments_schema(schema: JsonObject) -> JsonObject:
    """Of a schema that cannot be fitted, the engine says what is wrong."""
    fitted = fit(schema)
    return fitted.schema if fitted else {"type": "object"} | schema


def _array_of_calls(schemas: dict[str, JsonObject], many: bool) -> JsonObject:
    # Each schema keeps its own $defs, since two tools may give one name to different things.
    homes = {name: f"tool_{number}" for number, name in enumerate(schemas)}
    return {
        "type": "array",
        "minItems": 1,
        **({} if many else {"maxItems": 1}),
        "items": {"anyOf": [_call_schema(name, f"#/$defs/{home}") for name, home in homes.items()]},
        "$defs": {home: rebased(schemas[name], f"#/$defs/{home}") for name, home in homes.items()},
    }


def _call_schema(name: str, parameters: str) -> JsonObject:
    return {
        "type": "object",
        "properties": {"name": {"type": "string", "enum": [name]}, "parameters": {"$ref": parameters}},
        "required": ["name", "parameters"],
        "additionalProperties": False,
    }


def null_required(draft: Draft) -> bool:
    """A tool's schema with a null `required` or `properties` is replaced by a copy without them."""
    target = draft.target
    # An engine that is not recognised may be SGLang behind a router.
    is_checked = target.dialect.checks_tool_schemas or target.dialect.name == GENERIC.name
    is_checked |= target.dialect.tools_need_parser and target.parses_calls  # vLLM makes grammars of them
    if not (is_checked or "null-required" in target.family.mishandles):
        return False
    functions = [function for tool in draft.offered if (function := tool.get("function"))]
    if not may_hold_null_keywords([function.get("parameters") for function in functions]):
        return False
    changed, schemas = False, dict(draft.turn.tools)
    for function in functions:
        schema = function.get("parameters")
        if type(schema) is dict and (cleaned := without_null_keywords(schema)) is not schema:
            function["parameters"], changed = cleaned, True
            if schemas.get(function["name"]) is schema:  # of two tools with one name, the last counts
                schemas[function["name"]] = cleaned
    draft.turn.tools = schemas
    return changed
