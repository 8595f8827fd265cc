"""A custom tool's free-form input, taken out of the JSON in which the model wrote it."""

import re

from proxy.rewrites.tool_forms import INPUT_KEY
from proxy.wire import jsonio

_OPENING = re.compile(rf'\s*\{{\s*"{INPUT_KEY}"\s*:\s*"')
_LONGEST_OPENING = 256
# Whole characters only: half a surrogate pair waits for the other half.
_CHARACTERS = re.compile(
    r'(?:[^"\\\x00-\x1f]++|\\["\\/bfnrt]|\\u(?i:(?!d[89ab])[0-9a-f]{4}|d[89ab][0-9a-f]{2}\\u[0-9a-f]{4}))*+'
)
_LONGEST_ESCAPE = 12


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
    """Arguments that are cut or broken stay as they are: a tool must not run the part that can be read."""
    try:
        value = jsonio.loads_text(arguments)
    except ValueError:
        return arguments
    if isinstance(value, dict):
        value = next(iter(value.values())) if len(value) == 1 else value.get(INPUT_KEY, value or "")
    return value if isinstance(value, str) else arguments
