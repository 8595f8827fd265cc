"""Tools that are no plain functions, as functions: those declared by type alone, and custom tools."""

import re
from typing import NamedTuple

from proxy.rewrites.tool_forms import INPUT_KEY
from proxy.wire import jsonio
from proxy.wire.jsonio import JsonObject

_OPENING = re.compile(rf'\s*\{{\s*"{INPUT_KEY}"\s*:\s*"')
_LONGEST_OPENING = 256
# Whole characters only: half a surrogate pair waits for the other half.
_CHARACTERS = re.compile(
    r'(?:[^"\\\x00-\x1f]++|\\["\\/bfnrt]|\\u(?i:(?!d[89ab])[0-9a-f]{4}|d[89ab][0-9a-f]{2}\\u[0-9a-f]{4}))*+'
)
_LONGEST_ESCAPE = 12


class Definition(NamedTuple):
    description: str
    properties: JsonObject
    required: tuple[str, ...] = ()

    @property
    def schema(self) -> JsonObject:
        return {"type": "object", "properties": self.properties, "required": list(self.required)}


def _field(kind: str, description: str, **more: object) -> JsonObject:
    return {"type": kind, "description": description, **more}


_TIMEOUT = _field("integer", "The time limit, in milliseconds.")

SHELL = Definition(
    "Runs shell commands on the user's machine, and returns their output.",
    {
        "commands": _field("array", "Command lines, run in order.", items={"type": "string"}),
        "timeout_ms": _TIMEOUT,
        "max_output_length": _field("integer", "The most characters of output to return."),
    },
    ("commands",),
)
LOCAL_SHELL = Definition(
    "Runs one program on the user's machine, and returns its output.",
    {
        "command": _field("array", "The program, then each argument.", items={"type": "string"}),
        "env": _field("object", "Environment variables to set.", additionalProperties={"type": "string"}),
        "timeout_ms": _TIMEOUT,
        "user": _field("string", "The user to run it as."),
        "working_directory": _field("string", "The directory to run it in."),
    },
    ("command",),
)
APPLY_PATCH = Definition(
    "Creates, changes or deletes one file.",
    {
        "type": _field("string", "What to do.", enum=["create_file", "update_file", "delete_file"]),
        "path": _field("string", "The file's path."),
        "diff": _field(
            "string",
            "Required, except for delete_file. It has no file headers and no line numbers. For create_file,"
            " every line starts with +. For update_file, each hunk starts with a line @@, and its lines start"
            " with a space (unchanged context), - (removed) or + (added).",
        ),
    },
    ("type", "path"),
)

BASH = Definition(
    "Runs a command in a bash session whose state lasts between calls.",
    {
        "command": _field("string", "The command. Required, unless restart is true."),
        "restart": _field("boolean", "True starts a new session."),
    },
)

_EDITS = ("view", "create", "str_replace", "insert")
_EDIT_FIELDS = {
    "path": _field("string", "The absolute path of the file or directory."),
    "view_range": _field("array", "For view: the first and last line, from 1.", items={"type": "integer"}),
    "file_text": _field("string", "For create: the whole file."),
    "old_str": _field("string", "For str_replace: text that occurs exactly once in the file."),
    "new_str": _field("string", "For str_replace: the text to put in its place."),
    "insert_line": _field("integer", "For insert: the line to insert after, or 0 for the start."),
}
_INSERT_TEXT = {"insert_text": _field("string", "For insert: the text.")}
# Editors before 20250728 take inserted text in new_str.
_INSERT_NEW_STR = {"new_str": _field("string", "The new text, for str_replace and for insert.")}


def _commands(*names: str) -> JsonObject:
    return {"command": _field("string", "What to do.", enum=list(names))}


MEMORY = Definition(
    "Keeps notes in files under /memories, which outlast this conversation. View that directory before you"
    " start a task, and record your progress there.",
    {
        **_commands(*_EDITS, "delete", "rename"),
        **_EDIT_FIELDS,
        **_INSERT_TEXT,
        "old_path": _field("string", "For rename: the present path."),
        "new_path": _field("string", "For rename: the new path."),
    },
    ("command",),
)


def anthropic_tool(kind: str) -> Definition | None:
    """For a type such as bash_20250124. None for a tool that Anthropic runs, or whose schema is unknown."""
    name, _, version = kind.rpartition("_")
    if not version.isdigit():
        return None
    if name != "text_editor":
        return {"bash": BASH, "memory": MEMORY}.get(name)
    commands = _commands(*_EDITS, "undo_edit") if version < "20250429" else _commands(*_EDITS)
    properties = commands | _EDIT_FIELDS | (_INSERT_NEW_STR if version < "20250728" else _INSERT_TEXT)
    return Definition(
        "Views, creates and edits text files, and lists directories.", properties, ("command", "path")
    )


class InputStream:
    """Follows `{"input": "…` for as long as the arguments keep to that form."""

    def __init__(self) -> None:
        self._held = ""
        self._inside = False
        self._over = False

    def feed(self, arguments: str) -> str:
        if self._over:
            return ""
        held = self._held + arguments
        if not self._inside:
            if not (opening := _OPENING.match(held)):
                self._held, self._over = held, len(held) > _LONGEST_OPENING
                return ""
            self._inside, held = True, held[opening.end() :]
        match = _CHARACTERS.match(held)
        ready = match[0] if match else ""
        self._held = held[len(ready) :]
        self._over = len(self._held) >= _LONGEST_ESCAPE
        return str(jsonio.loads_text(f'"{ready}"'))


def whole_input(arguments: str) -> str:
    """JSON that is cut or broken gives nothing, since such a tool would run any text."""
    try:
        value = jsonio.loads_text(arguments)
    except ValueError:
        return "" if arguments.lstrip().startswith("{") else arguments
    if isinstance(value, dict):
        value = next(iter(value.values())) if len(value) == 1 else value.get(INPUT_KEY, value or "")
    return value if isinstance(value, str) else arguments
