"""Text that is almost JSON, or JSON with something around it. Whatever is JSON already keeps its text."""

import json
import re
from typing import Literal

from proxy.formats.json_scanner import JsonScanner, Token
from proxy.formats.literals import python_literal

# How far the end of the text is known to be the end of what the model meant to write.
Closing = Literal["never", "after_closed_value", "after_any_value"]

_TOKEN = re.compile(
    r"""(?P<space>[ \t\r\n]+)
    |(?P<string>[ru]?(?:'''(?:[^'\\]++|\\.|'(?!''))*+'''|\"\"\"(?:[^"\\]++|\\.|"(?!""))*+\"\"\"
        |"(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+'))
    |(?P<word>[\w.+-]+)
    |(?P<mark>.)""",
    re.DOTALL | re.VERBOSE,
)
_VALID = r'["\\/bfnrt]|u[0-9a-fA-F]{4}'  # behind a backslash
_ESCAPE = re.compile(rf"\\(?:{_VALID}|[\x00-\x1f]|(.))")
_UP_TO_ESCAPE = re.compile(rf"(?:[^\\]++|\\(?!{_VALID}|').)*+\\.", re.DOTALL)
_UP_TO_STRAY = re.compile(rf"(?:[^\\]++|\\(?:{_VALID}|[\x00-\x1f]))*+\\.")
_CONTROL = re.compile(r"[\x00-\x1f]")
_ESCAPE_OR_CONTROL = re.compile(r"\\[^\x00-\x1f]|(\\?[\x00-\x1f])")
_ONLY_CLOSERS = re.compile(r"[}\] \t\r\n]*")
_SURPLUS = re.compile(r"[}\], \t\r\n]+")
_CLOSERS = {"{": "}", "[": "]", "(": ")"}

FENCE = re.compile(r"\s*`{3,}+[ \t]*+(?i:json[5c]?+)?+\s*+")
_FENCED_VALUE = re.compile(FENCE.pattern + r'(?=[{\["0-9-]|true|false|null)')
_UNDECIDED = re.compile(rf"\s*`{{0,2}}|{FENCE.pattern}[A-Za-z]{{0,4}}")
_LONGEST_HEAD = 256


def backslashes_in(text: str) -> tuple[bool, bool]:
    """Whether one in this part of a JSON string starts an escape, and whether one starts none.

    `\\'` counts as both: it may be Python's escape, or a backslash that was meant.
    """
    return bool(_UP_TO_ESCAPE.match(text)), bool(_UP_TO_STRAY.match(text))


def with_backslashes_escaped(text: str) -> str:
    return _ESCAPE.sub(lambda match: "\\" + match[0] if match[1] else match[0], text)


def with_controls_escaped(text: str) -> str:
    if not _CONTROL.search(text):
        return text
    return _ESCAPE_OR_CONTROL.sub(lambda match: json.dumps(match[1])[1:-1] if match[1] else match[0], text)


def is_one_value(text: str) -> bool:
    scanner = JsonScanner()
    end = scanner.skim(text + " ")
    return scanner.complete and not text[end:].strip()


class AlmostJsonReader:
    """Reads one object or array from the start of a text. `faults` names the kinds of repair that it took."""

    def __init__(self, text: str, closing: Closing = "never") -> None:
        self._text = text
        self._closing = closing
        self._parts: list[str] = []
        self._open: list[tuple[str, int]] = []  # each container's closer, and where its parts start
        self._last = -1  # the last part that is not whitespace
        self._end = 0
        self.faults: set[str] = set()

    def exact(self) -> str | None:
        """The JSON for a text that is one value and nothing more."""
        value = self._value()
        return None if self._text[self._end :].strip() else value

    def first(self) -> str | None:
        """The JSON for a value that only surplus closers and copies of itself follow."""
        value = self._value()
        while value and (rest := self._text[self._end :].strip()):
            if surplus := _SURPLUS.match(rest):
                self.faults.add("surplus_closer")
                self._text, self._end = rest, surplus.end()
                continue
            copy = AlmostJsonReader(rest)
            if not (copied := copy._value()) or canonical(copied) != canonical(value):
                return None
            self.faults.add("echo")
            self._text, self._end = rest, copy._end
        return value

    def _value(self) -> str | None:
        for token in _TOKEN.finditer(self._text):
            kind, text = token.lastgroup, token[0]
            self._end = token.end()
            if kind == "space":
                self._parts.append(text)
                continue
            if text in ("}", "]") and self._open and text != self._open[-1][0]:
                is_last = _ONLY_CLOSERS.fullmatch(self._text, token.start())
                self._end = len(self._text)
                return self._closed() if is_last else None
            written = self._mark(text) if kind == "mark" else self._scalar(text, kind == "string")
            if written is None:
                return None
            self._last = len(self._parts)
            self._parts.append(written)
            if not self._open:
                return self._checked()
        may_be_cut = self._text[-1:].isdigit() and self._closing != "after_any_value"
        return None if may_be_cut or not self._open else self._closed()

    def _closed(self) -> str | None:
        if self._closing == "never" or self._parts[self._last] in ("{", "["):
            return None
        self.faults.add("lost_closer")
        self._parts += ["}" if closer == "}" else "]" for closer, _ in reversed(self._open)]
        return self._checked()

    def _checked(self) -> str | None:
        text = "".join(self._parts)
        return text if is_one_value(text) else None

    def _mark(self, mark: str) -> str | None:
        if mark in _CLOSERS:
            self._open.append((_CLOSERS[mark], len(self._parts)))
            return "{" if mark == "{" else "["
        if not self._open or mark != self._open[-1][0]:
            return mark if mark in ",:" else None
        start = self._open.pop()[1]
        if mark == ")":
            self.faults.add("python_literal")
            if self._last > start and not self._has_own_comma(start):
                return None  # these parentheses make no tuple
        if self._parts[self._last] == ",":
            if not "".join(self._parts[start + 1 : self._last]).strip():
                return None
            self.faults.add("trailing_comma")
            self._parts[self._last] = ""
        return "}" if mark == "}" else "]"

    def _has_own_comma(self, start: int) -> bool:
        depth = 0
        for part in self._parts[start + 1 :]:
            depth += (part in ("{", "[")) - (part in ("}", "]"))
            if part == "," and not depth:
                return True
        return False

    def _scalar(self, text: str, is_string: bool) -> str | None:
        if text[0] == '"' and not text.startswith('"""'):
            has_escape, has_stray = backslashes_in(text)
            if not (has_stray and "python_literal" in self.faults):
                return None if has_stray and has_escape else self._escaped(text, has_stray)
        elif not is_string and is_one_value(text):
            return text
        self.faults.add("python_literal")
        return python_literal(text)

    def _escaped(self, text: str, has_stray: bool) -> str:
        if has_stray:
            self.faults.add("backslash")
            text = with_backslashes_escaped(text)
        if (escaped := with_controls_escaped(text)) != text:
            self.faults.add("control_character")
        return escaped


def canonical(text: str) -> str:
    """The same for two spellings of one value. No text counts as `{}`."""
    try:
        return json.dumps(json.loads(text or "{}", strict=False), sort_keys=True)
    except (ValueError, RecursionError):
        return text


class JsonDocument:
    """It holds only the start, until that is known to be a fence or not."""

    def __init__(self) -> None:
        self.scanner = JsonScanner()
        self.fenced = False
        self._head: str | None = ""

    def feed(self, text: str) -> list[Token]:
        parts: list[Token] = []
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
            self._head, self.scanner.ended = None, True
        return head or ""
