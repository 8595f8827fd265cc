"""Every kind of repair, with its meaning. Logs, metrics and captures name one as FIXER.KIND.

The inspector shows these meanings, and `make docs` writes them into docs/repairs.md.
"""

ANY_FIXER = "any"
NO_SWITCH = "chain"  # counted under a name that --disable-fixer does not take

KINDS: dict[str, dict[str, str]] = {
    "reasoning": {
        "split": "Reasoning in the content moves to the reasoning field. A tool section ends it.",
        "misfiled": "The engine filed the answer or a call as reasoning. It moves to the content.",
        "framing": "Framed messages and Kimi K3's elements go to their channels, without their markers.",
        "malformed_header": "A message's malformed header is read by its known parts.",
        "cut_header": "The output ended inside a message's header.",
        "unparsed_text": "Text outside any Harmony message goes out as content.",
        "label": "The engine left Gemma's `thought` line at the start of the reasoning. It is dropped.",
        "later_thought": "A thought that Gemma opens in the answer, or with a doubled token, is reasoning.",
        "inlined": "Reasoning joins the content, as `separate_reasoning: false` asks.",
        "hidden": "Reasoning is dropped, as `include_reasoning: false` asks.",
        "stop_string": "A stop string, kept from the engine so that the model could reason, ends the answer.",
        "field_name": "Reasoning came in a field other than `--reasoning-field`, and moves there.",
    },
    "calls": {
        "markup": "The family's call markup in the content becomes a call.",
        "malformed_markup": "Markup with a lost or mangled part becomes a call to the offered tool it names.",
        "call_in_reasoning": "A Qwen, GLM or MiniMax call in reasoning ended the turn, so it is made.",
        "forced_json": "Bare arguments, or an array of `{name, parameters}`, become the forced call.",
        "echo": "A call that both the engine and the content carry is made once.",
        "residue": "Markup left around the engine's call is dropped, as are tokens that enclose nothing.",
    },
    "call_shape": {
        "id": "A call's id was missing, late or used before. It gets a unique one in its first delta.",
        "index": "A call's index was missing, changed or out of sequence. Calls are numbered from 0.",
        "late_name": "A call's name came late or in pieces. It goes out whole, in the first delta.",
        "repeated_header": "The engine repeated a call's id or name. Each goes out once.",
        "mangled_name": "A name with markup or an id in it, or other case or hyphens, becomes the tool's.",
        "field_type": "A `tool_calls` entry had a missing or mistyped field, such as `type: function`.",
        "empty_entry": "A `tool_calls` entry with no id, name or arguments is dropped.",
        "echo": "A whole call, or its arguments, came a second time. The copy is dropped.",
        "nameless": "A call that nothing names goes out as text.",
        "empty_arguments": "No arguments become `{}`.",
        "control_character": "A raw control character in a string is escaped.",
        "backslash": "In a string whose backslashes all start no escape, each is escaped.",
        "trailing_comma": "A comma before a closing brace or bracket is dropped.",
        "surplus_closer": "Braces, brackets and commas behind the arguments are dropped.",
        "lost_opener": "Arguments that start with a declared key get their first brace back.",
        "lost_closer": "Arguments that lack only their last closers get them, unless the call was cut.",
        "python_literal": "Python's `None`, `True`, single quotes and tuples become JSON.",
        "wrapper": "An array of one object, or an undeclared `arguments` or `input`, becomes that object.",
        "markup_in_arguments": "Native markup in the engine's `arguments` or `name` gives the arguments.",
        "finish_reason": "The finish is `tool_calls` exactly when a whole call ended the model's turn.",
        "cut_call": "A call stops in a value, or behind its header or a comma. It ends as `length`.",
        "extra_call": "Calls after the first are dropped under `parallel_tool_calls: false`.",
        "unknown_tool": "A call to a tool that was not offered is dropped, as `--unknown-tools` says.",
        "tool_choice": "A call that the caller ruled out is dropped.",
    },
    "coercion": {
        "to_string": "An argument becomes the string that its schema wants.",
        "to_integer": "A string that spells an integer becomes one, as its schema wants.",
        "to_number": "A string that spells a number becomes one, as its schema wants.",
        "to_boolean": "A string that spells `true` or `false` becomes that, as its schema wants.",
        "to_null": "A string that spells `null` becomes that, as its schema wants.",
        "to_array": "A string that spells an array, or a single item, becomes an array, as its schema wants.",
        "to_object": "A string that spells an object becomes one, as its schema wants.",
    },
    "json_answer": {
        "fence": "In JSON mode, the code fence around the value is dropped.",
        "trailing_text": "In JSON mode, what follows the first value is dropped.",
        "trailing_token": "In JSON mode, the closing fence behind a broken value is dropped.",
    },
    "leaks": {
        "leading_token": "A framing token, such as `[BOS]`, is dropped from the start of a channel.",
        "trailing_token": "A framing token, such as `[EOS]`, is dropped from the end of a channel or a call.",
    },
    ANY_FIXER: {
        "overflow": "Held text passed `--max-held-chars`, and went out unrepaired.",
    },
    NO_SWITCH: {
        "fixer_failed": "A fixer threw. The rest of that choice is relayed as it came.",
        "doubt": "A call in doubt loses its last brace, so that no client can run it.",
        "ruled_out": "A call that the caller ruled out is dropped, although `call_shape` is off.",
        "spelled_bracket": "Over gRPC, a `<` from an ordinary token in gpt-oss or Kimi K3 is read as text.",
    },
}

# Why a call is in doubt. The last two are about markup that goes out as text.
DOUBTS: dict[str, str] = {
    "no_object": "The arguments are no JSON object, and no repair makes them one.",
    "unfinished": "The model stopped in the middle of the call.",
    "double_key": "A key stands twice in one object.",
    "markup_in_key": "A key or the tool's name holds markup.",
    "left_outside": "An argument, or a piece of the call's markup, is outside the arguments.",
    "unclosed_value": "A value lost one of its tags, and where it starts or ends is not certain.",
    "key_in_value": "A value holds its own closer, and behind that a key that the call lacks.",
    "call_in_value": "A value holds the start of a call to an offered tool, and not that call's end.",
    "broken_markup": "Markup names an offered tool, and cannot be read as a call.",
    "bare_opener": "The turn ends right behind a call's opener.",
}

UNREPAIRED = ("markup", "constraint", "empty_turn")  # what may still be wrong with a choice


def meaning(name: str) -> str | None:
    """Of a repair named FIXER.KIND. None if it is unknown, as one in another release's capture may be."""
    fixer, _, kind = name.partition(".")
    return KINDS.get(fixer, {}).get(kind) or KINDS[ANY_FIXER].get(kind)
