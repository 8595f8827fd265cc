"""Comparing printed texts by whole pieces, so that `<|a|>` and `<|b|>` share nothing."""

import re
from itertools import takewhile

_TAG = r"<[^<>\n]+>|\[[^\[\]{}(),\"\n]+\]|[«‹⟦⟨〈《【〔◁][^«‹⟦⟨〈《【〔◁\s]+?[»›⟧⟩〉》】〕▷]"
_PIECE = re.compile(rf"{_TAG}|[A-Z]?[a-z]+|[A-Z]+|\d+|.", re.DOTALL)
_TAGS = re.compile(_TAG)
_SHORTEST_MARKER = 3


def shared_start(first: str, second: str) -> str:
    return "".join(_shared(_PIECE.findall(first), _PIECE.findall(second)))


def shared_end(first: str, second: str) -> str:
    return "".join(_shared(_PIECE.findall(first)[::-1], _PIECE.findall(second)[::-1])[::-1])


def _shared(first: list[str], second: list[str]) -> list[str]:
    return [
        piece for piece, _ in takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))
    ]


def beyond(text: str, other: str) -> str:
    """What follows the start that `text` shares with `other`. Whitespace may differ between them."""
    theirs = (piece for piece in _PIECE.findall(other) if not piece.isspace())
    at = 0
    for piece in _PIECE.finditer(text):
        if not piece[0].isspace():
            if piece[0] != next(theirs, None):
                break
            at = piece.end()
    return text[at:]


def between(text: str, start: str, end: str) -> str:
    return text.partition(start)[2].partition(end)[0]


def split_markers(text: str) -> list[str]:
    """Its tags, and the words between them."""
    parts = re.split(f"({_TAG})", text)
    return [word for at, part in enumerate(parts) for word in ([part] if at % 2 else part.split())]


def tokens_in(text: str) -> list[str]:
    """The markers that no answer would hold as a word or as punctuation."""
    return [
        marker
        for marker in split_markers(text)
        if len(marker) >= _SHORTEST_MARKER and re.match(r"[^\w`\"'(].*\w", marker)
    ]


def last_marker(text: str) -> str:
    """From the last tag on; without one, the last word."""
    tags = list(_TAGS.finditer(text))
    return text[tags[-1].start() :].strip() if tags else "".join(text.split()[-1:])


def first_tag(text: str) -> str:
    """Empty unless the text starts with one."""
    found = _TAGS.match(text)
    return found[0] if found else ""


def leading_space(text: str) -> str:
    return text[: len(text) - len(text.lstrip())]


def trailing_space(text: str) -> str:
    return text[len(text.rstrip()) :]
