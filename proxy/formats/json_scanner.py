"""Reading one JSON value that arrives in pieces. The scanner labels text, and never holds or changes it."""

import json
import re
from typing import Final, Literal

# The texts of the tokens, joined, are the text that was read. A key's pieces include its quotes; a string's
# quotes are "string_start" and "string_end". An atom is a number, true, false or null; "atom_end" is empty.
TokenKind = Literal[
    "open", "close", "gap", "key", "key_end", "string_start", "string", "string_end", "atom", "atom_end"
]
Token = tuple[TokenKind, str]

STRING_STOPS: Final = '"\\'
RAW_STOPS: Final = STRING_STOPS + "".join(map(chr, range(32)))  # all that a string must escape
NUMBER: Final = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?")

_STRING_BODY = re.compile(r'(?:[^"\\]++|\\.)*+', re.DOTALL)
_SPACE = re.compile(r"[ \t\r\n]+")
_ATOM_BODY = re.compile(r"[-+.0-9a-zE]*")
_STRING, _GAP = f'"{_STRING_BODY.pattern}"', r"[ \t\r\n]*+"
_ITEM = f"{_GAP}(?:{_STRING}|{NUMBER.pattern}|true|false|null){_GAP},"
_KEY = f"{_GAP}{_STRING}{_GAP}:"
# Scalars, each with the comma behind it. In an object, the next key may follow.
_MEMBERS = re.compile(f"(?:{_KEY}{_ITEM})*+({_KEY}{_GAP})?", re.DOTALL)
_ITEMS = re.compile(f"(?:{_ITEM})*+", re.DOTALL)
_DIGIT_RUN = re.compile(r"([0-9]{2})[0-9]+")
_LONGEST_ATOM = 32  # once its runs of digits are shortened
_DEEPEST = 1000
_CLOSERS = {"{": "}", "[": "]"}
_DECODER = json.JSONDecoder(strict=False)

_State = Literal[
    "value", "first_value", "key", "first_key", "colon", "comma", "in_key", "in_string", "in_atom"
]


class JsonScanner:
    """Strict about structure; inside a string it lets raw control characters and unknown escapes be."""

    __slots__ = ("_atom", "_closers", "_state", "broken", "complete", "in_escape")

    def __init__(self) -> None:
        self.complete = False
        self.broken = False
        self._state: _State = "value"
        self._closers: list[str] = []
        self.in_escape = False
        self._atom = ""

    @property
    def ended(self) -> bool:
        return self.complete or self.broken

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
        return len(self._closers)

    @property
    def closers(self) -> str:
        """Of the containers that are open, the innermost first."""
        return "".join(reversed(self._closers))

    @property
    def expects_value(self) -> bool:
        """Whether a key or a value may come next."""
        return self._state in ("value", "first_value", "key", "first_key")

    @property
    def expects_more(self) -> bool:
        """Whether the text stops where no closers could finish it."""
        return not self.ended and self._state not in ("comma", "in_atom")

    def scan(self, text: str, at: int = 0) -> tuple[list[Token], int]:
        """Tokens, and where reading stopped: short of the end only if the value is complete or broken."""
        tokens: list[Token] = []
        size = len(text)
        while at < size and not (self.complete or self.broken):
            if self._state == "in_string":
                at = self._read_string(text, at, tokens, "string", "string_end")
            elif self._state == "in_key":
                at = self._read_string(text, at, tokens, "key", "key_end")
            elif self._state == "in_atom":
                at = self._read_atom(text, at, tokens)
            elif text[at] in " \t\r\n" and (space := _SPACE.match(text, at)):
                tokens.append(("gap", space[0]))
                at = space.end()
            elif kind := self._step(text[at]):
                tokens.append((kind, text[at]))
                at += 1
            else:
                self.broken = True
        return tokens, at

    def skim(self, text: str, at: int = 0) -> int:
        """As `scan` without its tokens, which lets it take a run of scalars in one step."""
        unused: list[Token] = []
        size = len(text)
        while at < size and not (self.complete or self.broken):
            if (state := self._state) == "in_string":
                at = self._read_string(text, at, unused, "string", "string_end")
            elif state == "in_key":
                at = self._read_string(text, at, unused, "key", "key_end")
            elif state == "in_atom":
                at = self._read_atom(text, at, unused)
            elif state in ("key", "first_key") and (run := _MEMBERS.match(text, at)) and run[0]:
                self._state, at = "value" if run[1] else "key", run.end()
            elif (
                state in ("value", "first_value")
                and self._closers[-1:] == ["]"]
                and (run := _ITEMS.match(text, at))
                and run[0]
            ):
                self._state, at = "value", run.end()
            elif text[at] in " \t\r\n":
                at = _match_end(_SPACE, text, at)
            elif self._step(text[at]):
                at += 1
            else:
                self.broken = True
        return at

    def _step(self, char: str) -> TokenKind | None:
        state = self._state
        if state in ("comma", "first_key", "first_value") and char == self._closers[-1]:
            self._closers.pop()
            self._end_value()
            return "close"
        if state in ("value", "first_value"):
            return self._start_value(char)
        if state in ("key", "first_key") and char == '"':
            self._state = "in_key"
            return "key"
        if state == "colon" and char == ":":
            self._state = "value"
            return "gap"
        if state == "comma" and char == ",":
            self._state = "key" if self._closers[-1] == "}" else "value"
            return "gap"
        return None

    def _start_value(self, char: str) -> TokenKind | None:
        if char == '"':
            self._state = "in_string"
            return "string_start"
        if char in _CLOSERS and len(self._closers) < _DEEPEST:
            self._closers.append(_CLOSERS[char])
            self._state = "first_key" if char == "{" else "first_value"
            return "open"
        if char in "-0123456789tfn":
            self._state, self._atom = "in_atom", char
            return "atom"
        return None

    def _end_value(self) -> None:
        self._state = "comma"
        self.complete = not self._closers

    def _read_string(self, text: str, at: int, tokens: list[Token], piece: TokenKind, last: TokenKind) -> int:
        end = _match_end(_STRING_BODY, text, at + self.in_escape)
        self.in_escape = text[end : end + 1] == "\\"
        end += self.in_escape
        if end > at:
            tokens.append((piece, text[at:end]))
        if end == len(text):
            return end
        tokens.append((last, '"'))
        if last == "key_end":
            self._state = "colon"
        else:
            self._end_value()
        return end + 1

    def _read_atom(self, text: str, at: int, tokens: list[Token]) -> int:
        end = _match_end(_ATOM_BODY, text, at)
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
            self.broken = True
        return end


def _match_end(pattern: re.Pattern[str], text: str, at: int) -> int:
    match = pattern.match(text, at)
    return match.end() if match else at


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
