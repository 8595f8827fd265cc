"""Text that should be one JSON value, but may be fenced, followed by prose, or not JSON at all."""

import re
from typing import Literal

from proxy.formats.json_scanner import JsonScanner, Kind

# Besides the scanner's tokens: "fence" is the opening fence with the space around it, "after" follows the
# complete value, and "prose" is everything from the point where the text stopped being JSON.
DocumentToken = tuple[Kind | Literal["fence", "after", "prose"], str]

_FENCE = r"\s*`{3,}+[ \t]*+(?i:json[5c]?+)?+\s*+"
_FENCED_VALUE = re.compile(_FENCE + r'(?=[{\["0-9-]|true|false|null)')
_UNDECIDED = re.compile(rf"\s*`{{0,2}}|{_FENCE}[A-Za-z]{{0,4}}")
_LONGEST_HEAD = 256


class JsonDocument:
    """It holds only the start, until that is known to be a fence or not."""

    def __init__(self) -> None:
        self.scanner = JsonScanner()
        self.fenced = False
        self._head: str | None = ""

    def feed(self, text: str) -> list[DocumentToken]:
        parts: list[DocumentToken] = []
        at = 0
        if self._head is not None:
            text = self._head + text
            if fence := _FENCED_VALUE.match(text, 0, _LONGEST_HEAD):
                self.fenced, at = True, fence.end()
                parts.append(("fence", fence[0]))
            elif len(text) < _LONGEST_HEAD and _UNDECIDED.fullmatch(text):
                self._head = text
                return parts
            self._head = None
        tokens, at = self.scanner.scan(text, at)
        parts += tokens
        if at < len(text):
            parts.append(("after" if self.scanner.complete else "prose", text[at:]))
        return parts

    def flush(self) -> str:
        """The start, if it is still held."""
        head = self._head
        if head:
            self._head, self.scanner.broken = None, True
        return head or ""
