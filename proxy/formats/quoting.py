"""Whether a call's marker or a reasoning tag is only shown, as in code, a quotation or an example."""

import re

from proxy.formats.markdown import Fences
from proxy.formats.markers import Markers

_LAYOUT = " \t\r\n>`~"  # all that lies between an example's outer and inner opener

_LONGEST_LINE = 4096  # in which the span's opener is looked for
_CODE_SPAN = re.compile(r"(?<!`)(`++).*?(?<!`)\1(?!`)")

_MARKS = {pair[0]: pair[1] for pair in ("“”", "‘’", "„“", "«»", "»«", "””", "「」", "『』")}
_MARKS |= {mark: mark for mark in ('"', "'", '"""')} | {tag: f"</{tag[1:]}>" for tag in ("<code", "<pre")}
# A straight mark behind a word is an apostrophe or an inch, but Chinese and Japanese have no spaces.
_OPENING_MARK = re.compile(
    r"""(?<![^\s(\[:*_=|—，：])(?:\"\"\"|["']|[”»](?!\s))|(?<=[,\u3040-\u9fff])"(?!\s)"""
    r"|[“‘„«「『]|<(?:code|pre)(?=[ >])"
)
_APOSTROPHE = re.compile(r"(?<=[a-z])['’](?=[a-z])")
_SENTENCE_END = re.compile(r"[.!?。！？]\s*$|[:：]$")
_WORD_CHARACTER = re.compile(r"\w")


def closing_mark(before: str) -> str:
    """What would close the quotation or the HTML code that is open at the end of this text, if one is."""
    paragraph, at = _APOSTROPHE.sub("", before.rpartition("\n\n")[2].lower()), 0
    while opening := _OPENING_MARK.search(paragraph, at):
        mark = _MARKS[opening[0]]
        if not (at := paragraph.find(mark, opening.end()) + 1):
            return mark
        at += len(mark) - 1
    return ""


def follows_words(before: str) -> bool:
    """Whether what comes behind this text has prose before it on its line."""
    return _WORD_CHARACTER.search(before.rpartition("\n")[2]) is not None


def may_start_call(before: str) -> bool:
    """Whether markup behind this text is plainly outside any sentence, quotation and code."""
    line = before.rpartition("\n")[2]
    if (
        closing_mark(before)
        or before.count("```") % 2
        or line.count("`") % 2
        or line.lstrip().startswith(">")
    ):
        return False
    return not follows_words(line) or _SENTENCE_END.search(line) is not None


class Quoting:
    __slots__ = ("_closers", "_in_example", "_opener_left", "_openers", "_shown", "_tail", "fences")

    def __init__(self, section_open: set[str], section_close: Markers) -> None:
        self.fences = Fences()
        self._openers = section_open
        self._closers = section_close
        self._shown = False  # a section's opener was, and its example may go on
        self._opener_left = 0  # how much of that opener is still to be read
        self._in_example = False  # an inner marker followed it, so it was more than a mention
        self._tail = ""

    def read(self, text: str) -> None:
        self.fences.read(text)
        if not self._shown:
            return
        if self._in_example:
            text = self._tail + text
            start, closer = self._closers.find(text)
            self._shown, self._tail = not closer, text[start:]
        else:
            self._shown = not text[self._opener_left :].strip(_LAYOUT)
            self._opener_left = max(0, self._opener_left - len(text))

    def verdict(self, marker: str) -> bool | None:
        """About the marker that comes next. None if only a `Lookahead` can tell."""
        verdict = self.fences.verdict()
        if self.fences.in_quotation:
            verdict = True
        if marker in self._openers:
            self._shown, self._in_example = verdict is not False, False
            self._opener_left, self._tail = len(marker), ""
        elif self._shown:
            self._in_example = True
            return True
        return verdict

    def end_example(self) -> None:
        """The marker that was in doubt is real."""
        self._shown = False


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
