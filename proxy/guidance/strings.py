"""A string's limits as one pattern, which xgrammar matches against the whole JSON text between the quotes.

Left to itself it anchors every pattern at both ends, and allows no escape in a string with a length limit:
`minLength: 1` would forbid every newline and quote.
"""

import re

_CHARACTER = r'(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u00[0-1][0-9a-f])'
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

LONGEST_COUNTED = 128  # the grammar grows with the count


def of_length(least: int, most: int | None) -> str:
    return f"^{_CHARACTER}{{{least},{'' if most is None else most}}}$"


def anchored(pattern: str) -> str | None:
    """The pattern with its open ends filled in, or None if the grammar cannot follow it."""
    body = pattern.removeprefix("^").removesuffix("$")
    if not _PLAIN_PATTERN.fullmatch(body) or (body != pattern and _has_outer_choice(body)):
        return None
    before, after = ("" if is_anchored else f"{_CHARACTER}*" for is_anchored in _anchors(pattern))
    return f"^{before}(?:{body}){after}$"


def _anchors(pattern: str) -> tuple[bool, bool]:
    return pattern.startswith("^"), pattern.endswith("$")


def _has_outer_choice(body: str) -> bool:
    """In `^a|b$`, each anchor belongs to one side alone."""
    depth = 0
    for character in _NO_STRUCTURE.sub("", body):
        depth += (character == "(") - (character == ")")
        if character == "|" and not depth:
            return True
    return False
