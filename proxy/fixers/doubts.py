"""Holds the part of a call's arguments that a repair at their end may yet replace. The rest streams."""

from collections.abc import Callable

from proxy.fixers.whole_arguments import WRAPPER_KEYS
from proxy.formats.held import Held
from proxy.formats.json_scanner import Token

_WRAPPER_LITERALS = tuple(f'"{key}"' for key in WRAPPER_KEYS)


class Doubts:
    """A comma and a number wait for the next token. All waits if it is no object, or may be a wrapper."""

    def __init__(self, sent: Held, limit: int, is_declared: Callable[[str], bool]) -> None:
        self.sent = sent  # a copy, complete while it is within the limit
        self.held: list[Token] = []
        self._size = 0
        self._limit = limit
        self._is_declared = is_declared
        self._opened = False
        self._first_key: str | None = ""  # None once it is known
        self.holds_all = False

    @property
    def is_full(self) -> bool:
        return self._size > self._limit

    def feed(self, tokens: list[Token]) -> list[Token]:
        out: list[Token] = []
        for token in tokens:
            kind, text = token
            if self.holds_all or (self._first_key is not None and self._doubts_start(token)):
                waits = True
            elif kind == "gap":
                waits = text == "," or (bool(self.held) and text.isspace())
            else:
                waits = kind in ("atom", "atom_end")
                if kind == "atom" and self.held and self.held[-1][0] == "gap":  # the next item of a list
                    self._release(out)
            if waits:
                self.held.append(token)
                self._size += len(text)
                continue
            if self.held:
                self._release(out)
            out.append(token)
        for _, text in out:
            self.sent.remember(text)
        return out

    def _release(self, out: list[Token]) -> None:
        out += self.held
        self.held, self._size = [], 0

    def _doubts_start(self, token: Token) -> bool:
        kind, text = token
        if not self._opened:
            self._opened = text == "{"
            self.holds_all = not self._opened and kind != "gap"
            return self.holds_all
        if kind == "gap":
            return False
        key = f"{self._first_key}{text}"
        if kind == "key" and any(literal.startswith(key) for literal in _WRAPPER_LITERALS):
            self._first_key = key
            return True
        self._first_key = None
        self.holds_all = key in _WRAPPER_LITERALS and not self._is_declared(key[1:-1])
        return self.holds_all
