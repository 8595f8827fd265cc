"""Whether a reasoning tag is a whole code span, as in "it splits at `</think>`"."""

import re

_LONGEST_LINE = 4096  # in which the span's opener is looked for
_CODE_SPAN = re.compile(r"(?<!`)(`++).*?(?<!`)\1(?!`)")


class QuotedTags:
    __slots__ = ("_line", "_open_tag")

    def __init__(self, open_tag: str) -> None:
        self._open_tag = open_tag
        self._line = ""  # the last one, if it has a backtick

    def read(self, text: str) -> None:
        """All the text before a tag."""
        if self._line or "`" in text:
            line = (self._line + text).rpartition("\n")[2][-_LONGEST_LINE:]
            self._line = line if "`" in line else ""

    def closer(self) -> str:
        """What would close a span of only the next tag, or of both tags. Empty if no such span is open."""
        if not self._line:
            return ""
        before, backtick, inside = _CODE_SPAN.sub(" ", self._line).rpartition("`")
        if not backtick or not (inside in ("", " ") or inside.startswith(self._open_tag)):
            return ""
        run = "`" * (len(before) - len(before.rstrip("`")) + 1)
        return " " + run if inside == " " else run


def closes_span(following: str, closer: str) -> bool:
    return following.startswith(closer) and not following.startswith(closer + "`")
