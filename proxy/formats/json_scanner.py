"""Reading one JSON value that arrives in pieces. The scanner labels text, and never holds or changes it."""

import json
import re
from collections.abc import Container
from typing import Final, Literal

from proxy.formats.markers import always_matching

# The texts of the tokens, joined, are the text that was read. A key's pieces include its quotes; a string's
# quotes are "string_start" and "string_end". An atom is a number, true, false or null; "atom_end" is empty.
TokenKind = Literal[
    "open", "close", "gap", "key", "key_end", "string_start", "string", "string_end", "atom", "atom_end"
]
# The scanner's callers label the rest: "fence" precedes the value, "after" follows it once it is complete,
# and "prose" is everything from the point where the text stopped being JSON.
Token = tuple[TokenKind | Literal["fence", "after", "prose"], str]

STRING_STOPS: Final = frozenset('"\\')
RAW_STOPS: Final = STRING_STOPS.union(map(chr, range(32)))  # all that a string must escape
NUMBER: Final = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?")

_DIGIT_RUN = re.compile(r"([0-9]{2})[0-9]+")
_LONGEST_ATOM = 32  # once its runs of digits are shortened
_DEEPEST = 1000
_DECODER = json.JSONDecoder(strict=False)

_GAP, _IN_STRING = r"[ \t\r\n]*+", r'(?:[^"\\]++|\\.)*+'
_gap, _string_body, _atom_body = map(always_matching, (_GAP, _IN_STRING, r"[-+.0-9a-zE]*"))

# By state and character: the token, and the next state. Behind a closer, that depends on the container.
_VALUE: dict[str, tuple[TokenKind, str]] = {
    '"': ("string_start", "in_string"),
    "{": ("open", "first_key"),
    "[": ("open", "first_item"),
    **dict.fromkeys("-0123456789tfn", ("atom", "in_atom")),
}
_STEPS: dict[str, dict[str, tuple[TokenKind, str]]] = {
    "value": _VALUE,
    "first_item": {**_VALUE, "]": ("close", "")},
    "item": _VALUE,
    "after_item": {",": ("gap", "item"), "]": ("close", "")},
    "first_key": {'"': ("key", "in_key"), "}": ("close", "")},
    "key": {'"': ("key", "in_key")},
    "colon": {":": ("gap", "value")},
    "after_member": {",": ("gap", "key"), "}": ("close", "")},
}
_STEPS = {state: steps | dict.fromkeys(" \t\r\n", ("gap", state)) for state, steps in _STEPS.items()}

# By state: scalars and lists of them, each with its comma. The last group to match names the next state.
_SCALAR = f'{_GAP}(?:"{_IN_STRING}"|{NUMBER.pattern}|true|false|null){_GAP}'
_ITEM, _KEY = rf"(?:{_SCALAR}|{_GAP}\[{_SCALAR}(?:,{_SCALAR})*+\]{_GAP}),", f'{_GAP}"{_IN_STRING}"{_GAP}:'
_MEMBERS = always_matching(f"(?P<key>(?:{_KEY}{_ITEM})++)?(?P<value>{_KEY}{_GAP})?")
_ITEMS = always_matching(f"(?P<item>(?:{_ITEM})++)?")
_RUNS = {"first_key": _MEMBERS, "key": _MEMBERS, "first_item": _ITEMS, "item": _ITEMS}


class JsonScanner:
    """Strict about structure; inside a string it lets raw control characters and unknown escapes be."""

    __slots__ = ("_after", "_atom", "_state", "complete", "ended", "in_escape")

    def __init__(self) -> None:
        self.ended = self.complete = self.in_escape = False
        self._state = "value"
        self._after: list[str] = []  # for each open container, the state behind one of its values
        self._atom = ""

    @property
    def broken(self) -> bool:
        return self.ended and not self.complete

    @property
    def in_string(self) -> bool:
        """Inside a string value, and not in the middle of an escape."""
        return self._state == "in_string" and not self.in_escape

    @property
    def in_quotes(self) -> bool:
        """Inside a key or a string value, escapes included."""
        return self._state in ("in_key", "in_string")

    @property
    def depth(self) -> int:
        return len(self._after)

    @property
    def last_closer(self) -> str:
        """Of the outermost container, which must be open."""
        return "}" if self._after[0] == "after_member" else "]"

    @property
    def expects_value(self) -> bool:
        """Whether a key or a value may come next."""
        return self._state in ("value", "item", "first_item", "key", "first_key")

    @property
    def expects_more(self) -> bool:
        """Whether the text stops where no closers could finish it."""
        return not self.ended and self._state not in ("after_item", "after_member", "in_atom")

    def scan(self, text: str, at: int = 0, runs: Container[str] = ()) -> tuple[list[Token], int]:
        """Tokens, and where reading stopped: short of the end only if the value is complete or broken."""
        tokens: list[Token] = []
        size, after = len(text), self._after
        while at < size and not self.ended:
            state = self._state
            if state not in _STEPS:
                at = (self._read_atom if state == "in_atom" else self._read_string)(text, at, tokens)
            elif state in runs and (run := _RUNS[state](text, at)).lastgroup and len(after) < _DEEPEST:
                self._state, at = run.lastgroup, run.end()
            elif (step := _STEPS[state].get(text[at])) and (step[0] != "open" or len(after) < _DEEPEST):
                kind, self._state = step
                start, at = at, _gap(text, at + 1).end() if kind == "gap" else at + 1
                tokens.append((kind, text[start:at]))
                if kind == "open":
                    after.append("after_member" if text[start] == "{" else "after_item")
                elif kind == "close":
                    after.pop()
                    self._end_value()
                elif kind == "atom":
                    self._atom = text[start]
            else:
                self.ended = True
        return tokens, at

    def skim(self, text: str, at: int = 0) -> int:
        """As `scan` without its tokens, which lets it take a run of values in one step."""
        return self.scan(text, at, _RUNS)[1]

    def _end_value(self) -> None:
        self._state = self._after[-1] if self._after else "end"
        self.ended = self.complete = not self._after

    def _read_string(self, text: str, at: int, tokens: list[Token]) -> int:
        is_key = self._state == "in_key"
        end = _string_body(text, at + self.in_escape).end()
        self.in_escape = text[end : end + 1] == "\\"
        end += self.in_escape
        if end > at:
            tokens.append(("key" if is_key else "string", text[at:end]))
        if end == len(text):
            return end
        tokens.append(("key_end" if is_key else "string_end", '"'))
        if is_key:
            self._state = "colon"
        else:
            self._end_value()
        return end + 1

    def _read_atom(self, text: str, at: int, tokens: list[Token]) -> int:
        end = _atom_body(text, at).end()
        if end > at:
            tokens.append(("atom", text[at:end]))
            self._atom += text[at:end]
            if len(self._atom) > _LONGEST_ATOM:
                self._atom = _DIGIT_RUN.sub(r"\1", self._atom)[:_LONGEST_ATOM]
        if end == len(text):
            return end
        if self._atom in ("true", "false", "null") or NUMBER.fullmatch(self._atom):
            tokens.append(("atom_end", ""))
            self._end_value()
        else:
            self.ended = True
        return end


def type_of(source: str) -> str:
    """JSON Schema's name for the type of a value, given its text."""
    types = {'"': "string", "[": "array", "{": "object", "t": "boolean", "f": "boolean", "n": "null"}
    return types.get(source[0]) or ("integer" if source.lstrip("-").isdigit() else "number")


def read_string(literal: str) -> str | None:
    """The value of a quoted JSON string, or None if it has a bad escape."""
    if "\\" not in literal:
        return literal[1:-1]
    try:
        return str(_DECODER.decode(literal))
    except ValueError:
        return None
