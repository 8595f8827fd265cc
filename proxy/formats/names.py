"""Call ids, and the tool names that models and engines bury in them."""

import os
import re
from collections.abc import Collection

_KIMI_ID = re.compile(r"(?:functions\.)+([\w.:/-]+):([0-9]{1,9})")
_NAME = re.compile(r"[\w.:/-]+")
_PUNCTUATION = re.compile(r"[\W_]+")
_COUNTER = re.compile(r"[\W_]*[0-9]*")
_PREFIX = re.compile(r"(?:functions?[\W_]*)?")
_NAME_IN_TEXT = re.compile(r"[\w-]+(?:[./][\w-]+)*")
_TAG_WITH_DATA = re.compile(r"<[^<>]*=|>[^<>\w]*+\w[^<>]*+</")
PROSE = re.compile(r"`|\w \w+,? \w")  # three words in a row, or Markdown code: no markup has either


def new_call_id(form: str, name: str, number: int) -> str:
    """`number` is the call's place in the conversation; `form` is a family's `call_ids`."""
    if form == "kimi":
        return f"functions.{name}:{number}"
    digits = os.urandom(12).hex()
    return digits[:9] if form == "mistral" else f"call_{digits}"


def read_kimi_id(text: str) -> tuple[str, int] | None:
    """The name and the number in `functions.NAME:N`."""
    match = _KIMI_ID.fullmatch(text)
    return (match[1], int(match[2])) if match else None


def same_tool(name: str, tools: Collection[str]) -> str | None:
    """The one tool of this name, apart from case, `-` against `_`, outer whitespace and `functions.`."""
    bare = name.strip().removeprefix("functions.")
    for spelling in (name, name.strip(), bare):
        if spelling in tools:
            return spelling
    folded = _folded(name)
    fits = [tool for tool in tools if _folded(tool) == folded]
    return fits[0] if len(fits) == 1 else None


def named_tools(text: str, tools: Collection[str]) -> dict[str, tuple[int, int]]:
    """The tools whose names are whole words of a short text, and where each first stands."""
    found: dict[str, tuple[int, int]] = {}
    for word in _NAME_IN_TEXT.finditer(text):
        if (name := word[0] if word[0] in tools else word[0].removeprefix("functions.")) in tools:
            found.setdefault(name, word.span())
    return found


def _folded(name: str) -> str:
    return name.strip().lower().removeprefix("functions.").replace("-", "_")


def read_name(header: str, tools: Collection[str], framed: bool) -> tuple[str | None, bool]:
    """The tool that a header names, and whether the call is well formed. Only then may it be unknown."""
    header = header.strip()
    if header in tools:
        return header, framed
    cleaned = header.partition("<")[0].strip("\"'`?!,;:= \t\n").removeprefix("functions.")
    # Stray tags behind the name may go, but not those that hold an argument.
    if (offered := same_tool(cleaned, tools)) and not _TAG_WITH_DATA.search(header):
        return offered, False
    return (header, True) if framed and _NAME.fullmatch(header) else (None, False)


def offered_tool(header: str, tools: Collection[str]) -> str | None:
    """The one tool that a mangled header names, as `bash:3`, `functions_bash_3` and `functionsbash3` do."""
    header = header.partition("<|")[0].strip()
    bare = header.removeprefix("functions.")
    stem, _, counter = bare.rpartition(":")
    for name in (header, bare, stem if counter.strip().isdigit() else bare):
        if offered := same_tool(name, tools):
            return offered
    fits = [tool for tool in tools if _spells(header, tool)]
    if not fits:
        squashed = _PUNCTUATION.sub("", header)
        fits = [tool for tool in tools if _spells(squashed, _PUNCTUATION.sub("", tool))]
    return fits[0] if len(fits) == 1 else None


def _spells(header: str, name: str) -> bool:
    prefix = _PREFIX.match(header)
    return bool(name) and any(
        header.startswith(name, start) and _COUNTER.fullmatch(header, start + len(name))
        for start in (0, prefix.end() if prefix else 0)
    )
