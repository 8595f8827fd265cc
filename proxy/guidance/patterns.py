"""A string's pattern as xgrammar needs it: it matches the whole JSON text between the quotes."""

import re

_ANY = r'[^"\\\x00-\x1f]*'
# The kinds of syntax that mean the same in JSON text as in the string, and that xgrammar reads.
_PLAIN_PATTERN = re.compile(
    r"""(?:
        \\[dwsDWS] | \\[^\w"\\]
      | \[ (?: \\[dws] | \\[^\w"\\] | [^]["\\\x00-\x1f] )++ \]
      | \( (?: \?: | (?!\?) )
      | [^][("\\^$\x00-\x1f]
    )*+""",
    re.VERBOSE,
)
_NO_STRUCTURE = re.compile(r"\\.|\[(?:\\.|[^]\\])*\]")


def anchored(pattern: str) -> str | None:
    """The pattern with its open end filled in, or None if the grammar cannot follow it.

    One with no anchor is left out too: it may be meant for long text, which needs escapes.
    """
    is_closed = pattern.endswith("$") and not pattern.endswith("\\$")
    body = (pattern[:-1] if is_closed else pattern).removeprefix("^")
    if body == pattern or not _PLAIN_PATTERN.fullmatch(body) or _has_outer_choice(body):
        return None
    return f"^{'' if pattern.startswith('^') else _ANY}{body}{'' if is_closed else _ANY}$"


def _has_outer_choice(body: str) -> bool:
    """In `^a|b$`, each anchor belongs to one side alone."""
    depth = 0
    for character in _NO_STRUCTURE.sub("", body):
        depth += (character == "(") - (character == ")")
        if character == "|" and not depth:
            return True
    return False
