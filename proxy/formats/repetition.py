"""Finds text that ends in a loop: exact repetition, or whitespace, that goes on far beyond real text."""

import re

LONGEST_UNIT = 2048
FEWEST_COPIES = 4
# The characters that a loop must cover. Real data repeats for longer than real sentences do.
BLANK_CHARS = 1024
PROSE_CHARS = 4096
DATA_CHARS = 32768

_CHECK_EVERY = 256  # characters
_WORD = re.compile(r"[^\W\d_]{2,}")


class LoopWatch:
    """Reads the text of one channel. A piece costs a concatenation, and a check one substring search."""

    __slots__ = ("_tail", "_unchecked")

    def __init__(self) -> None:
        self._tail = ""
        self._unchecked = ""

    def add(self, text: str) -> bool:
        """Whether enough has come for a check to be due."""
        self._unchecked += text
        return len(self._unchecked) >= _CHECK_EVERY

    def check(self) -> str | None:
        """The unit that the text now ends by repeating."""
        self._tail = (self._tail + self._unchecked)[-DATA_CHARS:]
        self._unchecked = ""
        return looping_unit(self._tail)


def looping_unit(text: str) -> str | None:
    size = len(text)
    if size >= BLANK_CHARS and text[-BLANK_CHARS:].isspace():
        return text[-1]
    if size < PROSE_CHARS:
        return None
    # In a loop, the nearest earlier copy of a stretch this long is exactly one unit back.
    found = text.rfind(text[-LONGEST_UNIT:], size - 2 * LONGEST_UNIT, size - 1)
    if found < 0:
        return None
    unit = text[found + LONGEST_UNIT :]
    span = max(PROSE_CHARS if _is_prose(unit) else DATA_CHARS, FEWEST_COPIES * len(unit))
    return unit if size >= span and text.endswith(text[-span : -len(unit)]) else None


def without_loop(text: str, unit: str) -> str:
    """The text up to the end of the loop's first copy."""
    if unit.isspace():
        return text.rstrip()
    end = len(text)
    while text.endswith(unit, 0, end - len(unit)) and end >= 2 * len(unit):
        end -= len(unit)
    return text[:end]


def _is_prose(unit: str) -> bool:
    """Mostly words and spaces, unlike a table's row, a list of numbers or base64."""
    if "|" in unit or "\t" in unit or (unit.isascii() and " " not in unit):
        return False
    letters = sum(map(len, _WORD.findall(unit * 2))) / 2  # a unit may begin inside a word
    return letters >= 0.7 * len("".join(unit.split()))
