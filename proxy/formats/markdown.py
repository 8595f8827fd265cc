"""Whether a place in streamed text is CommonMark code, or a quotation. Link definitions are not read.

Text is only stored until someone asks or enough has piled up, so a token costs one append.
"""

import re
from copy import copy
from typing import Literal, NamedTuple

from proxy.formats.markers import always_matching

# "text" starts a paragraph and "more" continues one. "other" is a line that holds no text.
LineKind = Literal["text", "more", "heading", "fence", "code", "other"]

_QUOTE = 0
_CODE_INDENT = 4
_spaces = always_matching(" *")
_FENCE = re.compile(r"`{3,}(?=[^`]*$)|~{3,}")
_HEADING = re.compile(r"#{1,6}(?: |$)")
_UNDERLINE = re.compile(r"(?:=+|-+) *$")
_BREAK = re.compile(r"([-*_]) *(?:\1 *){2,}$")
_ITEM = re.compile(r"(?:[-+*]|([0-9]{1,9})[.)])(?= |$)")

_MOST_UNREAD = 16384
_LONGEST_HEAD = 1024
_WORD = "x"  # stands for the rest of a line whose kind no longer depends on it
_LINE_END = re.compile(r"\r\n?|\n")
_PAST_HEAD = re.compile(r"[^-+*_=#>`~0-9.) \t]")
_HTML_BLOCK = re.compile(r"\n {0,3}<(?:pre|code|blockquote)[ >]|(</(?:pre|code|blockquote)>)", re.IGNORECASE)
_LONGEST_TAG = 16
_PIECES = re.compile(r"`+|\\+|[^`\\]+")


class Blocks(NamedTuple):
    """What is open after a line."""

    kind: LineKind = "other"  # of that line
    containers: tuple[int, ...] = ()  # outermost first: _QUOTE, or the indent of a list item's content
    fence: str = ""
    empty_item: bool = False  # the line opened a list item and put nothing in it

    def after(self, line: str) -> "Blocks":
        line = line.expandtabs(4)
        at, depth = self._continued(line)
        if not self.fence or depth < len(self.containers):
            return self._opened(line, at, depth)
        rest = line[at:].strip(" ")
        closes = rest.startswith(self.fence) and not rest.strip(self.fence[0])
        if closes and _indent(line, at) < _CODE_INDENT:
            return Blocks("other", self.containers)
        return Blocks("code", self.containers, self.fence)

    def _continued(self, line: str) -> tuple[int, int]:
        """Where the prefixes of the open containers end, and how many of them the line has."""
        at = 0
        for depth, width in enumerate(self.containers):
            indent = _indent(line, at)
            if width == _QUOTE:
                if indent >= _CODE_INDENT or not line.startswith(">", at + indent):
                    return at, depth
                at = _after_quote(line, at + indent)
            elif at + indent == len(line):
                if self.empty_item and depth == len(self.containers) - 1:
                    return at, depth
            elif indent >= width:
                at += width
            else:
                return at, depth
        return at, len(self.containers)

    def _opened(self, line: str, at: int, depth: int) -> "Blocks":
        containers = self.containers[:depth]
        in_paragraph = self.kind in ("text", "more")
        is_lazy = depth < len(self.containers)
        new_item = False
        while (start := at + _indent(line, at)) < len(line):
            interrupts = in_paragraph and not is_lazy
            if start - at >= _CODE_INDENT:
                return Blocks("more", self.containers) if in_paragraph else Blocks("code", containers)
            if fence := _FENCE.match(line, start):
                return Blocks("fence", containers, fence[0])
            if _HEADING.match(line, start):
                return Blocks("heading", containers)
            if _BREAK.match(line, start) or (interrupts and _UNDERLINE.match(line, start)):
                return Blocks("other", containers)
            if line[start] == ">":
                containers, at = (*containers, _QUOTE), _after_quote(line, start)
                new_item = False
            elif content := _item_content(line, start, interrupts):
                containers, at = (*containers, content - at), min(content, len(line))
                new_item = True
            else:
                return Blocks("more", self.containers) if in_paragraph else Blocks("text", containers)
            in_paragraph = False
        return Blocks("other", containers, empty_item=new_item)


def _indent(line: str, at: int) -> int:
    return _spaces(line, at).end() - at


def _after_quote(line: str, at: int) -> int:
    return at + (2 if line.startswith("> ", at) else 1)


def _item_content(line: str, at: int, interrupts: bool) -> int:
    """The column of the content of the list item that starts here, or 0 if none does."""
    item = _ITEM.match(line, at)
    if item is None:
        return 0
    gap = _indent(line, item.end())
    is_empty = item.end() + gap == len(line)
    if interrupts and (is_empty or int(item[1] or 1) != 1):
        return 0
    return item.end() + (1 if is_empty or gap > _CODE_INDENT else gap)


class Fences:
    def __init__(self) -> None:
        self._unread: list[str] = []
        self._unread_size = 0
        self._after_return = False
        self._blocks = Blocks()
        # A line's head is its indent and its block signs. "info" follows backticks that open a fence,
        # unless the line has another backtick.
        self._part: Literal["head", "info", "body"] = "head"
        self._head = ""
        self._run = 0  # backticks at the very end, so there may be more
        self._escaped = False  # a backslash comes before that run, or before the next character
        self._openers: dict[int, None] = {}  # lengths of the paragraph's unclosed runs, in order
        self._signs = 0  # counts runs and paragraph ends, to name a place in the text
        self._code_until = 0  # a lookahead found code up to this sign
        self._last = "\n"  # the end of the text, in which a tag may have begun
        self._in_quote = False  # the line is part of a block quote, and has its sign
        self._in_html = False  # a line opened with <pre>, <code> or <blockquote>, and that has not closed

    @property
    def in_quotation(self) -> bool:
        """Asked after `verdict`."""
        return self._in_html or self._in_quote

    def read(self, text: str) -> None:
        self._unread.append(text)
        self._unread_size += len(text)
        if self._unread_size > _MOST_UNREAD:
            self._catch_up()

    def verdict(self) -> bool | None:
        """Whether the marker that comes next is in code. None if only a `Lookahead` can tell."""
        self._catch_up()
        if self._follows_closing_fence() and self._signs >= self._code_until:
            return None
        if self._part == "head":
            self._end_head(_WORD)
        self._end_run()
        if self._signs < self._code_until:
            return True
        if self._part == "info" or self._openers:
            return None
        return self._blocks.kind in ("fence", "code")

    def settle(self, lookahead: "Lookahead") -> bool:
        """Keeps what it found, so that later markers need not look again. If it was stopped early, code."""
        if lookahead.found is False:
            if self._part == "info":
                self._refuse_fence()
            elif self._follows_closing_fence():
                self._end_line()
            self._openers.clear()
            return False
        self._code_until = lookahead._code_until if lookahead.found else lookahead._signs + 1
        return True

    def _follows_closing_fence(self) -> bool:
        """GLM writes a call right behind its answer's last character, which CommonMark would leave as code.

        It is code only if a later line closes the block.
        """
        fence = self._blocks.fence if self._part == "head" else ""
        return bool(fence) and fence in self._head and self._blocks.after(self._head).kind == "other"

    def _catch_up(self) -> None:
        text = "".join(self._unread)
        self._unread.clear()
        self._unread_size = 0
        if not text:
            return
        *lines, rest = _LINE_END.split(text.removeprefix("\n") if self._after_return else text)
        self._after_return = text[-1] == "\r"
        for line in lines:
            self._extend_line(line)
            self._end_line()
        self._extend_line(rest)

    def _extend_line(self, text: str) -> None:
        seen = self._last + text
        self._last = seen[-_LONGEST_TAG:]
        self._extend_blocks(text)
        if "<" in seen and (tags := _HTML_BLOCK.findall(seen)):
            self._in_html = not tags[-1] and (self._in_html or self._blocks.kind not in ("fence", "code"))

    def _extend_blocks(self, text: str) -> None:
        if self._part == "head":
            room = _LONGEST_HEAD - len(self._head)
            past = _PAST_HEAD.search(text, 0, room)
            size = past.start() if past else room
            self._head += text[:size]
            text = text[size:]
            if not text:
                return
            self._end_head(_WORD)
        if self._part == "info" and "`" in text:
            self._refuse_fence()
        self._scan(text)

    def _end_head(self, rest: str) -> None:
        blocks = self._blocks.after(self._head + rest)
        self._in_quote = ">" in self._head and _QUOTE in blocks.containers
        if rest and blocks.kind == "fence" and blocks.fence[0] == "`":
            self._part = "info"
        else:
            self._enter(blocks)

    def _refuse_fence(self) -> None:
        escaped, self._escaped = self._escaped, False
        self._enter(self._blocks.after(self._head + _WORD + "`"))
        self._end_run()
        self._escaped = escaped

    def _enter(self, blocks: Blocks) -> None:
        if blocks.kind != "more":
            self._end_paragraph()
        self._blocks, self._part = blocks, "body"
        if "`" in self._head:
            self._scan(self._head)

    def _end_line(self) -> None:
        if self._part != "body":
            self._end_head("")
        self._end_run()
        self._part, self._head, self._escaped, self._last = "head", "", False, "\n"

    def _end_paragraph(self) -> None:
        self._signs += 1
        self._openers.clear()

    def _scan(self, text: str) -> None:
        if self._part == "body" and self._blocks.kind in ("fence", "code"):
            return
        for piece in _PIECES.findall(text):
            if piece[0] == "`":
                self._run += len(piece)
            else:
                self._end_run()
                self._escaped = piece[0] == "\\" and self._escaped != bool(len(piece) % 2)

    def _end_run(self) -> None:
        if self._run:
            self._signs += 1
            self._pair(self._run)
            self._run, self._escaped = 0, False

    def _pair(self, run: int) -> None:
        """A backslash escapes the first backtick of an opener, but means nothing before a closer."""
        if run in self._openers:
            while self._openers.popitem()[0] != run:
                pass
        elif run > self._escaped:
            self._openers.setdefault(run - self._escaped)


class Lookahead(Fences):
    """Reads on from a marker in doubt, until a span closes around it or its paragraph ends."""

    def __init__(self, fences: Fences) -> None:
        vars(self).update({name: copy(value) for name, value in vars(fences).items()})
        self.found: bool | None = None
        self._awaited = set(self._openers)
        self._in_info = self._part == "info"  # the marker is, and its line may still open a fence
        self._in_fence = self._follows_closing_fence()

    def read(self, text: str) -> None:
        if self.found is None:
            self._unread.append(text)
            self._catch_up()

    def end(self) -> None:
        self._end_line()
        self._find(False)

    def _refuse_fence(self) -> None:
        if not self._in_info:
            super()._refuse_fence()
            return
        self._awaited = set()  # the line's own backticks come before the marker
        super()._refuse_fence()
        self._awaited, self._in_info = set(self._openers), False
        if not self._awaited:
            self._find(False)

    def _enter(self, blocks: Blocks) -> None:
        # CommonMark opens no fence in mid-line, but a bare fence that matches shows that one was meant.
        is_bare = self._part == "head" and blocks.kind == "fence" and blocks.fence[0] == "`"
        if is_bare and len(blocks.fence) in self._awaited:
            self._find(True, self._signs + 1)
        elif self._in_fence and blocks.kind != "code":
            self._find(self._blocks.fence in self._head, self._signs)
        super()._enter(blocks)

    def _end_line(self) -> None:
        if self._in_info:
            self._find(True, self._signs + 1)
        super()._end_line()

    def _end_paragraph(self) -> None:
        super()._end_paragraph()
        if not (self._in_info or self._in_fence):
            self._find(False)

    def _pair(self, run: int) -> None:
        if run in self._awaited:
            self._find(True, self._signs)
        super()._pair(run)

    def _find(self, found: bool, until: int = 0) -> None:
        if self.found is None:
            self.found, self._code_until = found, until
